"""The two instructions on block-sparse arrays: a table of signed copies, and a group of products.

Each is linear in every operand, and its transposes are instructions of the same kind.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tnad._blocks.pattern import Signs
from tnad._blocks.structure import Layout, Places, Structure


class Moves:
    """Blocks that go from some places to others, and fill an array of the same size."""

    def __init__(self, size: int, table: Callable[[], np.ndarray]) -> None:
        """`table()` is as `moves_table` gives it. It is large, and so made anew for each form."""
        self.size, self.table = size, table
        self.forms: dict[Any, Any] = {}  # what those who run it have made of it


def moves_table(dims: np.ndarray, source: Places, target: Places, negated: Any) -> np.ndarray:
    """A column for each block: its starts, its coefficient, and its sizes and strides by axis."""
    coefficients = np.ones_like(source.starts) if negated is None else 1 - 2 * negated
    heads = np.array([source.starts, target.starts, coefficients], np.int64)
    return np.concatenate([heads, dims, source.strides, target.strides])


def rearrangement(structure: Structure, source: Layout, target: Layout, signs: Signs) -> Moves:
    def table() -> np.ndarray:
        dims, negated = structure.dims(), structure.pattern.negated(signs)
        found = moves_table(dims, source.places(dims), target.places(dims), negated)
        return found.take(target.grouping.order, 1)

    return Moves(source.size, table)


def entry_positions(dims: np.ndarray, places: Places) -> np.ndarray:
    """Of every entry, block after block."""
    positions, blocks = places.starts, np.arange(dims.shape[1])
    for sizes, strides in zip(dims, places.strides, strict=True):
        counts = sizes[blocks]
        steps = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        blocks = blocks.repeat(counts)
        positions = positions.repeat(counts) + steps * strides[blocks]
    return positions


class Copy(NamedTuple):
    moves: Moves
    is_backwards: bool = False

    @property
    def size(self) -> int:
        return self.moves.size

    def transposed(self, operand: int) -> "Copy":
        return Copy(self.moves, not self.is_backwards)


class Matrices(NamedTuple):
    """One array of a group of products."""

    size: int
    starts: np.ndarray
    sides: tuple[int, int]  # which of the three lengths its rows have, and its columns


class Products(NamedTuple):
    lengths: np.ndarray  # [3, sector]; each array has two of a sector's three
    arrays: tuple[Matrices, Matrices, Matrices]  # the two operands, and the result
    forms: dict[Any, Any]  # as for `Moves`, and shared with its transposes

    @property
    def size(self) -> int:
        return self.arrays[2].size

    def transposed(self, operand: int) -> "Products":
        """From the result's cotangent and the other operand, to this one's cotangent."""
        arrays = self.arrays
        return self._replace(arrays=(arrays[2], arrays[1 - operand], arrays[operand]))

    def oriented(self) -> tuple[Matrices, Matrices, Matrices, int]:
        """The operand with the result's rows, the other, the result, and the summed side."""
        first, second, result = self.arrays
        pair = (first, second) if result.sides[0] in first.sides else (second, first)
        return *pair, result, 3 - sum(result.sides)


def products(*arrays: tuple[Layout, np.ndarray, tuple[int, int]]) -> Products:
    """Each array comes as a layout, a code for each matrix by which they meet, and its sides."""
    known = np.unique(np.concatenate([codes for _, codes, _ in arrays]))
    lengths, starts = np.zeros((2, 3, len(known)), np.int64)
    for (layout, codes, sides), row in zip(arrays, starts, strict=True):
        at = known.searchsorted(codes)
        row[at] = layout.starts
        lengths[sides[0], at], lengths[sides[1], at] = layout.heights, layout.widths
    a, b, c = (
        Matrices(x.size, row, sides) for (x, _, sides), row in zip(arrays, starts, strict=True)
    )
    return Products(lengths, (a, b, c), {})
