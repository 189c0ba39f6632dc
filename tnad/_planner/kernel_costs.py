"""The time of the steps that tnad's own kernel runs, on arrays as they lie, and their loops.

The kernel takes any axis orders. It is quickest where the result and one operand, the right one,
end in the same long run of labels, so an array's *tail* is all that its time depends on.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from math import prod
from typing import NamedTuple

from tnad._network.network import Labels, Shape
from tnad._planner.device import CORE_ENTRIES, streaming
from tnad._program.products import Product, Window

_TINY = 4096  # multiplications; below this, the number of calls is all that matters
_WORTH_A_TASK = 256  # multiplications for each position of a batch; in dense/tiny.hpp as well
_SHORT_SUM = 8
_MIDDLING = 1 << 27  # multiplications; below this, a copy saved makes up for twice the thickness

# Nanoseconds, fitted to the kernel's times on random products in float64. They only rank layouts.
_PER_CALL, _PER_SIDE, _PER_MULTIPLICATION = 100, 0.5, 0.012
# For each entry: a constant, a rate for vectors that straddle two runs, and one for each run.
_PACKING, _STORING = (0.05, 0.13, 0.8), (0.04, 0.2, 0.8)
_READING_ROWS, _READING_COLUMNS, _READING_RUN = 0.02, 0.1, 0.4  # of the left operand
_PIECE_ROWS, _PIECE_DEPTH, _PANEL_ENTRIES = 768, 256, 16384  # how the kernel cuts up a product
_LANES, _NARROWEST_TILE, _CACHE_LINE = 4, 6, 8  # in entries

Axis = tuple[int, int, int, int]  # its size, and its strides in the left, the right and the result


class Nest(NamedTuple):
    """A product's loops, innermost first. Strides count entries, and are 0 where absent."""

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    is_swapped: bool  # whether the first operand is the right one


class Factor(NamedTuple):
    """One of the three arrays of a product, as far as the time goes."""

    tail: Labels
    lacked_by: int  # which of the three arrays does not have the tail's labels; 3 for none
    is_complex: bool


def suits(batch: int, m: int, n: int, k: int, fat: int, saves_copy: bool, is_real: bool) -> bool:
    """BLAS is better at products with three long sides, and at vectors.

    Of batches of tiny products, the kernel is the better at real ones with a short sum.
    """
    if batch * max(m * n * k, _WORTH_A_TASK) <= _TINY:
        return True
    if m * n * k < _WORTH_A_TASK:
        return is_real and 1 < k <= _SHORT_SUM and m * n > 1
    fat *= 1 + (saves_copy and m * n * k < _MIDDLING)
    return min(m, n) > 1 and min(m, n, k) < fat


def factor(order: Labels, labels: Sequence[frozenset[int]], is_complex: bool) -> Factor:
    """`labels` are those of the product's two operands and its result."""
    a, b, c = labels
    tail_kind, start = 3, len(order)
    for label in reversed(order):
        kind = 0 if label not in a else 1 if label not in b else 2 if label not in c else 3
        if start < len(order) and kind != tail_kind:
            break
        tail_kind, start = kind, start - 1
    return Factor(order[start:], tail_kind, is_complex)


@lru_cache(maxsize=1024)
def product_time(factors: tuple[Factor, ...], extents: Shape, sizes: Shape, result: int) -> float:
    """The time to make one of the three arrays from the others.

    `extents[i]` is the size of the labels that array `i` lacks, and `extents[3]` that of the batch.
    """
    time = _quicker_way(factors, extents, sizes, result)[0]
    return time + _traffic(*extents) * (1 + factors[result].is_complex)


@lru_cache(maxsize=64)
def _traffic(m: int, n: int, k: int, batch: int) -> float:
    return sum([streaming(batch * entries) for entries in (n * k, m * k, m * n)])


def _quicker_way(
    factors: Sequence[Factor], extents: Sequence[int], sizes: Sequence[int], result: int
) -> tuple[float, int]:
    """The time without the traffic to main memory, and which operand to take as the right."""
    options = []
    for left, right, runs, kinds in _ways(tuple(factors), result):
        lengths = [prod(map(sizes.__getitem__, run)) for run in runs]
        time = _time(extents[right], extents[left], extents[result], lengths, *kinds)
        options.append((extents[3] * time, right))
    return min(options)


