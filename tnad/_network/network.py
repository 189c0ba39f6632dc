"""A checked network: what every notation is parsed into."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from math import prod

Labels = tuple[int, ...]
Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]

# Pairs of nodes to contract. The n tensors are nodes 0..n-1, and pair k makes node n+k.
Tree = tuple[tuple[int, int], ...]

LOG, MAX_PLUS = SEMIRINGS = "log", "max-plus"
BACKTRACKING = "max-plus, with the best configuration below each score"


@dataclass(frozen=True)
class Network:
    """Tensors and their labels, which are numbered from 0 in the user's own order of summing.

    A label may stand any number of times, in the inputs and in the output, always with one size.
    Those missing from the output are summed. One repeated in the output fills a diagonal.
    """

    inputs: tuple[Labels, ...]
    output: Labels
    sizes: tuple[int, ...]
    conj: tuple[bool, ...]
    # The order that the user fixed, if any.
    tree: Tree | None = None
    # If any, the distinct tensors whose environments are wanted in place of the value.
    environments: tuple[int, ...] = ()
    # Whether integers may wrap around on overflow, rather than raise.
    wraps: bool = False
    # Which product and sum take the place of the ordinary ones, if any.
    semiring: str | None = None
    # What the user called each label: for display only.
    names: tuple[Hashable, ...] = field(default=(), compare=False)

    def shape(self, labels: Iterable[int]) -> Shape:
        return tuple([self.sizes[label] for label in labels])

    def size(self, labels: Iterable[int]) -> int:
        return prod(map(self.sizes.__getitem__, labels))

    @property
    def shapes(self) -> Shapes:
        return tuple(self.shape(labels) for labels in self.inputs)
