"""Chooses the order of every intermediate's axes in memory, so that operands are rarely copied.

An array feeds a matmul as it lies if its summed labels are adjacent. One run of its other labels
makes the matrix's second side, and the remaining runs are looped over as batch axes. Going up the
tree, each node keeps its few most promising orders, with the time it takes to reach them. Where
gradients are wanted, that time includes the two products that each step needs in the backward pass.
"""

from dataclasses import replace
from functools import lru_cache
from math import log2

from tnad._network.network import Labels, Network
from tnad._network.tree import node_labels, tree_cost
from tnad._planner.device import EXACT_PRODUCT, Device
from tnad._planner.layout.search import FEW_TENSORS, Search
from tnad._planner.layout.steps import Layout, MatrixShape, Operand, Step


def lay_out(
    core: Network, device: Device, is_complex: tuple[bool, ...], wrt: tuple[int, ...] = ()
) -> Layout:
    """The layout of an ordered core network, with gradients for the tensors in `wrt`."""
    if core.semiring and not device.kernel_below:
        return plain_layout(core)
    if len(core.inputs) > FEW_TENSORS:
        return Search(core, device, is_complex, wrt).run()
    # Similar sizes share a layout, so a sweep whose bonds keep changing rarely needs a search.
    similar = replace(core, sizes=_rounded(core.sizes, tree_cost(core, core.tree or ())), names=())
    return _shared_layout(similar, device, is_complex, wrt)


def plain_layout(core: Network) -> Layout:
    """With no search: each operand is copied into a matrix, unless it happens to be one."""
    kept = node_labels(core, core.tree or ())
    orders = [tuple([x for x in labels if core.sizes[x] != 1]) for labels in core.inputs]
    steps, shape = [], MatrixShape(0, False, 0)

    def matrix(node: int, shared: Labels, side: Labels, summed: Labels) -> Operand:
        order = orders[node] if orders[node] == shared + summed + side else shared + side + summed
        return Operand(node, orders[node], order, side, (), shape, 0)

    for node, (a, b) in enumerate(core.tree or (), len(orders)):
        rows = tuple([x for x in orders[a] if x not in kept[b]])
        columns = tuple([x for x in orders[b] if x not in kept[a]])
        summed = tuple([x for x in orders[a] if x not in kept[node]])
        shared = tuple([x for x in orders[a] if x in kept[b] and x in kept[node]])
        left, right = matrix(a, shared, rows, summed), matrix(b, shared, columns, summed)
        steps.append(Step(left, right, summed, shared, (shared, rows, columns), 0))
        orders.append(shared + rows + columns)
    return Layout(tuple(steps), 0)


def _rounded(sizes: tuple[int, ...], cost: int) -> tuple[int, ...]:
    """The cheaper the network, the more coarsely."""
    if cost >= EXACT_PRODUCT:
        return sizes
    if cost < EXACT_PRODUCT // 300:  # here only the number of calls matters
        return tuple([x if x <= 6 else 12 if x <= 24 else 48 for x in sizes])
    exact, steps = (6, 1) if cost < EXACT_PRODUCT // 10 else (12, 2)  # steps in an octave
    return tuple([x if x <= exact else round(2 ** (round(steps * log2(x)) / steps)) for x in sizes])


@lru_cache(maxsize=1024)
def _shared_layout(
    core: Network, device: Device, is_complex: tuple[bool, ...], wrt: tuple[int, ...]
) -> Layout:
    return Search(core, device, is_complex, wrt).run()
