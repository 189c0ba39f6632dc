"""How fast each argument changes the matrices that have ties or zeros.

A backward pass finds that for all arguments at once. It starts from zero, and each such matrix
adds a random cotangent. So neither the rest of the loss nor its units play any part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad._flags import running
from tnad._transforms.custom import custom_op

_random = np.random.default_rng(0)


class Rates(NamedTuple):
    """For each argument, in units of the matrices' norms. Or the cotangents that measure them."""

    whole: Array  # of the matrix
    lost: Array  # of its ties and zeros, which the rules cannot follow
    cut: Array  # of values that must stay below a cutoff, in units of that cutoff


def restart_noise() -> None:
    """Makes a measurement repeatable."""
    _random.bit_generator.state = np.random.PCG64(0).state


def measured(a: Array, has_flag: Any, cotangents: Callable[[Array], Rates]) -> Array:
    """`a`, whose rates a rerun can measure. `cotangents` makes theirs from a random matrix."""
    xp = backend_owning(a)
    if not (settings.rerun.measures_rates and xp.is_differentiated(a)):
        return a
    plain = xp.stop_gradient(a)
    passes = xp.astype(xp.zeros_like(plain) + (1 - 1 * has_flag), a.dtype)
    found = [xp.astype(x, a.dtype) for x in cotangents(_noise(plain))]
    return xp.apply(_Measurement(vars(running)), [a, passes, *found])[0]


def _draw(like: np.ndarray) -> np.ndarray:
    real, imaginary = without_small_entries(_random, (2, *like.shape))
    return real + 1j * imaginary if like.dtype.kind == "c" else real


# An operation is run anew in each turn of a loop or a batch, where equal noise could cancel.
_noise = custom_op(_draw, shape=lambda shape: shape)


def without_small_entries(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    drawn = rng.uniform(-1, 1, shape)
    return drawn + np.sign(drawn) / 2


@dataclass(frozen=True, eq=False)
class _Measurement:
    """The identity on its first input, but for the backward passes that measure a rate."""

    thread: dict[str, Any]  # on an accelerator, torch's backward pass has a thread of its own
    is_on_tangents: bool = False
    broadcasts = True

    def evaluate(self, xs: Arrays) -> Arrays:
        return xs[:1]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        xp = backend_owning(xs[0])
        if self.is_on_tangents or not xp.transposes_tangents:
            return tangents[:1]
        return xp.apply(_Measurement(self.thread, is_on_tangents=True), [tangents[0], *xs[1:]])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        found, rate = cotangents[0], running.rate or self.thread["rate"]
        if rate:
            # Close values make their vectors turn fast, which says nothing about later matrices.
            found = (found * xs[1] if rate == "whole" else found) + getattr(Rates(*xs[2:]), rate)
        return [found, *[None] * len(xs[1:])]
