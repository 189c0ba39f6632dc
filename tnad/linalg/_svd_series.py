"""The factors of an SVD as a power series in a change δ of the matrix.

To first order, u → u (1 + L) and v → v (1 + R) with L and R anti-Hermitian. Put y = uᴴ δ v and
z = yᴴ. Off the diagonal, (a + δ) v = u s and (a + δ)ᴴ u = v sᴴ then say

    (L + R)ᵢⱼ = (y + z)ᵢⱼ / (sⱼ − sᵢ),        (L − R)ᵢⱼ = (y − z)ᵢⱼ / (sⱼ + sᵢ),

and the part of δ v outside u's span turns u by itself over s. Inside a multiplet L + R is left at
zero, and the coupling stays in s. Solving the same for what is left over gives the next order.
"""

from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, conj, diagonal_matrix, positions, reciprocal
from tnad.linalg._remainder import Remainder
from tnad.linalg._subspace import Frame, lower_share, standard_phases
from tnad.linalg._ties import Resolution, are_tied, noise_floor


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
) -> tuple[Array, ...]:
    """The first `count` singular triples of a + change, to this order. Past `rank` they are zero.

    If the factor that absorbs s `carries` the change, it is the other's adjoint times the matrix.
    That other is unitary, so their product is exact even though its tiny columns do not turn.
    """
    xp = backend_owning(u)
    v = adjoint(vh if order else vh[:count])
    left, right = Frame(u, count), Frame(v, count)
    first, every = values[:count], values[:, None]
    kept = None if rank is None else positions(count, u) < rank
    shift: Any = None
    if order:
        floor = remainder.floor if remainder else noise_floor(values, max(len(u), len(v)))
        least = floor + how.tiny * values[0] * carries  # that may be divided by
        has_size = (first > least) | (every > least)
        is_kept = positions(len(values), u)[:, None] < (count if rank is None else rank)
        tied = are_tied(first, every, how.multiplet, floor) & is_kept
        tied = tied | are_tied(first, every, how.tie, floor) | ~has_size
        share = lower_share(len(values), count, values) / 2
        inverse_gaps = share * reciprocal(first - every, ~tied)
        inverse_sums = share * reciprocal(first + every, has_size)
        inverse_values = reciprocal(first, first > least)
        multiplets = tied[:count] if kept is None else tied[:count] & kept & kept[:, None]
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


def shift_of_root(shift: Array, order: int, roots: Array, nonzero: Array) -> Array:
    """The x with (diag(roots) + x)² = diag(roots²) + shift. Between zeros there is none."""
    inverse_sums = reciprocal(roots[:, None] + roots, nonzero[:, None] | nonzero)
    x = inverse_sums * shift
    for _ in range(order - 1):
        x = inverse_sums * (shift - x @ x)
    return x
