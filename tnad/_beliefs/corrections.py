"""The values of clusters of dense tensors. Those of one form are contracted together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._api.ncon import ncon
from tnad._backends.operation import Array
from tnad._beliefs.clusters import Cluster
from tnad._beliefs.dense import Dense, log_sums, product, weighed
from tnad._beliefs.graph import Graph
from tnad._beliefs.logarithms import logarithm, unless_tiny
from tnad._beliefs.stacks import reduced
from tnad._network.network import Shape

_MOST_ENTRIES = 2**23  # in the pieces of the clusters that are contracted at one time


class _Piece(NamedTuple):
    """A vertex in a cluster, which has absorbed the messages on all edges but these."""

    vertex: int
    edges: tuple[int, ...]


class _Network(NamedTuple):
    pieces: list[_Piece]
    rows: tuple[tuple[int, ...], ...]  # of labels, for the pieces that are tensors, which are first
    times: int  # that it counts


def log_corrections(dense: Dense, x: Array, counts: Mapping[Cluster, int]) -> Array:
    xp, graph, size, where = dense.kind.backend, dense.graph, len(dense.graph.rows), dense.where
    stacks, values, flat = weighed(dense.kind, x, dense.tensors, dense.places)
    widths = (dense.layout.sizes[graph.label_of] ** (1 + dense.kind.is_norm)).tolist()

    def kind_of(piece: _Piece) -> Hashable:
        if piece.vertex >= size:
            return where[piece.vertex][0], len(piece.edges)
        first = next(iter(graph.neighbours[piece.vertex]))
        return where[piece.vertex][0], tuple([edge - first for edge in piece.edges])

    def computed(kind: Any, pieces: list[_Piece]) -> Array:
        """Each is divided by its value in the beliefs, so a cluster's value is its correction."""
        (i, legs), rows = kind, np.array([where[piece.vertex][1] for piece in pieces])
        if pieces[0].vertex < size:
            return reduced(stacks[i].taken(rows), legs) / values[i][rows]
        found, log_scale = product(
            flat[dense.others(i, rows.tolist(), [piece.edges for piece in pieces])]
        )
        factor = tnp.exp(log_scale - log_sums(flat[dense.layout.places.joined[i][:, :, rows]]))
        return found * xp.astype(factor, dense.dtype)

    total = 0
    for networks in _batches([_network(graph, *item) for item in counts.items()], widths):
        pools, places = _pooled({p: None for n in networks for p in n.pieces}, kind_of, computed)
        forms = defaultdict(list)
        for n in networks:
            forms[n.rows, tuple([places[piece][0] for piece in n.pieces])].append(n)
        for (rows, shapes), alike in forms.items():
            columns = np.array([[places[piece][1] for piece in n.pieces] for n in alike]).T
            arrays = [pools[shape][..., i] for shape, i in zip(shapes, columns, strict=True)]
            terms = logarithm(unless_tiny(_contracted(arrays, rows)))
            total += (terms * xp.asarray([n.times for n in alike], terms.dtype, terms)).sum()
    return total


def _network(graph: Graph, cluster: Cluster, count: int) -> _Network:
    """Its vertices are taken depth first, so that all rings of one length have one form."""
    size, edges, todo = len(graph.rows), {}, [graph.tensor_of[e] for e in sorted(cluster)[::-1]]
    while todo:
        if (vertex := todo.pop()) not in edges:
            own = edges[vertex] = {
                e: v for e, v in graph.neighbours[vertex].items() if e in cluster
            }
            todo += own.values()
    labels = [vertex for vertex in edges if vertex >= size]
    numbers = {vertex: number for number, vertex in enumerate(labels, 1)}
    pieces, rows = [], []
    for vertex, own in edges.items():
        if vertex < size:
            row, kept = zip(*sorted([(numbers[v], e) for e, v in own.items()]), strict=True)
            pieces.append(_Piece(vertex, kept))
            rows.append(row)
    return _Network(pieces + [_Piece(v, tuple(edges[v])) for v in labels], tuple(rows), count)


def _batches(networks: list[_Network], widths: list[int]) -> Iterator[list[_Network]]:
    start = entries = 0
    for end, network in enumerate(networks, 1):
        tensors = network.pieces[: len(network.rows)]
        entries += sum([prod([widths[edge] for edge in piece.edges]) for piece in tensors])
        if entries > _MOST_ENTRIES or end == len(networks):
            yield networks[start:end]
            start, entries = end, 0


def _pooled(
    pieces: Iterable[_Piece], kind_of: Callable, computed: Callable
) -> tuple[dict[Shape, Array], dict[_Piece, tuple[Shape, int]]]:
    """One stack for each shape, and each piece's shape and place."""
    kinds, parts = defaultdict(list), defaultdict[Shape, list[Array]](list)
    places: dict[_Piece, tuple[Shape, int]] = {}
    for piece in pieces:
        kinds[kind_of(piece)].append(piece)
    for kind, alike in kinds.items():
        shape = tuple((found := computed(kind, alike)).shape[:-1])
        start = sum([part.shape[-1] for part in parts[shape]])
        places |= {piece: (shape, i) for i, piece in enumerate(alike, start)}
        parts[shape].append(found)
    return {shape: tnp.concatenate(x, -1) for shape, x in parts.items()}, places


def _contracted(arrays: list[Array], rows: tuple[tuple[int, ...], ...]) -> Array:
    """Each label's piece first joins a tensor, which leaves half as many to plan for."""
    tensors, weights = arrays[: len(rows)], dict(enumerate(arrays[len(rows) :], 1))
    for i, row in enumerate(rows):
        for axis, label in enumerate(row):
            if (weight := weights.pop(label, None)) is not None:
                shape = -1, *[1] * (len(row) - axis - 1), weight.shape[-1]
                tensors[i] = tensors[i] * weight.reshape(shape)
    return ncon(tensors, [[*row, -1] for row in rows], hyper=True)
