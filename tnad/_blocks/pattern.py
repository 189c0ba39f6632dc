"""Which blocks a tensor has, and their fermionic signs. None of it depends on sizes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tnad._blocks.charges import Symmetry, as_codes
from tnad._blocks.leg import Leg
from tnad._cache import BoundedCache

Axes = tuple[int, ...]

_patterns = BoundedCache(100_000)  # blocks, and some more for each pattern


class Signs(NamedTuple):
    """A fermionic sign: −1 for each of these pairs of legs that are both odd.

    A leg that is paired with itself is twisted.
    """

    pairs: frozenset[tuple[int, int]] = frozenset()
    is_negative: bool = False

    def __mul__(self, other: "Signs") -> "Signs":  # type: ignore[override]
        return Signs(self.pairs ^ other.pairs, self.is_negative != other.is_negative)

    def matter_to(self, symmetry: Symmetry) -> bool:
        return bool(symmetry.parity and (self.pairs or self.is_negative))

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
        self._signs: dict[Signs, np.ndarray | None] = {}

    def _allowed(self, code: int) -> np.ndarray:
        """Tries all sectors of the other legs. They fix that of the leg with the most sectors."""
        counts = [len(x) for x in self.flows]
        if not counts or 0 in counts:
            return np.zeros((len(counts), int(not counts and not code)), np.uint8)
        last = counts.index(max(counts))
        others, flows = counts[:last] + counts[last + 1 :], self.flows[last]
        wanted = as_codes(self.symmetry, [code])
        for axis in reversed(range(len(counts))):
            if axis != last:
                wanted = self.symmetry._subtract(wanted, self.flows[axis][:, None]).ravel()
        order = flows.argsort()
        found = order.take(flows.searchsorted(wanted, sorter=order), mode="clip")
        (allowed,) = (flows[found] == wanted).nonzero()
        rows = list(np.unravel_index(allowed, others)) if others else []
        rows.insert(last, found[allowed])
        return np.array(rows, np.min_scalar_type(max(counts)))

    @cached_property
    def _odd(self) -> list[np.ndarray]:
        pairs = zip(self.flows, self.sectors, strict=True)
        return [self.symmetry._is_odd(flows).astype(bool).take(row) for flows, row in pairs]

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


def pattern_of(symmetry: Symmetry, legs: Sequence[Leg], code: int) -> Pattern:
    key = symmetry, tuple([leg._flows for leg in legs]), code
    if (found := _patterns.get(key)) is None:
        found = Pattern(*key)
        _patterns.put(key, found, found.count + 50)
    return found
