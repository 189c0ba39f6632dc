"""The search proper: a few good trees, which are annealed again and again, and fresh rivals."""

from itertools import chain, cycle
from math import exp
from random import Random

from tnad._network.network import Network, Tree
from tnad._network.tree import tree_cost
from tnad._schedule.search.annealing import Cooling, anneal
from tnad._schedule.search.effort import Effort
from tnad._schedule.search.starts import (
    elimination_tree,
    greedy_tree,
    plain_greedy_tree,
    sweep_tree,
)
from tnad._schedule.search.steps import count_holders

# What other work is worth, in sweeps of annealing.
_SWEEPS_PER_START, _SWEEPS_PER_SETUP = 100, 30
_FIRST_STARTS = 4
_SURVIVORS = 6
_SHARE_OF_FRESH_STARTS = 0.4
_LOG_HEATS = -1.3, 0.5  # the range of the temperature at which a tree is annealed again


class Population:
    """`base_cost` is that of the steps outside this network, which count towards the effort."""

    def __init__(self, network: Network, effort: Effort, traffic: int, base_cost: int = 0) -> None:
        self.network, self.effort = network, effort
        self.traffic, self.base_cost = traffic, base_cost
        self.random = Random(0)
        self.ranked: list[tuple[int, Tree]] = []  # one tree of each family, the cheapest first
        self.sweeps = 0
        self.starts = 0
        in_pairs = all(holders == 2 for holders in count_holders(network).values())
        first = plain_greedy_tree if in_pairs else elimination_tree
        self.starters = chain([first], cycle([sweep_tree, greedy_tree, elimination_tree]))

    @property
    def best(self) -> Tree:
        return self.ranked[0][1]

    def add(self, tree: Tree, sweeps: int, parent: int | None = None) -> None:
        """Enter a tree that took so many sweeps to make. It competes with its parent, if any."""
        entry = tree_cost(self.network, tree, self.traffic), tree
        if parent is not None:
            entry = min(entry, self.ranked.pop(parent))
        if all(cost != entry[0] for cost, _ in self.ranked):
            self.ranked = sorted([*self.ranked, entry])[:_SURVIVORS]
        self.sweeps += sweeps
        self.effort.record(sweeps * len(self.network.inputs), self.base_cost + self.ranked[0][0])

    def evolve(self, until: float) -> None:
        """Improve the trees until this share of the effort is used. There is always one after."""
        while not self.ranked or self.effort.used() < until:
            # Runs lengthen as the search goes on, so that it is well spent whenever it ends.
            sweeps = max(64, self.sweeps // 16)
            heat = exp(self.random.uniform(*_LOG_HEATS))
            if self.starts < _FIRST_STARTS or self.random.random() < _SHARE_OF_FRESH_STARTS:
                tree = next(self.starters)(self.network, self.random)
                self.starts += 1
                tree = self._annealed(tree, sweeps, heat)
                self.add(tree, sweeps + _SWEEPS_PER_START + _SWEEPS_PER_SETUP)
            else:
                parent = int(len(self.ranked) * self.random.random() ** 2)
                self.reheat(parent, sweeps, heat)

    def reheat(self, parent: int, sweeps: int, heat: float) -> None:
        tree = self._annealed(self.ranked[parent][1], sweeps, heat)
        self.add(tree, sweeps + _SWEEPS_PER_SETUP, parent)

    def _annealed(self, tree: Tree, sweeps: int, heat: float) -> Tree:
        slack = self.random.choice((0, 1e-4, 1e-2))
        cooling = Cooling(sweeps, heat, slack, self.traffic)
        return anneal(self.network, tree, cooling, self.random, self.effort.out_of_time)
