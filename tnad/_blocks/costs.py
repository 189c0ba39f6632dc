"""Orders a network by what its blocks really cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import log2
from typing import Any

import numpy as np

from tnad._blocks.charges import as_codes, reduced
from tnad._blocks.leg import Leg
from tnad._blocks.structure import Structure
from tnad._cache import BoundedCache
from tnad._network.network import Network, Tree
from tnad._network.reduction import core_of
from tnad._schedule.few_tensors import FEW_TENSORS, cheapest_tree_by
from tnad._schedule.ordering import choose_tree

_TRAFFIC = 24  # multiplications that take as long as writing an entry, moving it and reading it
_trees = BoundedCache(20_000)

Spread = tuple[np.ndarray, np.ndarray]  # the codes that some legs add up to, and how many states


class Costs:
    """Counts without listing any block. A set of tensors has a bit for each."""

    def __init__(self, network: Network, structures: Sequence[Structure]) -> None:
        self.symmetry = structures[0].symmetry
        self.legs: dict[int, dict[int, Leg]] = {}
        self.codes: dict[int, int] = {}
        for i, (labels, x) in enumerate(zip(network.inputs, structures, strict=True)):
            pairs = zip(labels, x.legs, strict=True)
            self.legs[1 << i] = {label: leg for label, leg in pairs if labels.count(label) == 1}
            self.codes[1 << i] = x.code
        self._spread = cache(self._spread_of)

    def step(self, a: int, b: int) -> tuple[int, int]:
        """The multiplications that join two sets, and the entries of the result."""
        left, right = self.legs[a], self.legs[b]
        rows = {label: leg for label, leg in left.items() if label not in right}
        columns = {label: leg for label, leg in right.items() if label not in left}
        summed = {label: leg for label, leg in left.items() if label in right}
        self.legs[a | b] = rows | columns
        self.codes[a | b] = total = reduced(self.symmetry, self.codes[a] + self.codes[b])
        codes, heights = self._spread(_in_order(rows))
        entries = heights * self._states(columns, total - codes)
        return int(entries @ self._states(summed, self.codes[a] - codes)), int(entries.sum())

    def steps(self, tree: Tree) -> list[tuple[int, int]]:
        members, found = [1 << i for i in range(len(tree) + 1)], []
        for left, right in tree:
            found.append(self.step(members[left], members[right]))
            members.append(members[left] | members[right])
        return found

    def _states(self, legs: dict[int, Leg], wanted: np.ndarray) -> np.ndarray:
        (codes, counts), wanted = self._spread(_in_order(legs)), reduced(self.symmetry, wanted)
        if not len(codes):
            return np.zeros(len(wanted))
        at = np.minimum(codes.searchsorted(wanted), len(codes) - 1)
        return counts[at] * (codes[at] == wanted)

    def _spread_of(self, legs: tuple[Leg, ...]) -> Spread:
        if not legs:
            return as_codes(self.symmetry, [0]), np.ones(1)
        (codes, counts), last = self._spread(legs[:-1]), legs[-1]
        sums = reduced(self.symmetry, codes[:, None] + as_codes(self.symmetry, last._flows))
        codes, where = np.unique(sums.ravel(), return_inverse=True)
        return codes, np.bincount(where, np.outer(counts, last._sizes).ravel())


def _in_order(legs: dict[int, Leg]) -> tuple[Leg, ...]:
    return tuple([legs[label] for label in sorted(legs)])


def _time(step: tuple[int, int]) -> int:
    return step[0] + _TRAFFIC * step[1]


def ordered(
    network: Network, structures: tuple[Structure, ...], optimize: Any, progress: bool = False
) -> Network:
    if network.tree is not None or optimize != "auto" or len(structures) <= 2:
        return replace(network, tree=choose_tree(network, optimize, progress))
    # Networks of similar sizes share one order, so a sweep seldom waits for a search.
    roughly = [
        (round(2 * log2(size + 1)), len(leg._flows).bit_length())
        for x in structures
        for leg, size in zip(x.legs, x.shape, strict=True)
    ]
    key = network.inputs, network.output, structures[0].symmetry, tuple(roughly)
    tree = _trees.remembered(key, len(structures), lambda: _cheapest(network, structures, progress))
    return replace(network, tree=tree)


def _cheapest(network: Network, structures: tuple[Structure, ...], progress: bool) -> Tree:
    costs = Costs(network, structures)
    if len(structures) <= FEW_TENSORS and (
        tree := cheapest_tree_by(core_of(network), lambda a, b: _time(costs.step(a, b)))
    ):
        return tree
    # A leg counts in full beside one with more sectors, and else as one typical sector.
    typical = list(network.sizes)
    for labels, x in zip(network.inputs, structures, strict=True):
        for label, leg in zip(labels, x.legs, strict=True):
            typical[label] = max(round((leg.dim * int(leg._sizes.max(initial=0))) ** 0.5), 1)
    views = network, replace(network, sizes=tuple(typical))
    trees = [choose_tree(view, "auto", progress) for view in views]
    return min(trees, key=lambda tree: sum(map(_time, costs.steps(tree))))
