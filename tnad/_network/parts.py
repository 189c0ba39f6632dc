"""Cuts subtrees out of an ordered network, for work that need be done only once."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tnad._network.network import Labels, Network, Tree
from tnad._network.tree import node_labels


class Part(NamedTuple):
    network: Network  # ordered, and with the labels of the whole
    operands: tuple[int, ...]  # the node of the whole that each of its tensors is


def subtree(network: Network, root: int, output: Labels | None = None) -> Part:
    """The network that makes one node. By default its open labels are in ascending order."""
    assert network.tree is not None
    if output is None:
        output = tuple(sorted(node_labels(network, network.tree)[root]))
    return _between(network, root, {}, output)


def remainder(network: Network, made: dict[int, Labels]) -> Part:
    """The network that is left once these nodes, with these labels, are tensors of their own."""
    assert network.tree is not None
    return _between(network, 2 * len(network.tree), made, network.output)


def largest_subtrees(tree: Tree, tensors: Collection[int]) -> list[int]:
    """The roots of the largest subtrees that hold only these tensors, single ones included."""
    roots = set(tensors)
    for node, pair in enumerate(tree, len(tree) + 1):
        if roots.issuperset(pair):
            roots.difference_update(pair)
            roots.add(node)
    return sorted(roots)


def _between(network: Network, root: int, made: dict[int, Labels], output: Labels) -> Part:
    tree: Sequence[tuple[int, int]] = network.tree or ()
    count = len(network.inputs)
    leaves, joins, pending = [], [], [root]
    while pending:
        node = pending.pop()
        if node < count or node in made:
            leaves.append(node)
        else:
            joins.append(node)
            pending += reversed(tree[node - count])
    joins.sort()
    number = {node: position for position, node in enumerate(leaves + joins)}
    part = replace(
        network,
        inputs=tuple(made[node] if node in made else network.inputs[node] for node in leaves),
        output=output,
        conj=tuple(node not in made and network.conj[node] for node in leaves),
        tree=tuple((number[a], number[b]) for a, b in (tree[node - count] for node in joins)),
    )
    return Part(part, tuple(leaves))


def repeated_subtrees(network: Network, identities: Sequence[int]) -> list[dict[int, Labels]]:
    """Groups of largest subtrees that do the same work, given which tensors are the same array.

    Each maps its roots to their labels, in orders that match axis for axis.
    """
    tree, count = network.tree or (), len(network.inputs)
    kept = node_labels(network, tree)
    numbers: dict[Hashable, int] = {}
    kinds = [
        numbers.setdefault(x, len(numbers)) for x in zip(identities, network.conj, strict=True)
    ]
    axes = list(network.inputs)
    for node, (a, b) in enumerate(tree, count):
        spellings = []
        for first, second in ((a, b), (b, a)):
            labels = axes[first] + axes[second]
            pattern = tuple([(labels.index(label), label in kept[node]) for label in labels])
            spellings.append(((kinds[first], kinds[second], pattern), labels))
        work, labels = min(spellings)
        kinds.append(numbers.setdefault(work, len(numbers)))
        axes.append(tuple([label for label in dict.fromkeys(labels) if label in kept[node]]))
    uses = Counter(kinds[count:])
    groups: dict[int, dict[int, Labels]] = {}
    pending = [len(kinds) - 1]
    while pending:
        if uses[kinds[node := pending.pop()]] > 1:
            groups.setdefault(kinds[node], {})[node] = axes[node]
        elif node >= count:
            pending += tree[node - count]
    return [group for group in groups.values() if len(group) > 1]
