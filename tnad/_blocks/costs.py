"""Orders a network by what its blocks really cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tnad._blocks.layout import Layout, Matrices
from tnad._blocks.leg import Leg
from tnad._blocks.structure import MOST_BLOCKS, Structure, can_recouple, most_blocks
from tnad._network.network import Network, Tree
from tnad._network.reduction import core_of
from tnad._schedule.few_tensors import FEW_TENSORS, cheapest_tree_by
from tnad._schedule.ordering import choose_tree

_TRAFFIC = 24  # multiplications that take as long as writing an entry, moving it and reading it
_NEVER = 1 << 256  # the time of a step that would be refused


class Costs:
    """Counts without listing any block. A set of tensors has a bit for each."""

    def __init__(self, network: Network, structures: Sequence[Structure]) -> None:
        self.symmetry = structures[0].symmetry
        self.legs: dict[int, dict[int, Leg]] = {}
        self.codes: dict[int, int] = {}
        self.held: dict[int, bool] = {}
        for i, (labels, x) in enumerate(zip(network.inputs, structures, strict=True)):
            pairs = zip(labels, x.legs, strict=True)
            self.legs[1 << i] = {label: leg for label, leg in pairs if labels.count(label) == 1}
            self.codes[1 << i] = x.code

    def step(self, a: int, b: int) -> tuple[int, int]:
        """The multiplications that join two sets, and the entries of the result."""
        rows, summed, columns = self._join(a, b)
        result = self._matrices(rows, columns, self.codes[a | b])
        operand = self._matrices(rows, summed, self.codes[a])
        cost = sum(
            [m * n * operand[code][2] for code, (_, m, n) in result.items() if code in operand]
        )
        return cost, sum([m * n for _, m, n in result.values()])

    def steps(self, tree: Tree) -> list[tuple[int, int]]:
        return [self.step(a, b) for a, b in _pairs(tree)]

    def time(self, a: int, b: int) -> int:
        """The cost of a step. One with too many blocks is not counted, which could fill memory."""
        self._join(a, b)
        if not all(map(self._can_hold, (a, b, a | b))):
            return _NEVER
        cost, entries = self.step(a, b)
        return cost + _TRAFFIC * entries

    def _can_hold(self, members: int) -> bool:
        if members not in self.held:
            legs = [*self.legs[members].values()]
            self.held[members] = most_blocks(legs) <= MOST_BLOCKS and can_recouple(legs)
        return self.held[members]

    def _join(self, a: int, b: int) -> list[dict[int, Leg]]:
        """The legs that only `a` has, those that are summed, and those that only `b` has."""
        left, right = self.legs[a], self.legs[b]
        rows = {label: leg for label, leg in left.items() if label not in right}
        columns = {label: leg for label, leg in right.items() if label not in left}
        self.legs[a | b] = rows | columns
        self.codes[a | b] = self.symmetry._add(self.codes[a], self.codes[b])
        return [rows, {label: leg for label, leg in left.items() if label in right}, columns]

    def _matrices(self, rows: dict[int, Leg], columns: dict[int, Leg], code: int) -> Matrices:
        legs = *rows.values(), *columns.values()
        axes = tuple(range(len(legs)))
        return Layout(self.symmetry, legs, code, axes[: len(rows)], axes[len(rows) :]).matrices


def _pairs(tree: Tree) -> Iterator[tuple[int, int]]:
    members = [1 << i for i in range(len(tree) + 1)]
    for left, right in tree:
        yield members[left], members[right]
        members.append(members[left] | members[right])


def ordered(
    network: Network, structures: Sequence[Structure], optimize: Any, progress: bool = False
) -> Network:
    """The network, with the tensors' sizes and with an order."""
    sizes = list(network.sizes)
    for labels, x in zip(network.inputs, structures, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = size
    network = replace(network, sizes=tuple(sizes))
    if network.tree is not None or optimize != "auto" or len(structures) <= 2:
        return replace(network, tree=choose_tree(network, optimize, progress))
    return replace(network, tree=_cheapest(network, structures, progress))


def _cheapest(network: Network, structures: Sequence[Structure], progress: bool) -> Tree:
    costs = Costs(network, structures)
    if len(structures) <= FEW_TENSORS and (tree := cheapest_tree_by(core_of(network), costs.time)):
        return tree
    # A leg counts in full beside one with more sectors, and else as one typical sector.
    typical = list(network.sizes)
    for labels, x in zip(network.inputs, structures, strict=True):
        for label, leg in zip(labels, x.legs, strict=True):
            typical[label] = max(round((leg.dim * int(leg._sizes.max(initial=0))) ** 0.5), 1)
    views = network, replace(network, sizes=tuple(typical))
    trees = [choose_tree(view, "auto", progress) for view in views]
    return min(trees, key=lambda tree: sum(costs.time(a, b) for a, b in _pairs(tree)))
