"""Contraction trees: what their nodes hold, what they cost, and how users spell them."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from operator import index

from tnad._errors import NetworkError
from tnad._network.network import Labels, Network, Tree

Path = list[tuple[int, ...]]

_FEW_STEPS, _MANY_STEPS = 16, 5000  # planning asks for the same labels many times


def node_labels(network: Network, tree: Tree) -> list[frozenset[int]]:
    """The labels on each node. A label is summed as soon as nothing else needs it."""
    find = _of_small if len(tree) < _FEW_STEPS else _of_last if len(tree) < _MANY_STEPS else _labels
    return list(find(network.inputs, network.output, tuple(tree)))


def _labels(inputs: tuple[Labels, ...], output: Labels, tree: Tree) -> list[frozenset[int]]:
    holders = Counter(chain(*map(set, inputs), set(output)))
    nodes = [frozenset(x for x in labels if holders[x] > 1) for labels in inputs]
    for left, right in tree:
        summed = []
        for label in nodes[left] & nodes[right]:
            holders[label] -= 1
            if holders[label] == 1:
                summed.append(label)
        nodes.append((nodes[left] | nodes[right]).difference(summed))
    return nodes


_of_small, _of_last = lru_cache(256)(_labels), lru_cache(1)(_labels)


def tree_cost(network: Network, tree: Tree, per_entry: int = 0) -> int:
    """Scalar multiplications, plus `per_entry` for each entry that a step writes."""
    nodes = node_labels(network, tree)
    cost = sum(network.size(nodes[left] | nodes[right]) for left, right in tree)
    if per_entry:
        cost += per_entry * sum(map(network.size, nodes[len(network.inputs) :]))
    return cost


def path_from_tree(tree: Tree) -> Path:
    """opt_einsum's format: positions in a list that loses both operands and gains the result."""
    count = len(tree) + 1
    alive = list(range(count))
    path: Path = []
    for node, pair in enumerate(tree, count):
        first, second = sorted(bisect_left(alive, member) for member in pair)
        del alive[second], alive[first]
        alive.append(node)
        path.append((first, second))
    return path or [(0,)]


def tree_from_path(path: Iterable[Sequence[int]], count: int) -> Tree:
    """Reads opt_einsum's format. A step with more than two operands runs left to right."""
    alive = list(range(count))
    tree: list[tuple[int, int]] = []
    for step in path:
        try:
            positions = [index(position) for position in step]
        except TypeError:
            positions = []
        distinct = set(positions)
        if (
            not positions
            or len(distinct) < len(positions)
            or not (min(distinct) >= 0 and max(distinct) < len(alive))
        ):
            raise NetworkError(
                f"the path's step {step!r} must hold distinct positions from 0 to {len(alive) - 1}"
            )
        node, *others = (alive[position] for position in positions)
        for position in sorted(positions, reverse=True):
            del alive[position]
        for other in others:
            tree.append((node, other))
            node = count + len(tree) - 1
        alive.append(node)
    if len(alive) != 1:
        raise NetworkError(f"the path leaves {len(alive)} tensors; it must join them all into one")
    return tuple(tree)


def tree_from_order(network: Network, order: Sequence[int | None]) -> Tree:
    """The tree that sums labels in this order. Each `None` asks for one outer product."""
    forest = _Forest(network)
    outer_products = 0
    for position, label in enumerate(order):
        if label is None:
            outer_products += 1
            continue
        if outer_products:
            forest.join(_outer_factors(forest, order[position:], outer_products + 1))
            outer_products = 0
        forest.join(forest.holding(label))
    return forest.finish()


def _outer_factors(forest: "_Forest", ahead: Sequence[int | None], count: int) -> list[int]:
    """The tensors of an outer product are those that the next labels join to one other tensor."""
    bonds: list[set[int]] = []
    for label in ahead:
        if label is not None and len(ends := set(forest.holding(label))) > 1:
            bonds.append(ends)
            involved, hub = set.union(*bonds), set.intersection(*bonds)
            if len(involved) == count + 1 and len(hub) == 1:
                return sorted(involved - hub)
    raise NetworkError(
        f"the order's 0 asks for an outer product of {count} tensors, so the labels after it "
        f"must join {count} tensors to one other"
    )


class _Forest:
    """A tree under construction."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.pairs: list[tuple[int, int]] = []
        self.parent = list(range(len(network.inputs)))
        self.tensors: dict[int, list[int]] = {}
        for tensor, labels in enumerate(network.inputs):
            for label in labels:
                self.tensors.setdefault(label, []).append(tensor)

    def root(self, node: int) -> int:
        parent = self.parent
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    def holding(self, label: int) -> list[int]:
        return list(dict.fromkeys(map(self.root, self.tensors.get(label, ()))))

    def join(self, nodes: Sequence[int]) -> None:
        for other in nodes[1:]:
            left, joined = self.root(nodes[0]), len(self.parent)
            self.pairs.append((left, other))
            self.parent[left] = self.parent[other] = joined
            self.parent.append(joined)

    def finish(self) -> Tree:
        """Multiplies what is left together, the smallest parts first."""
        roots = [node for node, parent in enumerate(self.parent) if node == parent]
        if len(roots) > 1:
            labels = node_labels(self.network, tuple(self.pairs))
            parts = sorted((self.network.size(labels[node]), node) for node in roots)
            while len(parts) > 1:
                (size, left), (other_size, right) = heapq.heappop(parts), heapq.heappop(parts)
                self.join([left, right])
                heapq.heappush(parts, (size * other_size, len(self.parent) - 1))
        return tuple(self.pairs)
