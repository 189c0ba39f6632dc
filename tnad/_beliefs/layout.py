"""Which dense tensors are stacked, which labels, and where their messages lie in flat vectors."""

from collections import Counter, defaultdict
from math import prod
from typing import NamedTuple

import numpy as np

from tnad._beliefs.graph import Graph
from tnad._network.network import Shape, Shapes

_OVERHEAD = 15_000  # of one more stack, in entries that take as long
ZERO, ONE = -2, -1  # the places of these constants, which end both vectors


class Places(NamedTuple):
    """One vector holds the messages that the tensors receive, and another those that they send."""

    received: list[np.ndarray]  # for each leg of each stack: [entry, tensor], in the first
    joined: list[np.ndarray]  # for each kind of label: [edge, entry, label], in the second
    weights: list[np.ndarray]  # for each kind: [entry, 1], of a sum that fixes a message's phase


class Layout:
    """Labels of one kind have one size, and as many edges once that is padded to a power of two."""

    def __init__(
        self, graph: Graph, shapes: Shapes, sizes: Shape, is_norm: bool, real_dtype: str
    ) -> None:
        self.is_norm, self.label_of = is_norm, np.array(graph.label_of, int)
        by_shape = defaultdict[tuple[Shape, Shape], list[int]](list)
        for i, (shape, row) in enumerate(zip(shapes, graph.rows, strict=True)):
            lone = [axis for axis, x in enumerate(row) if x in graph.lone] if graph.lone else ()
            by_shape[shape, tuple(lone)].append(i)
        # The sizes of the shared legs, and then that of all the open ones.
        bonds = {
            (shape, lone): (
                *[n for axis, n in enumerate(shape) if axis not in lone],
                prod([shape[axis] for axis in lone]),
            )
            for shape, lone in by_shape
        }
        step, most = _padding([(bonds[key], len(members)) for key, members in by_shape.items()])
        self.sizes = np.minimum(-(-np.array(sizes, int) // step) * step, most)
        # For each padded shape, the tensors of each true one, with their open axes.
        self.stacks = defaultdict[Shape, list[tuple[list[int], Shape]]](list)
        for key, members in by_shape.items():
            self.stacks[_padded(bonds[key], step, most)].append((members, key[1]))
        self.members = [[i for x, _ in parts for i in x] for parts in self.stacks.values()]

        firsts = np.cumsum([0, *map(len, graph.shared)])
        legs = [
            firsts[members] + leg
            for shape, members in zip(self.stacks, self.members, strict=True)
            for leg in range(len(shape) - 1)
        ]
        self.kinds = self._kinds(graph)
        self.sent = self._positions([edges[None] for edges in legs])
        self.received = self._positions([edges for edges, _ in self.kinds])
        joined = [self._places(self.sent, edges) for edges, _ in self.kinds]
        for places, (_, is_open) in zip(joined, self.kinds, strict=True):
            if is_open:  # the bra and the ket agree on it
                places[-1] = np.where(self.uniform(places.shape[1]), ONE, ZERO)[:, None]
        widths = [places.shape[1] for places in joined]
        generic = [
            self.uniform(n) * (1 if is_norm else 1 + np.sqrt(np.arange(n) / 3)) for n in widths
        ]
        self.places = Places(
            [self._places(self.received, edges[None])[0] for edges in legs],
            joined,
            [x.astype(real_dtype)[:, None] for x in generic],
        )

    def uniform(self, width: int) -> np.ndarray:
        return np.eye(round(width**0.5)).ravel() if self.is_norm else np.ones(width)

    def received_at(self, edge: int, size: int) -> np.ndarray:
        """The places of one message, in its true shape."""
        entries, (start, stride) = np.arange(size), self.received[:, edge]
        if self.is_norm:
            entries = entries[:, None] * self.sizes[self.label_of[edge]] + entries
        return start + stride * entries

    def _kinds(self, graph: Graph) -> list[tuple[np.ndarray, bool]]:
        """Each one's edges as [edge, label], padded with −1, and whether its labels are open."""
        labels, degrees = np.unique(self.label_of, return_counts=True)
        is_open = np.isin(labels, list(graph.open))
        slots = 2 ** np.ceil(np.log2(np.maximum(degrees + is_open, 2))).astype(int)
        by_label, firsts = np.argsort(self.label_of, stable=True), np.cumsum(degrees) - degrees
        codes, found = (self.sizes[labels] * slots.max(initial=0) + slots - 1) * 2 + is_open, []
        for code in np.unique(codes):
            chosen = np.flatnonzero(codes == code)
            rank = np.arange(slots[chosen[0]])[:, None]
            edges = by_label.take(firsts[chosen] + rank, mode="clip")
            found.append((np.where(rank < degrees[chosen], edges, -1), bool(code % 2)))
        return found

    def _width(self, edges: np.ndarray) -> int:
        return int(self.sizes[self.label_of[edges[0, 0]]]) ** (1 + self.is_norm)

    def _positions(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Each edge's start and stride, if these lie in turn as [row, entry, column]."""
        found, end = np.zeros((2, len(self.label_of) + 1), int), 0
        for edges in blocks:
            (rows, columns), width = edges.shape, self._width(edges)
            found[0, edges] = end + np.arange(rows)[:, None] * width * columns + np.arange(columns)
            found[1, edges] = columns
            end += edges.size * width
        found[:, -1] = ONE, 0
        return found

    def _places(self, positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
        starts, strides = positions[:, edges][:, :, None]
        return np.ascontiguousarray(starts + strides * np.arange(self._width(edges))[:, None])


def _padding(counted: list[tuple[Shape, int]]) -> tuple[int, int]:
    """Uneven bonds are padded to a multiple of a step, up to the largest, if that saves time."""
    most = max([size for shape, _ in counted for size in shape[:-1]], default=1)

    def cost(step: int) -> int:
        stacks = Counter[Shape]()
        for shape, count in counted:
            stacks[_padded(shape, step, most)] += count
        return sum([_OVERHEAD + count * prod(shape) for shape, count in stacks.items()])

    return min([2**i for i in range(most.bit_length() + 1)], key=cost), most


def _padded(shape: Shape, step: int, most: int) -> Shape:
    return *[min(-(-size // step) * step, most) for size in shape[:-1]], shape[-1]
