"""A tensor's entries as one row-major matrix for each charge that its rows add up to.

Such a matrix is the tensor's whole coupling between those rows and columns, so a contraction is
one product for each. The legs of either side are fused one after another, and each new charge
takes its place as it first appears, so that a tensor and its conjugate lie alike.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tnad._blocks.charges import Symmetry, reduced
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Axes, pattern_of
from tnad._kernel import requests

MOST_ENTRIES = 1 << 56

Matrices = dict[int, tuple[int, int, int]]  # by the code of the rows: start, height and width


class Places(NamedTuple):
    """Of each block in a flat array."""

    starts: np.ndarray
    strides: np.ndarray  # [axis, block]


class _Fused:
    """A state is a code that the legs so far add up to."""

    def __init__(self, symmetry: Symmetry, legs: Sequence[Leg]) -> None:
        self.legs, self.sizes = legs, {0: 1}
        # For each leg, state and sector: the new state's number, and where they begin within it.
        self.joins: list[list[tuple[int, int]]] = []
        for leg in legs:
            numbers, totals, joins = dict[int, int](), dict[int, int](), []
            sectors = list(zip(leg._flows, leg._sizes.tolist(), strict=True))
            for code, size in self.sizes.items():
                for flow, states in sectors:
                    base = totals.get(new := reduced(symmetry, code + flow), 0)
                    joins.append((numbers.setdefault(new, len(numbers)), base))
                    totals[new] = base + size * states
            self.sizes = totals
            self.joins.append(joins)

    def places(self, sectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's state, and where it begins within that."""
        state = offset = np.zeros(sectors.shape[1], np.int64)
        for leg, joins, sector in zip(self.legs, self.joins, sectors, strict=True):
            state, base = (
                np.array(joins, np.int64).reshape(-1, 2)[state * len(leg._flows) + sector].T
            )
            offset = base + offset * leg._sizes[sector]
        return state, offset


class Layout:
    def __init__(
        self, symmetry: Symmetry, legs: tuple[Leg, ...], code: int, rows: Axes, columns: Axes
    ) -> None:
        self.symmetry, self.legs, self.code = symmetry, legs, code
        self.rows, self.columns = rows, columns
        # The tensor as block_layout.hpp reads it, if that can: its numbers have 64 bits.
        self.for_kernel: tuple[Any, ...] | None = None
        is_small = prod([leg._dim or 1 for leg in legs]) <= MOST_ENTRIES
        if requests.VECTOR_BYTES and symmetry._cycles is not None and is_small:
            self.for_kernel = symmetry._cycles, tuple([leg._words for leg in legs]), code
            self.matrices: Matrices = requests.kernel().matrices(*self.for_kernel, rows, columns)
        else:
            self.matrices = self._matrices(*self._sides())
        start, height, width = next(reversed(self.matrices.values()), (0, 0, 0))
        self.size = start + height * width

    def _sides(self) -> list[_Fused]:
        return [_Fused(self.symmetry, [self.legs[i] for i in x]) for x in (self.rows, self.columns)]

    def _matrices(self, rows: _Fused, columns: _Fused) -> Matrices:
        matrices, start = {}, 0
        for code, height in rows.sizes.items():
            if width := columns.sizes.get(reduced(self.symmetry, self.code - code)):
                matrices[code], start = (start, height, width), start + height * width
        return matrices

    def places(self, dims: np.ndarray) -> Places:
        sectors, (rows, columns) = (
            pattern_of(self.symmetry, self.legs, self.code).sectors,
            self._sides(),
        )
        state, top = rows.places(sectors.take(self.rows, 0))
        left = columns.places(sectors.take(self.columns, 0))[1]
        by_state = [self.matrices.get(code, (0, 0, 0)) for code in rows.sizes]
        starts, _, widths = np.array(by_state, np.int64).reshape(-1, 3)[state].T
        strides = np.empty_like(dims)
        fill_strides(strides, dims, self.columns, 1)
        fill_strides(strides, dims, self.rows, widths)
        return Places(starts + top * widths + left, strides)


def fill_strides(strides: np.ndarray, dims: np.ndarray, axes: Axes, innermost: Any) -> None:
    """Those of axes that lie row-major."""
    if axes:
        strides[axes[-1]] = innermost
    for outer, inner in zip(axes[-2::-1], axes[::-1], strict=False):
        np.multiply(strides[inner], dims[inner], out=strides[outer])
