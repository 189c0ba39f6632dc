"""What the searches share: a network cut down to its essentials, and the joining of trees."""

from collections import Counter
from collections.abc import Iterable

from tnad._network.network import Network, Shape, Tree

Legs = frozenset[int]


def count_holders(network: Network) -> Counter[int]:
    """How many tensors hold each label. The output counts as one."""
    return Counter(label for labels in (*network.inputs, network.output) for label in set(labels))


def essentials(inputs: Iterable[Iterable[int]], output: Iterable[int], sizes: Shape) -> Network:
    """The network that these tensors form, with only what bears on the order.

    Labels that stand on just the same tensors become one. Those on one tensor alone, and those
    of size 0 or 1, are left out.
    """
    tensors = [*inputs, output]
    places: dict[int, list[int]] = {}
    for place, labels in enumerate(tensors):
        for label in set(labels):
            if sizes[label] > 1:
                places.setdefault(label, []).append(place)
    groups: dict[tuple[int, ...], int] = {}
    for label, holders in places.items():
        if len(holders) > 1:
            group = tuple(holders)
            groups[group] = groups.get(group, 1) * sizes[label]
    fused: list[list[int]] = [[] for _ in tensors]
    for label, group in enumerate(groups):
        for place in group:
            fused[place].append(label)
    *new_inputs, new_output = map(tuple, fused)
    return Network(
        tuple(new_inputs), new_output, tuple(groups.values()), (False,) * len(new_inputs)
    )


def append_tree(steps: list[tuple[int, int]], tensors: int, tree: Tree, leaves: list[int]) -> int:
    """Add to `steps`, in a network of so many `tensors`, a tree over `leaves`. Gives its root."""
    nodes = list(leaves)
    for left, right in tree:
        steps.append((nodes[left], nodes[right]))
        nodes.append(tensors + len(steps) - 1)
    return nodes[-1]
