"""Marginals and density matrices, from one tensor or two neighbours among their messages."""

from collections.abc import Callable

import tnad.numpy as tnp
from tnad._backends.operation import Array
from tnad._beliefs.graph import Graph
from tnad._beliefs.regions import Regions, dual_axes
from tnad.symmetric import twist


def holding(graph: Graph, labels: list[int]) -> list[int]:
    """One tensor that has all these labels, or else two neighbours, or none."""
    firsts, rows = graph.holders[labels[0]], graph.rows
    if alone := next(([i] for i in firsts if {*labels} <= {*rows[i]}), None):
        return alone
    pairs = ([i, j] for i in firsts for j in graph.holders[min({*labels} - {*rows[i]})])
    both = ((pair, {*rows[pair[0]]}, {*rows[pair[1]]}) for pair in pairs)
    return next((pair for pair, a, b in both if a & b and {*labels} <= a | b), [])


def marginal(
    regions: Regions, members: list[int], labels: list[int], heard: Callable[..., Array]
) -> tuple[Array, Array]:
    """It, and its sum or trace. `heard` is `Dense.heard`, which only hyper-labels need."""
    graph, edges = regions.graph, dict[int, list[int]]()
    for edge in (edge for i in members for edge in graph.neighbours[i]):
        edges.setdefault(graph.label_of[edge], []).append(edge)
    exact, weights = [], []
    for label, own in edges.items():
        if len(own) == 1 and label not in labels:
            continue
        exact += own
        if len(own) == 1 and not regions.is_norm:
            weights.append((label, regions.received(own[0])))
        elif label in graph.open or len(graph.edges_of(label)) > 2:
            weights.append((label, heard(label, own)))
    found = regions.contracted(members, exact, labels, weights)
    return _as_operator(found) if regions.is_norm else (found, found.sum())


def _as_operator(gram: Array) -> tuple[Array, Array]:
    """From the bra's axes and then the ket's, to the form of `from_operator`; and the trace."""
    count = gram.ndim // 2
    kets, bras = range(count), range(count, 2 * count)
    trace = found = twist(tnp.transpose(gram, [*bras, *kets]), kets)
    for last in reversed(kets):
        trace = tnp.trace(trace, axis1=last, axis2=2 * last + 1)
    return twist(found, [count + axis for axis in dual_axes(found, kets)]), trace
