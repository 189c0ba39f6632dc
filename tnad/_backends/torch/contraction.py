"""Contraction on torch.

A contraction of plain tensors is one `Function` with a planned backward program. Under torch.func,
forward mode or a tracer, torch sees and differentiates the program's own operations instead.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import torch
from autoray import get_lib_fn
from torch.autograd import forward_ad

from tnad._backends.native.kernel import direct_product, with_kernel
from tnad._backends.native.teams import openmp_team
from tnad._backends.protocol import Array
from tnad._backends.torch.arrays import native_dtype
from tnad._backends.workspace import compile_in_workspace
from tnad._planning.machine import TORCH, Machine
from tnad._planning.program import Program
from tnad._planning.routine import BLAS_DTYPES, Routine
from tnad._planning.source import Kernels, compile_program

_TEAM = openmp_team(torch._C.__file__, torch.get_num_threads)
machine = with_kernel(TORCH, _TEAM)
conj, transpose = get_lib_fn("torch", "conj"), get_lib_fn("torch", "permute")
broadcast, diagonal = torch.broadcast_to, torch.diagonal
embed = torch.diag_embed


def cast(x: Array, dtype: str) -> Array:
    return x.to(_DTYPES[dtype])


def copy(x: Array) -> Array:
    return x.clone(memory_format=torch.contiguous_format)


def sum(x: Array, axes: tuple[int, ...]) -> Array:
    return torch.sum(x, axes, dtype=x.dtype)


def staged(function: Callable) -> Callable:
    return function


def machine_for(tensors: Sequence[Array]) -> Machine:
    return machine if all([x.is_cpu for x in tensors]) else TORCH


def memory_order(x: Array) -> tuple[int, ...] | None:
    if x.is_contiguous():
        return None
    axes = tuple(sorted(range(x.ndim), key=lambda axis: -x.stride(axis)))
    return axes if x.permute(axes).is_contiguous() else None


def _dense(x: Array) -> Array:
    is_lazy = x.is_conj() or x.is_neg() or x._is_zerotensor()
    return x if x.is_contiguous() and not is_lazy else x.new_empty(x.shape).copy_(x)


def _copy_into(x: Array, out: Array) -> None:
    if x.ndim == 2:  # torch's special routine for transposing a matrix uses one thread
        x, out = x[None], out[None]
    out.copy_(x)


def _multiply_mixed(a: Array, b: Array, out: Array) -> None:
    """A real matrix times a complex one, whose rows it can treat as real ones twice as long."""
    if not a.is_complex() and b.stride(-1) == out.stride(-1) == 1:
        b, out = (torch.view_as_real(x).flatten(-2) for x in (b.resolve_conj(), out))
    torch.matmul(a.to(out.dtype), b.to(out.dtype), out=out)


def _multiply_booleans(a: Array, b: Array) -> Array:
    return torch.matmul(a.float(), b.float()) > 0


_DTYPES = {
    name: native_dtype(name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    )
}
_SHARED = {
    "reshape": torch.reshape,
    "transpose": transpose,
    "expand": broadcast,
    "dot": get_lib_fn("torch", "mm"),
    "matmul": get_lib_fn("torch", "bmm"),
    "multiply": get_lib_fn("torch", "mul"),
    "sum": torch.sum,
    "lazy_conj": conj,
    "dense": _dense,
    "address": torch.Tensor.data_ptr,
}
_PLAIN = _SHARED | {
    "copy": copy,
    "conj": lambda x: copy(conj(x)),
    "promote": lambda x: x.to(torch.promote_types(x.dtype, torch.complex64)),
}
_BOOLEAN = _PLAIN | {"dot": _multiply_booleans, "matmul": _multiply_booleans, "sum": sum}
# Quicker to call, but slow to differentiate.
_STRIDED = {"strided": torch.as_strided, "contiguous": torch.Tensor.contiguous}
_IN_PLACE = (
    _SHARED
    | _STRIDED
    | {
        "copy": _copy_into,
        "conj": lambda x, out: _copy_into(conj(x), out),
        "mixed": _multiply_mixed,
    }
)
_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter])


def bind(routine: Routine, traced: bool = False) -> Callable:
    kernels: Kernels = _BOOLEAN if routine.dtype == "bool" else _PLAIN
    if routine.dtype.startswith(("int", "uint")):
        kernels = {**kernels, "sum": sum}

    @cache
    def traceable() -> Callable:
        return compile_program(routine.traceable_program(machine), kernels)

    if traced or routine.dtype not in BLAS_DTYPES:
        return traceable()
    large, dtype = routine.is_large(), _DTYPES[routine.dtype]

    def empty(shape: tuple[int, ...], is_complex: bool) -> Callable:
        kind = dtype if is_complex else dtype.to_real()
        return partial(torch.empty(0, dtype=kind, device="cpu").new_empty, shape)

    def compiled(program: Program, on_cpu: bool) -> Callable:
        direct = {"direct": partial(direct_product, _TEAM, routine.dtype), "empty": empty}
        if large and on_cpu:  # accelerators' allocators already reuse memory
            return compile_in_workspace(
                program, _IN_PLACE | direct, routine.dtype, torch.from_numpy
            )
        return compile_program(program, _PLAIN | _STRIDED | direct)

    @cache
    def value(on_cpu: bool) -> Callable:
        return compiled(routine.program(machine if on_cpu else TORCH), on_cpu)

    @lru_cache(maxsize=16)
    def planned(wrt: tuple[int, ...], on_cpu: bool) -> tuple[Any, ...]:
        forward, backward = routine.gradient_programs(machine if on_cpu else TORCH, wrt)
        return wrt, compiled(forward, on_cpu), compiled(backward, on_cpu), traceable

    def run(*tensors: Array) -> Array:
        if not _are_plain(tensors):
            return traceable()(*tensors)
        on_cpu = all([x.is_cpu for x in tensors])
        wrt = tuple([i for i, x in enumerate(tensors) if x.requires_grad])
        if not wrt or not torch.is_grad_enabled():
            return value(on_cpu)(*tensors)
        if routine.core.environments:
            return traceable()(*tensors)
        return _Contraction.apply(planned(wrt, on_cpu), *tensors)

    return run


def _are_plain(tensors: tuple[Array, ...]) -> bool:
    """Whether nothing but ordinary autograd is watching the operations on these tensors."""
    return _PLAIN_TYPES.issuperset(map(type, tensors)) and not (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


class _Contraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, programs: tuple[Any, ...], *tensors: Array) -> Array:
        result, *saved = programs[1](*tensors)
        ctx.programs, ctx.count = programs, len(tensors)
        ctx.save_for_backward(*tensors, *saved)
        return result.detach()  # torch forbids changing, in place, a view that a Function made

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> tuple[Array, ...]:
        wrt, _, backward, traceable = ctx.programs
        everything = ctx.saved_tensors
        tensors, saved = everything[: ctx.count], everything[ctx.count :]
        is_batched = torch._C._functorch.is_legacy_batchedtensor(cotangent)
        if torch.is_grad_enabled() or is_batched or not _are_plain((cotangent,)):
            found = _pull_back_traced(traceable(), tensors, wrt, cotangent)
        else:
            # The program applies the plain transpose, and torch wants the conjugate one.
            found = backward(cotangent.conj().resolve_conj(), *saved)
            found = found if len(wrt) > 1 else [found]
            if cotangent.is_complex():
                found = [
                    g.conj_physical_() if tensors[i].is_complex() else g.real
                    for i, g in zip(wrt, found, strict=True)
                ]
        gradients = dict(zip(wrt, found, strict=True))
        return None, *map(gradients.get, range(ctx.count))


def _pull_back_traced(
    run: Callable, tensors: tuple[Array, ...], wrt: tuple[int, ...], cotangent: Array
) -> Any:
    """Starts again from the inputs, as the saved intermediates carry no derivatives."""

    def of_wanted(*wanted: Array) -> Array:
        replaced = dict(zip(wrt, wanted, strict=True))
        return run(*(replaced.get(i, x) for i, x in enumerate(tensors)))

    if torch._C._are_functorch_transforms_active():
        return torch.func.vjp(of_wanted, *(tensors[i] for i in wrt))[1](cotangent)
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart the gradients of a tensor that stands twice.
        aliases = [tensors[i].view_as(tensors[i]) for i in wrt]
        result = of_wanted(*aliases)
        return torch.autograd.grad(result, aliases, cotangent, create_graph=create_graph)
