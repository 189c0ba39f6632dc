"""A function of numpy's arrays as one operation of another backend, with all its derivatives.

A compressed contraction is thousands of small steps whose shapes depend on the values. jax would
compile each of them, and could trace none.
"""

from dataclasses import dataclass, replace

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays, ArrayType, Function, of_some
from tnad._backends.selection import backend_named
from tnad._config import config, restored, settings
from tnad._flags import Recorder, recording


def on_host(backend: Backend, f: Function, xs: Arrays, types: list[ArrayType]) -> Arrays:
    """`f(xs)`, whose outputs have these types. It must report its flags among them."""
    how = {"check_ties": settings.check_ties, "rerun": settings.rerun}
    return backend.apply(_OnHost(backend, f, types, _types_of(backend, xs), how), xs)


@dataclass(frozen=True, eq=False)
class _OnHost:
    backend: Backend
    f: Function
    types: list[ArrayType]
    input_types: list[ArrayType]
    settings: dict[str, object]  # of the caller, as compiled code runs on other threads
    # If `f` gives the tangents of another operation: that one, and the inputs that move.
    source: "tuple[_OnHost, list[int]] | None" = None

    def evaluate(self, xs: Arrays) -> Arrays:
        values = [self.backend.known_value(x) for x in xs]
        if any(x is None for x in values):
            return self.backend.tracing.call_on_host(self._run, xs, self.types)
        return [self.backend.asarray(y, like=xs[0]) for y in self._run(values)]

    def _run(self, xs: Arrays) -> Arrays:
        with recording(Recorder()), restored(self.settings), config(backend="numpy", device=None):
            pairs = zip(self.f(xs), self.types, strict=True)
            return [np.array(y, dtype) for y, (_, dtype) in pairs]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return self.types

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        moving, count = _present(tangents), len(xs)

        def push(arrays: Arrays) -> Arrays:
            f = of_some(self.f, arrays[:count], moving)
            return backend_named("numpy").jvp(f, [arrays[i] for i in moving], arrays[count:])[1]

        inputs = self.input_types + [self.input_types[i] for i in moving]
        pushed = replace(self, f=push, input_types=inputs, source=(self, moving))
        return self.backend.apply(pushed, [*xs, *(tangents[i] for i in moving)])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        if self.source and any(x is None for x in xs):  # jax is transposing the tangents
            source, moving = self.source
            count = len(source.input_types)
            asked = [i for i, is_wanted in zip(moving, wanted[count:], strict=True) if is_wanted]
            found = source._pulled(cotangents, xs[:count], asked)
            return [*[None] * count, *map(found.get, moving)]
        found = self._pulled(cotangents, xs, [i for i, is_wanted in enumerate(wanted) if is_wanted])
        return [*map(found.get, range(len(xs)))]

    def _pulled(self, cotangents: Arrays, xs: Arrays, moving: list[int]) -> dict[int, Arrays]:
        seeded, count = _present(cotangents), len(xs)

        def seeded_outputs(arrays: Arrays) -> tuple[Arrays, Arrays]:
            outputs = self.f(arrays)
            return [outputs[i] for i in seeded], []

        def pull(arrays: Arrays) -> Arrays:
            f = of_some(seeded_outputs, arrays[:count], moving)
            return backend_named("numpy").vjp(f, [arrays[i] for i in moving])[2](arrays[count:])

        types = [self.input_types[i] for i in moving]
        inputs = self.input_types + [self.types[i] for i in seeded]
        pulled = replace(self, f=pull, types=types, input_types=inputs, source=None)
        found = self.backend.apply(pulled, [*xs, *(cotangents[i] for i in seeded)])
        return dict(zip(moving, found, strict=True))


def _present(derivatives: Arrays) -> list[int]:
    return [i for i, x in enumerate(derivatives) if x is not None]


def _types_of(backend: Backend, xs: Arrays) -> list[ArrayType]:
    return [(tuple(x.shape), backend.dtype_name(x)) for x in xs]
