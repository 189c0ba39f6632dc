"""Bounds and residues of a contraction of integers, found on the host however large it is.

Each has `reduced`, which takes an array or a number into its own arithmetic, and `contract`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tnad._backends.numpy.instructions import NumpyInstructions
from tnad._backends.selection import backend_named
from tnad._planner.device import NUMPY
from tnad._planner.peaks import surely_fits
from tnad._planner.staging import Task, result_entries
from tnad._program.program import Instruction, Program
from tnad._program.table import Call, Mode
from tnad._run.passes import Passes
from tnad._schedule.limits import UNLIMITED, free_limit
from tnad._schedule.options import Options
from tnad._schedule.schedule import Schedule

# So many products of residues under this bound add up exactly in float64.
MODULI_BELOW, _LONGEST_SUM = 1 << 20, 1 << 12
_LEAST_BYTES = 256  # for each tensor: enough for the finest slices, in float64


class HostContraction:
    """A schedule, run in float64 in any arithmetic, within its limit and on its executor."""

    def __init__(self, schedule: Schedule, options: Options) -> None:
        self.schedule, self.network, self.options = schedule, schedule.network, options
        self.terms = self.network.size(set().union(*self.network.inputs) - {*self.network.output})

    @cached_property
    def passes(self) -> Passes:
        slots = max(len(self.network.inputs), 2) + 1
        return Passes(self.schedule, ("float64",) * slots, False, self.options.progress)

    def run(self, arithmetic: Any, arrays: Sequence[Any]) -> list[np.ndarray]:
        passes, options, count = self.passes, self.options, len(self.passes.network.inputs)
        wanted = tuple(sorted(self.network.environments)) or (count,)
        if 0 in self.network.sizes:
            found = [np.zeros(passes.shapes[slot]) for slot in wanted]
        else:
            limit = options.memory_limit or self.schedule.limit
            limit = limit or (UNLIMITED if surely_fits(self.network, None) else free_limit())
            more = 8 * result_entries(passes.network, wanted) + _LEAST_BYTES * count
            task = Task(wanted, passes.dtypes, NUMPY, copied=frozenset(range(count + 1)))
            xs = [np.asarray(arrays[i] if i < len(arrays) else 1.0) for i in task.given]
            limit, executor = limit._replace(nbytes=limit.nbytes + more), options.executor
            found = passes.run(task, limit, arithmetic, xs, executor and executor())
        return [found[wanted.index(slot)] for slot in self.network.environments or wanted]


class Bounds:
    """One Python integer for each array, which no entry's magnitude exceeds."""

    def reduced(self, x: Any) -> int:
        if isinstance(x, int):
            return abs(x)
        return max(int(x.max(initial=0)), -int(x.min(initial=0)))

    def contract(self, contraction: HostContraction, arrays: Sequence[Any]) -> list[int]:
        # A tensor of zeros does not make its own environment zero.
        bound = contraction.terms * prod([self.reduced(x) or 1 for x in arrays])
        return [bound] * (len(contraction.network.environments) or 1)


@dataclass(frozen=True)
class Residues:
    """Exact arithmetic modulo a number, at the speed of BLAS."""

    modulus: int

    def put(self, x: Any, out: np.ndarray) -> None:
        # With a signed modulus, numpy would round uint64 to float64 first.
        np.remainder(x, np.uint32(self.modulus), out)

    def reduced(self, x: Any) -> np.ndarray:
        self.put(np.asarray(x), out := np.empty(np.shape(x)))
        return out

    def contract(self, contraction: HostContraction, arrays: Sequence[Any]) -> list[np.ndarray]:
        return contraction.run(self, arrays)

    def table(self, program: Program, mode: Mode, place: None = None) -> "_Reducing":
        return _Reducing(self, program)


@dataclass(frozen=True)
class Magnitudes(Residues):
    """Absolute values, in which nothing cancels. They bound each entry, unless they overflow."""

    modulus: int = 0

    def put(self, x: Any, out: np.ndarray) -> None:
        out[...] = x
        np.abs(out, out)


class _Reducing(NumpyInstructions):
    """Reduces all that it writes, and so each slice of an input as it is loaded."""

    def __init__(self, arithmetic: Residues, program: Program) -> None:
        super().__init__(backend_named("numpy"), program, Mode.IN_PLACE)
        self.arithmetic = arithmetic

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), np.errstate(over="ignore", invalid="ignore"):
            yield

    def multiply(self, instruction: Instruction) -> Call:
        return Call(lambda a, b, out: self.put(np.multiply(a, b, out), out), (), self.output)

    def matmul(self, instruction: Instruction) -> Call:
        def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
            length = _LONGEST_SUM if self.arithmetic.modulus else a.shape[-1]
            self.put(np.matmul(a[..., :length], b[..., :length, :], out), out)
            for start in range(length, a.shape[-1], length):
                part = slice(start, start + length)
                self.put_add(a[..., part] @ b[..., part, :], out)

        return Call(matmul, (), self.output)

    def put(self, x: Any, out: np.ndarray) -> None:
        self.arithmetic.put(x, out)

    def put_add(self, x: np.ndarray, out: np.ndarray) -> None:
        self.put(np.add(out, x, out), out)

    def put_sum(self, axes: tuple[int, ...], x: np.ndarray, out: np.ndarray) -> None:
        out[...] = 0
        for block in _blocks(x, axes):
            self.put_add(self.arithmetic.reduced(block).sum(axes), out)


def _blocks(x: np.ndarray, axes: tuple[int, ...]) -> Iterator[np.ndarray]:
    """`x`, halved along these axes until the pieces are small or cannot be halved."""
    longest = max(axes, key=x.shape.__getitem__)
    if x.size <= _LONGEST_SUM or x.shape[longest] == 1:
        yield x
    else:
        for half in np.array_split(x, 2, longest):
            yield from _blocks(half, axes)
