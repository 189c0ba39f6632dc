"""Chooses the order: sweeps of a boundary from several sides compete with greedy orders."""

import heapq
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from math import inf, log2

from tnad._approximate.sketch import Sketch, distances
from tnad._network.network import Tree

Layers = list[list[int]]
Strategy = Callable[[Sketch], None]

_CORNERS, _SIDES_AT_A_CORNER = 2, 4  # from which sweeps are tried
_DEEPEST = 3  # sweeps, each of what the last has left


class _Outdone(Exception):
    """An order is already worse than a finished one."""


def score(sketch: Sketch) -> float:
    """Lower is better. It can only rise as an order goes on."""
    return log2(sketch.cost + 1) + log2(sketch.peak) + log2(1 + sketch.loss)


def best_order(sketch: Sketch, seconds: float = 0.0) -> Sketch:
    """The sketch, contracted to one tensor. Any seconds go into random greedy orders."""
    deadline, rng = time.monotonic() + seconds, random.Random(0)
    _absorb_small(sketch, set(sketch.bonds))
    best = _completed(sketch, inf, depth=0)
    assert best is not None
    while time.monotonic() < deadline:
        strategy = partial(_greedy, bound=score(best), appetite=rng.uniform(0, 2), rng=rng)
        best = _tried(sketch, strategy, score(best), _DEEPEST) or best
    return best


def following(sketch: Sketch, tree: Tree) -> Sketch:
    """The sketch, contracted in this order."""
    holder = list(sketch.bonds)
    for left, right in tree:
        _cut_and_merge(sketch, holder[left], holder[right])
        holder.append(holder[left])
    return sketch


def _completed(sketch: Sketch, bound: float, depth: int) -> Sketch | None:
    """The best way to finish, if any scores below the bound."""
    if len(sketch.bonds) == 1:
        return sketch if score(sketch) < bound else None
    strategies: list[Callable[..., None]] = []
    if depth < _DEEPEST:
        strategies += [
            partial(_sweep, layers=layers, sides=sides)
            for layers in _layerings(sketch)
            for sides in (1, 2)
        ]
    strategies += [partial(_greedy, appetite=appetite) for appetite in (0, 1)]
    best = None
    for strategy in strategies:
        if found := _tried(sketch, partial(strategy, bound=bound), bound, depth):
            best, bound = found, score(found)
    # One growing tensor needs no cuts. It may be no larger than they allow, or `max_bond` would
    # not mean on a small network what it does on a large one.
    is_exact = _finish_within(exact := sketch.copy(), (best or sketch).peak)
    return exact if is_exact and score(exact) < bound else best


def _tried(sketch: Sketch, strategy: Strategy, bound: float, depth: int) -> Sketch | None:
    try:
        strategy(trial := sketch.copy())
    except _Outdone:
        return None
    return _completed(trial, bound, depth + 1)


def _check(sketch: Sketch, bound: float) -> None:
    if score(sketch) >= bound:
        raise _Outdone


# Exact steps


def _absorb_small(sketch: Sketch, among: set[int]) -> None:
    """Merges neighbours wherever that makes nothing larger. Those absorbed leave the set."""
    waiting = sorted(among, key=lambda tensor: (sketch.sizes[tensor], tensor))
    for b in waiting:
        if b in among:
            hosts = [a for a in sketch.bonds[b] if a in among]
            hosts = [a for a in hosts if sketch.merged_size(a, b) <= sketch.sizes[a]]
            if hosts:
                sketch.merge(a := min(hosts), b)
                among.remove(b)
                waiting += [a, *sketch.bonds[a]]


