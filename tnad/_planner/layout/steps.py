"""What a layout says of each step."""

from itertools import chain
from typing import NamedTuple

from tnad._network.network import Labels


class MatrixShape(NamedTuple):
    """All that the time of a product depends on, of one operand."""

    side: int
    summed_innermost: bool
    loops: int


class Operand(NamedTuple):
    """How a step sees one of its two nodes."""

    node: int
    source: Labels  # the order in which the node is made
    order: Labels  # the order in which it is used: another one means a copy
    side: Labels  # the run that makes the matrix's free side
    loops: tuple[Labels, ...]  # its other free runs
    shape: MatrixShape
    time: float


class Step(NamedTuple):
    """A batched matmul, with the left operand's side as rows and the right one's as columns."""

    left: Operand
    right: Operand
    summed: Labels
    shared: Labels  # on both operands and on the result
    groups: tuple[Labels, ...]  # the result's runs, as they lie in memory
    time: float  # of the whole subtree
    in_kernel: bool = False  # run on its operands as they lie; then only their orders matter

    @property
    def order(self) -> Labels:
        return tuple(chain(*self.groups))


class Layout(NamedTuple):
    steps: tuple[Step, ...]  # one for each pair of the tree; labels of size 1 are left out
    time: float
