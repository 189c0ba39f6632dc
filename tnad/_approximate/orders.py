"""Chooses the order: sweeps of a boundary from several sides compete with greedy orders."""

import heapq
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, count
from math import inf, log2

from tnad._approximate.sketch import Act, Sketch, distances
from tnad._network.network import Network, Tree
from tnad._network.tree import node_labels
from tnad._schedule.ordering import TRAFFIC
from tnad._schedule.search import search_tree

Layers = list[list[int]]
Strategy = Callable[[Sketch], None]

_CORNERS, _SIDES_AT_A_CORNER = 2, 4  # from which sweeps are tried
_DEEPEST = 3  # sweeps, each of what the last has left
SMALL_PEAK = 2**22  # entries, which an exact order may hold however little a compressed one does
_UNLIMITED = 2**1000
_SLACK = 10  # a score that is higher by this much is far worse
_HOPELESS = 110  # a score, which orders reach with tensors of some 2**45 entries
_BONDS_PER_MOVE = 8  # so many take as long to price as a move takes to try


class _Outdone(Exception):
    """An order is already worse than a finished one."""


def score(sketch: Sketch) -> float:
    """Lower is better. It can only rise as an order goes on."""
    return log2(sketch.cost + 1) + log2(sketch.peak) + log2(1 + sketch.loss)


def best_order(sketch: Sketch, seconds: float = 0.0) -> Sketch | None:
    """The sketch contracted to one tensor, if a machine could. Seconds go to greedy orders."""
    deadline, rng = time.monotonic() + seconds, random.Random(0)
    _absorb_small(sketch, set(sketch.bonds))
    best = _completed(sketch, _HOPELESS, depth=0)
    while time.monotonic() < deadline:
        strategy = partial(_greedy, appetite=rng.uniform(0, 2), rng=rng)
        best = _best_of(sketch, [strategy], score(best) if best else _HOPELESS, _DEEPEST) or best
    return best


