"""Copies and products of blocks as gathers and a few batched products, for where no kernel runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tnad._blocks.layout import Places
from tnad._blocks.tables import Copy, Products, entry_positions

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
    """The batches, and the result's positions in all their products joined, with a last zero."""
    first, second, size = (x.size for x in group.arrays)
    sizes = (second, first) if group.is_reversed else (first, second)
    table = np.array(group.sectors(), np.int64).reshape(-1, 10).T
    batches, order, done = [], np.full(size + 1, -1), 0
    for sectors in _of_similar_sizes(table[:3]):
        m, n, k, left, right, start, *strides = table[:, sectors, None, None]
        a = _positions(left, (m, k), strides[:2], sizes[0])
        batches.append(Batch(a, _positions(right, (k, n), strides[2:], sizes[1])))
        results = _positions(start, (m, n), [n, 1], size).ravel()
        order[results] = done + np.arange(len(results))
        done += len(results)
    order[order < 0] = done
    return batches, _narrow(order[:-1], done)


def _of_similar_sizes(lengths: np.ndarray) -> list[list[int]]:
    work, groups = lengths.prod(0), list[list[int]]()
    longest, total = np.zeros(3, np.int64), 0  # of the last group
    for sector in (-work).argsort(kind="stable")[: np.count_nonzero(work)].tolist():
        longest, total = np.maximum(longest, lengths[:, sector]), total + work[sector]
        if groups and (len(groups[-1]) + 1) * longest.prod() <= (1 + _WASTE) * total + _CALL:
            groups[-1].append(sector)
        else:
            groups.append([sector])
            longest, total = lengths[:, sector], work[sector]
    return groups


def _positions(starts: np.ndarray, shapes: Sequence, strides: Sequence, size: int) -> np.ndarray:
    """The positions of the entries of a stack of matrices, each padded to the largest."""
    row, column = np.arange(shapes[0].max())[:, None], np.arange(shapes[1].max())
    inside = starts + row * strides[0] + column * strides[1]
    return _narrow(np.where((row < shapes[0]) & (column < shapes[1]), inside, size), size)


def _narrow(positions: np.ndarray, most: int) -> np.ndarray:
    return positions.astype(np.int32) if most < 2**31 else positions
