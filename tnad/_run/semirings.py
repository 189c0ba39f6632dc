"""A contraction in a semiring, as an operation whose derivatives are moments.

An entry y of the result gives each configuration a probability: exp(score - y), or for max-plus, 1
for the first best. A *direction* has arrays for some slots, and is worth the sum of the entries
that a configuration picks. A slot's *moment* is, for each entry, the sum over the configurations
that pick it of their probability times the worth of each direction. As in `pass_rules.py`, the
result has the last slot, and one rule serves forward and reverse mode to any order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf

import numpy as np

from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._errors import NetworkError
from tnad._network.network import LOG
from tnad._planner.staging import paired, slot_labels
from tnad._program.types import is_complex, itemsize_of
from tnad._run.moments import BestConfigurations, Marginals
from tnad._run.pass_rules import Slots
from tnad._run.signature import Signature
from tnad._schedule.options import Options
from tnad._schedule.schedule import Schedule


class SemiringRunner:
    """`make_runner` gives the value of arrays that no transform follows."""

    has_one_output = True

    def __init__(
        self, schedule: Schedule, signature: Signature, options: Options, make_runner: Callable
    ) -> None:
        network, xp = paired(schedule.network), signature.backend
        self.dtype = signature.dtype if "float" in signature.dtype else xp.result_dtype([1.0])
        if is_complex(signature.dtype) or (network.wraps and self.dtype != signature.dtype):
            raise TypeError(f"a semiring works on real floats, not on {signature.dtype}")
        if network.environments:
            raise NetworkError("environments takes no semiring; take the gradient of ncon instead")
        self.xp, self.signature, self.last = xp, signature, len(network.inputs)
        self.working = self.dtype if itemsize_of(self.dtype) > 2 else "float32"
        plain = Signature(xp, (self.working,) * self.last, self.working)
        self.is_ready = signature.dtypes == plain.dtypes
        self.types = [(network.shape(labels), self.working) for labels in slot_labels(network)]
        self.is_empty, self.is_smooth = 0 in network.sizes, network.semiring == LOG
        how = schedule._replace(network=network), plain, options
        self.value = None if self.is_empty else make_runner(*how)
        self.moments = (Marginals if self.is_smooth else BestConfigurations)(*how)

    def __call__(self, *tensors: Array) -> Array:
        xp, xs = self.xp, list(tensors)
        if not self.is_ready:
            xs += [xp.constant(np.zeros((), bool), xs[0])] * (len(xs) == 1)  # as `paired` needs
            xs = [xp.astype(x, self.working) for x in xs]
        is_followed = self.signature.is_compiling or any(map(xp.is_differentiated, xs))
        (y,) = self.signature.apply(self, xs) if is_followed else self.evaluate(xs)
        return y if self.dtype == self.working else xp.fresh(xp.astype(y, self.dtype))

    def evaluate(self, xs: Arrays) -> Arrays:
        if self.value:
            return [self.value(*map(self.xp.asarray, xs))]
        return [
            self.xp.fresh(self.xp.asarray(np.full(self.types[-1][0], -inf), self.working, xs[0]))
        ]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return self.types[-1:]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        direction = _present(range(self.last), tangents)
        return self.moments_of([self.last], self._slots(xs, outputs), [direction])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        slots = [slot if is_wanted else None for slot, is_wanted in enumerate(wanted)]
        return self.moments_of(slots, self._slots(xs, outputs), [{self.last: cotangents[0]}])

    def _slots(self, xs: Arrays, outputs: Arrays) -> Arrays:
        return [*xs, self.xp.where(outputs[0] == -inf, -inf, -outputs[0])]

    def moments_of(
        self, slots: Sequence[int | None], xs: Arrays, directions: list[Slots]
    ) -> Arrays:
        """Differentiably. None stands for a moment that is not wanted, or is zero."""
        wanted = tuple([slot for slot in slots if slot is not None])
        if self.is_empty or not wanted or not all(directions):
            return [None] * len(slots)
        operation = _Moments(self, wanted, tuple(map(tuple, directions)))
        found = iter(
            self.signature.apply(operation, [*xs, *(u for x in directions for u in x.values())])
        )
        return [None if slot is None else next(found) for slot in slots]


@dataclass(frozen=True)
class _Moments:
    """From the arrays of all slots, and then those of each direction."""

    runner: SemiringRunner
    wanted: tuple[int, ...]
    directions: tuple[tuple[int, ...], ...]

    def evaluate(self, xs: Arrays) -> Arrays:
        xp = self.runner.xp
        slots, *directions = self._split([xp.asarray(x, self.runner.working) for x in xs])
        with np.errstate(all="ignore"):
            found = self.runner.moments(self.wanted, [*slots.values()], directions)
        return list(map(xp.asarray, found))

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [self.runner.types[slot] for slot in self.wanted]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        (slots, *directions), (moved, *changes) = self._split(xs), self._split(tangents)
        variants = [[*directions, moved]] * self.runner.is_smooth
        variants += [[*directions[:i], x, *directions[i + 1 :]] for i, x in enumerate(changes)]
        terms = [
            self.runner.moments_of(self.wanted, [*slots.values()], x) for x in variants if all(x)
        ]
        add = self.runner.xp.add
        return [reduce(add, x) for x in zip(*terms, strict=True)] or [None] * len(outputs)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        (slots, *directions), seed = self._split(xs), _present(self.wanted, cotangents)
        variants = [[*directions, seed if self.runner.is_smooth else {}]]
        variants += [[*directions[:i], seed, *directions[i + 1 :]] for i in range(len(directions))]
        found = []
        for asked, variant in zip(self._split(wanted), variants, strict=True):
            own = [slot if is_wanted else None for slot, is_wanted in asked.items()]
            found += self.runner.moments_of(own, [*slots.values()], variant)
        return found

    def _split(self, items: Arrays) -> list[Slots]:
        rest, groups = iter(items), (range(self.runner.last + 1), *self.directions)
        return [_present(slots, [next(rest) for _ in slots]) for slots in groups]


def _present(slots: Sequence[int], arrays: Arrays) -> Slots:
    return {slot: x for slot, x in zip(slots, arrays, strict=True) if x is not None}
