"""Making a derivative raise, where it would otherwise be silently wrong."""

from dataclasses import dataclass

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays


def limit_order(backend: Backend, x: Array, order: int, message: str) -> Array:
    """`x`, with derivatives up to this order. A higher one raises `NotImplementedError`."""
    return x * _Ones(backend, order, message).of(x)


@dataclass(frozen=True)
class _Ones:
    """Ones, whose derivative is `_Ones` of one order less, minus 1. At order 0 it raises."""

    backend: Backend
    order: int
    message: str

    def of(self, x: Array) -> Array:
        return self.backend.apply(self, [x])[0]

    def evaluate(self, xs: Arrays) -> Arrays:
        return [tnp.ones_like(xs[0])]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return [tangents[0] * self._slope(xs[0])]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        return [cotangents[0] * self._slope(xs[0])]

    def _slope(self, x: Array) -> Array:
        if self.order == 0:
            raise NotImplementedError(self.message)
        return _Ones(self.backend, self.order - 1, self.message).of(x) - 1
