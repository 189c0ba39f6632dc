"""The oblique projectors that truncate the bond between two matrices.

With left @ right ≈ u s vᴴ, they are p = right v s^(−1/2) and q = s^(−1/2) uᴴ left, as in Fishman,
Vanderstraeten, Zauner-Stauber, Haegeman and Verstraete, Phys. Rev. B 98, 235148 (2018).
"""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._backends.torch.compiling import never_compiled
from tnad.linalg._input import checked_matrix
from tnad.linalg._matrices import adjoint, diagonal_matrix, padded, precision, reciprocal
from tnad.linalg._pipeline.cut import Truncation, TruncationInfo
from tnad.linalg._pipeline.like import continued, old_columns, remembering
from tnad.linalg._rules.svd_series import shift_of_root
from tnad.linalg._svd import truncate
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import noise_floor
from tnad.numpy._dispatch import promoted

ROLES = Role.COLUMNS, Role.ROWS


class InRange(NamedTuple):
    """Pairs of matrices, all divided by one constant, which leaves their projectors as they are."""

    halves: list[tuple[Array, Array]]
    unit: Array  # a power of two, and 1 unless the products would be very large or small
    level: Array  # their noise. Where terms cancel, that is more than their size suggests


@never_compiled
@in_full_precision
def projectors(
    left: Any,
    right: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    *,
    like: Any = None,
    **how: Any,
) -> tuple[Any, ...]:
    """The best way to truncate the bond between two matrices, as a pair to insert in it.

    Singular values of `left @ right` that are zero, up to its rounding, are always dropped.

    Args:
        left: A matrix whose columns are the bond, or a symmetric tensor with two legs.
        right: A matrix whose rows are the bond.
        max_rank: The largest size of the new bond.
        cutoff: Drop singular values of `left @ right` below this share of the largest.
        like: What this call returned in the step before, as in `truncated_svd`.
        **how: The further options of `truncated_svd`.

    Returns:
        `(p, q)`, and then a `TruncationInfo` if it was asked for. `left @ p @ q @ right` is the
        best approximation of `left @ right` of its rank, and `q @ p` is the identity, but for the
        zeros of any padding. `left @ right` may lie beyond the range of the floats; then only
        the info's `values` do too.
    """
    truncation = Truncation.of(max_rank, cutoff, how)
    left, right = (
        checked_matrix(x, "projectors") for x in promoted([left, right], inexact=True)[1]
    )
    if left.shape[1] != len(right):
        raise ValueError(
            "projectors needs matrices that can be multiplied, but their shapes are "
            f"{tuple(left.shape)} and {tuple(right.shape)}"
        )
    ((left, right),), unit, level = in_range([(left, right)])
    xp, product = backend_owning(left), checked_matrix(left @ right, "projectors")
    old = old_columns(like, ROLES, product, "projectors")
    known = xp.known_value(level)
    # Zeros beyond the old bond's size stay zeros, so no derivative need flag them.
    limits = replace(
        remembering(truncation, old), max_rank=min(truncation.max_rank or len(right), len(right))
    )
    has_fixed_rank = known is None and not truncation.pad and not truncation.depends_on_values
    if not has_fixed_rank:
        limits = replace(limits, zero_level=level if known is None else float(known))
    (u, s, vh), info = truncate("projectors", product, limits)
    values = xp.real(xp.diag(xp.stop_gradient(s)))
    if has_fixed_rank:
        floor = xp.maximum(level, noise_floor(values, max(product.shape)))
        s = xp.raise_if(s, values[-1] <= floor, _refuse_zeros)

    p, q = pair_from(left, right, [u, s, vh], level, old, truncation)
    if truncation.pad:
        size = truncation.max_rank or len(q)
        p, q = padded(p, 1, size), padded(q, 0, size)
    elif known is not None and not values[0] > level:
        p, q, info = p[:, :0], q[:0], info and info._replace(rank=0)
    return (p, q, in_units(info, unit)) if info else (p, q)


def pair_from(
    left: Array, right: Array, factors: Arrays, level: Array, old: Arrays, truncation: Truncation
) -> Arrays:
    """p and q, from the truncated SVD of left @ right, in which values up to `level` are zero."""
    xp, (u, s, vh) = backend_owning(left), factors
    (weights,) = xp.expand(_inverse_root, s, xp.stop_gradient(s), level)
    p, q = right @ (adjoint(vh) @ weights), (weights @ adjoint(u)) @ left
    return continued([p, q], ROLES, old, truncation.width(s), hidden_values=s)


def in_range(halves: list[tuple[Array, Array]]) -> InRange:
    xp = backend_owning(halves[0][0])
    roots = [xp.compiled(_root_of_largest_term)(*map(xp.stop_gradient, pair)) for pair in halves]
    unit = xp.compiled(_unit)(reduce(xp.maximum, roots))
    levels = [
        xp.compiled(_rounding)(root, unit, terms=len(right))
        for root, (_, right) in zip(roots, halves, strict=True)
    ]
    if xp.known_value(unit) != 1:
        halves = [(left * (1 / unit), right * (1 / unit)) for left, right in halves]
    return InRange(halves, unit, reduce(xp.maximum, levels))


def in_units(info: TruncationInfo, unit: Array) -> TruncationInfo:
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
