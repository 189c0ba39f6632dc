"""The oblique projectors that truncate the bond between two matrices.

With left @ right ≈ u s vᴴ, they are p = right v s^(−1/2) and q = s^(−1/2) uᴴ left, as in Fishman,
Vanderstraeten, Zauner-Stauber, Haegeman and Verstraete, Phys. Rev. B 98, 235148 (2018).
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._input import checked_matrix
from tnad.linalg._matrices import adjoint, diagonal_matrix, precision, reciprocal
from tnad.linalg._pipeline.cut import Truncation, TruncationInfo
from tnad.linalg._pipeline.like import continued, remembering
from tnad.linalg._pipeline.truncate import Pipeline, Truncated
from tnad.linalg._rules.svd_series import shift_of_root
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import noise_floor

ROLES = Role.COLUMNS, Role.ROWS


class _InRange(NamedTuple):
    """Pairs of matrices, all divided by one constant, which leaves their projectors as they are."""

    halves: list[tuple[Array, Array]]
    unit: Array  # a power of two, and 1 unless the products would be very large or small
    level: Array  # their noise. Where terms cancel, that is more than their size suggests


def projector_pairs(
    halves: list[tuple[Array, Array]],
    truncation: Truncation,
    old: list[Arrays],
    shares: list[int] | None = None,
) -> Truncated:
    """`[p, q]` for each sector's pair of matrices, with one cut across them all."""
    halves, unit, level = _in_range(halves)
    xp, products = backend_owning(level), [checked_matrix(a @ b, "projectors") for a, b in halves]
    known, ranks = xp.known_value(level), [len(right) for _, right in halves]
    # Zeros beyond the old bond's size stay zeros, so no derivative need be checked for them.
    old_size = truncation.states(ranks)
    most = None if shares else min(truncation.max_rank or old_size, old_size)
    limits = replace(remembering(truncation, *old), max_rank=most)
    is_fixed = known is None and len(halves) == 1 and not (truncation.pad or shares)
    is_fixed = is_fixed and not truncation.depends_on_values
    if not is_fixed:
        limits = replace(limits, zero_level=level if known is None else float(known))
    factors, sizes, info = Pipeline("projectors", products, limits, None, None, shares, ranks).run()
    values = [xp.real(xp.diag(xp.stop_gradient(x[1]))) for x in factors if x]
    if is_fixed and (x := factors[0]):
        floor = xp.maximum(level, noise_floor(values[0], max(products[0].shape)))
        x[1] = xp.raise_if(x[1], values[0][-1] <= floor, _refuse_zeros)
    if not (known is None or truncation.pad or shares or any(x[0] > level for x in values)):
        factors, sizes, info = [None] * len(sizes), [0] * len(sizes), info and info._replace(rank=0)
    width = truncation.width(level)
    pairs = [
        x and continued(pair_from(*pair, x, level), ROLES, columns, width, hidden_values=x[1])
        for pair, x, columns in zip(halves, factors, old, strict=True)
    ]
    return Truncated(pairs, sizes, info and _in_units(info, unit))


def pair_from(left: Array, right: Array, factors: Arrays, level: Array) -> Arrays:
    """p and q, from the truncated SVD of left @ right, in which values up to `level` are zero."""
    xp, (u, s, vh) = backend_owning(left), factors
    (weights,) = xp.expand(_inverse_root, s, xp.stop_gradient(s), level)
    return [right @ (adjoint(vh) @ weights), (weights @ adjoint(u)) @ left]


def _in_range(halves: list[tuple[Array, Array]]) -> _InRange:
    xp = backend_owning(halves[0][0])
    roots = [xp.compiled(_root_of_largest_term)(*map(xp.stop_gradient, pair)) for pair in halves]
    unit = xp.compiled(_unit)(reduce(xp.maximum, roots))
    levels = [
        xp.compiled(_rounding)(root, unit, terms=len(right))
        for root, (_, right) in zip(roots, halves, strict=True)
    ]
    if xp.known_value(unit) != 1:
        halves = [(left * (1 / unit), right * (1 / unit)) for left, right in halves]
    return _InRange(halves, unit, reduce(xp.maximum, levels))


def _in_units(info: TruncationInfo, unit: Array) -> TruncationInfo:
    with np.errstate(over="ignore", under="ignore"):
        return info._replace(values=info.values * unit * unit)


def _root_of_largest_term(left: Array, right: Array) -> Array:
    xp = backend_owning(left)
    columns, rows = (xp.max(abs(x), axis=(0,), keepdims=False) for x in (left, right.T))
    return (xp.sqrt(columns) * xp.sqrt(rows)).max()


def _unit(root: Array) -> Array:
    xp, most = backend_owning(root), precision(root).maxexp - 2
    power = xp.floor(xp.log2(root + (root == 0)))
    return 2.0 ** (xp.clip(power, -most, most) * (abs(power) > most // 8))


def _rounding(root: Array, unit: Array, *, terms: int) -> Array:
    return noise_floor((root / unit) ** 2, terms)


def _refuse_zeros(_: int) -> None:
    raise ValueError(
        "projectors must drop values that are zero, but under jit or vmap the shapes are fixed; "
        "pass pad=True, or a lower max_rank"
    )


def _inverse_root(change: Array, order: int, s: Array, level: Array) -> tuple[Array]:
    """(s + change)^(−1/2) to this order, for a diagonal s. Values up to `level` give zero."""
    xp = backend_owning(s)
    values = xp.real(xp.diag(s))
    is_kept, roots = values > level, xp.sqrt(values)
    inverses = reciprocal(roots, is_kept)
    total = term = diagonal_matrix(inverses, s)
    if order:
        ratio = -inverses[:, None] * shift_of_root(change, order, roots, is_kept)
    for _ in range(order):
        term = ratio @ term
        total = total + term
    return (total,)
