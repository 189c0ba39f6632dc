"""Simulated annealing of a tree, by rotations: (a b) d becomes (a d) b.

A rotation changes one intermediate, so it is judged in constant time. The labels of a node are the
bits of one integer, in which each label has bits in proportion to the logarithm of its size. A size
is then a count of bits and a look-up. The moves are those of Kalachev, Panteleev and Yung,
arXiv:2108.05665.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import exp, log2
from random import Random

from tnad._network.network import Network, Shape, Tree
from tnad._network.tree import node_labels
from tnad._schedule.search.steps import append_tree, essentials

_COLDEST = 0.08
_ROUNDING = 0.04  # how far a label's bits may be from the logarithm of its size
_STAGES = 16
# A larger tree is annealed in pieces, because each rotation takes time in proportion to the labels.
_PIECE = 600


@dataclass(frozen=True)
class Cooling:
    sweeps: int  # each tries one rotation at every node
    heat: float  # at the start, a rotation that costs e**heat times as much passes 1 time in e
    # Steps far below this share of the mean step's cost move freely, and make way for costly ones.
    slack: float = 0.0
    traffic: int = 0  # the price, in multiplications, of an element of an intermediate


def anneal(
    network: Network, tree: Tree, cooling: Cooling, random: Random, stop: Callable[[], bool]
) -> Tree:
    """The cheapest tree met on the way. `stop` is asked after each sweep."""
    tensors = len(network.inputs)
    if tensors <= _PIECE:
        return _anneal_whole(network, tree, cooling, random, stop)
    legs = node_labels(network, tree)
    steps: list[tuple[int, int]] = []
    renamed = {node: node for node in range(tensors)}
    for top, leaves, piece in _pieces(tree, random.randint(_PIECE // 4, _PIECE // 2)):
        if not stop():
            part = essentials((legs[leaf] for leaf in leaves), legs[top], network.sizes)
            piece = _anneal_whole(part, piece, cooling, random, stop)
        renamed[top] = append_tree(steps, tensors, piece, [renamed[leaf] for leaf in leaves])
    return tuple(steps)


def _pieces(tree: Tree, size: int) -> list[tuple[int, list[int], Tree]]:
    """Cut into trees of about `size` steps, from the bottom up: their tops, leaves and steps."""
    tensors = len(tree) + 1
    below: dict[int, list[int]] = {}  # the steps under a node that are in no piece yet
    pieces = []
    for top, (left, right) in enumerate(tree, tensors):
        fewer, inner = sorted((below.pop(left, []), below.pop(right, [])), key=len)
        inner += [*fewer, top]
        if len(inner) < size and top < 2 * tensors - 2:
            below[top] = inner
            continue
        pairs = [tree[node - tensors] for node in inner]
        leaves = sorted({node for pair in pairs for node in pair}.difference(inner))
        local = {node: index for index, node in enumerate(leaves + inner)}
        pieces.append((top, leaves, tuple((local[a], local[b]) for a, b in pairs)))
    return pieces


def _anneal_whole(
    network: Network, tree: Tree, cooling: Cooling, random: Random, stop: Callable[[], bool]
) -> Tree:
    tensors = len(network.inputs)
    if tensors < 3 or not network.sizes:
        return tree
    state = _State(network, tree, cooling.traffic)
    # Larger bonds make for larger differences between orders, and need more heat to cross them.
    scale = (sum(map(log2, network.sizes)) / len(network.sizes)) ** 0.5
    hottest = max(cooling.heat * min(scale, 4), _COLDEST)
    stages = max(2, min(_STAGES, cooling.sweeps // 4))
    movable = list(range(tensors, 2 * tensors - 2))
    random.shuffle(movable)
    # Drawing a random number takes as long as a rotation, so sweeps share them, at random offsets.
    spare = max(tensors, 64)
    noise = [random.expovariate(1) for _ in range(tensors + spare)]
    coins = [random.random() < 0.5 for _ in noise]
    total = lowest = state.total()
    best = state.left[:], state.right[:]
    for stage in range(stages + 1):
        is_warm = stage < stages
        heat = hottest * (_COLDEST / hottest) ** (stage / (stages - 1)) if is_warm else 0
        tolerances = [exp(heat * x) for x in noise]
        for _ in range(max(1, cooling.sweeps // stages) if is_warm else 4):
            i, j = int(spare * random.random()), int(spare * random.random())
            moves = zip(movable, tolerances[i:], coins[j:], strict=False)
            state.sweep(moves, cooling.slack * total / tensors)
            total = state.total()
            if total < lowest:
                lowest, best = total, (state.left[:], state.right[:])
            if stop():
                return _as_tree(*best)
    return _as_tree(*best)


class _State:
    """A tree as lists by node."""

    def __init__(self, network: Network, tree: Tree, traffic: int) -> None:
        masks, self.sizes = _bit_masks(network.sizes)
        self.prices = [traffic * size for size in self.sizes] if traffic else None
        self.legs = [sum(map(masks.__getitem__, legs)) for legs in node_labels(network, tree)]
        tensors = len(network.inputs)
        self.left = [0] * tensors + [left for left, _ in tree]
        self.right = [0] * tensors + [right for _, right in tree]
        self.parent = [0] * len(self.legs)
        self.costs = [0.0] * len(self.legs)
        self.writes = [0.0] * len(self.legs)
        for node, (left, right) in enumerate(tree, tensors):
            self.parent[left] = self.parent[right] = node
            self.costs[node] = self.sizes[(self.legs[left] | self.legs[right]).bit_count()]
            self.writes[node] = self.prices[self.legs[node].bit_count()] if self.prices else 0

    def total(self) -> float:
        return sum(self.costs) + (sum(self.writes) if self.prices else 0)

    def sweep(self, moves: Iterable[tuple[int, float, bool]], slack: float) -> None:
        """Rotate at each node, unless that raises its and its parent's cost beyond tolerance."""
        legs, sizes, costs, writes = self.legs, self.sizes, self.costs, self.writes
        left, right, parent, prices = self.left, self.right, self.parent, self.prices
        write = 0.0
        for node, tolerance, coin in moves:
            above = parent[node]
            d = left[above]
            if d == node:
                d = right[above]
            if coin:
                a, b = left[node], right[node]
            else:
                b, a = left[node], right[node]
            if not legs[a] & legs[d]:  # an outer product is seldom the better of the two
                a, b = b, a
            labels = legs[a] | legs[d]
            first = sizes[labels.bit_count()]
            allowed = (costs[node] + costs[above] + writes[node] + slack) * tolerance - slack
            if first > allowed:
                continue
            labels &= legs[b] | legs[above]
            second = sizes[(labels | legs[b]).bit_count()]
            if prices:
                write = prices[labels.bit_count()]
            if first + second + write <= allowed:
                legs[node], costs[node], writes[node] = labels, first, write
                left[node], right[node], parent[d] = a, d, node
                left[above], right[above], parent[b] = node, b, above
                costs[above] = second


def _bit_masks(sizes: Shape) -> tuple[list[int], list[float]]:
    """The bits of each label, and the size that each count of bits stands for."""
    logs = {size: log2(size) for size in set(sizes)}
    smallest = min(logs.values())
    for parts in range(1, int(16 * smallest) + 1):
        unit = smallest / parts
        if all(abs(x - unit * round(x / unit)) < _ROUNDING for x in logs.values()):
            break
    masks, used = [], 0
    for size in sizes:
        bits = round(logs[size] / unit)
        masks.append(((1 << bits) - 1) << used)
        used += bits
    finite = [2.0 ** (unit * count) for count in range(min(used, int(800 / unit)) + 1)]
    return masks, finite + finite[-1:] * (used + 1 - len(finite))


def _as_tree(left: list[int], right: list[int]) -> Tree:
    tensors = (len(left) + 1) // 2
    downwards, pending = [], [len(left) - 1]
    while pending:
        node = pending.pop()
        if node >= tensors:
            downwards.append(node)
            pending += left[node], right[node]
    upwards = downwards[::-1]
    renamed = {node: index for index, node in enumerate([*range(tensors), *upwards])}
    return tuple((renamed[left[node]], renamed[right[node]]) for node in upwards)