def crosswise_order(sketch: Sketch, first: Sketch) -> Sketch:
    """An order whose cuts differ from those of the first: on a lattice, a sweep at right angles."""
    _absorb_small(sketch, set(sketch.bonds))
    merges = [(a, b) for act, a, b in first.moves if act is Act.MERGE and b in sketch.bonds]
    part: dict[int, int] = {}  # that each tensor is in, halfway through the first order
    for a, b in reversed(merges[: len(merges) // 2]):
        part[b] = part.get(a, a)
    graph = sketch.bonds
    summed = [(a, b) for a in graph for b in graph[a] if part.get(a, a) == part.get(b, b)]

    def likeness(layers: Layers) -> int:
        depth = {tensor: i for i, layer in enumerate(layers) for tensor in layer}
        return sum(depth.get(a, -1) != depth.get(b, -2) for a, b in summed)

    bound, layers = score(first) + _SLACK, min(_layerings(sketch), key=likeness)
    found = _best_of(sketch, [partial(_sweep, layers=layers, sides=n) for n in (1, 2)], bound, 0)
    greedy = [partial(_greedy, appetite=n % 2, rng=random.Random(n)) for n in range(4)]
    found = found or _best_of(sketch, greedy, inf, _DEEPEST)
    assert found is not None
    return found


def following(sketch: Sketch, tree: Tree) -> Sketch:
    """The sketch, contracted in this order."""
    holder = list(sketch.bonds)
    for left, right in tree:
        _cut_and_merge(sketch, holder[left], holder[right])
        holder.append(holder[left])
    return sketch


def tree_of(sketch: Sketch, count: int) -> Tree:
    """Its merges among the first `count` tensors."""
    nodes, tree = {tensor: tensor for tensor in range(count)}, list[tuple[int, int]]()
    for act, a, b in sketch.moves:
        if act is Act.MERGE and b in nodes:
            if a in nodes:
                tree.append((nodes[a], nodes[b]))
                nodes[b] = count + len(tree) - 1
            nodes[a] = nodes[b]
    return tuple(tree)


def _completed(sketch: Sketch, bound: float, depth: int) -> Sketch | None:
    """The best way to finish, if any scores below the bound."""
    if len(sketch.bonds) == 1:
        return sketch if score(sketch) < bound else None
    best = _best_of(sketch, chain(_sweeps(sketch, depth), _GREEDY), bound, depth)
    # One growing tensor needs no cuts, and may finish if it gets no larger than they allow.
    is_exact = _finish_within(exact := sketch.copy(), (best or sketch).peak)
    return exact if is_exact and score(exact) < (score(best) if best else bound) else best


def _best_of(
    sketch: Sketch, strategies: Iterable[Callable[..., None]], bound: float, depth: int
) -> Sketch | None:
    best = None
    for strategy in strategies:
        if found := _tried(sketch, partial(strategy, bound=bound), bound, depth):
            best, bound = found, score(found)
    return best


def _tried(sketch: Sketch, strategy: Strategy, bound: float, depth: int) -> Sketch | None:
    try:
        strategy(trial := sketch.copy())
    except _Outdone:
        return None
    finally:
        sketch.budget.left -= len(sketch.bonds) + len(trial.moves) - len(sketch.moves)
    return _completed(trial, bound, depth + 1)


def _check(sketch: Sketch, bound: float) -> None:
    if score(sketch) >= bound:
        raise _Outdone


# Exact steps


def exact_if_no_dearer(network: Network, compressed: Sketch) -> Sketch:
    """An order with no cuts, if one takes no more operations and little or no more memory."""
    uncut, limit = Sketch(network, _UNLIMITED, False), max(compressed.peak, SMALL_PEAK)
    # `ncon`'s search takes long on a large network, which a greedy order soon shows this to be.
    _absorb_small(rough := uncut.copy(), set(uncut.bonds))
    if not _best_of(rough, _GREEDY, log2(compressed.cost * limit) + _SLACK, _DEEPEST):
        return compressed
    exact = following(uncut, search_tree(network, traffic=TRAFFIC, glance=True))
    return exact if exact.cost <= compressed.cost and exact.peak <= limit else compressed


def exact_if_it_fits(network: Network, simple: Network) -> Tree | None:
    """An order for `ncon` that takes little memory. `ncon` needs no copy tensors."""
    _absorb_small(rough := Sketch(simple, _UNLIMITED, False), set(rough.bonds))
    if not _best_of(rough, _GREEDY, _HOPELESS, _DEEPEST):
        return None
    tree = search_tree(network, traffic=TRAFFIC, glance=True)
    return tree if max(map(network.size, node_labels(network, tree))) <= SMALL_PEAK else None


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
    starts = (x for x in sorted(left, key=left.__getitem__) if x in left)  # of connected parts
    order, size = [], 1
    while left:
        tensor = min(
            shared or [next(starts)], key=lambda x: size * left[x] // shared.get(x, 1) ** 2
        )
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


def _sweeps(sketch: Sketch, depth: int) -> Iterator[Callable[..., None]]:
    """Of what other sweeps have left, only while the budget lasts: there are thousands of those."""
    for layers in _layerings(sketch) if depth < _DEEPEST else ():
        for sides in (1, 2):
            if depth and sketch.budget.is_spent:
                return
            yield partial(_sweep, layers=layers, sides=sides)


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
            sketch.budget.left -= len(sketch.bonds[a]) // _BONDS_PER_MOVE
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


_GREEDY = [partial(_greedy, appetite=appetite) for appetite in (0, 1)]


def _cut_and_merge(sketch: Sketch, a: int, b: int) -> None:
    """A bond is cut as late as can be, so not at all if it is the next to be summed."""
    graph = sketch.bonds
    bonds = [(x, y) for x in (a, b) for y in graph[x] if y not in (a, b) and sketch.needs_cut(x, y)]
    ends = {x for bond in bonds for x in bond}
    sketch.compress(bonds, ends.union(*[graph[x] for x in ends]))
    sketch.merge(a, b)
