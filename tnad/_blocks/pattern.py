"""Which blocks a tensor has, and how they fall into matrices. None of it depends on sizes.

A sweep changes the sizes at every bond, and the charges seldom, so this half is cached apart.
"""

from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from tnad._blocks.charges import Symmetry, are_odd, as_codes, reduced
from tnad._cache import BoundedCache
from tnad._errors import NetworkError

Axes = tuple[int, ...]

_MOST_CANDIDATES = 1 << 25
_patterns = BoundedCache(100_000)  # blocks, and some more for each pattern


class Grouping(NamedTuple):
    """The blocks as one matrix of blocks for each charge of the rows, each in row-major order."""

    order: np.ndarray  # the blocks, in that order
    row_of: np.ndarray  # for each, which row of blocks it is in
    row_starts: np.ndarray  # where each row begins in the order, and the last one ends
    sector_starts: np.ndarray  # likewise for each matrix
    codes: np.ndarray  # what each matrix's rows add up to


class Signs(NamedTuple):
    """A fermionic sign: −1 for each of these pairs of legs that are both odd.

    A leg that is paired with itself is twisted.
    """

    pairs: frozenset[tuple[int, int]] = frozenset()
    is_negative: bool = False

    def __mul__(self, other: "Signs") -> "Signs":  # type: ignore[override]
        return Signs(self.pairs ^ other.pairs, self.is_negative != other.is_negative)

    @classmethod
    def of_permutation(cls, axes: Axes) -> "Signs":
        return cls(frozenset([(y, x) for i, x in enumerate(axes) for y in axes[i:] if y < x]))

    @classmethod
    def of_reversal(cls, axes: Axes) -> "Signs":
        return cls(frozenset([(x, y) for x in axes for y in axes if x < y]))

    @classmethod
    def of_twist(cls, axes: Axes) -> "Signs":
        return cls(frozenset([(x, x) for x in axes]))


class Pattern:
    def __init__(self, symmetry: Symmetry, flows: tuple[tuple[int, ...], ...], code: int) -> None:
        self.symmetry, self.flows = symmetry, [as_codes(symmetry, x) for x in flows]
        # sectors[axis, block] is the block's sector on that leg.
        self.sectors = self._allowed(code)
        self.count = self.sectors.shape[1]
        self._groupings: dict[tuple[Axes, Axes], Grouping] = {}
        self._signs: dict[Signs, np.ndarray | None] = {}

    def _allowed(self, code: int) -> np.ndarray:
        """Tries all sectors of the other legs, and looks up what the richest leg must then have."""
        counts = [len(x) for x in self.flows]
        if not counts or 0 in counts:
            return np.zeros((len(counts), int(not counts and not code)), np.uint8)
        last = counts.index(max(counts))
        others, flows = counts[:last] + counts[last + 1 :], self.flows[last]
        if (candidates := prod(others)) > _MOST_CANDIDATES:
            raise NetworkError(
                f"a tensor with {len(counts)} legs would have up to {candidates:,} blocks, and "
                f"the limit is {_MOST_CANDIDATES:,}; fuse some of its legs"
            )
        wanted = as_codes(self.symmetry, [code])
        for axis in reversed(range(len(counts))):
            if axis != last:
                wanted = (wanted - self.flows[axis][:, None]).ravel()
        wanted, order = reduced(self.symmetry, wanted), flows.argsort()
        found = order.take(flows.searchsorted(wanted, sorter=order), mode="clip")
        (allowed,) = (flows[found] == wanted).nonzero()
        rows = list(np.unravel_index(allowed, others)) if others else []
        rows.insert(last, found[allowed])
        return np.array(rows, np.min_scalar_type(max(counts)))

    def grouping(self, rows: Axes, columns: Axes) -> Grouping:
        if (found := self._groupings.get((rows, columns))) is None:
            found = self._groupings[rows, columns] = self._grouped(rows, columns)
        return found

    def _grouped(self, rows: Axes, columns: Axes) -> Grouping:
        codes = np.zeros(self.count, as_codes(self.symmetry, []).dtype)
        for axis in rows:
            codes += self.flows[axis].take(self.sectors[axis])
        codes = reduced(self.symmetry, codes)
        order = (
            np.lexsort(self.sectors.take((rows + columns)[::-1], 0))
            if self.flows
            else np.arange(self.count)
        )
        # Sectors go by their first blocks, so that a tensor and its conjugate lie alike.
        _, firsts, sector_of = np.unique(codes[order], return_index=True, return_inverse=True)
        keys = firsts.astype(np.min_scalar_type(self.count))[sector_of]
        order = order[keys.argsort(kind="stable")]
        on_rows, codes = self.sectors.take(rows, 0).take(order, 1), codes[order]
        row_starts = _starts((on_rows[:, 1:] != on_rows[:, :-1]).any(0), self.count)
        sector_starts = _starts(codes[1:] != codes[:-1], self.count)
        row_of = np.arange(len(row_starts) - 1).repeat(row_starts[1:] - row_starts[:-1])
        return Grouping(order, row_of, row_starts, sector_starts, codes[sector_starts[:-1]])

    @cached_property
    def _odd(self) -> list[np.ndarray]:
        pairs = zip(self.flows, self.sectors, strict=True)
        return [are_odd(self.symmetry, flows).astype(bool).take(row) for flows, row in pairs]

    def negated(self, signs: Signs) -> np.ndarray | None:
        """Which blocks have the sign −1, if any."""
        if not self.symmetry.parity:
            return None
        if signs not in self._signs:
            flips = np.full(self.count, signs.is_negative)
            for x, y in signs.pairs:
                flips ^= self._odd[x] & self._odd[y]
            self._signs[signs] = flips if flips.any() else None
        return self._signs[signs]


def _starts(changes: np.ndarray, count: int) -> np.ndarray:
    marks = np.ones(count + 1, bool)
    marks[1:-1] = changes
    return marks.nonzero()[0]


def pattern_of(symmetry: Symmetry, flows: tuple[tuple[int, ...], ...], code: int) -> Pattern:
    if (found := _patterns.get(key := (symmetry, flows, code))) is None:
        found = Pattern(symmetry, flows, code)
        _patterns.put(key, found, found.count + 50)
    return found
