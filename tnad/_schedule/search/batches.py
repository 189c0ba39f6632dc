"""The order for a batch that passes through a chain or a tree of tensors, which needs no search."""

from dataclasses import replace

from tnad._network.network import Network, Tree
from tnad._network.tree import tree_cost
from tnad._schedule.search.merger import Merger, if_no_larger
from tnad._schedule.search.steps import count_holders, essentials

_SHARE = 1 / 5  # a batch label is on more than this share of the tensors
_READINGS = 2  # of the tensors, that an entry may cost


def from_the_leaves(network: Network) -> Tree | None:
    """The order for one entry, and so for any size of batch. None if a search may do better."""
    network = essentials(network.inputs, network.output, network.sizes)
    holders = count_holders(network)
    batch = [x for x in holders if holders[x] > max(_SHARE * len(network.inputs), 3)]
    if len(batch) != 1:
        return None
    batched = {node for node, row in enumerate(network.inputs) if batch[0] in row}
    entry = tuple([tuple([x for x in row if x not in batch]) for row in network.inputs])
    merger = Merger(replace(network, inputs=entry))
    legs = merger.legs

    def is_leaf(*pair: int) -> bool:
        """One is a vector, and so is every neighbour of the other, but for one."""
        vector, other = sorted(pair, key=lambda node: len(legs[node]))
        vectors = sum(len(legs[node]) == 1 for node in merger.neighbours(other))
        return len(legs[vector]) == 1 and vectors >= len(legs[other]) - 1

    def is_for_all_entries(*pair: int) -> bool:
        """A vector or a matrix joins a neighbour, and neither has the batch."""
        return batched.isdisjoint(pair) and any(len(legs[node]) <= 2 for node in pair)

    merger.merge_best_first(if_no_larger, is_for_all_entries)
    reading = network.size(batch) * sum(merger.sizes[node] for node in legs)
    merger.merge_best_first(lambda a, b, product, cost: product, is_leaf)
    if sum(map(bool, legs.values())) > 1:
        return None
    tree = merger.finish()
    return tree if tree_cost(network, tree) <= _READINGS * reading else None
