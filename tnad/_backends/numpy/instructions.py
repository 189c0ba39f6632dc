"""numpy's instructions. Traced ones are autograd's functions, as the defaults give them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from tnad._backends.exponents import Scale, extremes
from tnad._backends.host import aligned_bytes
from tnad._backends.instructions import Instructions
from tnad._backends.operation import Array
from tnad._kernel import requests
from tnad._kernel.teams import team_of
from tnad._planner.peaks import SLICE_BUFFER
from tnad._program.program import Instruction, Program, View
from tnad._program.table import Call, Mode, Output
from tnad._program.types import summing_dtype

TEAM = team_of(str(import_module("numpy._core._multiarray_umath").__file__))
_AS_SCALAR = Call(np.ndarray.__getitem__, ((),))  # as numpy's sum gives


class NumpyInstructions(Instructions):
    fills, view_bytes, team, address = True, 400, TEAM, attrgetter("ctypes.data")

    def __init__(self, backend: Any, program: Program, mode: Mode, place: Hashable = None) -> None:
        super().__init__(backend, program, mode, place)
        self.is_traced = mode is Mode.TRACED
        self.output = Output.LAST_ARGUMENT if self.in_place else Output.RETURNED
        if not self.is_traced:  # methods skip the dispatch that numpy's functions go through
            self.reshape, self.transpose = np.ndarray.reshape, np.ndarray.transpose

    def seen(self, view: View, instruction: Instruction | None) -> list[Call]:
        if instruction and instruction.kind == "product":
            return []
        steps = super().seen(view, instruction)
        if instruction or view.shape or self.program.loop:
            return steps
        return [*steps, Call(self.xp.fresh) if self.is_traced else _AS_SCALAR]

    def stored(self, register: int, instruction: Instruction | None) -> list[Call]:
        steps = super().stored(register, instruction)
        if self.is_traced or self.program.loop:
            return steps
        if register in self.read_by_kernel:
            return [*steps, Call(np.ascontiguousarray)]
        return [Call(np.asarray)] if instruction and not instruction.target.shape else steps

    def empty(self, register: int) -> Callable[[], Array]:
        shape, dtype, _ = self.program.registers[register]
        if self.program.loop:
            return lambda: self.block(self.program.registers[register].nbytes)(register, 0)
        return partial(np.empty, shape, np.dtype(dtype))

    def block(self, nbytes: int) -> Callable[[int, int], Array]:
        memory, registers = aligned_bytes(nbytes), self.program.registers
        return lambda r, offset: np.ndarray(*registers[r][:2], memory, offset)

    @contextmanager
    def running(self) -> Iterator[None]:
        with np.errstate():  # which also restores the buffer size
            np.setbufsize(SLICE_BUFFER)
            yield

    def product(self, instruction: Instruction) -> Call:
        return Call(requests.multiplier(TEAM, instruction, self.program), (), Output.LAST_ARGUMENT)

    def matmul(self, instruction: Instruction) -> Call:
        if self.is_traced:
            return super().matmul(instruction)
        if self.in_place and self.program.are_complex(instruction) == [False, True]:
            return Call(_multiply_mixed, (), self.output)
        is_plain = not self.in_place and len(instruction.target.axes) == 2
        return Call(np.ndarray.dot if is_plain else np.matmul, (), self.output)

    def multiply(self, instruction: Instruction) -> Call:
        return Call(self.xp.multiply if self.is_traced else np.multiply, (), self.output)

    def conj(self, instruction: Instruction) -> Call:
        return Call(self.xp.conj if self.is_traced else np.conjugate, (), self.output)

    def copy(self, instruction: Instruction) -> Call:
        return Call(np.ndarray.copy) if self.mode is Mode.FRESH else super().copy(instruction)

    def diagonal(self, instruction: Instruction) -> Call:
        return super().diagonal(instruction) if self.is_traced else Call(_diagonal, instruction.how)

    def sum(self, instruction: Instruction) -> Call:
        axes, dtype = instruction.how, self.program.dtype_of(instruction)
        terms = prod(instruction.operands[0].seen[: len(axes)])
        if self.mode is Mode.FRESH and summing_dtype(dtype, terms) == dtype:
            return Call(np.add.reduce, (axes, dtype))
        return super().sum(instruction)

    def collect(self, instruction: Instruction) -> Call:
        """A worker's `add`: into a dictionary of sums, one for each slice of a total."""
        position, cuts, dtype = instruction.how

        def collect(sums: dict, x: Array, pieces: list[int], scale: Scale | None = None) -> dict:
            key = position, *(pieces[cut] for _, cut, _ in cuts)
            if key not in sums:
                sums[key] = pieces.copy(), self.first_term(x, dtype), scale
                return sums
            first, total, of_total = sums[key]
            if scale:
                total, x, scale = self.exponents.levelled(total, x, of_total, scale)
            self.put_add(x, total)
            sums[key] = first, total, scale
            return sums

        return Call(collect)

    def first_term(self, x: Array, dtype: str) -> Array:
        """A copy, for a sum of this type to start from."""
        return x.astype(np.result_type(x, dtype))

    def put(self, x: Any, out: Array) -> None:
        out[...] = x if out.dtype.kind == "c" else x.real

    def put_conj(self, x: Array, out: Array) -> None:
        np.conjugate(x, out)

    def put_sum(self, axes: tuple[int, ...], x: Array, out: Array) -> None:
        dtype = self.xp.dtype_name(out)
        if (wider := summing_dtype(dtype, prod(x.shape[: len(axes)]))) == dtype:
            np.add.reduce(x, axes, out.dtype, out)
        else:  # with `out`, numpy would round the running sums to its type
            out[...] = np.add.reduce(x, axes, wider)

    def put_add(self, x: Array, out: Array) -> None:
        np.add(out, x if out.dtype.kind == "c" else x.real, out)

    def largest(self, x: Array) -> float:
        parts = x.reshape(-1).view(x.real.dtype)
        return max(float(parts.max()), -float(parts.min()))

    extremes = staticmethod(extremes)


def _diagonal(x: np.ndarray, first: int, second: int) -> np.ndarray:
    """A view that can be written to, if `x` can."""
    view = x.diagonal(0, first, second)
    view.flags.writeable = x.flags.writeable
    return view


def _multiply_mixed(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """A real matrix times a complex one, whose rows it can treat as real ones twice as long."""
    if b.strides[-1] == out.strides[-1] == out.itemsize:
        b, out = b.view(a.dtype), out.view(a.dtype)
    np.matmul(a, b, out=out)
