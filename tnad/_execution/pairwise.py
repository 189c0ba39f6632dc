"""Runs a tree step by step, with the tensordot and transpose of the operands' own library."""

from collections.abc import Sequence

from tnad._backends.generic.library import Library
from tnad._backends.protocol import Array
from tnad._planning.network import Labels, Network
from tnad._planning.tree import node_labels

_Labelled = tuple[Array, Labels]


def run_pairwise(library: Library, network: Network, operands: Sequence[Array]) -> Array:
    assert network.tree is not None
    kept = node_labels(network, network.tree)
    nodes: dict[int, _Labelled] = {}
    for node, (x, labels) in enumerate(zip(operands, network.inputs, strict=True)):
        if network.conj[node]:
            x = library.conj(x)
        needed = tuple(dict.fromkeys(label for label in labels if label in kept[node]))
        nodes[node] = (x if needed == labels else library.einsum([x], [labels], needed)), needed
    for node, (left, right) in enumerate(network.tree, len(operands)):
        nodes[node] = _join(library, nodes.pop(left), nodes.pop(right), kept[node])
    ((result, labels),) = nodes.values()
    if labels != network.output:
        result = library.transpose(result, tuple(map(labels.index, network.output)))
    return library.finished(result, network, operands)


def _join(library: Library, left: _Labelled, right: _Labelled, kept: frozenset[int]) -> _Labelled:
    (a, a_labels), (b, b_labels) = left, right
    labels = tuple(dict.fromkeys(label for label in a_labels + b_labels if label in kept))
    if not a_labels or not b_labels:
        return library.scale(a, b), labels
    shared = [label for label in a_labels if label in b_labels]
    if not kept.isdisjoint(shared):
        return library.einsum([a, b], [a_labels, b_labels], labels), labels
    axes = tuple(map(a_labels.index, shared)), tuple(map(b_labels.index, shared))
    return library.tensordot(a, b, axes), labels
