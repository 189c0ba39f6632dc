"""The cheapest tree of a few tensors, from a list of their possible steps.

The list depends on the labels alone. So a sweep whose sizes keep changing makes it once, and then
orders each network in a fraction of the time that opt_einsum's `dp` takes for as cheap a tree.
It is the search over subsets of Pfeifer, Haegeman and Verstraete, Phys. Rev. E 90, 033315 (2014).
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from tnad._network.network import Labels, Network, Tree

FEW_TENSORS = 7


class _Group(NamedTuple):
    """Tensors that a subtree can hold. A set of tensors has a bit for each."""

    members: int
    kept: Labels
    steps: list[tuple[int, int, Labels]]  # the two parts that it can be made of, and what is summed


def cheapest_tree(core: Network, per_entry: int, with_outer_products: bool) -> Tree | None:
    """By `tree_cost`. None if the tensors cannot all be joined without an outer product."""
    costs, parts = {1 << tensor: 0 for tensor in range(len(core.inputs))}, {}
    for members, kept, steps in _groups(core.inputs, core.output, with_outer_products):
        entries = core.size(kept)
        cost, left, right = min(
            [(costs[a] + costs[b] + entries * core.size(xs), a, b) for a, b, xs in steps]
        )
        costs[members], parts[members] = cost + per_entry * entries, (left, right)
    return _tree_of(parts, len(core.inputs))


def cheapest_tree_by(core: Network, step_cost: Callable[[int, int], int]) -> Tree | None:
    """Likewise, by the cost of joining two sets of tensors."""
    costs, parts = {1 << tensor: 0 for tensor in range(len(core.inputs))}, {}
    for members, _, steps in _groups(core.inputs, core.output, False):
        options = [(costs[a] + costs[b] + step_cost(a, b), (a, b)) for a, b, _ in steps]
        costs[members], parts[members] = min(options)
    return _tree_of(parts, len(core.inputs))


def _tree_of(parts: dict[int, tuple[int, int]], count: int) -> Tree | None:
    tree: list[tuple[int, int]] = []

    def node(members: int) -> int:
        if members not in parts:
            return members.bit_length() - 1
        left, right = sorted(map(node, parts[members]))
        tree.append((left, right))
        return count + len(tree) - 1

    if (everything := (1 << count) - 1) not in parts:
        return None
    node(everything)
    return tuple(tree)


@lru_cache(maxsize=256)
def _groups(inputs: tuple[Labels, ...], output: Labels, with_outer_products: bool) -> list[_Group]:
    """Each comes after its parts."""
    labels = {1 << tensor: frozenset(row) for tensor, row in enumerate(inputs)}
    groups = []
    for members in range(1, 1 << len(inputs)):
        splits = [
            (a, b)
            for a, b in _splits(members)
            if a in labels and b in labels
            if with_outer_products or (labels[a] & labels[b]).difference(output)
        ]
        if splits:
            outside = [row for tensor, row in enumerate(inputs) if not members >> tensor & 1]
            a, b = splits[0]
            kept = labels[members] = (labels[a] | labels[b]) & set(output).union(*outside)
            steps = [(a, b, tuple((labels[a] & labels[b]) - kept)) for a, b in splits]
            groups.append(_Group(members, tuple(kept), steps))
    return groups


def _splits(members: int) -> Iterator[tuple[int, int]]:
    part = members
    while (part := (part - 1) & members) > members ^ part:
        yield members ^ part, part
