"""`like=`: making a truncation's new bond continue that of the step before.

Each function works on plain matrices whose columns are the bond, so also on one sector of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms import svd_of
from tnad.linalg._input import checked_matrix
from tnad.linalg._matrices import adjoint, identity, is_complex, padded, precision, reciprocal
from tnad.linalg._pipeline.cut import Truncation, TruncationInfo
from tnad.linalg._polar import nearest_isometry
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import may_mix


def old_factors(like: Any, count: int, caller: str) -> Sequence[Any]:
    """The factors of an earlier result, without its info."""
    is_sequence = isinstance(like, tuple | list)
    if is_sequence and like and isinstance(like[-1], TruncationInfo):
        like = like[:-1]
    if not is_sequence or len(like) != count:
        found = f"{len(like)} items" if is_sequence else f"a {type(like).__name__}"
        raise TypeError(f"like must be the {count} factors that {caller} returned, not {found}")
    return like


def old_columns(like: Any, roles: tuple[Role, ...], a: Array, caller: str) -> Arrays:
    """The factors of `like` that hold vectors, as constants of `a`'s type with the bond last."""
    if like is None:
        return []
    xp, found = backend_owning(a), []
    for role, factor in zip(roles, old_factors(like, len(roles), caller), strict=True):
        factor = xp.stop_gradient(xp.asarray(factor, like=a))
        if np.ndim(factor) != 2 or 0 not in factor.shape:
            factor = checked_matrix(factor, f"{caller}'s like")
        if role is not Role.MATRIX:
            factor = xp.astype(factor, a.dtype)
            found.append(factor if role is Role.COLUMNS else adjoint(factor))
    if len(sizes := {x.shape[1] for x in found}) > 1:
        raise ValueError(f"the factors in like must share a bond, but its sizes are {sizes}")
    return found


def remembering(truncation: Truncation, *sectors: Arrays) -> Truncation:
    """The truncation, with the rank of all sectors' old columns. Padding does not count."""
    if truncation.cutoff is None or not (sectors := tuple(filter(None, sectors))):
        return truncation
    rank = sum((old[0] != 0).any(0).sum() for old in sectors)
    known = backend_owning(sectors[0][0]).known_value(rank)
    return replace(truncation, old_rank=rank if known is None else int(known))


def continued(
    factors: Arrays,
    roles: tuple[Role, ...],
    old: Arrays,
    width: float,
    hidden_values: Array | None = None,
) -> Arrays:
    """The factors, with their bond turned to match the `old_columns`, if there are any.

    The bond's values are one of the factors, or else are hidden from the caller.
    """
    if not old:
        return factors
    pairs = list(zip(roles, factors, strict=True))
    new = [
        x if role is Role.COLUMNS else adjoint(x) for role, x in pairs if role is not Role.MATRIX
    ]
    values = factors[roles.index(Role.MATRIX)] if hidden_values is None else hidden_values
    turn = _turn_to_match(new, old, values, width, is_generous=hidden_values is not None)
    pairs = [(role, x if role is Role.COLUMNS else adjoint(turn) @ x) for role, x in pairs]
    return [x if role is Role.ROWS else x @ turn for role, x in pairs]


def _turn_to_match(
    new: Arrays, old: Arrays, values: Array, width: float, is_generous: bool
) -> Array:
    """The unitary t that mixes only tied values, and brings each `new @ t` closest to its `old`.

    That is the orthogonal Procrustes problem, which the polar factor of their overlap solves.

    Args:
        new: The factors, with the bond last.
        old: Their constant counterparts. One with other rows, as a growing bond has, is ignored.
        values: The bond's diagonal matrix.
        width: The relative gap up to which values are tied.
        is_generous: Also mix values that are only close, as suits a caller who never sees them.
    """
    xp, size = backend_owning(values), len(values)
    pairs = [
        (x, padded(y[:, :size], 1, size))
        for x, y in zip(new, old, strict=True)
        if len(x) == len(y) and y.shape[1]
    ]
    if not pairs:
        return identity(size, values)
    overlap, multiplets = xp.compiled(_overlap)(
        pairs, xp.stop_gradient(values), width=width, is_generous=is_generous
    )
    known = xp.known_value(multiplets)
    if known is not None and known.sum() == size:
        return xp.compiled(_phases)(overlap)
    filler = xp.compiled(_filler)(xp.stop_gradient(overlap), multiplets)
    return multiplets * nearest_isometry(overlap + filler)


def _overlap(
    pairs: list[tuple[Array, Array]], values: Array, *, width: float, is_generous: bool
) -> tuple[Array, Array]:
    """Within each multiplet, in units where a perfect match is about 1; and the multiplets."""
    xp = backend_owning(values)
    is_kept = (pairs[0][0] != 0).any(0)
    multiplets = may_mix(xp.real(xp.diag(values)), is_kept, width=width, is_generous=is_generous)
    overlap: Any = 0
    bound: Any = 0
    for new, old in pairs:
        unit = abs(old).max()
        new, old = (x * reciprocal(unit, unit > 0) for x in (new, old))
        overlap = overlap + adjoint(new) @ old
        bound = bound + (abs(xp.stop_gradient(new)) ** 2).sum(0) * (abs(old) ** 2).sum(0)
    bound = xp.max(multiplets * bound, axis=(1,), keepdims=True) ** 0.5
    return overlap * multiplets * reciprocal(bound, bound > 0), multiplets


def _least_overlap(like: Array) -> float:
    """A smaller one is no match, and dividing by it would cost the derivative its digits."""
    return float(precision(like).eps) ** 0.25


def _phases(overlap: Array) -> Array:
    """The usual case, in which no values tie."""
    xp = backend_owning(overlap)
    each = xp.diag(overlap if is_complex(overlap) else xp.stop_gradient(overlap))
    each = each + (abs(xp.stop_gradient(each)) < _least_overlap(each))
    return xp.diag(each / xp.sqrt(xp.real(each * xp.conj(each))))


def _filler(overlap: Array, multiplets: Array) -> Array:
    """What gives the overlap full rank: a pairing of the new and old columns that match none."""
    xp = backend_owning(overlap)
    u, matches, vh = svd_of(overlap)
    is_unmatched = matches < _least_overlap(overlap)
    pairing = multiplets * xp.astype(xp.constant(_generic(len(u)), u), u.dtype)
    u, vh = u * is_unmatched, vh * is_unmatched[:, None]
    return multiplets * (u @ adjoint(u) @ pairing @ adjoint(vh) @ vh)


@cache
def _generic(size: int) -> np.ndarray:
    """Positive, so that columns with no counterpart stay as they are, and with no singular part."""
    entries = np.random.default_rng(0).standard_normal((size, 2 * size))
    return entries @ entries.T / (2 * size)
