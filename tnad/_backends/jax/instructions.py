"""jax's instructions. Nothing is written in place: XLA lays out the memory."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tnad._backends.exponents import ArrayExponents, Exponents
from tnad._backends.gathers import Gathers
from tnad._backends.instructions import Cuts, Instructions
from tnad._backends.jax import kernel, products
from tnad._backends.jax.gathers import JaxGathers
from tnad._backends.jax.meshes import varying_like
from tnad._backends.operation import Array
from tnad._program.program import Instruction, View
from tnad._program.table import Call
from tnad._program.types import summing_dtype

TUNED = "large and real, on a CPU"  # the place of programs whose copies and products are pinned


class JaxInstructions(Instructions):
    def seen(self, view: View, instruction: Instruction | None) -> list[Call]:
        if instruction and instruction.kind == "product":
            return []
        steps = super().seen(view, instruction)
        if instruction and instruction.kind == "matmul":
            dtype, batch = self.program.dtype_of(instruction), instruction.target.seen[:-2]
            if self.program.registers[view.register].dtype != dtype:
                steps.insert(0, Call(self.xp.astype, (dtype,)))
            if view.seen[:-2] != batch:  # XLA would take a missing batch axis for a free one
                steps.append(Call(jnp.broadcast_to, (batch + view.seen[-2:],)))
        return steps

    def product(self, instruction: Instruction) -> Call:
        return Call(kernel.multiplier(instruction.how, instruction.target.shape))

    def matmul(self, instruction: Instruction) -> Call:
        return Call(products.cpu_matmul if self.place == TUNED else products.matmul)

    def copy(self, instruction: Instruction) -> Call:
        if any(view.register == instruction.target.register for view in self.program.results):
            return super().copy(instruction)
        return Call(products.written_out if self.place == TUNED else jnp.asarray)

    def summed(self, x: Array, axes: tuple[int, ...], dtype: str) -> Array:
        wider = summing_dtype(dtype, prod(x.shape[: len(axes)]), has_doubles=False)
        return jnp.sum(x, axes, wider).astype(dtype)

    def zeros(self, instruction: Instruction) -> Call:
        return Call(
            jnp.full, (instruction.target.shape, self.zero, self.program.dtype_of(instruction))
        )

    def load(self, instruction: Instruction) -> Call:
        (cuts, conjugates), shape = instruction.how, instruction.target.shape
        dtype = self.program.dtype_of(instruction)

        def load(source: Array, pieces: Sequence[Array] = ()) -> Array:
            lone, corner = source.ndim - len(shape), self._corner(source, cuts, pieces)
            x = lax.dynamic_slice(source, corner, source.shape[:lone] + shape).astype(dtype)
            x = self.summed(x, tuple(range(lone)), dtype)
            for axis, cut, width in cuts:
                if source.shape[axis] % width:  # the overlap was loaded for the slice before
                    steps = lax.broadcasted_iota(corner[axis].dtype, shape, axis % x.ndim)
                    positions = corner[axis] + steps
                    x = jnp.where(positions >= pieces[cut] * width, x, jnp.full_like(x, self.zero))
            return x.conj() if conjugates else x

        return Call(load)

    def add(self, instruction: Instruction) -> Call:
        cuts, is_scaled = instruction.how, len(instruction.targets) > 1

        def add(total: Array, x: Array, *rest: Any) -> Any:
            if is_scaled:
                of_total, of_x = rest[-2:]
                common, scaled = self.exponents.of_sum(of_total, of_x), self.exponents.scaled
                fall = of_total.exponent - common.exponent
                total = lax.cond(fall < 0, scaled, lambda y, _: y, varying_like(total, fall), fall)
                x = scaled(x, of_x.exponent - common.exponent)
            corner = self._corner(total, cuts, rest[0] if cuts else ())
            x = self.added(
                lax.dynamic_slice(total, corner, x.shape), self.xp.astype(x, total.dtype)
            )
            total = lax.dynamic_update_slice(total, x, corner)
            return (total, common) if is_scaled else total

        return Call(add)

    def start_of(self, piece: Array, width: int, size: int) -> Array:
        """A last slice that would stick out overlaps the one before instead."""
        return jnp.minimum(piece * width, size - width)

    def _corner(self, x: Array, cuts: Cuts, pieces: Sequence[Array]) -> list[Array]:
        corner = [jnp.zeros((), int)] * x.ndim
        for axis, cut, width in cuts:
            corner[axis] = self.start_of(pieces[cut], width, x.shape[axis])
        return corner

    @cached_property
    def gathers(self) -> Gathers:
        return super().gathers if self.xp.device().is_host else JaxGathers(self.xp)

    @cached_property
    def exponents(self) -> Exponents:
        dtype = jax.dtypes.canonicalize_dtype(float).name
        return ArrayExponents(self.working_dtype, self.xp, dtype, _extremes)


def _extremes(x: Array) -> tuple[Array, Array]:
    sizes = jnp.maximum(abs(x.real), abs(x.imag)) if jnp.iscomplexobj(x) else abs(x)
    bits = sizes.view(f"uint{8 * sizes.dtype.itemsize}")  # XLA compares integers more quickly
    least = (bits - 1).min() + 1  # zeros wrap to the top, and back
    return jnp.where(least == 0, jnp.inf, least.view(sizes.dtype)), bits.max().view(sizes.dtype)
