"""One pass over the slices as a loop that jax compiles: under `jit`, and on accelerators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tnad._backends.jax import contraction, products
from tnad._backends.protocol import Array
from tnad._execution.sliced.exponents import largest_power
from tnad._execution.sliced.slots import Slots
from tnad._planning.cuts import slice_count
from tnad._planning.program import Operation, View
from tnad._planning.stages import Add, Load, Stage, Stages, reads

_Scaled = tuple[Array, Array]  # an array and its exponent, which stays 0 unless it is stripped
_ZERO = -(2.0**40)  # the exponent of zeros: unlike -inf, it can be subtracted from itself
_KERNELS: dict[str, Callable[..., Array]] = {
    "matmul": products.matmul,
    "multiply": jnp.multiply,
    "sum": contraction.sum,
    "conj": jnp.conj,
    "copy": jnp.asarray,
}


def compile_pass(stages: Stages, dtype: str, dtypes: list[str], strips: bool) -> Any:
    """A jitted function from the slots and an exponent or None, to results and their exponent."""
    return jax.jit(lambda slots, power: _Pass(stages, slots, dtype, strips).run(dtypes, power))


def allocated_bytes(compiled_pass: Any, slots: dict[int, Array], exponent: Array) -> int:
    """What XLA, which lays out memory in its own way, says that it needs; 0 if it does not say."""
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (slots, exponent))
    found = compiled_pass.lower(*types).compile().memory_analysis()
    return 0 if found is None else found.temp_size_in_bytes + found.output_size_in_bytes


class _Pass:
    def __init__(self, stages: Stages, inputs: dict[int, Array], dtype: str, strips: bool) -> None:
        self.stages, self.dtype, self.strips = stages, dtype, strips
        self.slots = Slots(stages)
        self.inputs = {slot: self.reducer(slot)(x) for slot, x in inputs.items()}
        self.no_exponent = jnp.zeros(())

    def run(self, dtypes: list[str], exponent: Array) -> tuple[list[Array], Array]:
        stages, network = self.stages, self.stages.network
        shapes = {slot: network.shape(stages.labels[slot]) for slot in stages.task.wanted}
        shapes |= {slot: stages.shapes[register] for slot, register in stages.sums.items()}
        nothing = self.no_exponent + _ZERO * self.strips
        sums = {slot: (self.zeros(slot, shape), nothing) for slot, shape in shapes.items()}
        registers = {r: (self.inputs[slot], self.no_exponent) for r, slot in stages.aliases.items()}
        self.stage(stages.before, registers, sums, [])

        def one_slice(state: Any) -> Any:
            pieces, sums, _ = state
            sums = dict(sums)
            self.stage(stages.within, dict(registers), sums, pieces)
            return self.next_pieces(pieces, sums)

        start = [jnp.zeros((), int)] * len(stages.cuts), sums, True
        is_sliced = slice_count(network, stages.cuts) > 1
        _, sums, _ = (
            lax.while_loop(lambda s: s[2], one_slice, start) if is_sliced else one_slice(start)
        )
        for slot, register in stages.sums.items():
            total, power = self.stripped(*sums[slot])
            registers[register] = total.astype(self.dtype), power
        self.stage(stages.after, registers, sums, [])

        found = [self.stripped(*sums[slot]) for slot in stages.task.wanted]
        if exponent is None:
            exponent = jnp.max(jnp.stack([power for _, power in found]))
            exponent = jnp.where(exponent < _ZERO / 2, 0, exponent)
        results = [
            self.finished(slot, self.scaled(x, power - exponent), dtype)
            for slot, (x, power), dtype in zip(stages.task.wanted, found, dtypes, strict=True)
        ]
        return results, exponent

    def zeros(self, slot: int, shape: tuple[int, ...]) -> Array:
        dtype = self.slots.sum_dtype(slot, self.dtype)
        return jnp.zeros(shape, jax.dtypes.canonicalize_dtype(dtype))

    def next_pieces(self, pieces: list[Array], sums: Any) -> Any:
        """Counts like an odometer, as the number of slices may not fit in jax's integers."""
        following, carry = [], jnp.array(True)
        for piece, count in zip(pieces[::-1], self.slots.counts[::-1], strict=True):
            following.append((piece + carry) % count)
            carry &= piece == count - 1
        return following[::-1], sums, ~carry

    def stage(
        self, stage: Stage, registers: dict[int, _Scaled], sums: dict[int, _Scaled], pieces: Any
    ) -> None:
        for x in stage.instructions:
            if isinstance(x, Load):
                registers[x.register] = self.stripped(self.load(x, pieces), self.no_exponent)
            elif isinstance(x, Add):
                term = _seen(x.source, registers), registers[x.source.register][1]
                sums[x.slot] = self.added(sums[x.slot], term, x.slot, pieces)
            else:
                exponent = (
                    sum(registers[register][1] for register in reads(x)) if self.strips else 0
                )
                registers[x.target.register] = self.stripped(_computed(x, registers), exponent)

    def corner(self, slot: int, shape: tuple[int, ...], pieces: Any) -> list[Array]:
        """Where a slice starts. A last one that would stick out overlaps the one before instead."""
        corner = [jnp.zeros((), int)] * len(shape)
        for axis, cut, width in self.slots.cuts.get(slot, ()):
            corner[axis] = jnp.minimum(pieces[cut] * width, shape[axis] - width)
        return corner

    def load(self, load: Load, pieces: Any) -> Array:
        whole, shape = self.inputs[load.slot], self.stages.shapes[load.register]
        corner = self.corner(load.slot, whole.shape, pieces)
        x = lax.dynamic_slice(whole, corner, shape).astype(self.dtype)
        for axis, cut, width in self.slots.cuts.get(load.slot, ()):
            if whole.shape[axis] % width:
                positions = corner[axis] + lax.broadcasted_iota(corner[axis].dtype, shape, axis)
                x = jnp.where(positions >= pieces[cut] * width, x, jnp.zeros_like(x))
        return x.conj() if load.slot == len(self.stages.network.inputs) else x

    def added(self, total: _Scaled, term: _Scaled, slot: int, pieces: Any) -> _Scaled:
        (array, exponent), (x, power) = total, term
        if self.strips:
            larger = jnp.maximum(exponent, power)
            rescale = partial(self.scaled, power=exponent - larger)
            array = lax.cond(larger > exponent, rescale, lambda same: same, array)
            x, exponent = self.scaled(x, power - larger), larger
        corner = self.corner(slot, array.shape, pieces)
        x = x + lax.dynamic_slice(array, corner, x.shape)
        return lax.dynamic_update_slice(array, x, corner), exponent

    def stripped(self, x: Array, exponent: Array) -> _Scaled:
        if not self.strips:
            return x, self.no_exponent
        largest = jnp.max(jnp.maximum(abs(x.real), abs(x.imag)))
        found = jnp.floor(jnp.log10(largest)).astype(self.no_exponent.dtype)
        found = jnp.where(jnp.isfinite(found), found, 0)
        exponent = jnp.where(exponent < _ZERO / 2, 0, exponent)  # 0 × inf gave NaN, which stays
        return self.scaled(x, -found), jnp.where(largest == 0, _ZERO, exponent + found)

    def scaled(self, x: Array, power: Array) -> Array:
        if not self.strips:
            return x
        most = largest_power(self.dtype)
        first = jnp.clip(power, -most, most)
        factors = (10.0**first, 10.0 ** jnp.clip(power - first, -most, most))
        # The barrier stops XLA from multiplying the two factors together, which may overflow.
        x = lax.optimization_barrier(x * factors[0].astype(x.real.dtype))
        return x * factors[1].astype(x.real.dtype)

    def reducer(self, slot: int) -> Callable[[Array], Array]:
        """Takes the slot's diagonals and sums its lone labels."""
        given, labels = self.slots.given[slot], self.stages.labels[slot]
        if given == labels:
            return lambda x: x
        axes, kept = ([given.index(label) for label in row] for row in (given, labels))
        return lambda x: jnp.einsum(x.astype(self.dtype), axes, kept)

    def finished(self, slot: int, x: Array, dtype: str) -> Array:
        given = self.slots.given[slot]
        if given != self.stages.labels[slot]:
            x = self.spread(slot, x)
        if slot != len(self.stages.network.inputs):
            x = x.conj()
        return (x if "complex" in dtype else x.real).astype(dtype)

    def spread(self, slot: int, x: Array) -> Array:
        """The adjoint of `reducer`."""
        given, labels = self.slots.given[slot], self.stages.labels[slot]
        shape = self.stages.network.shape(given)
        axes = [given.index(label) for label in labels]
        in_order = sorted(range(len(axes)), key=axes.__getitem__)
        x = lax.broadcast_in_dim(x.transpose(in_order), shape, sorted(axes))
        for axis, label in enumerate(given):
            if given.index(label) != axis:
                i, j = (lax.broadcasted_iota(int, shape, k) for k in (axis, given.index(label)))
                x = jnp.where(i == j, x, jnp.zeros_like(x))
        return x


def _seen(view: View, registers: dict[int, _Scaled]) -> Array:
    return registers[view.register][0].reshape(view.shape).transpose(view.axes)


def _computed(operation: Operation, registers: dict[int, _Scaled]) -> Array:
    operands: list[Any] = [_seen(view, registers) for view in operation.operands]
    if operation.kind == "matmul":  # XLA's product would take a missing batch axis for a free one
        batch = operation.target.seen[:-2]
        operands = [jnp.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
    elif operation.kind == "sum":
        operands.append(operation.axes)
    axes = operation.target.axes
    result = _KERNELS[operation.kind](*operands)
    assert result.shape == operation.target.seen  # a reshape would hide misplaced axes
    return result.transpose([axes.index(i) for i in range(len(axes))])
