"""Which blocks a tensor has, and their signs. None of it depends on sizes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from operator import xor
from typing import NamedTuple

import numpy as np

from tnad._blocks.charges import Symmetry, as_codes
from tnad._blocks.leg import Leg
from tnad._blocks.recoupling import branches, tree_count
from tnad._blocks.su2 import Axes, Spins, Split
from tnad._cache import BoundedCache

_patterns = BoundedCache(100_000)  # blocks, and some more for each pattern


class Signs(NamedTuple):
    """The factor by which a copy multiplies a block.

    Attributes:
        pairs: For fermions, −1 for each pair of legs that are both odd. A twist is such a pair.
        is_negative: For fermions, one more −1.
        flipped: For SU(2), (−1)^2j for each of these legs.
        is_weighted: For SU(2), 1 / √(2S + 1), where S is the spin of the target's rows.
    """

    pairs: frozenset[tuple[int, int]] = frozenset()
    is_negative: bool = False
    flipped: frozenset[int] = frozenset()
    is_weighted: bool = False

    def __mul__(self, other: "Signs") -> "Signs":  # type: ignore[override]
        return Signs._make(map(xor, self, other))

    def matter_to(self, symmetry: Symmetry) -> bool:
        of_spins = symmetry._su2 and (self.flipped or self.is_weighted)
        return bool(of_spins or (symmetry.parity and (self.pairs or self.is_negative)))

    @classmethod
    def of_permutation(cls, axes: Axes) -> "Signs":
        return cls(frozenset([(y, x) for i, x in enumerate(axes) for y in axes[i:] if y < x]))

    @classmethod
    def of_reversal(cls, axes: Axes) -> "Signs":
        return cls(frozenset([(x, y) for x in axes for y in axes if x < y]))

    @classmethod
    def of_twist(cls, axes: Axes) -> "Signs":
        return cls(frozenset([(x, x) for x in axes]))

    @classmethod
    def of_mirror(cls, legs: Sequence[Leg], rows: Axes) -> "Signs":
        """What SU(2)'s trees gain if every leg is reversed, or if the matrices are transposed."""
        flipped = [i for i, leg in enumerate(legs) if leg.symmetry._su2 and leg.dual != (i in rows)]
        return cls(flipped=frozenset(flipped))


class Family(NamedTuple):
    """The blocks that have the same spins. Those that differ only in their tree are neighbours."""

    factors: tuple[Spins, ...]
    trees: int
    blocks: slice


class Pattern:
    def __init__(self, symmetry: Symmetry, flows: tuple[tuple[int, ...], ...], code: int) -> None:
        self.symmetry, self.flows = symmetry, [as_codes(symmetry, x) for x in flows]
        # sectors[axis, block] is the block's sector on that leg.
        self.families: list[Family] = []
        self.sectors = self._by_family(code) if symmetry._su2 else self._allowed(self.flows, code)
        self.count = self.sectors.shape[1]
        self._signs: dict[Signs, np.ndarray | None] = {}

    def _by_family(self, code: int) -> np.ndarray:
        symmetry, parts, end = self.symmetry, [np.zeros((len(self.flows), 0), np.int64)], 0
        rests = [symmetry._without_spins(x) for x in self.flows]
        spins = [flows - rest for flows, rest in zip(self.flows, rests, strict=True)]
        for codes in product(*[sorted(set(x.tolist())) for x in spins]):
            if trees := tree_count(factors := symmetry._factors(codes)):
                own = [np.flatnonzero(x == y) for x, y in zip(spins, codes, strict=True)]
                found = self._allowed(list(map(np.take, rests, own)), code)
                if count := found.shape[1]:
                    found = np.array(list(map(np.take, own, found)), np.int64).reshape(-1, count)
                    parts.append(found.repeat(trees, 1))
                    blocks = slice(end, end := end + count * trees)
                    self.families.append(Family(factors, trees, blocks))
        return np.concatenate(parts, 1)

    def branches(self, split: Split) -> np.ndarray:
        """[axis, block], as in `recoupling.branches`."""
        found = np.zeros(self.sectors.shape, int if self.families else bool)
        for factors, trees, blocks in self.families:
            count = (blocks.stop - blocks.start) // trees
            found[:, blocks] = np.tile(branches(factors, split).T, count)
        return found

    def _allowed(self, by_leg: list[np.ndarray], code: int) -> np.ndarray:
        """Tries all sectors of the other legs. They fix that of the leg with the most sectors."""
        counts = [len(x) for x in by_leg]
        if not counts or 0 in counts:
            return np.zeros((len(counts), int(not counts and not code)), np.uint8)
        last = counts.index(max(counts))
        others, flows = counts[:last] + counts[last + 1 :], by_leg[last]
        wanted = as_codes(self.symmetry, [code])
        for axis in reversed(range(len(counts))):
            if axis != last:
                wanted = self.symmetry._subtract(wanted, by_leg[axis][:, None]).ravel()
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
        if not signs.matter_to(self.symmetry):
            return None
        if signs not in self._signs:
            flips = np.full(self.count, signs.is_negative and bool(self.symmetry.parity))
            for x, y in signs.pairs:
                flips ^= self._odd[x] & self._odd[y]
            for factors, _, blocks in self.families:
                flips[blocks] ^= sum([x[i] for x in factors for i in signs.flipped]) % 2 == 1
            self._signs[signs] = flips if flips.any() else None
        return self._signs[signs]


def pattern_of(symmetry: Symmetry, legs: Sequence[Leg], code: int) -> Pattern:
    key = symmetry, tuple([leg._flows for leg in legs]), code
    if (found := _patterns.get(key)) is None:
        found = Pattern(*key)
        _patterns.put(key, found, found.count + 50)
    return found
