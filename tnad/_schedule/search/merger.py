"""A network in the course of being contracted, one step at a time."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush
from itertools import islice
from math import prod

from tnad._network.network import Network, Tree
from tnad._schedule.search.steps import Legs

# Of the tensors that share one label, only this many are weighed against each other at a time.
_CROWD = 8
# Sizes are floats here, and the product of two of them must be one too.
_LARGEST = 1e150

# From the sizes of two tensors, of their product and of the step: a rank, or None to refuse.
Score = Callable[[float, float, float, float], float | None]


def if_no_larger(a: float, b: float, product: float, cost: float) -> float | None:
    """The cheapest first, of the steps whose result is no larger than an operand."""
    return cost if product <= max(a, b) else None


class Merger:
    """Takes a network made by `essentials`, and records the steps taken on it."""

    def __init__(self, network: Network) -> None:
        self.label_sizes = [float(min(size, _LARGEST)) for size in network.sizes]
        self.output = frozenset(network.output)
        self.legs = {node: frozenset(labels) for node, labels in enumerate(network.inputs)}
        self.holders: list[dict[int, None]] = [{} for _ in network.sizes]  # ordered sets
        for node, labels in self.legs.items():
            for label in labels:
                self.holders[label][node] = None
        self.sizes = [self.size(labels) for labels in self.legs.values()]
        self.steps: list[tuple[int, int]] = []
        self.cost = 0.0

    def size(self, labels: Iterable[int]) -> float:
        return min(prod(map(self.label_sizes.__getitem__, labels)), _LARGEST)

    def neighbours(self, node: int) -> set[int]:
        found: set[int] = set()
        for label in self.legs[node]:
            holders = self.holders[label]
            found.update(holders if len(holders) <= _CROWD else islice(reversed(holders), _CROWD))
        found.discard(node)
        return found

    def merge(self, left: int, right: int) -> int:
        node = len(self.sizes)
        labels: Legs = self.legs.pop(left) | self.legs.pop(right)
        self.cost += self.size(labels)
        kept = []
        for label in labels:
            holders = self.holders[label]
            holders.pop(left, None)
            holders.pop(right, None)
            if holders or label in self.output:
                holders[node] = None
                kept.append(label)
        self.legs[node] = frozenset(kept)
        self.sizes.append(self.size(kept))
        self.steps.append((left, right))
        return node

    def merge_best_first(
        self, score: Score, allows: Callable[[int, int], bool] | None = None
    ) -> None:
        """Merge neighbours, the lowest rank first, until `score` refuses all that are left."""
        queue: list[tuple[float, int, int]] = []
        legs, sizes = self.legs, self.sizes

        def offer(node: int, other: int) -> None:
            cost, summed = sizes[node] * sizes[other], 1.0
            for label in legs[node] & legs[other]:
                cost /= self.label_sizes[label]
                if len(self.holders[label]) == 2 and label not in self.output:
                    summed *= self.label_sizes[label]
            rank = score(sizes[node], sizes[other], cost / summed, cost)
            if rank is not None and (not allows or allows(node, other)):
                heappush(queue, (rank, node, other))

        for node in legs:
            for other in self.neighbours(node):
                if other > node:
                    offer(other, node)
        while queue:
            _, left, right = heappop(queue)
            if left in legs and right in legs:
                node = self.merge(left, right)
                for other in self.neighbours(node):
                    offer(node, other)

    def merge_smallest_first(self, nodes: Iterable[int]) -> int:
        queue = [(self.sizes[node], node) for node in nodes]
        heapify(queue)
        while len(queue) > 1:
            node = self.merge(heappop(queue)[1], heappop(queue)[1])
            heappush(queue, (self.sizes[node], node))
        return queue[0][1]

    def finish(self) -> Tree:
        """Join whatever is left, such as parts with no label in common."""
        self.merge_smallest_first(self.legs)
        return tuple(self.steps)
