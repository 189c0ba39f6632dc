"""Fusing legs: the new ones, and the copy into a tensor that has them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tnad._blocks.charges import as_codes
from tnad._blocks.layout import FusedLegs, Places, fill_strides
from tnad._blocks.leg import Leg, new_leg
from tnad._blocks.pattern import Axes, Signs
from tnad._blocks.structure import Structure, structure_of
from tnad._blocks.tables import Copy, Moves, moves_table


class _Fused(NamedTuple):
    """The arrays have an axis for each part, along its sectors."""

    leg: Leg
    sector: np.ndarray  # of the new leg
    offset: np.ndarray  # within that sector


def _fused(parts: tuple[Leg, ...]) -> _Fused:
    """Without SU(2)."""
    symmetry, dual = parts[0].symmetry, parts[0].dual
    flows, sizes = as_codes(symmetry, [0]), np.ones((), np.int64)
    for part in parts:
        flows = symmetry._add(flows[:, None], as_codes(symmetry, part._flows)).ravel()
        sizes = np.multiply.outer(sizes, part._sizes)
    codes, sector = np.unique(symmetry._negate(flows) if dual else flows, return_inverse=True)
    order, totals = sector.argsort(kind="stable"), np.zeros(len(codes), np.int64)
    np.add.at(totals, sector, flat := sizes.ravel())
    offset = np.empty_like(flat)
    offset[order] = flat[order].cumsum() - flat[order]
    offset -= (totals.cumsum() - totals)[sector]
    leg = new_leg(symmetry, codes, totals, dual, parts)
    return _Fused(leg, sector.reshape(sizes.shape), offset.reshape(sizes.shape))


def fused_leg(parts: tuple[Leg, ...]) -> Leg:
    """It points the way that its first part does."""
    symmetry, dual = parts[0].symmetry, parts[0].dual
    if not symmetry._su2:
        return _fused(parts).leg
    flows = as_codes(symmetry, list(sizes := FusedLegs(symmetry, parts).sizes))
    codes = symmetry._negate(flows) if dual else flows
    return new_leg(symmetry, codes, sizes.values(), dual, parts)


def signs_of_fusion(legs: tuple[Leg, ...], axes: Axes) -> Signs:
    """With these, a bond of two fused legs equals the bonds of their parts."""
    if not legs[axes[0]].dual:
        return Signs()
    plain = tuple([i for i in axes if not legs[i].dual])
    return Signs.of_reversal(axes) * Signs.of_twist(plain) * Signs(flipped=frozenset(plain))


@lru_cache(maxsize=64)
def fusion(structure: Structure, groups: tuple[Axes | int, ...]) -> tuple[Structure, Copy]:
    """Each group of axes becomes a leg, and a plain integer is an axis that stays as it is."""
    legs, sectors = structure.legs, structure.pattern.sectors
    made = {x: _fused(tuple([legs[i] for i in x])) for x in groups if isinstance(x, tuple)}
    new_legs = [made[x].leg if isinstance(x, tuple) else legs[x] for x in groups]
    result = structure_of(structure.symmetry, new_legs, structure.code)
    members = [x if isinstance(x, tuple) else (x,) for x in groups]

    signs = Signs.of_permutation(sum(members, ()))
    for axes in made:
        signs *= signs_of_fusion(legs, axes)

    def table() -> np.ndarray:
        dims, places = structure.dims(), result.stored.places(result.dims())
        spots = [tuple(sectors[list(axes)]) for axes in members]
        on_new = [
            made[x].sector[at] if x in made else at[0] for x, at in zip(groups, spots, strict=True)
        ]
        block = _block_numbers(result, np.array(on_new))
        starts, strides = places.starts[block], np.empty_like(dims)
        for x, axes, at, stride in zip(
            groups, members, spots, places.strides[:, block], strict=True
        ):
            starts += made[x].offset[at] * stride if x in made else 0
            fill_strides(strides, dims, axes, stride)
        negated = structure.pattern.negated(signs)
        return moves_table(dims, structure.stored.places(dims), Places(starts, strides), negated)

    return result, Copy(Moves(structure.stored.size, table))


def _block_numbers(structure: Structure, sectors: np.ndarray) -> np.ndarray:
    """The numbers of the blocks with these sectors, which include every block."""
    in_order = np.lexsort(structure.pattern.sectors[::-1])
    return in_order[np.unique(sectors, axis=1, return_inverse=True)[1].ravel()]
