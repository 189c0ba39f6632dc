"""The derivatives of a sliced contraction, which are sliced contractions themselves.

With a cotangent in the result's slot, S = Re⟨cotangent, network⟩ is linear in every slot. A pass
gives the gradient of S for some slots, and the value is that for the result's slot. All derivatives
of a pass come from the Hessian of S, which is symmetric, so one sum of passes serves both forward
and reverse mode, to any order. Each pass starts from the inputs, and keeps nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, ArrayType, Operation, pushed_through

Slots = dict[int, Array]


class Contraction(Protocol):
    backend: Backend
    result_slot: int
    strips: bool

    def apply(self, operation: Operation, xs: Arrays) -> Arrays: ...

    def types(self, wanted: tuple[int, ...], is_scaled: bool) -> list[ArrayType]: ...

    def evaluate(self, wanted: tuple[int, ...], xs: Arrays, is_scaled: bool) -> Arrays: ...

    def exponent_of(self, slot: int, exponent: Array) -> Array:
        """The exponent of one result, from that of the pass."""


def run_pass(
    contraction: Contraction, wanted: tuple[int, ...], slots: Slots, exponent: Array = None
) -> Arrays:
    """`contraction.evaluate`, differentiably. The exponent counts as a constant."""
    # The gradient for one slot does not depend on that slot.
    inputs = {slot: x for slot, x in sorted(slots.items()) if (slot,) != wanted}
    operation = _Pass(contraction, wanted, tuple(inputs), exponent is not None)
    return contraction.apply(operation, [*inputs.values(), *[exponent] * operation.is_scaled])


def _hessian_times(
    contraction: Contraction,
    directions: Slots,
    wanted: Iterable[int],
    slots: Slots,
    exponent: Array,
    are_cotangents: bool,
) -> Slots:
    """Some rows of the Hessian, applied to a direction. Rows that are zero are left out."""
    found: Slots = {}
    for moved, direction in directions.items():
        others = [slot for slot in wanted if slot != moved]
        tensors = tuple(slot for slot in others if slot != contraction.result_slot)
        own = contraction.exponent_of(moved, exponent) if are_cotangents else exponent
        for group in (tensors, tuple(others[len(tensors) :])):
            if group:
                terms = run_pass(contraction, group, {**slots, moved: direction}, own)
                for slot, term in zip(group, terms, strict=True):
                    found[slot] = found[slot] + term if slot in found else term
    return found


@dataclass(frozen=True)
class _Pass:
    """From the arrays of the `given` slots, and then the exponent if it `is_scaled`."""

    contraction: Contraction
    wanted: tuple[int, ...]
    given: tuple[int, ...]
    is_scaled: bool

    def evaluate(self, xs: Arrays) -> Arrays:
        return self.contraction.evaluate(self.wanted, xs, self.is_scaled)

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return self.contraction.types(self.wanted, self.is_scaled)

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        directions = _by_slot(self.given, tangents)
        rows = tuple(slot for slot in self.wanted if directions.keys() - {slot})
        found: Slots = {}
        if rows:
            change = _Change(self.contraction, rows, self.given, tuple(directions))
            exponent = self._exponent(outputs, xs)
            inputs = [*xs[: len(self.given)], *directions.values()]
            inputs += [] if exponent is None else [exponent]
            found = _by_slot(rows, change.linear(inputs))
        return [*map(found.get, self.wanted), *[None] * (len(outputs) - len(self.wanted))]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        rows = [slot for slot, is_wanted in zip(self.given, wanted, strict=False) if is_wanted]
        directions, slots = _by_slot(self.wanted, cotangents), _by_slot(self.given, xs)
        exponent = self._exponent(outputs, xs)
        found = _hessian_times(self.contraction, directions, rows, slots, exponent, True)
        return [*map(found.get, self.given), *[None] * self.is_scaled]

    def _exponent(self, outputs: Arrays, xs: Arrays) -> Array:
        if not self.contraction.strips:
            return None
        return self.contraction.backend.stop_gradient((xs if self.is_scaled else outputs)[-1])


@dataclass(frozen=True)
class _Change:
    """A pass's tangents, from its slots, then their directions, then any exponent.

    jax finds gradients by transposing tangents. As one operation they transpose into one pass,
    where their terms would each need their own.
    """

    contraction: Contraction
    rows: tuple[int, ...]
    given: tuple[int, ...]
    moved: tuple[int, ...]

    def linear(self, xs: Arrays) -> Arrays:
        transposes = self.contraction.backend.transposes_tangents
        return self.contraction.apply(self, xs) if transposes else self.evaluate(xs)

    def evaluate(self, xs: Arrays) -> Arrays:
        found = self._product(_by_slot(self.moved, xs[len(self.given) :]), self.rows, xs)
        return [found[slot] for slot in self.rows]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return self.contraction.types(self.rows, is_scaled=True)

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return pushed_through(self.contraction.backend, self.evaluate, xs, tangents)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        asked = zip(self.moved, wanted[len(self.given) :], strict=False)
        rows = [slot for slot, is_wanted in asked if is_wanted]
        found = self._product(_by_slot(self.rows, cotangents), rows, xs, are_cotangents=True)
        exponent = [None] * self.contraction.strips
        return [*[None] * len(self.given), *map(found.get, self.moved), *exponent]

    def _product(
        self, directions: Slots, rows: Iterable[int], xs: Arrays, are_cotangents: bool = False
    ) -> Slots:
        exponent = xs[-1] if self.contraction.strips else None
        slots = _by_slot(self.given, xs)
        return _hessian_times(self.contraction, directions, rows, slots, exponent, are_cotangents)


def _by_slot(slots: tuple[int, ...], arrays: Arrays) -> Slots:
    """Any further arrays are left out, and so are absent ones."""
    return {slot: x for slot, x in zip(slots, arrays, strict=False) if x is not None}
