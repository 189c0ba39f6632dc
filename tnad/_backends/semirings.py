"""The instructions of a program in a semiring, where a product is a sum and a zero is -inf."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from math import inf, prod
from typing import Any

import numpy as np

from tnad._backends.instructions import Instructions
from tnad._backends.operation import Array, Arrays
from tnad._network.network import BACKTRACKING, LOG, Labels
from tnad._planner.kernel_costs import strides_of
from tnad._program.program import Instruction
from tnad._program.table import Call
from tnad._program.types import summing_dtype

Configuration = dict[int, Array]  # the values of some labels, for each entry of a result


@cache
def in_semirings(backend: Any) -> type[Instructions]:
    return type("InSemirings", (_SemiringInstructions, backend.instructions), {})


class _SemiringInstructions(Instructions):
    """These take the place of a backend's own. The kernel's products need no change."""

    zero, sum = -inf, Instructions.sum

    def matmul(self, instruction: Instruction) -> Call:
        return self._storing(self._by_rows)

    def multiply(self, instruction: Instruction) -> Call:
        return self._storing(self.xp.add)

    def embed(self, instruction: Instruction) -> Call:
        xp, is_diagonal = self.xp, np.eye(instruction.target.shape[-1], dtype=bool)
        return self._storing(lambda x: xp.where(xp.constant(is_diagonal, x), x[..., None], -inf))

    def backtrack(self, instruction: Instruction) -> Call:
        """A slice's best scores, and below them a row for each label: its value in each."""
        xp, (part, orders, cuts) = self.xp, instruction.how

        def backtrack(scores: Array, *rest: Any) -> Array:
            entry = xp.constant(np.arange(prod(scores.shape)), scores)
            found = _unravelled(entry, part.output, part.sizes)
            for a, b in reversed(part.tree):
                found |= best_values(
                    xp, [rest[a], rest[b]], [orders[a], orders[b]], part.sizes, found, entry
                )
            rows = [found.get(label, 0 * entry) for label in range(len(part.sizes))]
            for cut, (label, size) in enumerate(cuts):
                rows[label] = rows[label] + self.start_of(rest[-1][cut], part.sizes[label], size)
            rows = [xp.astype(row, xp.dtype_name(scores)) for row in rows]
            return xp.concatenate([scores.reshape(-1), *rows]).reshape(instruction.target.shape)

        return self._storing(backtrack)

    def summed(self, x: Array, axes: tuple[int, ...], dtype: str) -> Array:
        xp = self.xp
        top = xp.max(x, axis=axes, keepdims=True)
        if self.program.semiring == LOG and axes:
            terms = prod([x.shape[axis] for axis in axes])
            wider = summing_dtype(dtype, terms, xp.device(self.place).has_doubles)
            top = xp.where(xp.isfinite(top), top, 0)
            with np.errstate(divide="ignore", over="ignore"):
                weights = xp.astype(xp.exp(x - top), wider)
                top = top + xp.log(xp.sum(weights, axis=axes, keepdims=True))
        return xp.astype(xp.max(top, axis=axes, keepdims=False), dtype)

    def added(self, total: Array, x: Array) -> Array:
        if self.program.semiring == BACKTRACKING:  # at a tie, the earlier slice stays
            return self.xp.where(x[:1] > total[:1], x, total)
        return (self.xp.logaddexp if self.program.semiring == LOG else self.xp.maximum)(total, x)

    put_sum, put_add = Instructions.put_sum, Instructions.put_add

    def _by_rows(self, a: Array, b: Array) -> Array:
        """The terms of a few rows at a time, which take no more room than one of the arrays."""
        xp, (m, k), n = self.xp, a.shape[-2:], b.shape[-1]
        if m > n:
            return xp.swapaxes(self._by_rows(*(xp.swapaxes(x, -1, -2) for x in (b, a))), -1, -2)

        def product(rows: Array) -> Array:
            return self.summed(rows[..., None] + b, (-2,), xp.dtype_name(b))

        return xp.swapaxes(xp.in_chunks(product, [xp.swapaxes(a, 0, -2)], max(m // k, 1)), 0, -2)

    def _storing(self, f: Callable[..., Array]) -> Call:
        filling = self.filling(lambda *xs: self.put(f(*xs[:-1]), xs[-1]))
        return filling or Call(lambda *xs: self.xp.fresh(f(*xs)))


def best_values(
    xp: Any,
    arrays: Arrays,
    orders: Sequence[Labels],
    sizes: Sequence[int],
    known: Configuration,
    like: Array,
) -> Configuration:
    """For the labels that these flat arrays share and that are not known, the first best values."""
    free = tuple([label for label in dict.fromkeys(orders[0]) if label not in known])
    if not free:
        return {}
    alongs = []
    for order in orders:
        steps = [position(order, sizes, {label: np.arange(sizes[label])}) for label in free]
        alongs.append(xp.constant(reduce(np.add.outer, steps).ravel(), like))

    def best(*starts: Array) -> Array:
        terms = [
            x[start[:, None] + along]
            for x, start, along in zip(arrays, starts, alongs, strict=True)
        ]
        return xp.argmax(reduce(xp.add, terms), 1)

    starts = [position(order, sizes, known) + 0 * like for order in orders]
    width = max(map(len, [*arrays, like])) // len(alongs[0])
    return _unravelled(xp.in_chunks(best, starts, width), free, sizes)


def position(order: Labels, sizes: Sequence[int], values: Configuration) -> Array:
    """In a flat array with these labels. One that has no value counts as 0."""
    found, stride = 0, 1
    for label in reversed(order):
        found = found + values[label] * stride if label in values else found
        stride *= sizes[label]
    return found


def _unravelled(positions: Array, order: Labels, sizes: Sequence[int]) -> Configuration:
    return {x: positions // stride % sizes[x] for x, stride in strides_of(order, sizes).items()}
