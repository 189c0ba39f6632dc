"""A function of known arrays that numpy runs, with its first derivative for jax.

Values and derivatives come from one run, as another might choose another gauge for its factors.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.numpy.transforms import Pullback
from tnad._backends.operation import Arrays, ArrayType, Function, spread
from tnad._backends.selection import backend_named
from tnad._config import config


def by_numpy(backend: Backend, f: Function, xs: Arrays) -> Arrays:
    numpy, values = backend_named("numpy"), [backend.known_value(x) for x in xs]

    @jax.custom_jvp
    def run(*_: jax.Array) -> Arrays:
        return [*map(backend.asarray, f(values))]

    @run.defjvp
    def _(_: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        if not any(map(backend.is_differentiated, tangents)):
            return jax.tree.map(backend.asarray, numpy.jvp(f, values, [*map(np.array, tangents)]))
        found, _, pull_back = numpy.vjp(lambda xs: (f(xs), []), values)
        outputs = [*map(backend.asarray, found)]

        def push(directions: Arrays) -> Arrays:
            pairs = zip(values, directions, strict=True)
            given = [np.zeros_like(x) if d is None else d for x, d in pairs]
            return numpy.vjp(lambda ys: (pull_back(ys), []), [*map(np.zeros_like, found)])[2](given)

        types, input_types = ([(x.shape, x.dtype.name) for x in side] for side in (outputs, xs))
        return outputs, _Linear(backend, push, pull_back, types, input_types).of(tangents)

    try:
        return run(*xs) if xs else f([])  # `custom_jvp` would refuse what `f` closes over
    except TypeError as error:
        error.add_note(
            "This was inside an uncompiled function, where arrays must be numpy's. Pass it each of "
            "jax's as an argument, or in a list, tuple or dict, and use tnad.numpy."
        )
        raise


@dataclass(frozen=True, eq=False)
class _Linear:
    """A linear function of numpy's arrays. It and its adjoint take None for zeros."""

    backend: Backend
    f: Function
    adjoint: Function
    types: list[ArrayType]
    input_types: list[ArrayType]
    present: tuple[int, ...] = ()  # the inputs that are not None

    def of(self, xs: Arrays) -> Arrays:
        given = {i: x for i, x in enumerate(xs) if x is not None}
        return self.backend.apply(replace(self, present=tuple(given)), [*given.values()])

    def evaluate(self, xs: Arrays) -> Arrays:
        def on_host(xs: Arrays) -> Arrays:
            given = spread(xs, self.present, len(self.input_types))
            with config(backend="numpy", device=None):
                pairs = zip(self.f(given), self.types, strict=True)
                return [np.asarray(y, dtype) for y, (_, dtype) in pairs]

        if all(map(self.backend.is_known, xs)):
            return [*map(self.backend.asarray, on_host([*map(np.array, xs)]))]
        return self.backend.tracing.call_on_host(on_host, xs, self.types)

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return self.types

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return self.of(spread(tangents, self.present, len(self.input_types)))

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        adjoint = _Linear(self.backend, self.adjoint, self.f, self.input_types, self.types)
        found = adjoint.of(cotangents)
        if isinstance(self.adjoint, Pullback):  # a zero would go on, to rules that may refuse it
            reached = self.adjoint.reaches(i for i, g in enumerate(cotangents) if g is not None)
            found = [g if is_used else None for g, is_used in zip(found, reached, strict=True)]
        return [found[i] for i in self.present]
