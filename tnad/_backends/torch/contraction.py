"""Contraction on torch.

A contraction of plain tensors is one `Function` with a planned backward program. Under torch.func,
forward mode or a tracer, torch sees and differentiates the program's own operations instead.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import torch
from autoray import get_lib_fn

from tnad._backends.native.kernel import direct_product, with_kernel
from tnad._backends.native.teams import openmp_team
from tnad._backends.protocol import Array
from tnad._backends.torch.arrays import native_dtype
from tnad._backends.torch.reverse import Passes, PlannedContraction, are_plain
from tnad._backends.workspace import compile_in_workspace
from tnad._planning.machine import ANY_SIDE, DIRECT_BELOW, TORCH, Machine
from tnad._planning.memory import intermediates, peak_words, place
from tnad._planning.program import Program
from tnad._planning.routine import BLAS_DTYPES, Routine
from tnad._planning.source import Kernels, compile_program

_HUGE_PAGES_FROM = 4 << 20  # bytes; numpy's allocator then asks for them, and torch's does not
_TEAM = openmp_team(torch._C.__file__, torch.get_num_threads)
# MKL runs at half the kernel's speed on AMD's wide vectors.
machine = with_kernel(TORCH, _TEAM is not None, DIRECT_BELOW, on_wide_amd=ANY_SIDE)
conj, transpose = get_lib_fn("torch", "conj"), get_lib_fn("torch", "permute")
broadcast, diagonal = torch.broadcast_to, torch.diagonal
embed = torch.diag_embed
# torch cannot add these types. Wrapping arithmetic gives the same bits in the signed ones.
_SIGNED = {torch.uint16: "int16", torch.uint32: "int32", torch.uint64: "int64"}


def cast(x: Array, dtype: str) -> Array:
    return x.to(_DTYPES[dtype])


def copy(x: Array) -> Array:
    return x.clone(memory_format=torch.contiguous_format)


def sum(x: Array, axes: tuple[int, ...]) -> Array:
    if signed := _SIGNED.get(x.dtype):
        return sum(cast(x, signed), axes).to(x.dtype)
    return torch.sum(x, axes, dtype=x.dtype)


def staged(function: Callable) -> Callable:
    return function


def machine_for(tensors: Sequence[Array]) -> Machine:
    return _machine_on(all([x.is_cpu for x in tensors]))


def _machine_on(cpu: bool) -> Machine:
    return machine if cpu else TORCH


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


def _needs_workspace(program: Program, word: int) -> bool:
    """Entering one costs more than it saves on a lone temporary, whose memory malloc reuses."""
    if word * peak_words(program) >= _HUGE_PAGES_FROM:
        return True
    placement = place(program)
    return len(placement.scratch) + len(placement.kept) > 1


def _run_signed(run: Callable, signed: str, *tensors: Array) -> Array:
    found, dtype = run(*[cast(x, signed) for x in tensors]), tensors[0].dtype
    return [x.to(dtype) for x in found] if isinstance(found, tuple) else found.to(dtype)


def bind(routine: Routine, traced: bool = False) -> Callable:
    if signed := _SIGNED.get(_DTYPES[routine.dtype]):
        return partial(_run_signed, bind(routine._replace(dtype=signed), traced), signed)
    kernels: Kernels = _BOOLEAN if routine.dtype == "bool" else _PLAIN
    if routine.dtype.startswith(("int", "uint")):
        kernels = {**kernels, "sum": sum}

    @cache
    def traceable() -> Callable:
        return compile_program(routine.traceable_program(machine), kernels)

    if traced or routine.dtype not in BLAS_DTYPES:
        return traceable()
    large, dtype = routine.is_large(), _DTYPES[routine.dtype]
    word = dtype.to_real().itemsize

    def empty(shape: tuple[int, ...], is_complex: bool) -> Callable:
        kind = dtype if is_complex else dtype.to_real()
        return partial(torch.empty(0, dtype=kind, device="cpu").new_empty, shape)

    def compiled(program: Program, on_cpu: bool, donors: Sequence[int] = ()) -> Callable:
        direct = {"direct": partial(direct_product, _TEAM, routine.dtype), "empty": empty}
        if not (large and on_cpu):  # accelerators' allocators already reuse memory
            return compile_program(program, _PLAIN | _STRIDED | direct)
        own = _IN_PLACE | direct
        if _needs_workspace(program, word):
            return compile_in_workspace(program, own, routine.dtype, torch.from_numpy, donors)
        makers = [empty(*register) for register in program.registers]
        return partial(compile_program(program, own, in_place=True), lambda r: makers[r]())

    @cache
    def value(on_cpu: bool) -> Callable:
        return compiled(routine.program(_machine_on(on_cpu)), on_cpu)

    @lru_cache(maxsize=16)
    def planned(wrt: tuple[int, ...], on_cpu: bool) -> Passes:
        forward, backward = routine.gradient_programs(_machine_on(on_cpu), wrt)
        donors = intermediates(forward) if large and on_cpu else []
        return Passes(
            wrt,
            compiled(forward, on_cpu),
            cache(lambda overwrites: compiled(backward, on_cpu, donors if overwrites else ())),
            traceable,
            [(word * forward.registers[r].words, on_cpu) for r in forward.saved],
            bool(donors),
        )

    def run(*tensors: Array) -> Array:
        if not are_plain(tensors):
            return traceable()(*tensors)
        on_cpu = all([x.is_cpu for x in tensors])
        wrt = tuple([i for i, x in enumerate(tensors) if x.requires_grad])
        if not wrt or not torch.is_grad_enabled():
            return value(on_cpu)(*tensors)
        if routine.core.environments:
            return traceable()(*tensors)
        return PlannedContraction.apply(planned(wrt, on_cpu), *tensors)

    return run