@lru_cache(maxsize=4096)
def _ways(factors: tuple[Factor, ...], result: int) -> list[tuple[int, int, tuple, tuple]]:
    """Each choice of the left and the right operand, with what `_time` needs but the sizes."""
    made, ways = factors[result], []
    for left, right in permutations({0, 1, 2} - {result}):
        a, b = factors[left], factors[right]
        if b.is_complex or not a.is_complex:
            stored = made.tail if made.lacked_by == left else ()
            loaded = b.tail if b.lacked_by == left else ()
            if stored and loaded:
                loaded = _common_tail(stored, loaded)
            kinds = a.lacked_by == result, 1 + a.is_complex, 1 + b.is_complex
            ways.append((left, right, (stored, loaded, a.tail, b.tail), kinds))
    return ways


def _time(
    m: int, n: int, k: int, runs: list[int], left_is_rows: bool, left_parts: int, right_parts: int
) -> float:
    """In the nanoseconds of `device`. The runs are the lengths of contiguous stretches."""
    stored, loaded, left_run, right_run = runs
    n *= right_parts
    depth, lanes = k * left_parts, max(-(-n // _LANES) * _LANES, _NARROWEST_TILE)
    packing = _moving(_PACKING, loaded * right_parts, right_run * right_parts)
    storing = _moving(_STORING, stored * right_parts, stored * right_parts)
    reading = _READING_ROWS if left_is_rows else _READING_COLUMNS
    reading += _READING_RUN / max(left_run * left_parts, _LANES)
    # What uses only a part of each cache line must fetch the line again, unless the array is small.
    if max(loaded, right_run) * right_parts < _CACHE_LINE:
        packing += min(k * n / CORE_ENTRIES, 1)
    if stored * right_parts == 1:
        storing += min(m * n / CORE_ENTRIES, 1)
    return (
        _PER_CALL
        + _PER_SIDE * (m + n + depth)
        + _PER_MULTIPLICATION * m * depth * lanes
        + packing * k * n * -(-m // _PIECE_ROWS)
        + storing * m * n * -(-depth // _PIECE_DEPTH)
        + reading * m * depth * (1 + n * min(depth, _PIECE_DEPTH) / _PANEL_ENTRIES)
    )


@lru_cache(maxsize=4096)
def _moving(rates: tuple[float, float, float], vector_run: int, run: int) -> float:
    """The time for each entry. Vectors, of four or eight lanes, are cut from `vector_run`."""
    broken = sum([min((lanes - 1) / vector_run, 1) / 2 for lanes in (4, 8) if vector_run % lanes])
    return rates[0] + rates[1] * broken + rates[2] / max(run, _LANES)


def _common_tail(a: Labels, b: Labels) -> Labels:
    length = 0
    while length < min(len(a), len(b)) and a[-1 - length] == b[-1 - length]:
        length += 1
    return a[len(a) - length :]


def extents_of(labels: Sequence[frozenset[int]], sizes: Sequence[int]) -> list[int]:
    return [prod([sizes[x] for x in part]) for part in _lacked(labels)]


def _lacked(labels: Sequence[frozenset[int]]) -> tuple[frozenset[int], ...]:
    """The labels that each of the three arrays lacks, and then those of the batch."""
    a, b, c = labels
    return b - a, a - b, a - c, a & b & c


def result_orders(
    a: Labels, b: Labels, kept: frozenset[int], summed_at: Sequence[int]
) -> list[Labels]:
    """Orders worth trying for the result. `summed_at` says how late each label is summed."""
    orders = []
    for left, right in ((a, b), (b, a)):
        columns = tuple([x for x in right if x not in left])
        others = tuple([x for x in left if x in kept])
        tail = _common_tail(right, columns)
        head = columns[: len(columns) - len(tail)]
        by_node = tuple(sorted(columns, key=summed_at.__getitem__))
        orders += [others + columns, head + others + tail, others + by_node]
    return list(dict.fromkeys(orders))


def renumbered(
    orders: tuple[Labels, ...], sizes: Sequence[int], conj: tuple[bool, bool]
) -> Product:
    own, labels = _numbering(orders)
    return Product(own, tuple(map(sizes.__getitem__, labels)), conj)


@lru_cache(maxsize=1024)
def _numbering(orders: tuple[Labels, ...]) -> tuple[tuple[Labels, ...], Labels]:
    labels = tuple(dict.fromkeys(orders[0] + orders[1]))
    return tuple([tuple(map(labels.index, order)) for order in orders]), labels


def _seen_through(
    window: Window, product: Product, is_complex: Sequence[bool]
) -> tuple[Sequence[Factor], list[int], Sequence[int], list[list[Labels]]]:
    """The factors, extents and sizes of a product's part, and its groups of labels."""
    (orders, sizes, *_), widths = product, window.widths
    factors, groups = _structure(orders, tuple(is_complex))
    if widths:
        labels = list(map(frozenset, orders))
        sizes = tuple([widths.get(label, size) for label, size in enumerate(sizes)])
        seen = [
            tuple([x for x in order if sizes[x] > 1])
            if is_slice  # or else a contiguous run ends at a cut
            else order[max([i for i, x in enumerate(order) if x in widths], default=0) :]
            for order, is_slice in zip(orders, window.is_slice, strict=True)
        ]
        factors = [factor(x, labels, kind) for x, kind in zip(seen, is_complex, strict=True)]
    extents = [prod(map(sizes.__getitem__, group[0] or group[1])) for group in groups]
    return factors, extents, sizes, groups


@lru_cache(maxsize=1024)
def _structure(
    orders: tuple[Labels, ...], is_complex: tuple[bool, ...]
) -> tuple[Sequence[Factor], list[list[Labels]]]:
    """The factors, and by `lacked_by`, those labels as each array has them, innermost first."""
    labels = list(map(frozenset, orders))
    factors = [factor(x, labels, kind) for x, kind in zip(orders, is_complex, strict=True)]
    parts = _lacked(labels)
    groups = [[tuple([x for x in order[::-1] if x in part]) for order in orders] for part in parts]
    return factors, groups


def window_time(window: Window, product: Product, is_complex: Sequence[bool]) -> float:
    """Without the traffic to main memory."""
    return _quicker_way(*_seen_through(window, product, is_complex)[:3], 2)[0]


def nest(window: Window, product: Product, is_complex: Sequence[bool]) -> Nest:
    factors, extents, sizes, groups = _seen_through(window, product, is_complex)
    right = _quicker_way(factors, extents, sizes, 2)[1]
    left = 1 - right
    in_left, in_right, in_result = (
        strides_of(product.orders[i], sizes if window.is_slice[i] else product.sizes).get
        for i in (left, right, 2)
    )

    def loops(lacked_by: int, first: int, second: int) -> tuple[Axis, ...]:
        """In the order of the first of these two arrays whose tail they are."""
        is_seconds = factors[second].lacked_by == lacked_by != factors[first].lacked_by
        axes: list[Axis] = []
        for x in groups[lacked_by][second if is_seconds else first]:
            axis = size, i, j, k = sizes[x], in_left(x, 0), in_right(x, 0), in_result(x, 0)
            run, a, b, c = axes[-1] if axes else (0, 0, 0, 0)
            if axes and (i, j, k) == (run * a, run * b, run * c):
                axes[-1] = (run * size, a, b, c)
            elif size > 1:
                axes.append(axis)
        return tuple(axes)

    m, n, k = extents[right], extents[left], extents[2]
    rows = loops(right, left, 2) if k > n else loops(right, 2, left)
    summed = loops(2, left, right) if m > n else loops(2, right, left)
    return Nest(loops(3, 2, 2), rows, loops(left, 2, right), summed, bool(left))


def strides_of(order: Labels, sizes: Sequence[int]) -> dict[int, int]:
    strides, stride = {}, 1
    for label in reversed(order):
        strides[label], stride = stride, stride * sizes[label]
    return strides
