"""Block-sparse programs and instructions on any backend, with their derivatives."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from tnad._backends.gathers import form
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._blocks.programs import BlockPrograms, OneStep
from tnad._blocks.tables import Copy, Products
from tnad._program.generate import generated
from tnad._program.table import Mode
from tnad._program.types import is_complex


def runner(backend: Any, programs: BlockPrograms, is_traced: bool) -> Callable:
    """As `backend.runner`. A compiler starts anew for each structure, so the host calls none."""
    if not (jit := backend.compiler()):
        return backend.runner(programs, is_traced)
    run = generated(backend.table(programs.traceable(backend.device()), Mode.TRACED))
    return run if backend.device().is_host else partial(jit(lambda _, *xs: run(*xs)), None)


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

        return [form(self.how, (xp.name, self.dtype), make)(*xs)]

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