def _exact_order(sketch: Sketch, limit: float) -> list[int] | None:
    """One tensor takes in all the others, and stays as small as it can. None if past the limit."""
    left = dict(sketch.sizes)
    shared: dict[int, int] = {}  # the bond of each neighbour to the growing tensor
    order, size = [], 1
    while left:
        tensor = min(shared or left, key=lambda x: size * left[x] // shared.get(x, 1) ** 2)
        if (size := size * left.pop(tensor) // shared.pop(tensor, 1) ** 2) > limit:
            return None
        order.append(tensor)
        for other, bond in sketch.bonds[tensor].items():
            if other in left:
                shared[other] = shared.get(other, 1) * bond
    return order


def _finish_within(sketch: Sketch, limit: float) -> bool:
    order = _exact_order(sketch, limit) or []
    for tensor in order[1:]:
        sketch.merge(order[0], tensor)
    return bool(order)


# Sweeps


def _layerings(sketch: Sketch) -> Iterator[Layers]:
    """The tensors by their distance from a side: on a lattice, its rows, planes or diagonals."""
    graph, seen = sketch.bonds, set()
    from_corner = distances(graph, [max(graph, key=lambda tensor: len(graph[tensor]))])
    for _ in range(_CORNERS):
        corner = max(from_corner, key=lambda x: (from_corner[x], -len(graph[x])))
        from_corner = distances(graph, [corner])
        sides = []
        for neighbour in list(graph[corner])[:_SIDES_AT_A_CORNER]:
            # The side through the corner, at right angles to its bond with this neighbour.
            nearer = {x for x, d in distances(graph, [neighbour]).items() if from_corner[x] < d}
            rim = {x for x in nearer if not nearer.issuperset(graph[x])}
            sides.append(list(distances(graph, [corner], rim)))
        for side in [*sides, [corner]]:
            if frozenset(side) not in seen:
                seen.add(frozenset(side))
                layers: Layers = []
                for tensor, distance in distances(graph, side).items():
                    layers += [[]] * (distance == len(layers))
                    layers[-1].append(tensor)
                yield layers


def _sweep(sketch: Sketch, bound: float, layers: Layers, sides: int) -> None:
    """A boundary takes in one layer after another. With two sides, two of them take turns."""
    if len(layers) <= sides:
        raise _Outdone
    graph, ahead = {tensor: list(bonds) for tensor, bonds in sketch.bonds.items()}, list(layers)
    ends = (0, -1)[:sides]
    fronts = [_Front(sketch, ahead.pop(end)) for end in ends]
    for turn in range(len(ahead)):
        front = fronts[turn % sides]
        front.compress()
        if _finish_within(sketch, sketch.peak):
            return
        front.advance(ahead.pop(ends[turn % sides]), graph)
        _check(sketch, bound)


class _Front:
    """The tensors of a boundary, such as those of a matrix product state."""

    def __init__(self, sketch: Sketch, layer: list[int]) -> None:
        self.sketch, self.tensors, self.layer = sketch, set(layer), set(layer)

    def compress(self) -> None:
        graph, tensors = self.sketch.bonds, self.tensors
        _absorb_small(self.sketch, tensors)
        self.sketch.compress([(a, b) for a in tensors for b in graph[a] if b in tensors], tensors)

    def advance(self, layer: list[int], original: dict[int, list[int]]) -> None:
        """Each tensor of the last layer draws in one of the next. The rest join as they are."""
        sketch, free = self.sketch, self.layer
        for b in sorted(layer, key=lambda x: len(free.intersection(original[x]))):
            parents = [x for x in original[b] if x in free]
            if parents:
                parent = min(parents, key=lambda x: sketch.merged_size(sketch.holder(x), b))
                free.remove(parent)
                sketch.merge(sketch.holder(parent), b)
            else:
                self.tensors.add(b)
        self.layer = set(layer)


# Pair by pair


def _greedy(
    sketch: Sketch, bound: float, appetite: float, rng: random.Random | None = None
) -> None:
    """Merges the pair with the smallest result, less `appetite` times the size of the larger."""
    queue: list[tuple[float, int, int, int]] = []
    clock = count()
    changed = dict.fromkeys(sketch.bonds, -1)

    def offer(pairs: Iterable[tuple[int, int]]) -> None:
        for a, b in pairs:
            larger = max(sketch.sizes[a], sketch.sizes[b])
            price = log2(sketch.cut_size(a, b)) - appetite * log2(larger) / 2
            heapq.heappush(queue, (price + (rng.gauss(0, 0.3) if rng else 0), next(clock), a, b))

    offer((a, b) for a, bonds in sketch.bonds.items() for b in bonds if a < b)
    while queue:
        _, offered, a, b = heapq.heappop(queue)
        if offered > max(changed[a], changed[b]):
            _cut_and_merge(sketch, a, b)
            _check(sketch, bound)
            changed[a], changed[b] = next(clock), 2**62
            offer((a, other) for other in sketch.bonds[a])
    _finish_within(sketch, inf)  # the parts of a network that is not connected


def _cut_and_merge(sketch: Sketch, a: int, b: int) -> None:
    """A bond is cut as late as can be, so not at all if it is the next to be summed."""
    graph = sketch.bonds
    bonds = [(x, y) for x in (a, b) for y in graph[x] if y not in (a, b) and sketch.needs_cut(x, y)]
    ends = {x for bond in bonds for x in bond}
    sketch.compress(bonds, ends.union(*[graph[x] for x in ends]))
    sketch.merge(a, b)
