"""What happens to single tensors, before and after the pairwise steps.

Taking diagonals and lone sums first, and filling diagonals last, leaves a core network in which
no tensor repeats a label and every label has at least two ends.
"""

from collections import Counter
from dataclasses import replace
from itertools import chain

from tnad._network.network import Labels, Network


def core_of(network: Network) -> Network:
    holders = Counter(chain(*map(set, network.inputs), set(network.output)))
    inputs = tuple(
        tuple([x for x in take_diagonals(labels)[0] if holders[x] > 1]) for labels in network.inputs
    )
    output = tuple(dict.fromkeys(network.output))
    is_same = (inputs, output) == (network.inputs, network.output)
    return network if is_same else replace(network, inputs=inputs, output=output)


def take_diagonals(labels: Labels) -> tuple[Labels, tuple[tuple[int, int], ...]]:
    """The labels left, and the pairs of axes. Each diagonal takes two axes and appends one."""
    diagonals = []
    while len(set(labels)) < len(labels):
        second = next(axis for axis, label in enumerate(labels) if label in labels[:axis])
        first = labels.index(labels[second])
        diagonals.append((first, second))
        others = [label for axis, label in enumerate(labels) if axis not in (first, second)]
        labels = (*others, labels[first])
    return labels, tuple(diagonals)
