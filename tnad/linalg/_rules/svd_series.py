"""The factors of an SVD as a power series in a change δ of the matrix.

To first order, u → u (1 + L) and v → v (1 + R) with L and R anti-Hermitian. Put y = uᴴ δ v and
z = yᴴ. Off the diagonal, (a + δ) v = u s and (a + δ)ᴴ u = v sᴴ then say

    (L + R)ᵢⱼ = (y + z)ᵢⱼ / (sⱼ − sᵢ),        (L − R)ᵢⱼ = (y − z)ᵢⱼ / (sⱼ + sᵢ),

and the part of δ v outside u's span turns u by itself over s. Inside a multiplet L + R is left at
zero, and the coupling stays in s. Solving the same for what is left over gives the next order.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tnad._backends.operation import Array, Arrays, pushed_through
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import (
    adjoint,
    conj,
    diagonal_matrix,
    is_complex,
    padded,
    positions,
    reciprocal,
)
from tnad.linalg._rules.frame import Frame, leading_rows, lower_share, standard_phases
from tnad.linalg._rules.remainder import Remainder
from tnad.linalg._ties.resolution import Resolution, are_tied, noise_floor


def svd_series(
    change: Array,
    order: int,
    u: Array,
    values: Array,
    vh: Array,
    how: Resolution,
    rank: Any = None,
    remainder: Remainder | None = None,
    *,
    count: int,
    absorb: str | None = None,
    carries: bool = False,
    is_recorded: bool = False,
) -> tuple[Array, ...]:
    """The first `count` singular triples of a + change, to this order. Past `rank` they are zero.

    If the factor that absorbs s `carries` the change, it is the other's adjoint times the matrix.
    That other is unitary, so their product is exact even though its tiny columns do not turn.
    On numpy a first derivative has a rule of its own, unless each step `is_recorded`.
    """
    is_plain = rank is None and remainder is None and not carries and absorb != "both"
    if order == 1 and is_plain and type(u) is np.ndarray and not is_recorded:
        left, s, right = backend_owning(u).apply(_FirstOrder(u, values, vh, how, count), [change])
        if absorb is None:
            return left, s, right
        return (left @ s, right) if absorb == "left" else (left, s @ right)
    xp = backend_owning(u)
    v = adjoint(vh if order else vh[:count])
    left, right = Frame(u, count), Frame(v, count)
    first, every = values[:count], values[:, None]
    kept = None if rank is None else positions(count, u) < rank
    shift: Any = None
    if order:
        floor = remainder.floor if remainder else noise_floor(values, max(len(u), vh.shape[1]))
        divisors = _divisors(values, floor, how, count, rank, carries)
        inverse_gaps, inverse_sums, inverse_values, multiplets = divisors
    for _ in range(order):
        on_left = left.residual(change @ right.columns, shift)
        on_right = right.residual(
            adjoint(adjoint(left.columns) @ change), None if shift is None else adjoint(shift)
        )
        y, z = adjoint(u) @ on_left, vh @ on_right
        together, against = inverse_gaps * (y + z), inverse_sums * (y - z)
        if remainder:
            outside = remainder.solve(xp.concatenate([on_left - u @ y, on_right - v @ z], 0))
            beyond_u, beyond_v = outside[: len(u)], outside[len(u) :]
        else:
            beyond_u = (on_left - u @ y) * inverse_values if len(u) > len(v) else None
            beyond_v = (on_right - v @ z) * inverse_values if len(v) > len(u) else None
        left.turn(together + against, beyond_u)
        right.turn(together - against, beyond_v)
        shift = multiplets * (y[:count] + every[:count] * right.mixing - left.mixing * first)

    phases = standard_phases(left.columns)
    weights = phases if kept is None else phases * kept
    columns, rows = left.columns * weights, adjoint(right.columns * weights)
    middle = xp.sqrt(first) if absorb == "both" else first
    if order and carries:
        if absorb == "right":
            scaled = every * vh
            moved = scaled + adjoint(left.mixing) @ scaled + adjoint(left.columns) @ change
            return columns, conj(phases)[:, None] * moved
        scaled = u * first
        return (scaled + scaled @ right.mixing + change @ right.columns) * phases, rows
    if not order and absorb:
        return (
            columns if absorb == "right" else columns * middle,
            rows if absorb == "left" else middle[:, None] * rows,
        )

    s = diagonal_matrix(middle if kept is None else middle * kept, u)
    if order:
        if absorb == "both":
            shift = shift_of_root(shift, order, middle, first > floor)
        s = s + shift * (conj(phases)[:, None] * phases)
    if absorb is None:
        return columns, s, rows
    return columns if absorb == "right" else columns @ s, rows if absorb == "left" else s @ rows


def _divisors(
    values: Array, floor: Array, how: Resolution, count: int, rank: Any, carries: bool
) -> tuple[Array, ...]:
    """1 / gaps, 1 / sums and 1 / values where they count; and the multiplets."""
    first, every = values[:count], values[:, None]
    least = floor + how.tiny * values[0] * carries  # that may be divided by
    has_size = (first > least) | (every > least)
    is_kept = positions(len(values), values)[:, None] < (count if rank is None else rank)
    tied = are_tied(first, every, how.multiplet, floor) & is_kept
    tied = tied | are_tied(first, every, how.tie, floor) | ~has_size
    share = lower_share(len(values), count, values) / 2
    inverse_gaps = share * reciprocal(first - every, ~tied)
    inverse_sums = share * reciprocal(first + every, has_size)
    inverse_values = reciprocal(first, first > least)
    multiplets = tied[:count] if rank is None else (tied & is_kept & is_kept[:count].T)[:count]
    return inverse_gaps, inverse_sums, inverse_values, multiplets


@dataclass(frozen=True, eq=False)
class _FirstOrder:
    """The series' first term as one operation. Recording its steps costs more than taking them."""

    u: Array
    values: Array
    vh: Array
    how: Resolution
    count: int

    def evaluate(self, xs: Arrays, order: int = 0) -> Arrays:
        constants = self.u, self.values, self.vh, self.how
        return list(svd_series(xs[0], order, *constants, count=self.count, is_recorded=True))

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return pushed_through(backend_owning(self.u), partial(self.evaluate, order=1), xs, tangents)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        """The series' steps, transposed and in reverse."""
        u, v, count, size = self.u, adjoint(self.vh), self.count, len(self.values)
        floor = noise_floor(self.values, max(len(u), len(v)))
        gaps, sums, inverses, multiplets = _divisors(
            self.values, floor, self.how, count, None, False
        )
        kept_u, kept_v, first = u[:, :count], v[:, :count], self.values[:count]
        phases = standard_phases(kept_u)
        of_u, of_v = cotangents[0] * phases.conj(), adjoint(cotangents[2]) * phases.conj()
        of_s = cotangents[1] * (multiplets * phases[:, None] * phases.conj())
        if is_complex(u):  # a column's phase follows its leading entry
            torque = (conj(of_u) * kept_u).sum(0) + (conj(of_v) * kept_v).sum(0)
            leading = leading_rows(kept_u), np.arange(count)
            levers = np.zeros_like(kept_u)
            levers[leading] = 0.5 / kept_u[leading].conj()
            of_u = of_u + levers * (torque - conj(torque))

        def of_lower(inside: Array, of_mixing: Array) -> Array:
            return inside + padded(of_mixing - adjoint(inside[:count] + of_mixing), 0, size)

        in_u, in_v = adjoint(u) @ of_u, self.vh @ of_v
        left, right = of_lower(in_u, -of_s * first), of_lower(in_v, first[:, None] * of_s)
        together, against = gaps * (left + right), sums * (left - right)
        on_left, on_right = together + against + padded(of_s, 0, size), together - against

        def lifted(basis: Array, weights: Array, whole: Array, inside: Array) -> Array:
            if len(basis) == size:
                return basis @ weights
            return basis @ (weights - inside * inverses) + whole * inverses

        on_left, on_right = lifted(u, on_left, of_u, in_u), lifted(v, on_right, of_v, in_v)
        return [on_left @ adjoint(kept_v) + kept_u @ adjoint(on_right)]


def shift_of_root(shift: Array, order: int, roots: Array, nonzero: Array) -> Array:
    """The x with (diag(roots) + x)² = diag(roots²) + shift. Between zeros there is none."""
    inverse_sums = reciprocal(roots[:, None] + roots, nonzero[:, None] | nonzero)
    x = inverse_sums * shift
    for _ in range(order - 1):
        x = inverse_sums * (shift - x @ x)
    return x
