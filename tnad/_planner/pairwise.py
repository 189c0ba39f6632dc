"""Lowers a tree to `tensordot` and `einsum`, for arrays that cannot be reshaped into matrices."""

from tnad._network.network import Labels, Network
from tnad._network.tree import node_labels
from tnad._planner.lowering import Builder
from tnad._program.program import Program, View


def pairwise_program(network: Network) -> Program:
    out, kept = Builder(network, ""), node_labels(network, network.tree or ())
    nodes = [(out.new(network.shape(labels), ""), labels) for labels in network.inputs]

    def made(kind: str, xs: list[View], labels: Labels, how: object = None) -> tuple[View, Labels]:
        return out.run(kind, xs, out.new(network.shape(labels), ""), how), labels

    for node, (x, labels) in enumerate(nodes):
        if network.conj[node]:
            x, _ = nodes[node] = made("conj", [x], labels)
        if (needed := tuple(dict.fromkeys(y for y in labels if y in kept[node]))) != labels:
            nodes[node] = made("einsum", [x], needed, ([labels], needed))
    for node, (left, right) in enumerate(network.tree or (), len(nodes)):
        (a, of_a), (b, of_b) = nodes[left], nodes[right]
        labels = tuple(dict.fromkeys(y for y in of_a + of_b if y in kept[node]))
        shared = [y for y in of_a if y in of_b]
        if not of_a or not of_b:
            nodes.append(made("multiply", [a, b], labels))
        elif kept[node].isdisjoint(shared):
            axes = tuple(map(of_a.index, shared)), tuple(map(of_b.index, shared))
            nodes.append(made("tensordot", [a, b], labels, axes))
        else:
            nodes.append(made("einsum", [a, b], labels, ([of_a, of_b], labels)))
    result, labels = nodes[-1]
    result = result._replace(axes=tuple(map(labels.index, network.output)))
    return out.program(range(len(network.inputs)), [result])
