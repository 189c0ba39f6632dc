"""Reading off a loss's cotangents that it has no derivative at a tie.

Inside a multiplet the factors may be turned by any unitary, so a loss with a derivative does not
change if they are: Σ fᴴ f̄ over the factors that end in the bond, less Σ f̄ fᴴ over those that start
with it, is Hermitian there. This is all that a framework's own reverse mode can check.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, identity, precision

# Relative to the cotangents. Rounding in other decompositions of a chain stays below it.
_NEGLIGIBLE = {64: 1e-5, 32: 1e-2}


class Role(Enum):
    """Where a factor has the bond."""

    COLUMNS, ROWS, MATRIX, VECTOR = range(4)


def guarded(
    factors: Sequence[Array], roles: tuple[Role, ...], tied: Array, zero: Array, flag: int
) -> Arrays:
    """The factors. `tied` marks pairs that do not turn, and on its diagonal lost values."""
    return backend_owning(factors[0]).apply(_Guard(roles, flag), [*factors, tied, zero])


@dataclass(eq=False)
class _Guard:
    """The identity on the factors, which the masks follow; or on tangents, which both follow."""

    roles: tuple[Role, ...]
    flag: int
    is_on_tangents: bool = False
    is_spent: bool = False  # later cotangents may be of second order, which are not invariant
    broadcasts = True

    @property
    def once_differentiated(self) -> "_Guard":
        return self if self.is_on_tangents else _Guard(self.roles, 0)

    def evaluate(self, xs: Arrays) -> Arrays:
        first, *others = xs[: len(self.roles)]
        if self.is_on_tangents and Role.VECTOR in self.roles:
            # Forward mode cannot see what becomes of a vector of values, which has lost the mixing.
            first = backend_owning(first).report_flag(first, xs[-2].any() * self.flag)
        return [first, *others]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return inputs[: len(self.roles)]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        count, xp, self.is_spent = len(self.roles), backend_owning(xs[0]), not self.is_on_tangents
        filled = [
            xp.zeros_like(x) if t is None else t for x, t in zip(xs[:count], tangents, strict=False)
        ]
        constants = [xp.stop_gradient(x) for x in xs[-count - 2 :]]
        on_tangents = _Guard(self.roles, self.flag, is_on_tangents=True)
        return xp.apply(on_tangents, [*filled, *constants])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        *factors, tied, zero = xs[-len(self.roles) - 2 :]
        xp, found = backend_owning(tied), list(cotangents)
        used = {
            role: (xp.stop_gradient(factor), g)
            for role, factor, g in zip(self.roles, factors, cotangents, strict=True)
            if g is not None
        }
        if self.is_spent or not self.flag:
            return found + [None] * (len(xs) - len(found))
        self.is_spent = not self.is_on_tangents and xp.is_differentiated(factors[0])
        first = next(i for i, g in enumerate(found) if g is not None)
        found[first] = xp.report_flag(found[first], _tells_apart(used, tied, zero) * self.flag)
        if set(used) == {Role.MATRIX}:
            # tr(s @ s) and sum(diag(s) ** 2) look alike here, and differ at second order.
            found[first] = xp.on_derivative(found[first], 1, tied.any() * self.flag)
        return found + [None] * (len(xs) - len(found))


def _tells_apart(used: dict[Role, tuple[Array, Array]], tied: Array, zero: Array) -> Array:
    """`used` has each factor that the loss uses, and its cotangent."""
    xp = backend_owning(tied)
    if Role.VECTOR in used and len(used) > 1:
        return tied.any()

    def largest(x: Array, axes: tuple[int, ...] = (-2, -1)) -> Array:
        return xp.max(abs(x), axis=axes, keepdims=True)

    factor = next(iter(used.values()))[0]
    one, share = identity(tied.shape[-1], factor), _NEGLIGIBLE[precision(factor).bits]
    tied = tied & (one == 0)
    of_vectors: Any = 0 * one
    scale: Any = 0
    zeros_used = []
    for role in (Role.COLUMNS, Role.ROWS):
        if role in used:
            f, g = used[role] if role is Role.COLUMNS else map(adjoint, used[role])
            of_vectors = of_vectors + adjoint(f) @ g
            scale = scale + largest(f) * largest(g)
            is_used = zero[..., None, :] & (largest(g, (-2,)) > share * largest(g))
            # A vector of a zero value is determined only if it is the last of a square factor.
            zeros_used += [is_used.any()] * (1 if f.shape[-1] == f.shape[-2] else 2)
    turn, fault = of_vectors, sum(zeros_used) > 1
    if values := used.get(Role.MATRIX) or used.get(Role.VECTOR):
        s, g = values if Role.MATRIX in used else [one * x[..., None, :] for x in values]
        turn = turn + adjoint(s) @ g - g @ adjoint(s)
        scale = scale + largest(s) * largest(g)
        # A diagonal cotangent is the mark of single values. Those that tie must weigh alike,
        # unless the vectors show the same weights; and a zero, whose sign may flip, not at all.
        weights, shown = (g * one).sum(-1), (of_vectors * one).sum(-1)
        allowed = share**0.5 if Role.MATRIX in used else share  # its multiplets are wider
        unlike = abs(weights[..., None] - weights[..., None, :]) > allowed * largest(g)
        is_shown = abs(shown[..., None] - shown[..., None, :]) > share * scale
        is_excused = is_shown & (abs(of_vectors) <= share * scale)
        at_zero = zero[..., None, :] & (abs(g) > share * largest(g))
        is_diagonal = largest(g * (1 - one)) == 0
        fault = fault | (is_diagonal & ((tied & unlike & ~is_excused) | at_zero)).any()
    return fault | (tied & (abs(turn - adjoint(turn)) > share * scale)).any()
