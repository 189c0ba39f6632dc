"""Contraction under torch's autograd.

A contraction of plain tensors is one node of the graph, with a planned backward program. Under
torch.func, forward mode or a tracer, torch sees and differentiates the program's own steps instead.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, of_some
from tnad._backends.torch import internals
from tnad._backends.torch.flags import has_tangent
from tnad._backends.torch.instructions import HUGE_PAGES_FROM
from tnad._backends.workspace import in_workspace
from tnad._planner.programs import Programs
from tnad._program.generate import generated
from tnad._program.memory import intermediates, peak_bytes, place
from tnad._program.program import Program
from tnad._program.table import Mode
from tnad._program.types import BLAS_DTYPES

_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter])


class Passes(NamedTuple):
    wrt: tuple[int, ...]
    forward: Callable  # gives the result, then what is saved
    backward: Callable[[bool], Callable]  # by whether it overwrites the saved intermediates
    traced: Callable
    saved: list[tuple[int, bool]]  # the bytes of each, and whether it is on the CPU
    can_overwrite: bool


def differentiable(backend: Backend, programs: Programs, is_traced: bool) -> Callable:
    @cache
    def traceable(place: Hashable) -> Callable:
        program = programs.traceable(backend.device(place))
        return generated(backend.table(program, Mode.TRACED, place))

    def traced(*tensors: Array) -> Array:
        return traceable(backend.place_of(tensors))(*tensors)

    if is_traced or programs.dtype not in BLAS_DTYPES or programs.only_reshapes:
        return traced

    def compiled(program: Program, place: Hashable, donors: Sequence[int] = ()) -> Callable:
        if not programs.is_large or place:  # accelerators' allocators already reuse memory
            return generated(backend.table(program, Mode.FRESH, place))
        table = backend.table(program, Mode.IN_PLACE)
        if _needs_workspace(program):
            return in_workspace(table, torch.from_numpy, donors)
        return generated(table)

    @cache
    def value(place: Hashable) -> Callable:
        return compiled(programs.value(backend.device(place)), place)

    @lru_cache(maxsize=16)
    def planned(wrt: tuple[int, ...], place: Hashable) -> Passes:
        forward, backward = programs.gradient(backend.device(place), wrt)
        donors = intermediates(forward) if programs.is_large and not place else []
        return Passes(
            wrt,
            compiled(forward, place),
            cache(lambda overwrites: compiled(backward, place, donors if overwrites else ())),
            traced,
            [(forward.registers[r].nbytes, not place) for r in forward.saved],
            bool(donors),
        )

    def run(*tensors: Array) -> Array:
        if not are_plain(tensors):
            return traced(*tensors)
        place = None if all([x.is_cpu for x in tensors]) else backend.place_of(tensors)
        wrt = tuple([i for i, x in enumerate(tensors) if x.requires_grad])
        if not wrt or not torch.is_grad_enabled():
            return value(place)(*tensors)
        if not programs.plans_gradient:
            return traced(*tensors)
        return PlannedContraction.apply(planned(wrt, place), *tensors)

    return run


def _needs_workspace(program: Program) -> bool:
    """Entering one costs more than it saves on a lone temporary, whose memory malloc reuses."""
    if peak_bytes(program) >= HUGE_PAGES_FROM:
        return True
    placement = place(program)
    return len(placement.scratch) + len(placement.kept) > 1


def are_plain(tensors: tuple[Array, ...]) -> bool:
    """Whether nothing but ordinary autograd is watching the operations on these tensors."""
    return _PLAIN_TYPES.issuperset(map(type, tensors)) and not (
        internals.has_transforms()
        or internals.is_intercepted()
        or (internals.has_forward_mode() and any(map(has_tangent, tensors)))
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
        is_batched = internals.is_batch_of_gradients(cotangent)
        # A node is met again after it is spent only if a backward pass was interrupted.
        if torch.is_grad_enabled() or is_batched or ctx.is_spent or not are_plain((cotangent,)):
            found = _pull_back_traced(passes.traced, tensors, wrt, cotangent)
        else:
            ctx.is_spent = passes.can_overwrite and not internals.keeps_graph()
            # The program applies the plain transpose, and torch wants the conjugate one.
            found = passes.backward(ctx.is_spent)(cotangent.conj().resolve_conj(), *saved)
            found = found if len(wrt) > 1 else [found]
            if cotangent.is_complex():
                found = [g.conj_physical_() for g in found]
        gradients = dict(zip(wrt, found, strict=True))
        return None, *map(gradients.get, range(ctx.count))


def _pull_back_traced(
    run: Callable, tensors: tuple[Array, ...], wrt: tuple[int, ...], cotangent: Array
) -> Any:
    """Starts again from the inputs, as the saved intermediates carry no derivatives."""
    of_wanted = of_some(lambda xs: run(*xs), tensors, wrt)
    if internals.has_transforms():
        return torch.func.vjp(of_wanted, [tensors[i] for i in wrt])[1](cotangent)[0]
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart the gradients of a tensor that stands twice.
        aliases = [tensors[i].view_as(tensors[i]) for i in wrt]
        result = of_wanted(aliases)
        return torch.autograd.grad(result, aliases, cotangent, create_graph=create_graph)
