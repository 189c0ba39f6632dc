"""A tensor's entries as one row-major matrix for each charge that its rows add up to.

Such a matrix is the tensor's whole coupling between those rows and columns, so a contraction is
one product for each. The legs of either side are fused one after another, and each new charge
takes its place as it first appears, so that a tensor and its conjugate lie alike.

With SU(2) a join has a branch for each spin that it couples to, so a row is a fusion tree. An entry
is √(2S + 1) times the reduced matrix element, which makes the basis orthonormal.

Two legs with many sectors have far more pairs of sectors than the tensor has blocks. So where the
other side allows few charges, only the pairs that give those are made. The layout is the same.
"""

from collections.abc import Collection, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tnad._blocks.charges import Symmetry
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Axes, pattern_of
from tnad._kernel import requests

MOST_ENTRIES = 1 << 56
_FEW = 8  # sectors to each useful state, from which it pays to look the sectors up

Matrices = dict[int, tuple[int, int, int]]  # by the code of the rows: start, height and width


class Places(NamedTuple):
    """Where each block lies in a flat array."""

    starts: np.ndarray
    strides: np.ndarray  # [axis, block]


class FusedLegs:
    """Legs that are fused one by one. A state is a charge that the legs so far add up to."""

    def __init__(
        self, symmetry: Symmetry, legs: Sequence[Leg], ends: Collection[int] | None = None
    ) -> None:
        """If `ends` are given, only those states need come out right."""
        self.legs, self.sizes = legs, {0: 1}
        # By leg: state × its count + sector, the new state's number, and where they begin in it.
        self.joins: list[list[tuple[int, int, int]]] = []
        goals = {} if ends is None or symmetry._su2 else _goals(symmetry, legs, ends)
        for i, leg in enumerate(legs):
            numbers, totals, joins = dict[int, int](), dict[int, int](), []
            flows, sizes = leg._flows, leg._sizes.tolist()
            by_flow = {flow: sector for sector, flow in enumerate(flows)}
            for state, (code, size) in enumerate(self.sizes.items()):
                sectors: Iterable[int] = by_flow.values()
                if i in goals:
                    needed = [symmetry._subtract(goal, code) for goal in goals[i]]
                    sectors = sorted([by_flow[flow] for flow in needed if flow in by_flow])
                for sector in sectors:
                    for new in symmetry._coupled(code, flows[sector]):
                        base, number = totals.get(new, 0), numbers.setdefault(new, len(numbers))
                        joins.append((state * len(flows) + sector, number, base))
                        totals[new] = base + size * sizes[sector]
            self.sizes = totals
            self.joins.append(joins)

    def places(self, sectors: np.ndarray, branches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's state, and where it begins within that."""
        state = offset = np.zeros(sectors.shape[1], np.int64)
        for leg, joins, sector, branch in zip(
            self.legs, self.joins, sectors, branches, strict=True
        ):
            keys, states, bases = np.array(joins, np.int64).reshape(-1, 3).T
            join = keys.searchsorted(state * len(leg._flows) + sector) + branch
            state, offset = states[join], bases[join] + offset * leg._sizes[sector]
        return state, offset


def _most_sectors(legs: Sequence[Leg]) -> int:
    return max([len(leg._flows) for leg in legs], default=0)


def _goals(
    symmetry: Symmetry, legs: Sequence[Leg], useful: Collection[int]
) -> dict[int, Collection[int]]:
    """By leg, the states after it that can still end as useful ones, where they are few."""
    goals, most = {}, _most_sectors(legs)
    for i in range(len(legs) - 1, 0, -1):
        if _FEW * len(useful) <= len(legs[i]._flows):
            goals[i] = useful
        if _FEW * len(useful) > most or _most_sectors(legs[:i]) < most or i == 1:
            break
        useful = {symmetry._subtract(goal, flow) for goal in useful for flow in legs[i]._flows}
    return goals


class Layout:
    def __init__(
        self, symmetry: Symmetry, legs: tuple[Leg, ...], code: int, rows: Axes, columns: Axes
    ) -> None:
        self.symmetry, self.legs, self.code = symmetry, legs, code
        self.rows, self.columns = rows, columns
        # The tensor as block_sparse/layout.hpp reads it, if that can: its numbers have 64 bits.
        self.for_kernel: tuple[Any, ...] | None = None
        is_small = prod([leg._dim or 1 for leg in legs]) <= MOST_ENTRIES
        if requests.VECTOR_BYTES and symmetry._cycles is not None and is_small:
            self.for_kernel = symmetry._cycles, tuple([leg._words for leg in legs]), code
            self.matrices: Matrices = requests.kernel().matrices(*self.for_kernel, rows, columns)
        else:
            self.matrices = self._matrices(*self._sides())
        start, height, width = next(reversed(self.matrices.values()), (0, 0, 0))
        self.size = start + height * width

    def _sides(self) -> list[FusedLegs]:
        sides = [[self.legs[i] for i in axes] for axes in (self.rows, self.columns)]
        step = 1 if _most_sectors(sides[0]) >= _most_sectors(sides[1]) else -1
        more, fewer = sides[::step]
        first = FusedLegs(self.symmetry, fewer)
        ends = self.symmetry._shift(self.code, -1, first.sizes)
        return [FusedLegs(self.symmetry, more, ends), first][::step]

    def _matrices(self, rows: FusedLegs, columns: FusedLegs) -> Matrices:
        matrices, start = {}, 0
        for code, height in rows.sizes.items():
            if width := columns.sizes.get(self.symmetry._subtract(self.code, code)):
                matrices[code], start = (start, height, width), start + height * width
        return matrices

    def places(self, dims: np.ndarray) -> Places:
        pattern, (rows, columns) = pattern_of(self.symmetry, self.legs, self.code), self._sides()
        paths = pattern.sectors, pattern.branches((self.rows, self.columns))
        state, top = rows.places(*[x.take(self.rows, 0) for x in paths])
        left = columns.places(*[x.take(self.columns, 0) for x in paths])[1]
        by_state = [self.matrices.get(code, (0, 0, 0)) for code in rows.sizes]
        starts, _, widths = np.array(by_state, np.int64).reshape(-1, 3)[state].T
        strides = np.empty_like(dims)
        fill_strides(strides, dims, self.columns, 1)
        fill_strides(strides, dims, self.rows, widths)
        return Places(starts + top * widths + left, strides)


def fill_strides(
    strides: np.ndarray, dims: np.ndarray, axes: Axes, innermost: np.ndarray | int
) -> None:
    """Fills in the strides of axes that lie row-major."""
    if axes:
        strides[axes[-1]] = innermost
    for outer, inner in zip(axes[-2::-1], axes[::-1], strict=False):
        np.multiply(strides[inner], dims[inner], out=strides[outer])
