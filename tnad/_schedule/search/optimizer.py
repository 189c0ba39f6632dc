"""The search, in the form that opt_einsum takes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import isfinite
from numbers import Real

from opt_einsum.paths import PathOptimizer, ssa_to_linear

from tnad._network.network import Network
from tnad._network.tree import node_labels
from tnad._schedule.search import search_tree


class OrderSearch(PathOptimizer):
    """tnad's search for a contraction order, as an optimiser for opt_einsum.

    Args:
        seconds: How long to search. By default the effort follows the network's cost, and the
            order is the same on every run.
        progress: Show a progress bar.

    Example:
        `opt_einsum.contract(subscripts, *arrays, optimize=tnad.OrderSearch(seconds=2))`
    """

    __module__ = "tnad"

    def __init__(self, seconds: float | None = None, progress: bool = False) -> None:
        if seconds is not None and (
            isinstance(seconds, bool)
            or not isinstance(seconds, Real)
            or not isfinite(seconds)
            or seconds < 0
        ):
            raise ValueError(f"seconds must be a finite number, 0 or more; got {seconds!r}")
        self.seconds = seconds
        self.progress = progress

    def __call__(
        self,
        inputs: Sequence[Iterable[Hashable]],
        output: Iterable[Hashable],
        size_dict: Mapping[Hashable, int],
        memory_limit: int | None = None,
    ) -> list[tuple[int, ...]]:
        """A path of pairs. It raises if an intermediate has over `memory_limit` elements."""
        network = _numbered(inputs, output, size_dict)
        tree = search_tree(network, self.seconds, self.progress)
        if memory_limit is not None and memory_limit > 0:
            intermediates = node_labels(network, tree)[len(inputs) : -1]
            largest = max(map(network.size, intermediates), default=0)
            if largest > memory_limit:
                raise ValueError(
                    f"the order found has an intermediate of {largest} elements, over the "
                    f"memory_limit of {memory_limit}; only slicing can meet it, so call "
                    "tnad.einsum(..., memory_limit=...) instead"
                )
        return list(ssa_to_linear(list(tree))) if tree else [(0,)]


def _numbered(
    inputs: Sequence[Iterable[Hashable]], output: Iterable[Hashable], sizes: Mapping[Hashable, int]
) -> Network:
    # opt_einsum passes sets of strings, whose order changes from one process to the next.
    numbers = {label: number for number, label in enumerate(sizes)}
    *tensors, result = (tuple(sorted(numbers[x] for x in labels)) for labels in (*inputs, output))
    return Network(tuple(tensors), result, tuple(map(int, sizes.values())), (False,) * len(tensors))
