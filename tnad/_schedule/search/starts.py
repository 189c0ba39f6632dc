"""Quick first orders. Each suits another kind of network."""

from heapq import heappop, heappush
from math import exp, log2
from random import Random

from opt_einsum.paths import ssa_greedy_optimize

from tnad._network.network import Network, Tree
from tnad._schedule.search.merger import Merger

# A label on more tensors than this is too slow to weigh, and is left until some have merged.
_MOST_HOLDERS = 64

# The ranges of a random greedy search: see Gray and Kourtis, Quantum 5, 410 (2021).
_LOG_WEIGHTS, _MOST_NOISE = (-0.5, 2.5), 0.5


def plain_greedy_tree(network: Network, _: Random) -> Tree:
    """opt_einsum's greedy order: never the best, but seldom far off where labels join pairs."""
    inputs = [frozenset(labels) for labels in network.inputs]
    path = ssa_greedy_optimize(inputs, frozenset(network.output), dict(enumerate(network.sizes)))
    return tuple((left, right) for left, right in path)


def greedy_tree(network: Network, random: Random) -> Tree:
    """Always take the step that frees the most memory, as seen through some noise."""
    weight, noise = exp(random.uniform(*_LOG_WEIGHTS)), random.uniform(0, _MOST_NOISE) ** 2
    merger = Merger(network)
    merger.merge_best_first(
        lambda a, b, product, _: (product - weight * (a + b)) * (1 + noise * random.random())
    )
    return merger.finish()


def elimination_tree(network: Network, random: Random) -> Tree:
    """Always sum the label that leaves the least behind. This suits labels on many tensors."""
    discount, noise = random.random(), random.random()
    merger = Merger(network)
    queue: list[tuple[float, int]] = []
    ranks: dict[int, float] = {}

    def offer(label: int) -> None:
        nodes = merger.holders[label].keys()
        if len(nodes) < 2 or label in merger.output:
            return
        if len(nodes) > _MOST_HOLDERS:
            ranks[label] = 1e200 * len(nodes)
        else:
            joined = frozenset().union(*(merger.legs[node] for node in nodes))
            kept = (
                x for x in joined if x in merger.output or not merger.holders[x].keys() <= nodes
            )
            largest = max(merger.sizes[node] for node in nodes)
            ranks[label] = merger.size(kept) / largest**discount * (1 + noise * random.random())
        heappush(queue, (ranks[label], label))

    for label in range(len(network.sizes)):
        offer(label)
    while queue:
        rank, label = heappop(queue)
        if rank == ranks[label] and len(merger.holders[label]) > 1:
            for changed in merger.legs[merger.merge_smallest_first(merger.holders[label])]:
                offer(changed)
    return merger.finish()


def sweep_tree(network: Network, random: Random) -> Tree:
    """Grow one tensor from end to end, keeping its boundary short. This suits lattices."""
    merger = Merger(network)
    neighbours = [merger.neighbours(node) for node in merger.legs]
    for node, others in enumerate(neighbours):
        for other in others:
            neighbours[other].add(node)
    swept: set[int] = set()
    for node in range(len(neighbours)):
        if node not in swept:
            positions = _positions(neighbours, node, random)
            swept.update(positions)
            _sweep(merger, positions, random)
    return merger.finish()


def _sweep(merger: Merger, positions: dict[int, float], random: Random) -> None:
    """Merge one connected part, drawn on by the tensors' `positions` along it."""
    pull = exp(random.uniform(-3, 2))
    grown = min(positions, key=positions.__getitem__)
    touched = merger.legs[grown]
    queue: list[tuple[float, int]] = []

    def growth(label: int) -> float:
        bits = log2(merger.label_sizes[label])
        if label not in merger.legs[grown]:
            return bits
        return 0 if label in merger.output else -bits / (len(merger.holders[label]) - 1)

    while True:
        for label in touched:
            holders = merger.holders[label]
            for node in holders if len(holders) <= _MOST_HOLDERS else ():
                if node != grown and node in positions:
                    rank = pull * positions[node] + sum(map(growth, merger.legs[node]))
                    heappush(queue, (rank, node))
        while queue and queue[0][1] not in merger.legs:
            heappop(queue)
        if not queue:
            return
        node = heappop(queue)[1]
        touched = merger.legs[node]
        grown = merger.merge(grown, node)


def _positions(neighbours: list[set[int]], member: int, random: Random) -> dict[int, float]:
    """A coordinate along the length of the part that holds `member`, tilted at random."""
    part = list(_distances(neighbours, member))
    from_side = _distances(neighbours, random.choice(part))
    from_start = _distances(neighbours, next(reversed(from_side)))
    from_end = _distances(neighbours, next(reversed(from_start)))
    tilt = random.choice((0, random.uniform(-1, 1)))
    return {
        node: from_start[node] - from_end[node] + tilt * from_side[node] + random.random() / 10
        for node in part
    }


def _distances(neighbours: list[set[int]], start: int) -> dict[int, int]:
    """The nodes that can be reached from `start`, nearest first."""
    distances, queue = {start: 0}, [start]
    for node in queue:
        for other in neighbours[node]:
            if other not in distances:
                distances[other] = distances[node] + 1
                queue.append(other)
    return distances
