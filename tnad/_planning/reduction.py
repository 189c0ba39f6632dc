"""What happens to single tensors, before and after the pairwise steps.

Taking diagonals and lone sums first, and filling diagonals last, leaves a core network in which
no tensor repeats a label and every label has at least two ends.
"""

from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from tnad._planning.network import Labels, Network


class Shrink(NamedTuple):
    """Each diagonal takes two axes and appends one. Then some axes are summed."""

    diagonals: tuple[tuple[int, int], ...]
    summed: tuple[int, ...]


class Reduction(NamedTuple):
    core: Network
    shrinks: tuple[tuple[int, Shrink], ...]  # by tensor, for those that need one


def reduce_network(network: Network) -> Reduction:
    holders = Counter(chain(*map(set, network.inputs), set(network.output)))
    inputs, shrinks = list(network.inputs), []
    for tensor, labels in enumerate(network.inputs):
        distinct, diagonals = _take_diagonals(labels)
        summed = tuple(axis for axis, label in enumerate(distinct) if holders[label] == 1)
        if diagonals or summed:
            shrinks.append((tensor, Shrink(diagonals, summed)))
            inputs[tensor] = tuple(label for label in distinct if holders[label] > 1)
    output = tuple(dict.fromkeys(network.output))
    if shrinks or output != network.output:
        network = replace(network, inputs=tuple(inputs), output=output)
    return Reduction(network, tuple(shrinks))


def _take_diagonals(labels: Labels) -> tuple[Labels, tuple[tuple[int, int], ...]]:
    diagonals = []
    while len(set(labels)) < len(labels):
        second = next(axis for axis, label in enumerate(labels) if label in labels[:axis])
        first = labels.index(labels[second])
        diagonals.append((first, second))
        labels = (
            *labels[:first],
            *labels[first + 1 : second],
            *labels[second + 1 :],
            labels[first],
        )
    return labels, tuple(diagonals)
