"""The two instructions on block-sparse arrays: a table of signed copies, and a group of products.

Each is linear in every operand, and its transposes are instructions of the same kind.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tnad._blocks.layout import Layout, Matrices, Places
from tnad._blocks.pattern import Signs
from tnad._blocks.recoupling import Change
from tnad._blocks.structure import Structure

ROWS, COLUMNS, SUMMED = range(3)  # the lengths of a product


class Moves:
    """Blocks that go from some places to others, and fill an array of the same size."""

    def __init__(self, size: int, table: Callable[[], np.ndarray], layouts: Any = None) -> None:
        """`table()` is as `moves_table` gives it. It is large, and so made anew for each form.

        If they go from one layout to another, the kernel needs only those two, and the signs.
        """
        self.size, self.table, self.layouts = size, table, layouts
        self.forms: dict[Hashable, Any] = {}  # what backends have prepared from it

    @property
    def recouples(self) -> bool:
        """If so there is no `table`, as blocks are mixed: see `stages.py`."""
        if not (self.layouts and self.layouts[0].symmetry._su2):
            return False
        return self.change.is_weighted or self.change.source != self.change.target

    @property
    def change(self) -> Change:
        source, target, signs = self.layouts
        splits = (source.rows, source.columns), (target.rows, target.columns)
        return Change(*splits, signs.is_weighted)


def moves_table(
    dims: np.ndarray, source: Places, target: Places, negated: np.ndarray | None
) -> np.ndarray:
    """A column for each block: its starts, its coefficient, and its sizes and strides by axis."""
    coefficients = np.ones_like(source.starts) if negated is None else 1 - 2 * negated
    heads = np.array([source.starts, target.starts, coefficients], np.int64)
    return np.concatenate([heads, dims, source.strides, target.strides])


def rearrangement(structure: Structure, source: Layout, target: Layout, signs: Signs) -> Moves:
    if structure.symmetry._su2:  # recoupling takes the columns for dual legs
        turned = set(source.columns) ^ set(target.columns)
        signs *= Signs(flipped=frozenset([i for i in turned if not structure.legs[i].dual]))

    def table() -> np.ndarray:
        dims, negated = structure.dims(), structure.pattern.negated(signs)
        return moves_table(dims, source.places(dims), target.places(dims), negated)

    return Moves(source.size, table, (source, target, signs))


def entry_positions(dims: np.ndarray, places: Places) -> np.ndarray:
    """The position of every entry, block after block."""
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


class Factor(NamedTuple):
    """One array of a group of products."""

    size: int
    matrices: Matrices  # by a code that the three arrays share
    sides: tuple[int, int]  # which of a product's three lengths its rows have, and its columns


class Products(NamedTuple):
    arrays: tuple[Factor, Factor, Factor]  # the two operands, and the result
    forms: dict[Hashable, Any]  # as for `Moves`, and shared with its transposes

    @property
    def size(self) -> int:
        return self.arrays[2].size

    def transposed(self, operand: int) -> "Products":
        """From the result's cotangent and the other operand, to this one's cotangent."""
        arrays = self.arrays
        return self._replace(arrays=(arrays[2], arrays[1 - operand], arrays[operand]))

    @property
    def is_reversed(self) -> bool:
        """Whether it is the second operand that has the result's rows."""
        return self.arrays[2].sides[0] not in self.arrays[0].sides

    def sectors(self) -> list[tuple[int, ...]]:
        """A row for each of the result's matrices, the costliest first.

        It has the three lengths and starts, then the strides, as block_sparse/products.hpp reads.
        """
        first, second, result = self.arrays
        left, right = (second, first) if self.is_reversed else (first, second)
        is_left_plain = left.sides[0] == result.sides[0]
        is_right_plain = right.sides[1] == result.sides[1]
        rows = []
        for code, (start, m, n) in result.matrices.items():
            a, b = left.matrices.get(code), right.matrices.get(code)
            if a is None or b is None:
                rows.append((m, n, 0, 0, 0, start, 0, 0, 0, 0))
            else:
                k = a[2] if is_left_plain else a[1]
                of_left = (k, 1) if is_left_plain else (1, m)
                of_right = (n, 1) if is_right_plain else (1, k)
                rows.append((m, n, k, a[0], b[0], start, *of_left, *of_right))
        return sorted(rows, key=work_of, reverse=True)


def work_of(sector: tuple[int, ...]) -> int:
    """Multiplications, and some more for writing the result."""
    return sector[0] * sector[1] * (sector[2] + 8)
