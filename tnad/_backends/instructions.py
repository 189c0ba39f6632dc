"""The table of instructions: a method for each kind, which gives the call that carries it out.

These are written with numpy's functions, as a backend gives them. A backend's own table overrides
those that it can run more quickly, or must run differently.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from tnad._backends import blocks
from tnad._backends.exponents import Exponents, HostExponents, extremes
from tnad._backends.gathers import Gathers
from tnad._backends.operation import Array
from tnad._program.program import Instruction, Program, View
from tnad._program.table import Call, Mode, Output
from tnad._program.types import summing_dtype

Cuts = Sequence[tuple[int, int, int]]  # an axis from the end, which of the pieces, and the width


class Instructions:
    fills = False  # whether copies, casts and sums write in place, in that mode
    view_bytes = 0  # what keeping one view of an array takes, on the host
    zero: float = 0

    def __init__(self, backend: Any, program: Program, mode: Mode, place: Any = None) -> None:
        self.xp, self.program, self.mode, self.place = backend, program, mode, place
        self.in_place = self.fills and mode is Mode.IN_PLACE
        self.reshape, self.transpose = backend.reshape, backend.transpose

    # Registers

    def seen(self, view: View, instruction: Instruction | None) -> list[Call]:
        is_reshaped = view.shape != self.program.registers[view.register].shape
        return [Call(self.reshape, (view.shape,))] * is_reshaped + self.turned(view.axes)

    def stored(self, register: int, instruction: Instruction | None) -> list[Call]:
        axes = instruction.target.axes if instruction else ()
        return self.turned(tuple(sorted(range(len(axes)), key=axes.__getitem__)))

    def turned(self, axes: tuple[int, ...]) -> list[Call]:
        return [] if axes == tuple(range(len(axes))) else [Call(self.transpose, (axes,))]

    def empty(self, register: int) -> Callable[[], Array]:
        shape, dtype, _ = self.program.registers[register]
        return lambda: self.xp.asarray(np.empty(shape, dtype))

    def block(self, nbytes: int) -> Callable[[int, int], Array]:
        return lambda register, offset: self.empty(register)()

    def running(self) -> AbstractContextManager:
        """Surrounds a run of slices."""
        return nullcontext()

    @cached_property
    def read_by_kernel(self) -> set[int]:
        return {r for x in self.program.instructions if x.kind == "product" for r in x.reads}

    # Pairwise steps. A backend whose device has a kernel also gives `product`.

    def matmul(self, instruction: Instruction) -> Call:
        """Of matrices or stacks of them. One operand may be real, or lack the batch axes."""
        return Call(self.xp.matmul)

    def multiply(self, instruction: Instruction) -> Call:
        return Call(self.xp.multiply)

    # Single tensors

    def conj(self, instruction: Instruction) -> Call:
        return Call(self.xp.conj)

    def copy(self, instruction: Instruction) -> Call:
        return self.filling(self.put) or Call(self.xp.fresh)

    def cast(self, instruction: Instruction) -> Call:
        """A real type takes the real part."""
        return self.filling(self.put) or Call(self.xp.astype, (self.program.dtype_of(instruction),))

    def diagonal(self, instruction: Instruction) -> Call:
        """A view, in which two axes become one at the end."""
        return Call(self.xp.diagonal, (0, *instruction.how))

    def sum(self, instruction: Instruction) -> Call:
        """Over some leading axes, to the target's type."""
        axes, dtype = instruction.how, self.program.dtype_of(instruction)
        return self.filling(partial(self.put_sum, axes)) or Call(self.summed, (axes, dtype))

    def summed(self, x: Array, axes: tuple[int, ...], dtype: str) -> Array:
        x = self.xp.astype(x, summing_dtype(dtype, prod(x.shape[: len(axes)])))
        return self.xp.astype(self.xp.sum(x, axis=axes, keepdims=False), dtype)

    def broadcast(self, instruction: Instruction) -> Call:
        """Adds leading axes: the adjoint of `sum`."""
        xp, shape = self.xp, instruction.target.shape
        return self.filling(self.put) or Call(lambda x: xp.fresh(xp.broadcast_to(x, shape)))

    def embed(self, instruction: Instruction) -> Call:
        """The adjoint of `diagonal`, for the last two axes."""
        return Call(self.xp.embed, (0,))

    # Block-sparse arrays. Where there is a kernel, `product` takes the place of the first two.

    def copy_blocks(self, instruction: Instruction) -> Call:
        return Call(partial(self.gathers.copy, instruction.how))

    def multiply_blocks(self, instruction: Instruction) -> Call:
        return Call(partial(self.gathers.multiply, instruction.how))

    def differentiable_blocks(self, instruction: Instruction) -> Call:
        """Either of them, under any transform."""
        return Call(blocks.BlockStep(self.xp, instruction.how, self.program.dtype_of(instruction)))

    @cached_property
    def gathers(self) -> Gathers:
        return Gathers(self.xp)

    # Slices

    def zeros(self, instruction: Instruction) -> Call:
        return Call(partial(self.put, self.zero), output=Output.LAST_ARGUMENT)

    def load(self, instruction: Instruction) -> Call:
        """One slice, summed over any leading axes, cast, and padded if it is a narrow last one."""
        cuts, conjugates = instruction.how
        lone = tuple(range(len(instruction.operands[0].axes) - len(instruction.target.axes)))

        def load(source: Array, *rest: Any) -> None:
            part = out = rest[-1]
            if cuts and (source := sliced(source, cuts, rest[0])).shape[len(lone) :] != out.shape:
                self.put(self.zero, out)
                part = corner(out, source.shape)
            self.put_sum(lone, source, part) if lone else self.put(source, part)
            if conjugates:
                self.put_conj(out, out)

        return Call(load, output=Output.LAST_ARGUMENT)

    def add(self, instruction: Instruction) -> Call:
        """Adds to one slice of a total, along any leading axes too. It may overwrite the term."""
        cuts, is_scaled = instruction.how, len(instruction.targets) > 1

        def add(total: Array, x: Array, *rest: Any) -> Any:
            if is_scaled:
                total, x, scale = self.exponents.levelled(total, x, *rest[-2:])
            part = sliced(total, cuts, rest[0]) if cuts else total
            self.put_add(corner(x, part.shape) if cuts else x, part)
            return (total, scale) if is_scaled else total

        return Call(add)

    def added(self, total: Array, x: Array) -> Array:
        return self.xp.add(total, x)

    def start_of(self, piece: Any, width: int, size: int) -> Any:
        """Where a slice begins along its label."""
        return piece * width

    def rescale(self, instruction: Instruction) -> Call:
        """From an array and its factors' scales, to the array brought near 1 and its own scale."""
        return Call(self.exponents.stripped)

    def align(self, instruction: Instruction) -> Call:
        """From arrays, their scales and perhaps an exponent, to the arrays at a common exponent."""
        count = instruction.how
        return Call(
            lambda *xs: self.exponents.aligned(xs[:count], xs[count : 2 * count], *xs[2 * count :])
        )

    @cached_property
    def exponents(self) -> Exponents:
        return HostExponents(self.working_dtype, self.largest, self.extremes, self.xp.dtype_name)

    @property
    def working_dtype(self) -> str:
        kinds = "load", "differentiable_blocks"
        return next(self.program.dtype_of(x) for x in self.program.instructions if x.kind in kinds)

    # Writing into an array

    def filling(self, function: Callable[..., Any]) -> Call | None:
        return Call(function, output=Output.LAST_ARGUMENT) if self.in_place else None

    def put(self, x: Any, out: Array) -> None:
        out[...] = x

    def put_conj(self, x: Array, out: Array) -> None:
        self.put(self.xp.conj(x), out)

    def put_sum(self, axes: tuple[int, ...], x: Array, out: Array) -> None:
        self.put(self.summed(x, axes, self.xp.dtype_name(out)), out)

    def put_add(self, x: Array, out: Array) -> None:
        self.put(self.added(out, self.xp.astype(x, out.dtype)), out)

    def largest(self, x: Array) -> float:
        """The largest magnitude of a real or an imaginary part."""
        values = self.xp.to_numpy(x)
        return float(max(abs(values.real).max(), abs(values.imag).max()))

    def extremes(self, x: Array) -> tuple[float, float]:
        return extremes(self.xp.to_numpy(x))


def sliced(x: Array, cuts: Cuts, pieces: Sequence[int]) -> Array:
    index = [slice(None)] * x.ndim
    for axis, cut, width in cuts:
        index[axis] = slice(pieces[cut] * width, (pieces[cut] + 1) * width)
    return x[tuple(index)]


def corner(x: Array, shape: Sequence[int]) -> Array:
    """The part of `x` that the last axes of `shape` leave."""
    sizes = tuple(shape[len(shape) - x.ndim :])
    return x if sizes == x.shape else x[tuple(map(slice, sizes))]
