"""Belief propagation on symmetric tensors, with a call of `ncon` for each message."""

from collections.abc import Mapping

import tnad.numpy as tnp
from tnad._api.ncon import ncon
from tnad._backends.operation import Array, Arrays
from tnad._beliefs.clusters import Cluster
from tnad._beliefs.graph import Graph
from tnad._beliefs.logarithms import largest, log_of_stripped, logarithm, tiny, unless_tiny
from tnad._beliefs.regions import Regions
from tnad._errors import NetworkError
from tnad._transforms.arguments import constant, split_arrays
from tnad.symmetric import Tensor, identity, random

State = tuple[list[Tensor], Array]  # the message along each edge, and as for dense, the overlaps


class _Scaled:
    def __init__(self, graph: Graph, tensors: Arrays, layers: int) -> None:
        data = split_arrays(tensors)[0]
        scales = [largest(tnp.pad(x.reshape(-1), (0, 1)), (0,))[0] for x in data]
        self.graph, self.tensors = graph, [x / s for x, s in zip(tensors, scales, strict=True)]
        self.log_scale = layers * logarithm(tnp.stack(scales)).sum()

    def received(self, x: State, edge: int) -> Tensor:
        return x[0][edge]

    def _sent(self, regions: Regions, edge: int) -> Tensor:
        return regions.contracted([self.graph.tensor_of[edge]], [edge], [self.graph.label_of[edge]])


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
        swept, overlaps = self.sweep((messages, None), constant(self.tensors))
        is_kept = [is_even or edge in given for edge, is_even in enumerate(graph.is_even)]
        return [(messages if x else swept)[edge] for edge, x in enumerate(is_kept)], overlaps

    def sweep(self, x: State, tensors: Arrays, places: None = None) -> State:
        regions, new = self.regions(x, tensors), list(x[0])
        for edge, other in self.bonds + [bond[::-1] for bond in self.bonds]:
            message = self._sent(regions, edge)
            new[other] = message / (tnp.trace(message) + tiny(message.data))
        logs = [tnp.log10(abs(z) + tiny(z)) / 100 for z in self._overlaps(constant(new))]
        return new, tnp.pad(tnp.asarray(logs), (0, 1), constant_values=1)

    def regions(self, x: State, tensors: Arrays | None = None) -> Regions:
        return Regions(self.graph, True, (tensors or self.tensors).__getitem__, x[0].__getitem__)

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

    def _overlaps(self, messages: list[Tensor]) -> Arrays:
        return [ncon([messages[a], messages[b]], [[1, 2], [1, 2]]) for a, b in self.bonds]

    def _logarithms(self, x: State, tensors: Arrays) -> tuple[Arrays, dict[int, Array]]:
        """Of each tensor's value among its messages, and for each edge, half of its bond's."""
        values = [self.regions(x, tensors).contracted([i]) for i in range(len(tensors))]
        logs = [logarithm(unless_tiny(z)) for z in values + self._overlaps(x[0])]
        bonds = zip(self.bonds, logs[len(values) :], strict=True)
        return logs[: len(values)], {edge: log / 2 for bond, log in bonds for edge in bond}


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
        return [received[edge] for edge in range(len(received))], None

    def regions(self, x: State) -> Regions:
        """Dense ones: each bond has one charge, so a marginal loses only an overall sign."""
        tensors, messages = self.tensors, x[0]
        return Regions(
            self.graph, False, lambda i: tensors[i].to_dense(), lambda e: messages[e].to_dense()
        )
