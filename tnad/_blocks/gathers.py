"""Copies and products of blocks as gathers and a few batched products, for where no kernel runs."""

from typing import NamedTuple

import numpy as np

from tnad._blocks.structure import Places
from tnad._blocks.tables import Copy, Matrices, Products, entry_positions

# Padding may add this share to a batch's multiplications, and so many more, to save a call.
_WASTE, _CALL = 0.5, 1 << 15


class Batch(NamedTuple):
    """Positions in each operand, as stacks of matrices. Padding points just past the end."""

    left: np.ndarray
    right: np.ndarray


def gather_of(copy: Copy) -> tuple[np.ndarray, np.ndarray | None]:
    """Where each entry of the result comes from, and its sign unless all are positive."""
    table = copy.moves.table()
    dims, *strides = np.split(table[3:], 3)
    source, target = (entry_positions(dims, Places(table[i], strides[i])) for i in (0, 1))
    source, target = (target, source) if copy.is_backwards else (source, target)
    positions, signs = np.empty_like(source), np.empty(len(source), np.int8)
    positions[target], signs[target] = source, table[2].repeat(dims.prod(0))
    return _narrow(positions, copy.size), signs if (table[2] < 0).any() else None


def batches_of(group: Products) -> tuple[list[Batch], np.ndarray]:
    """Also where the result's entries are in all the products, laid end to end, and a last zero."""
    left, right, result, summed = group.oriented()
    rows, columns = result.sides
    batches, order, done = [], np.full(result.size + 1, -1), 0
    for sectors in _of_similar_sizes(group.lengths):
        lengths = group.lengths[:, sectors]
        a, b, c = (
            _positions(x, sectors, lengths, sides)
            for x, sides in (
                (left, (rows, summed)),
                (right, (summed, columns)),
                (result, (rows, columns)),
            )
        )
        batches.append(Batch(a, b))
        order[c.ravel()] = done + np.arange(c.size)
        done += c.size
    order[order < 0] = done
    return batches, _narrow(order[:-1], done)


def _of_similar_sizes(lengths: np.ndarray) -> list[list[int]]:
    work, groups = lengths.prod(0), list[list[int]]()
    for sector in (-work).argsort(kind="stable")[: np.count_nonzero(work)].tolist():
        joined = [*groups[-1], sector] if groups else []
        padded = len(joined) * lengths[:, joined].max(1, initial=0).prod()
        if joined and padded <= (1 + _WASTE) * work[joined].sum() + _CALL:
            groups[-1] = joined
        else:
            groups.append([sector])
    return groups


def _positions(
    x: Matrices, sectors: list[int], lengths: np.ndarray, sides: tuple[int, int]
) -> np.ndarray:
    heights, widths = (lengths[side][:, None, None] for side in x.sides)
    row, column = np.arange(heights.max())[:, None], np.arange(widths.max())
    inside = x.starts[sectors][:, None, None] + row * widths + column
    found = _narrow(np.where((row < heights) & (column < widths), inside, x.size), x.size)
    return found if sides == x.sides else found.transpose(0, 2, 1).copy()


def _narrow(positions: np.ndarray, most: int) -> np.ndarray:
    return positions.astype(np.int32) if most < 2**31 else positions
