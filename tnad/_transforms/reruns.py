"""A function and its derivative at nearby points, as real vectors that carry no derivative."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Function
from tnad._backends.selection import backend_named
from tnad._config import config, settings, transforming
from tnad._doubts import Listener
from tnad._transforms.claims import Claim
from tnad._transforms.norms import epsilon, length
from tnad._transforms.packing import Packing


class Reruns:
    """Their vectors are numpy's if the values are known, as small steps cost least there.

    Attributes:
        point: The arguments.
        output: The function's value there.
        first: The derivative that is in doubt.
        failure: The last exception that the function raised, as it may outside its domain.
    """

    def __init__(
        self,
        backend: Backend,
        run: Callable[[Function, Arrays, Listener], Arrays],
        heard: Listener,
        claim: Claim,
        xs: Arrays,
        outputs: Arrays,
        derivative: Arrays,
    ) -> None:
        self.backend = backend
        self.run, self.claim, self.xs, self.has_stop = run, claim, xs, heard.has_stop
        self.device, self.eps = settings.device, max(epsilon(backend, x) for x in [*xs, *outputs])
        arrays = [*xs, *outputs, *derivative, *[heard.heard] * (type(heard.heard) is not int)]
        self.is_traced = any(self.backend.known_value(x, whole_batch=True) is None for x in arrays)
        self.is_on_host = all(self.backend.known_value(x) is not None for x in arrays)
        self.home = backend_named("numpy") if self.is_on_host else backend
        with self.at_home():
            outputs, derivative = self._brought(outputs), self._brought(derivative)
            self.point = self._brought(xs)
            watched = claim.watched(outputs, self._brought)
            self.outputs, self.output_layout = outputs, Packing(watched)
            self.output, self.layout = self.output_layout.pack(watched), Packing(derivative)
            self.first = self.layout.pack(derivative)
            self.doubt = self.home.asarray(heard.heard, like=self.output)
        self.samples: list[Arrays] = []  # the last few derivatives, as the backend gave them
        self.failure: Exception | None = None

    @contextmanager
    def at_home(self) -> Iterator[None]:
        with config(device=None if self.is_on_host else self.device), transforming(self.home.name):
            yield

    def aimed(self, direction: Arrays) -> tuple[Arrays, Callable[[Array], Array]]:
        """A direction about as long, and the slope along it that a derivative predicts."""
        direction, predicted = self.claim.aimed(direction, self._brought)
        return direction, lambda found: self.output_layout.pack(
            predicted(self.layout.unpack(found))
        )

    def value(self, shifts: Arrays) -> Arrays:
        """Also how far the outputs have moved, and how far their sizes have."""
        xs = [self.backend.stop_gradient(x) for x in self.xs]
        found = self._brought(self._rerun(self.claim.value, xs, shifts, Listener(is_probe=True)))
        if not Packing(self.outputs).fits(found):
            found = [y * math.nan for y in self.outputs]
        moved = resized = self.norm(self.output[:0])
        for new, old in zip(found, self.outputs, strict=True):
            distance = self.norm(tnp.ravel(new - old))
            growth = abs(self.norm(tnp.ravel(new)) - self.norm(tnp.ravel(old)))
            moved, resized = moved + distance, resized + (growth if tnp.size(old) > 1 else distance)
        return [self.output_layout.pack(self.claim.watched(found, self._brought)), moved, resized]

    def derivative(self, shifts: Arrays) -> Arrays:
        """Also 1 if there are doubts about it, and else 0."""
        listener = Listener(is_probe=True, is_fine=True)
        xs = self.xs if self.is_on_host else self.point
        found = self._rerun(self.claim.derivative, xs, shifts, listener)
        self.samples = [*self.samples[-3:], found] if self.is_on_host else []
        found = self._brought(found)
        vector = self.layout.pack(found) if self.layout.fits(found) else self.first * math.nan
        return [vector, self.doubt * 0 + (listener.heard > 0)]

    def _rerun(self, f: Function, xs: Arrays, shifts: Arrays, listener: Listener) -> Arrays:
        with config(device=self.device), transforming(self.backend.name), np.errstate(all="ignore"):
            as_array = self.backend.asarray
            moved = [as_array(x + as_array(d, like=x)) for x, d in zip(xs, shifts, strict=True)]
            try:
                return self.run(f, moved, listener)
            except Exception as error:
                if self.is_traced:
                    raise
                self.failure = error
                return []

    def _brought(self, arrays: Arrays) -> Arrays:
        bring = self.backend.known_value if self.is_on_host else self.backend.stop_gradient
        return [bring(x) for x in arrays]

    def constant(self, values: np.ndarray, like: Array) -> Array:
        return self.home.asarray(values.astype(self.home.dtype_name(like)), like=like)

    def norm(self, vector: Array) -> Array:
        size = length(self.home, vector) if len(vector) else vector.sum()
        return tnp.astype(size, self.output.dtype)

    def anywhere(self, flag: Any) -> bool:
        """For any entry of a running `vmap`. A traced flag may hold."""
        is_plain = self.is_on_host or type(flag) is bool
        known = flag if is_plain else self.backend.known_value(flag, whole_batch=True)
        return known is None or bool(np.any(known))

    def repeat(self, proceed: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
        if self.is_traced:
            return self.backend.tracing.while_loop(proceed, body, state)
        while self.anywhere(proceed(state)):
            state = body(state)
        return state
