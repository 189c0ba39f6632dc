"""Belief propagation on symmetric tensors, with a call of `ncon` for each message."""

from collections.abc import Mapping

import tnad.numpy as tnp
from tnad._api.ncon import ncon
from tnad._backends.operation import Array, Arrays
from tnad._beliefs.clusters import Cluster
from tnad._beliefs.graph import Graph
from tnad._beliefs.logarithms import floored, largest, log_of_stripped, logarithm, tiny, unless_tiny
from tnad._beliefs.regions import Regions
from tnad._beliefs.settling import growth, importance
from tnad._errors import NetworkError
from tnad._transforms.arguments import constant, split_arrays
from tnad.symmetric import Tensor, identity, random

State = list[Tensor]  # the message along each edge


class _Scaled:
    def __init__(self, graph: Graph, tensors: Arrays, layers: int) -> None:
        data = split_arrays(tensors)[0]
        scales = [largest(tnp.pad(x.reshape(-1), (0, 1)), (0,))[0] for x in data]
        self.graph, self.tensors = graph, [x / s for x, s in zip(tensors, scales, strict=True)]
        self.log_scale = layers * logarithm(tnp.stack(scales)).sum()

    def received(self, x: State, edge: int) -> Tensor:
        return x[edge]

    def _sent(self, regions: Regions, edge: int) -> Tensor:
        sent = regions.contracted([self.graph.tensor_of[edge]], [edge], [self.graph.label_of[edge]])
        data, template = split_arrays(sent)
        return template([*map(floored, data)])

    def log_values(self, x: State, tensors: Arrays) -> Arrays:
        """Of each tensor among its messages."""
        regions = self.regions(x, tensors)
        return [logarithm(unless_tiny(regions.contracted([i]))) for i in range(len(tensors))]

    def regions(self, x: State, tensors: Arrays | None = None) -> Regions:
        return Regions(self.graph, True, (tensors or self.tensors).__getitem__, x.__getitem__)


class SymmetricNorm(_Scaled):
    """Each bra stands beside its ket. The pair is even, so among fermions no order matters."""

    places = None

    def __init__(self, graph: Graph, tensors: Arrays) -> None:
        super().__init__(graph, tensors, 2)
        self.bonds = [graph.edges_of(label) for label in dict.fromkeys(graph.label_of)]

    def start(self, given: Mapping[int, Tensor], noise: float) -> State:
        graph, messages = self.graph, []
        for edge, (i, label) in enumerate(zip(graph.tensor_of, graph.label_of, strict=True)):
            leg = self.tensors[i].legs[graph.rows[i].index(label)]
            change = random([leg, leg.conj()], dtype=self.tensors[i].dtype, seed=0)
            fresh = tnp.astype(identity(leg), change.dtype) + noise * (change + change.conj().T)
            messages.append(given.get(edge, fresh))
        swept = self.sweep(messages, constant(self.tensors))
        is_kept = [is_even or edge in given for edge, is_even in enumerate(graph.is_even)]
        return [(messages if x else swept)[edge] for edge, x in enumerate(is_kept)]

    def sweep(self, x: State, tensors: Arrays, places: None = None) -> State:
        regions, new = self.regions(x, tensors), list(x)
        for edge, other in self.bonds + [bond[::-1] for bond in self.bonds]:
            message = self._sent(regions, edge)
            new[other] = message / (tnp.trace(message) + tiny(message.data))
        return new

    def importance(self, x: State, least: float) -> Arrays:
        opposite = {edge: other for bond in self.bonds for edge, other in (bond, bond[::-1])}
        pairs = [(m.data, tnp.conj(x[opposite[edge]].conj().data)) for edge, m in enumerate(x)]
        return [importance(a[None], b[None], least)[0] for a, b in pairs]

    def growth(self, old: State, new: State) -> Arrays:
        flat = ([m.to_dense().reshape(1, -1) for m in x] for x in (old, new))
        return [growth(a, b, True) for a, b in zip(*flat, strict=True)]

    def log_value(self, x: State, tensors: Arrays) -> Array:
        of_tensors, of_edges = self._logarithms(x, tensors)
        return sum(of_tensors) - sum(of_edges.values())

    def log_corrections(self, x: State, counts: Mapping[Cluster, int]) -> Array:
        (of_tensors, of_edges), total = self._logarithms(x, self.tensors), 0
        for cluster, count in counts.items():
            members = sorted({self.graph.tensor_of[edge] for edge in cluster})
            believed = sum([of_tensors[i] for i in members]) - sum([of_edges[e] for e in cluster])
            value = self.regions(x).contracted(members, cluster, strip_exponent=True)
            total += count * (log_of_stripped(*value) - believed)
        return total

    def _logarithms(self, x: State, tensors: Arrays) -> tuple[Arrays, dict[int, Array]]:
        """Of each tensor's value among its messages, and for each edge, half of its bond's."""
        overlaps = [ncon([x[a], x[b]], [[1, 2], [1, 2]]) for a, b in self.bonds]
        bonds = zip(self.bonds, [logarithm(unless_tiny(z)) for z in overlaps], strict=True)
        return self.log_values(x, tensors), {edge: log / 2 for bond, log in bonds for edge in bond}


class SymmetricTree(_Scaled):
    """A closed network, whose value is left to `ncon`."""

    def passed(self) -> State:
        """From the leaves inwards and back, which also settles the messages' charges."""
        graph, (core, removed) = self.graph, self.graph.core()
        if core:
            raise NetworkError(
                "beliefs needs norm=True for symmetric tensors, unless they form a tree: a plain "
                "message holds only one charge, and a loop carries several. Or make them dense"
            )
        received: dict[int, Tensor] = {}
        regions = Regions(graph, False, self.tensors.__getitem__, received.__getitem__)
        inwards = [edge for vertex, edge in removed if vertex < len(graph.rows)]
        outwards = [edge for vertex, edge in reversed(removed) if vertex >= len(graph.rows)]
        for edge in inwards + outwards:
            (other,) = set(graph.edges_of(graph.label_of[edge])) - {edge}
            message = self._sent(regions, edge)
            received[other] = message / (tnp.linalg.norm(message) + tiny(message.data))
        return [received[edge] for edge in range(len(received))]

    def log_value(self, x: State, tensors: Arrays) -> Array:
        """Only whether it is NaN has a meaning."""
        return sum(self.log_values(x, tensors))

    def regions(self, x: State, tensors: Arrays | None = None) -> Regions:
        """Dense ones: each bond has one charge, so a marginal loses only an overall sign."""
        own = tensors or self.tensors
        return Regions(self.graph, False, lambda i: own[i].to_dense(), lambda e: x[e].to_dense())
