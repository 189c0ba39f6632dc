"""A network of sizes alone, on which an order is tried out and its moves are recorded."""

from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import dataclass
from enum import Enum
from math import log2, prod

from tnad._network.network import Network

Pair = tuple[int, int]
Graph = dict[int, dict[int, int]]  # for each tensor, the size of its bond to each neighbour

# The multiplications that take as long as writing an entry, and as an SVD does for each n³.
_PER_ENTRY, _PER_SVD = 16, 64
_SMALL = 2**13  # entries, of a tensor whose weights are always worth their time
_TRIED_MOVES, _TRIED_EACH = 150_000, 100  # in all, or for each tensor


class Act(Enum):
    MERGE = "the first tensor absorbs the second"
    SEND = "the first tells the second how it weighs their bond"
    CUT = "their bond is cut, by the weights that each has sent the other"


Move = tuple[Act, int, int]


@dataclass
class Budget:
    """The moves that a search may yet try. A planar lattice needs few, and a random graph all."""

    left: int

    @property
    def is_spent(self) -> bool:
        return self.left < 0


class Sketch:
    """All the labels between two tensors count as one bond.

    Attributes:
        grown: The bonds that have gained labels since they were last cut.
        cost: The multiplications so far.
        peak: The entries of the largest tensor so far.
        widest: The largest bond that a merge has summed.
        loss: The bits that have been cut from all bonds together.
        budget: It is shared with all copies.
    """

    def __init__(self, network: Network, max_bond: int, cuts_all: bool) -> None:
        """With `cuts_all`, a bond is cut whenever it has grown, and not only past `max_bond`."""
        self.max_bond, self.cuts_all = max_bond, cuts_all
        self.bonds: Graph = {tensor: {} for tensor in range(len(network.inputs))}
        self.sizes = {tensor: network.size(row) for tensor, row in enumerate(network.inputs)}
        self.grown: set[Pair] = set()
        self.moves: list[Move] = []
        self._hosts: dict[int, int] = {}
        self.cost, self.peak, self.loss = 0, max(self.sizes.values()), 0.0
        self.widest, self.budget = 1, Budget(max(_TRIED_MOVES, _TRIED_EACH * len(self.sizes)))
        first_end: dict[int, int] = {}
        for a, row in enumerate(network.inputs):
            for label in row:
                if (b := first_end.setdefault(label, a)) != a:
                    self._widen(a, b, network.sizes[label])

    def copy(self) -> "Sketch":
        other = copy(self)
        other.bonds = {tensor: dict(bonds) for tensor, bonds in self.bonds.items()}
        other.sizes, other.grown, other.moves = dict(self.sizes), set(self.grown), [*self.moves]
        other._hosts = dict(self._hosts)
        return other

    @property
    def is_exact(self) -> bool:
        return all(act is Act.MERGE for act, _, _ in self.moves)

    def holder(self, tensor: int) -> int:
        """The tensor that this one has become part of."""
        while tensor in self._hosts:
            tensor = self._hosts[tensor]
        return tensor

    def merged_size(self, a: int, b: int) -> int:
        return self.sizes[a] * self.sizes[b] // self.bonds[a].get(b, 1) ** 2

    def merge(self, a: int, b: int) -> None:
        size = self.sizes[a] = self.merged_size(a, b)
        self.cost += size * ((summed := self.bonds[a].pop(b, 1)) + _PER_ENTRY)
        self.peak, self.widest = max(self.peak, size), max(self.widest, summed)
        self.moves.append((Act.MERGE, a, b))
        self._hosts[b] = a
        del self.sizes[b]
        for other, bond in self.bonds.pop(b).items():
            if other != a:
                del self.bonds[other][b]
                self._widen(a, other, bond)
                if _pair(b, other) in self.grown:
                    self.grown.add(_pair(a, other))

    def needs_cut(self, a: int, b: int) -> bool:
        return self.bonds[a][b] > self.max_bond or (self.cuts_all and _pair(a, b) in self.grown)

    def compress(self, bonds: Iterable[Pair], region: Collection[int]) -> None:
        """Cuts those of the bonds that need it, in the gauge of the region that holds them.

        Weights are sent from the far end of the region to the near one, and bonds are cut on the
        way back. On a chain or a tree, that is truncation in the canonical form.
        """
        cuts = {_pair(a, b) for a, b in bonds if self.needs_cut(a, b)}
        if not cuts:
            return
        place = {tensor: i for i, tensor in enumerate(self._lined_up(region))}
        edges = [(a, b) for a in place for b in self.bonds[a] if place.get(b, -1) > place[a]]
        # The tensors just outside tell which of the region's own entries count.
        outer = [(a, b) for a in place for b in self.bonds[a] if b not in place]
        moves = [(Act.SEND, b, a) for a, b in outer if self.sizes[b] <= max(self.sizes[a], _SMALL)]
        moves += [(Act.SEND, b, a) for a, b in sorted(edges, key=lambda edge: -place[edge[1]])]
        for a, b in edges:
            moves += [(Act.SEND, a, b), *[(Act.CUT, a, b)] * (_pair(a, b) in cuts)]
        for act, a, b in _without_idle(moves):
            self.moves.append((act, a, b))
            if act is Act.CUT:
                self._cut(a, b)
            else:
                self.cost += self.sizes[a] * 4 * (self.bonds[a][b] + _PER_ENTRY)

    def _cut(self, a: int, b: int) -> None:
        old = self.bonds[a][b]
        rank = min(old, self.sizes[a] // old, self.sizes[b] // old)
        new = self.bonds[a][b] = self.bonds[b][a] = min(rank, self.max_bond)
        self.cost += _PER_SVD * old * rank**2 + (self.sizes[a] + self.sizes[b]) * new
        self.loss += log2(rank) - log2(new)
        self.grown.discard(_pair(a, b))
        for tensor in (a, b):
            self.sizes[tensor] = self.sizes[tensor] // old * new

    def _widen(self, a: int, b: int, size: int) -> None:
        if b in self.bonds[a]:
            self.grown.add(_pair(a, b))
        self.bonds[a][b] = self.bonds[b][a] = self.bonds[a].get(b, 1) * size

    def _lined_up(self, region: Collection[int]) -> list[int]:
        """Each connected part of the region, by distance from one of its ends."""
        line: dict[int, int] = {}
        for tensor in region:
            if tensor not in line:
                *_, end = distances(self.bonds, [tensor], region)
                line |= distances(self.bonds, [end], region)
        return list(line)

    def cut_size(self, a: int, b: int) -> int:
        """Of the two tensors merged, once its bonds have been cut."""
        of_a, of_b = self.bonds[a], self.bonds[b]
        bonds = [of_a.get(x, 1) * of_b.get(x, 1) for x in {*of_a, *of_b} - {a, b}]
        return self.merged_size(a, b) // prod(bonds) * prod([min(x, self.max_bond) for x in bonds])


def distances(graph: Graph, sources: Iterable[int], within: Collection[int] = ()) -> dict[int, int]:
    """Of all that the sources are connected to, the nearest first."""
    found, allowed = dict.fromkeys(sources, 0), within or graph
    for tensor in (queue := list(found)):
        for other in graph[tensor]:
            if other not in found and other in allowed:
                found[other] = found[tensor] + 1
                queue.append(other)
    return found


def _pair(a: int, b: int) -> Pair:
    return (a, b) if a < b else (b, a)


def _without_idle(moves: list[Move]) -> list[Move]:
    """Leaves out the weights that reach no cut."""
    needed: list[Move] = []
    asked: set[Pair] = set()  # for a cut
    passed_on: dict[int, set[int]] = {}  # to whom a tensor sends later
    for act, a, b in reversed(moves):
        if act is Act.CUT:
            asked |= {(a, b), (b, a)}
        elif (a, b) in asked or passed_on.get(b, set()) - {a}:
            passed_on.setdefault(a, set()).add(b)
        else:
            continue
        needed.append((act, a, b))
    return needed[::-1]
