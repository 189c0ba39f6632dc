"""Ways to learn about a contraction of integers on the host, however large its true value is.

Each has `reduced`, which takes an array or a number into its own arithmetic, and `contract`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tnad._execution.sliced.contraction import Planner
from tnad._execution.sliced.eager import Manner, run_eagerly
from tnad._execution.sliced.kernels import NumpyKernels
from tnad._planning.blueprint import Blueprint
from tnad._planning.limits import UNLIMITED, free_limit
from tnad._planning.machine import NUMPY
from tnad._planning.options import Options
from tnad._planning.peaks import surely_fits
from tnad._planning.stages import result_entries

# So many products of residues under this bound add up exactly in float64.
MODULI_BELOW, _LONGEST_SUM = 1 << 20, 1 << 12
_LEAST_BYTES = 256  # for each tensor: enough for the finest slices, in float64


class HostContraction:
    """A blueprint, run in float64 by any kernels, within its limit and on its executor."""

    def __init__(self, blueprint: Blueprint, options: Options) -> None:
        self.blueprint, self.network, self.options = blueprint, blueprint.network, options
        self.terms = self.network.size(set().union(*self.network.inputs) - {*self.network.output})

    @cached_property
    def planner(self) -> Planner:
        slots = max(len(self.network.inputs), 2) + 1
        return Planner(self.blueprint, ("float64",) * slots, False, self.options.progress)

    def run(self, kernels: NumpyKernels, arrays: Sequence[Any]) -> list[np.ndarray]:
        planner, options = self.planner, self.options
        count = len(planner.network.inputs)
        wanted = tuple(sorted(self.network.environments)) or (count,)
        if 0 in self.network.sizes:
            found = [np.zeros(planner.shapes[slot]) for slot in wanted]
        else:
            slots = {slot: np.asarray(x) for slot, x in enumerate(arrays)}
            if self.network.environments or len(arrays) == 1:
                slots[len(arrays)] = np.ones(())
            limit = options.memory_limit or self.blueprint.limit
            limit = limit or (UNLIMITED if surely_fits(self.network, None) else free_limit())
            nbytes = limit.nbytes + 8 * result_entries(planner.network, wanted)
            nbytes += _LEAST_BYTES * count
            stages = planner.stages(wanted, NUMPY, limit._replace(nbytes=nbytes), frozenset(slots))
            executor = options.executor and options.executor()
            manner = Manner(nbytes, False, executor, options.progress)
            found, _ = run_eagerly(stages, kernels, slots, ["float64"] * len(wanted), None, manner)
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


class _ReducingKernels(NumpyKernels):
    """They reduce each slice of an input as they load it, so no input is copied whole."""

    def __init__(self) -> None:
        super().__init__("float64")

    def copy(self, x: Any, out: np.ndarray) -> None:
        raise NotImplementedError

    def reduced(self, x: Any) -> np.ndarray:
        self.copy(np.asarray(x), out := np.empty(np.shape(x)))
        return out

    def contract(self, contraction: HostContraction, arrays: Sequence[Any]) -> list[np.ndarray]:
        return contraction.run(self, arrays)

    def sum(self, axes: tuple[int, ...], x: np.ndarray, out: np.ndarray) -> None:
        out[...] = 0
        for block in _blocks(x, axes):
            self.add(self.reduced(block).sum(axes), out)


def _blocks(x: np.ndarray, axes: tuple[int, ...]) -> Iterator[np.ndarray]:
    """`x`, halved along these axes until the pieces are small or cannot be halved."""
    longest = max(axes, key=x.shape.__getitem__)
    if x.size <= _LONGEST_SUM or x.shape[longest] == 1:
        yield x
    else:
        for half in np.array_split(x, 2, longest):
            yield from _blocks(half, axes)


class Magnitudes(_ReducingKernels):
    """Absolute values, in which nothing cancels. They bound each entry, unless they overflow."""

    def copy(self, x: Any, out: np.ndarray) -> None:
        out[...] = x
        np.abs(out, out)

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), np.errstate(over="ignore", invalid="ignore"):
            yield


class Residues(_ReducingKernels):
    """Exact arithmetic modulo a number, at the speed of BLAS."""

    def __init__(self, modulus: int) -> None:
        super().__init__()
        self.modulus = modulus

    def copy(self, x: Any, out: np.ndarray) -> None:
        # With a signed modulus, numpy would round uint64 to float64 first.
        np.remainder(x, np.uint32(self.modulus), out)

    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        self.copy(np.add(out, x, out), out)

    def multiply(self, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        self.copy(np.multiply(a, b, out), out)

    def matmul(self, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        first = slice(_LONGEST_SUM)
        self.copy(np.matmul(a[..., first], b[..., first, :], out), out)
        for start in range(_LONGEST_SUM, a.shape[-1], _LONGEST_SUM):
            part = slice(start, start + _LONGEST_SUM)
            self.add(a[..., part] @ b[..., part, :], out)
