"""When an iteration has converged.

By default each array must change by no more than a small share of its own size. An array that
tends to zero, or is only rounding noise, never does. So a change that is small beside the whole
iteration's scale is enough too, but only once it has stopped falling, or at the last step: until
then x may be on its way to a small value that is not zero.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tnad._backends.operation import Array, Scalar

_PATIENCE = 10  # steps in which the change must reach a new low


class Progress(NamedTuple):
    """Its fields are arrays while they are traced."""

    steps: Scalar = 0
    change: Scalar = math.inf  # the largest of an element
    is_converged: Scalar = False
    is_over: Scalar = False
    scale: Scalar = 0.0  # the largest that x has been, up to 1
    lowest: Array = math.inf  # change of each array
    idle: Scalar = 0  # steps since an array that had not converged reached a new low


def default_share(eps: float) -> float:
    return max(1e-10, 32 * eps)


def by_atol(last: Progress, change: Scalar, tol: float) -> Progress:
    """After one more step, by an absolute tolerance."""
    is_over = (change <= tol) | (change != change)
    return last._replace(
        steps=last.steps + 1, change=change, is_converged=change <= tol, is_over=is_over
    )


def by_rtol(
    xp: ModuleType, last: Progress, changes: Array, sizes: Array, shares: list[float]
) -> Progress:
    """After one more step, by the default tolerance, which is relative."""
    share, change, size = xp.asarray(shares, changes.dtype), changes.max(), sizes.max()
    scale = xp.maximum(last.scale, xp.minimum(size + change, 1))
    is_finite = xp.isfinite(change)
    is_small = (changes <= share * xp.maximum(scale, size)).all() & is_finite
    is_pending = changes > share * sizes
    idle = (last.idle + 1) * ~(is_pending & (changes < last.lowest)).any()
    is_over = ~is_finite | (is_small & (~is_pending.any() | (idle >= _PATIENCE)))
    lowest = xp.where(is_small, xp.minimum(last.lowest, changes), math.inf)
    return Progress(last.steps + 1, change, is_small, is_over, scale, lowest, idle)


class Monitor:
    """For values that are known. It measures the arrays' sizes only when the end may be near."""

    def __init__(self, tol: float | None, steps: int = 0) -> None:
        self.tol, self.progress = tol, Progress(steps)
        self.share, self.bound = 1.0, math.inf  # a bound on every entry so far

    def is_over(
        self, steps: int, change: float, measured: Callable[[], tuple[Array, Array, list[float]]]
    ) -> bool:
        self.bound += change
        if self.tol is not None:
            self.progress = by_atol(self.progress, change, self.tol)
        elif change > self.share * self.bound:
            self.progress = Progress(steps, change, scale=self.progress.scale)
        else:
            changes, sizes, shares = measured()
            found = by_rtol(np, self.progress, changes, sizes, shares)
            self.progress = found._replace(
                steps=steps,
                change=change,
                is_converged=bool(found.is_converged),
                is_over=bool(found.is_over),
            )
            self.share, self.bound = max(shares), float(max(found.scale, sizes.max()))
        return bool(self.progress.is_over)
