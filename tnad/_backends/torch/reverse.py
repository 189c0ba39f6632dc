"""A whole contraction as one node of torch's graph, with a planned backward program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from tnad._backends.protocol import Array
from tnad._backends.torch.tripwire import has_tangent

_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter])
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class Passes(NamedTuple):
    wrt: tuple[int, ...]
    forward: Callable  # gives the result, then what is saved
    backward: Callable[[bool], Callable]  # by whether it overwrites the saved intermediates
    traceable: Callable[[], Callable]
    saved: list[tuple[int, bool]]  # the bytes of each, and whether it is on the CPU
    can_overwrite: bool


def are_plain(tensors: tuple[Array, ...]) -> bool:
    """Whether nothing but ordinary autograd is watching the operations on these tensors."""
    return _PLAIN_TYPES.issuperset(map(type, tensors)) and not (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
        or (forward_ad._current_level >= 0 and any(map(has_tangent, tensors)))
    )


class PlannedContraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: Passes, *tensors: Array) -> Array:
        result, *saved = passes.forward(*tensors)
        ctx.passes, ctx.count, ctx.is_spent = passes, len(tensors), False
        ctx.save_for_backward(*tensors, *saved)
        return result.detach()  # torch forbids changing, in place, a view that a Function made

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> tuple[Array, ...]:
        passes, everything = ctx.passes, ctx.saved_tensors
        wrt, tensors, saved = passes.wrt, everything[: ctx.count], everything[ctx.count :]
        # The kernel trusts addresses, and torch does not notice when `.data` is replaced.
        if [(x.nbytes, x.is_cpu) for x in saved] != passes.saved:
            raise RuntimeError(
                "a contracted tensor changed its size, type or device before the backward pass"
            )
        is_batched = torch._C._functorch.is_legacy_batchedtensor(cotangent)
        # A node is met again after it is spent only if a backward pass was interrupted.
        if torch.is_grad_enabled() or is_batched or ctx.is_spent or not are_plain((cotangent,)):
            found = _pull_back_traced(passes.traceable(), tensors, wrt, cotangent)
        else:
            ctx.is_spent = passes.can_overwrite and not _keeps_graph()
            # The program applies the plain transpose, and torch wants the conjugate one.
            found = passes.backward(ctx.is_spent)(cotangent.conj().resolve_conj(), *saved)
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
