"""Block-sparse steps with their charges and sizes left open, so that like networks can share them.

A sweep changes the sizes at every bond. It then only fills them in, which takes no search.
"""

from typing import NamedTuple

from tnad._blocks.charges import Symmetry
from tnad._blocks.layout import Layout, Matrices
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Axes, Signs
from tnad._blocks.structure import Structure, structure_of
from tnad._blocks.su2 import Split
from tnad._blocks.tables import COLUMNS, ROWS, SUMMED, Copy, Factor, Products, rearrangement
from tnad._network.network import Network


class Rearrange(NamedTuple):
    """Tensors are numbered: first those given, then identities, then each product."""

    tensor: int
    source: Split
    target: Split
    signs: Signs

    def filled(self, structures: list[Structure]) -> Copy:
        x = structures[self.tensor]
        return Copy(rearrangement(x, x.layout(*self.source), x.layout(*self.target), self.signs))


class Operand(NamedTuple):
    tensor: int
    split: Split
    free: Axes  # one half of it


class Multiply(NamedTuple):
    left: Operand
    right: Operand

    def filled(self, structures: list[Structure]) -> Products:
        """The step for these structures, to which it appends that of its result."""
        (i, left_split, rows), (j, right_split, columns) = self
        left, right, symmetry = structures[i], structures[j], structures[i].symmetry
        legs = tuple([left.legs[i] for i in rows] + [right.legs[i] for i in columns])
        structures.append(result := Structure(symmetry, legs, symmetry._add(left.code, right.code)))
        axes = tuple(range(len(legs)))
        a, b = left.layout(*left_split), right.layout(*right_split)
        c = result.layout(axes[: len(rows)], axes[len(rows) :])

        # Matrices meet by the charge of the result's rows.
        if a.rows == rows:
            first = Factor(a.size, a.matrices, (ROWS, SUMMED))
        else:
            first = Factor(a.size, _renamed(symmetry, a, left.code, -1), (SUMMED, ROWS))
        if b.columns == columns:
            second = Factor(b.size, _renamed(symmetry, b, left.code, 1), (SUMMED, COLUMNS))
        else:
            second = Factor(b.size, _renamed(symmetry, b, result.code, -1), (COLUMNS, SUMMED))
        return Products((first, second, Factor(c.size, c.matrices, (ROWS, COLUMNS))), {})


def _renamed(symmetry: Symmetry, layout: Layout, offset: int, sign: int) -> Matrices:
    if (offset, sign) == (0, 1):
        return layout.matrices
    codes = symmetry._shift(offset, sign, layout.matrices)
    return dict(zip(codes, layout.matrices.values(), strict=True))


class Recipe(NamedTuple):
    network: Network
    traced: list[tuple[int, int]]  # the tensor and the axis of each leg that needs an identity
    steps: list[tuple[Rearrange | Multiply, tuple[int, ...]]]  # each with its arrays
    output: Axes  # of the last tensor
    environments: list[Rearrange]  # from each tensor's derivative


class Step(NamedTuple):
    """Arrays are numbered: first the arguments, then what each step makes."""

    how: Copy | Products
    operands: tuple[int, ...]


def identity_on(leg: Leg) -> Structure:
    leg = leg.conj() if leg.dual else leg
    return structure_of(leg.symmetry, (leg, leg.conj()), 0)


class Filled:
    """The steps from the tensors' data, and some identities after them, to the result's data."""

    def __init__(self, recipe: Recipe, given: tuple[Structure, ...]) -> None:
        identities = [identity_on(given[tensor].legs[axis]) for tensor, axis in recipe.traced]
        self.identities, structures = [x.legs[0] for x in identities], [*given, *identities]
        self.argument_sizes = [x.stored.size for x in structures]
        self.steps = [Step(how.filled(structures), arrays) for how, arrays in recipe.steps]
        self.environments = {x.tensor: x.filled(structures) for x in recipe.environments}
        last = structures[-1]
        self.result = structure_of(last.symmetry, [last.legs[i] for i in recipe.output], last.code)
        copied = [how.tensor for how, _ in recipe.steps if isinstance(how, Rearrange)]
        self.most_blocks = sum([structures[i].most_blocks for i in copied])  # in its tables
