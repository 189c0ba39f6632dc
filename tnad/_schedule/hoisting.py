"""Splits a network into the work on its constant tensors and the work left for each call."""

from dataclasses import replace

from tnad._network.network import Labels, Network, Tree
from tnad._network.parts import Part, largest_subtrees, remainder, subtree
from tnad._network.reduction import core_of
from tnad._network.tree import node_labels, tree_cost
from tnad._planner.device import Device
from tnad._planner.layout import lay_out
from tnad._schedule.ordering import TRAFFIC, choose_tree

_MOST_REORDERED = 24  # tensors


def hoist_constants(
    network: Network, varying: tuple[int, ...], may_reorder: bool, device: Device
) -> tuple[dict[int, Part], Part]:
    """The constant parts, by their places among the tensors of the rest; and the rest.

    Each part's result has its axes in the order in which the rest reads them.
    """
    constants = set(range(len(network.inputs))).difference(varying)
    if may_reorder and len(network.inputs) <= _MOST_REORDERED:
        rival = replace(network, tree=_constants_first(network, constants))
        network = min(network, rival, key=lambda candidate: _cost_per_call(candidate, constants))
    made = _made_once(network, constants)
    rest = remainder(network, made)
    core = core_of(rest.network)
    for step in lay_out(core, device, (False,) * len(core.inputs)).steps:
        for operand in (step.left, step.right):
            if operand.node < len(core.inputs) and (node := rest.operands[operand.node]) in made:
                made[node] = operand.order + tuple(x for x in made[node] if x not in operand.order)
    rest = remainder(network, made)
    parts = {rest.operands.index(node): subtree(network, node, made[node]) for node in made}
    return parts, rest


def _made_once(network: Network, constants: set[int]) -> dict[int, Labels]:
    tree = network.tree or ()
    kept, count = node_labels(network, tree), len(network.inputs)
    return {
        node: tuple(
            label
            for label in dict.fromkeys(network.inputs[node] if node < count else sorted(kept[node]))
            if label in kept[node]
        )
        for node in largest_subtrees(tree, constants)
    }


def _cost_per_call(network: Network, constants: set[int]) -> int:
    rest = remainder(network, _made_once(network, constants)).network
    reading = sum(map(rest.size, rest.inputs))
    return tree_cost(rest, rest.tree or (), TRAFFIC) + reading * TRAFFIC // 2


def _constants_first(network: Network, constants: set[int]) -> Tree:
    """Joins constants for as long as that does not add to their size, then orders the rest."""
    count = len(network.inputs)
    pairs: Tree = ()
    alive = set(constants)
    while True:
        growths = []
        for a in alive:
            for b in alive - {a}:
                labels = node_labels(network, (*pairs, (a, b)))
                growth = (
                    network.size(labels[-1]) - network.size(labels[a]) - network.size(labels[b])
                )
                growths.append((growth, a, b))
        if not growths or min(growths)[0] > 0:
            break
        _, a, b = min(growths)
        alive = alive - {a, b} | {count + len(pairs)}
        pairs += ((a, b),)
    labels = node_labels(network, pairs)
    nodes = sorted(alive | set(range(count)) - constants)
    inputs = tuple(tuple(sorted(labels[node])) for node in nodes)
    rest = replace(network, inputs=inputs, conj=(False,) * len(nodes), tree=None)
    nodes += range(count + len(pairs), 2 * count - 1)
    return pairs + tuple((nodes[a], nodes[b]) for a, b in choose_tree(rest))
