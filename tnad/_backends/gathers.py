"""Runs copies and products of blocks without the kernel. Accelerators override where tables lie."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._blocks.gathers import Grouped, gather_of, grouped, matrices_of
from tnad._blocks.stages import stages_of
from tnad._blocks.tables import Copy, Products
from tnad._network.network import Shape

GPU_PADDING = 1 << 19  # a GPU gathers so many entries in the time of one launch
Table = Callable[[], np.ndarray]


def form(how: Copy | Products, purpose: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, cached on the instruction for this purpose."""
    key: Hashable
    if isinstance(how, Copy):
        forms, key = how.moves.forms, (purpose, how.is_backwards)
    else:
        forms, key = how.forms, (purpose, *(x.sides for x in how.arrays))
    return forms[key] if key in forms else forms.setdefault(key, make())


def is_backwards(how: Copy | Products) -> bool:
    return isinstance(how, Copy) and how.is_backwards


class Gathers:
    padding = 1 << 12  # as `GPU_PADDING`, on a CPU

    def __init__(self, backend: Any) -> None:
        self.xp = backend

    def copy(self, copy: Copy, x: Array) -> Array:
        if copy.moves.recouples:
            gather, products, values, scatter = form(copy, "stages", lambda: stages_of(copy))
            mixed = self.multiply(
                products, self.copy(gather, x), self.coefficients(copy, values, x)
            )
            return self.copy(scatter, mixed)
        positions, *signs = self.gather(copy, copy.moves.table, copy.size, x)
        found = self.take(x, positions)
        if signs:
            found *= self.xp.asarray(signs[0], like=x)
        return found

    def multiply(self, group: Products, a: Array, b: Array) -> Array:
        plan: Grouped = form(group, self.padding, lambda: grouped(group, self.padding))
        a, b = (b, a) if group.is_reversed else (a, b)
        batched = self._batched(group, plan, a, b) if plan.batches else a[:0]
        if not plan.alone:
            return batched
        parts, done = {}, 0
        for span in plan.spans[2]:
            parts[span.start] = batched[done : (done := done + span.stop - span.start)]
        factors = {sector[5]: matrices_of(sector, a, b) for sector in plan.alone}
        return self.assembled(group.size, parts, factors)

    def _batched(self, group: Products, plan: Grouped, a: Array, b: Array) -> Array:
        (positions,) = self.gather(group, lambda: plan.table, plan.size, a)
        spans = [x[span] for x, own in zip((a, b), plan.spans, strict=False) for span in own]
        shapes = [x for count, m, n, k in plan.batches for x in ((count, m, k), (count, k, n))]
        stacks = self.stacks(self.joined([self.zero(a), *spans]), positions[: plan.stacked], shapes)
        products = [(x @ y).reshape(-1) for x, y in zip(stacks[::2], stacks[1::2], strict=True)]
        return self.take(self.joined(products), positions[plan.stacked :])

    def stacks(self, x: Array, positions: Array, shapes: Sequence[Shape]) -> Arrays:
        ends = pairwise(accumulate(map(prod, shapes), initial=0))
        return [
            x[positions[i:j].reshape(shape)] for (i, j), shape in zip(ends, shapes, strict=True)
        ]

    def assembled(self, size: int, parts: dict[int, Array], factors: dict[int, Any]) -> Array:
        """A flat array of these parts, and the products of these pairs, each by its start."""
        parts = parts | {start: (a @ b).reshape(-1) for start, (a, b) in factors.items()}
        return self.joined([parts[start] for start in sorted(parts)])

    def joined(self, parts: Arrays) -> Array:
        return self.xp.concatenate(parts, 0) if len(parts) > 1 else parts[0]

    def gather(self, how: Copy | Products, table: Table, size: int, like: Array) -> Arrays:
        """As `gather_of`, in arrays that can index `like`."""
        return form(how, "gather", lambda: gather_of(table(), size, is_backwards(how)))

    def coefficients(self, copy: Copy, values: np.ndarray, like: Array) -> Array:
        return self.xp.constant(values.astype(self.xp.dtype_name(like)), like)

    def take(self, x: Array, positions: Array) -> Array:
        return x[positions]

    def zero(self, like: Array) -> Array:
        return like[:0].sum().reshape(1)
