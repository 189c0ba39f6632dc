"""Cuts: the labels along which a contraction is sliced, and how wide each slice is.

A label of size 1000 cut to width 250 makes four slices, which still multiply whole matrices. Where
the width does not divide the size, the last slice is padded with zeros.
"""

from dataclasses import replace
from math import prod

from tnad._network.network import Network
from tnad._network.tree import node_labels

Cuts = tuple[tuple[int, int], ...]  # (label, width); the last label's slices change fastest


def piece_counts(network: Network, cuts: Cuts) -> list[int]:
    return [-(-network.sizes[label] // width) for label, width in cuts]


def slice_count(network: Network, cuts: Cuts) -> int:
    return prod(piece_counts(network, cuts))


def one_slice(network: Network, cuts: Cuts) -> Network:
    widths = dict(cuts)
    return replace(network, sizes=tuple(widths.get(x, n) for x, n in enumerate(network.sizes)))


def repeated_steps(network: Network, cuts: Cuts) -> list[bool]:
    """Which steps run for every slice. The others run once, before the slices or on their sum."""
    assert network.tree is not None
    tensors, cut = len(network.inputs), {label for label, _ in cuts}
    varies = [not cut.isdisjoint(labels) for labels in network.inputs]
    for left, right in network.tree:
        varies.append(varies[left] or varies[right])
    needed_by_slice = [False] * len(varies)
    needed_by_slice[-1] = not cut.isdisjoint(network.output)
    repeated = []
    for node in reversed(range(tensors, len(varies))):
        left, right = network.tree[node - tensors]
        repeats = varies[node] and (needed_by_slice[node] or (varies[left] and varies[right]))
        needed_by_slice[left] = needed_by_slice[right] = repeats
        repeated.append(repeats)
    return repeated[::-1]


def step_costs(network: Network, cuts: Cuts) -> list[int]:
    """The multiplications of each step, over all the slices that it runs for."""
    assert network.tree is not None
    labels, part = node_labels(network, network.tree), one_slice(network, cuts)
    slices = slice_count(network, cuts)
    return [
        part.size(labels[left] | labels[right]) * (slices if repeats else 1)
        for (left, right), repeats in zip(network.tree, repeated_steps(network, cuts), strict=True)
    ]
