"""Block-sparse instructions on any backend: without the kernel, and with their derivatives."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._blocks.gathers import batches_of, gather_of
from tnad._blocks.programs import BlockPrograms, OneStep
from tnad._blocks.tables import Copy, Products
from tnad._program.generate import generated
from tnad._program.table import Mode
from tnad._program.types import is_complex


def _form(how: Copy | Products, purpose: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, cached on the instruction for this purpose."""
    key: Hashable
    if isinstance(how, Copy):
        forms, key = how.moves.forms, (purpose, how.is_backwards)
    else:
        forms, key = how.forms, (purpose, *(x.sides for x in how.arrays))
    return forms[key] if key in forms else forms.setdefault(key, make())


def gathers(xp: Any, how: Copy | Products, x: Array) -> Arrays:
    """A copy's positions and signs, or products' order and positions, on the device of `x`."""

    def make() -> Arrays:
        if isinstance(how, Copy):
            return list(gather_of(how))
        batches, order = batches_of(how)
        return [order, *(positions for batch in batches for positions in batch)]

    constants = _form(how, "constants", make)
    if (place := xp.place_of([x])) is None or xp.compiler():
        return constants
    return _form(how, place, lambda: [c if c is None else xp.constant(c, x) for c in constants])


def copy_by_gather(xp: Any, copy: Copy, x: Array) -> Array:
    positions, signs = gathers(xp, copy, x)
    return x[positions] if signs is None else x[positions] * xp.asarray(signs, like=x)


def multiply_in_batches(xp: Any, group: Products, a: Array, b: Array) -> Array:
    order, *positions = gathers(xp, group, a)
    zero = a[:0].sum().reshape(1)
    a, b = (b, a) if group.is_reversed else (a, b)
    a, b = (xp.concatenate([x, zero], 0) for x in (a, b))
    pairs = zip(positions[::2], positions[1::2], strict=True)
    parts = [xp.matmul(a[left], b[right]).reshape(-1) for left, right in pairs]
    return xp.concatenate([*parts, zero], 0)[order]


def runner(backend: Any, programs: BlockPrograms, is_traced: bool) -> Callable:
    """As `backend.runner`. A compiler would start anew for each structure, so none is called."""
    if not backend.compiler():
        return backend.runner(programs, is_traced)
    return generated(backend.table(programs.traceable(backend.device()), Mode.TRACED))


class BlockStep:
    """An instruction as an operation, whose derivatives are its own transposes."""

    def __init__(self, backend: Any, how: Copy | Products, dtype: str) -> None:
        self.xp, self.how, self.dtype = backend, how, dtype

    def __call__(self, *xs: Array) -> Array:
        is_plain = type(xs[0]) is type(xs[-1]) is np.ndarray
        if is_plain or (self.xp.compiler() and not any(map(self.xp.is_differentiated, xs))):
            return self.evaluate(list(xs))[0]
        return self.xp.apply(self, list(xs))[0]

    def evaluate(self, xs: Arrays) -> Arrays:
        xp = self.xp
        if (twin := xp.twin_on_host(xs)) is not None:
            (y,) = BlockStep(twin, self.how, self.dtype).evaluate(list(map(xp.known_value, xs)))
            return [xp.asarray(y, like=xs[0])]

        def make() -> Callable:
            return runner(xp, OneStep(self.how, [len(x) for x in xs], self.dtype), False)

        return [_form(self.how, (xp.name, self.dtype), make)(*xs)]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [((self.how.size,), self.dtype)]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        moving = [(i, t) for i, t in enumerate(tangents) if t is not None]
        return [reduce(add, [self(*xs[:i], t, *xs[i + 1 :]) for i, t in moving])]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        def pulled(i: int, others: Sequence[Array]) -> Array:
            others = [self.xp.conj(x) for x in others] if is_complex(self.dtype) else others
            cotangent = self.xp.asarray(cotangents[0], self.dtype)
            return BlockStep(self.xp, self.how.transposed(i), self.dtype)(cotangent, *others)

        return [pulled(i, xs[:i] + xs[i + 1 :]) if x else None for i, x in enumerate(wanted)]
