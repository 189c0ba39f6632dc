"""Copies and products of blocks as gathers and matmuls, for where no kernel runs.

A gather is described by its blocks, as in `moves_table`. An accelerator is sent only that.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tnad._blocks.layout import Places
from tnad._blocks.tables import Products, entry_positions, moves_table

LARGE = 1 << 18  # entries of a sector's three matrices, from which it is worth a call of its own
_WASTE = 0.5  # padding may add this share to a batch, beyond what saving a call is worth


class Grouped(NamedTuple):
    """Large sectors are multiplied where they lie. The rest are gathered into padded stacks."""

    alone: list[list[int]]  # as `Products.sectors` gives them
    batches: list[tuple[int, ...]]  # how many matrices, and their three lengths
    spans: list[list[slice]]  # of the batched sectors, in the left, the right and the result
    stacked: int  # entries in the stacks: each batch's left one, and then its right one
    size: int  # of the gather
    # The stacks, from a zero and the operands' spans; then the result's spans, from the products.
    table: np.ndarray


def grouped(group: Products, padding: int) -> Grouped:
    """`padding` is how many entries can be gathered in the time of one call."""
    sectors = np.array([x for x in group.sectors() if x[0] * x[1]], np.int64).reshape(-1, 10)
    lists = _of_similar_sizes(sectors[:, :3].tolist(), padding)
    alone, lists = [x[0] for x in lists if len(x) == 1], [x for x in lists if len(x) > 1]
    batches = [(len(x), *sectors[x, :3].max(0).tolist()) for x in lists]
    padded, stacked, done = [], 0, 0
    for count, m, n, k in batches:
        for i in range(count):
            starts = stacked + i * m * k, stacked + (count * m + i * n) * k, done + i * m * n
            padded.append((*starts, k, n))
        stacked, done = stacked + count * (m + n) * k, done + count * m * n
    *in_stacks, depth, width = np.array(padded, np.int64).reshape(-1, 5).T

    m, n, k, *rest = sectors[[i for x in lists for i in x]].T
    lefts, left, after_left = _joined(rest[0], m * k, 1)
    rights, right, _ = _joined(rest[1], k * n, after_left)
    results, result, size = _joined(rest[2], m * n, stacked)
    one = np.ones_like(m)
    dims, sources, targets = (
        np.hstack(x)
        for x in (
            [(m, k), (k, n), (m, n)],
            [(left, *rest[3:5]), (right, *rest[5:]), (in_stacks[2], width, one)],
            [(in_stacks[0], depth, one), (in_stacks[1], width, one), (result, n, one)],
        )
    )
    source, target = (Places(x[0], x[1:]) for x in (sources, targets))
    table = moves_table(dims, source, target, None)
    return Grouped(sectors[alone].tolist(), batches, [lefts, rights, results], stacked, size, table)


def _of_similar_sizes(lengths: list[list[int]], padding: int) -> list[list[int]]:
    def entries(m: int, n: int, k: int) -> int:
        return m * n + (m + n) * k

    sizes, groups = [entries(*x) for x in lengths], list[list[int]]()
    longest, total = [0, 0, 0], 0  # of the last group
    for sector in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        longest, total = list(map(max, longest, lengths[sector])), total + sizes[sector]
        is_open = groups and sizes[groups[-1][0]] < LARGE
        if is_open and (len(groups[-1]) + 1) * entries(*longest) <= (1 + _WASTE) * total + padding:
            groups[-1].append(sector)
        else:
            groups.append([sector])
            longest, total = lengths[sector], sizes[sector]
    return groups


def _joined(starts: np.ndarray, sizes: np.ndarray, end: int) -> tuple[list[slice], np.ndarray, int]:
    """The spans that hold these matrices. Once they follow `end`: the new starts, and their end."""
    spans, moved = list[slice](), np.zeros_like(starts)
    for start, size, i in sorted(
        zip(starts.tolist(), sizes.tolist(), range(len(sizes)), strict=True)
    ):
        if size:
            first = spans.pop().start if spans and spans[-1].stop == start else start
            spans.append(slice(first, start + size))
            moved[i], end = end, end + size
    return spans, moved, end


def matrices_of(sector: Sequence[int], a: Any, b: Any) -> tuple[Any, Any]:
    """A sector's two factors, as views of the flat arrays."""
    m, n, k, left, right, _, _, left_step, _, right_step = sector
    a, b = a[left : left + m * k], b[right : right + k * n]
    return (
        a.reshape(m, k) if left_step == 1 else a.reshape(k, m).T,
        b.reshape(k, n) if right_step == 1 else b.reshape(n, k).T,
    )


def gather_of(table: np.ndarray, size: int, is_backwards: bool = False) -> list[np.ndarray]:
    """Where each entry comes from, which is 0 for padding; and the signs, if any is negative."""
    dims, *strides = np.split(table[3:], 3)
    source, target = (entry_positions(dims, Places(table[i], strides[i])) for i in (0, 1))
    source, target = (target, source) if is_backwards else (source, target)
    positions: np.ndarray = np.zeros(size, _index_type(source.max(initial=0)))
    positions[target] = source
    if (table[2] > 0).all():
        return [positions]
    signs = np.empty(size, np.int8)
    signs[target] = table[2].repeat(dims.prod(0))
    return [positions, signs]


class Compact(NamedTuple):
    """A gather's blocks, in the form from which an accelerator finds each entry."""

    # A column for each block: its first entry, its two starts and its sign. Then by axis, the
    # entries to a step, and what a step adds to the source and to the target.
    table: Any
    entries: int
    is_signed: bool

    def located(self, entries: Any, searchsorted: Callable) -> tuple[Any, Any]:
        """The sources and targets of some entries, counted block after block; and their signs."""
        table, rank = self.table, (len(self.table) - 4) // 3
        rows = table[:, searchsorted(table[0, 1:], entries, side="right")]
        steps = (entries - rows[0]) // rows[4 : 4 + rank]
        moved = rows[4 + rank :].reshape(2, rank, len(entries)) * steps
        return moved.sum(1, dtype=table.dtype) + rows[1:3], rows[3]


def compact(table: np.ndarray) -> Compact:
    by_axis = table[3:].reshape(3, -1, table.shape[1])
    # Each block's axes of length 1 are left out, as far as all blocks have so many.
    order = np.argsort(by_axis[0] == 1, 0, kind="stable")[: (by_axis[0] != 1).sum(0).max()]
    by_axis = np.take_along_axis(by_axis, order[None], 1)
    dims, strides, sizes = by_axis[0], by_axis[1:], by_axis[0].prod(0)
    most = (table[:2] + ((dims - 1) * strides).sum(1)).max(initial=sizes.sum())
    # Steps are counted on through the outer axes, so those take back what the inner ones add.
    strides[:, :-1] -= dims[1:] * strides[:, 1:]
    inner = sizes // np.maximum(dims.cumprod(0), 1)
    rows = np.vstack([sizes.cumsum() - sizes, table[:3], inner, *strides])
    return Compact(
        rows.astype(_index_type(most), order="C"), int(sizes.sum()), (table[2] < 0).any()
    )


def _index_type(most: int) -> type:
    return np.int32 if most < 2**31 else np.int64
