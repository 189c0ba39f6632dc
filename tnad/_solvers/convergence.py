"""When an iteration has converged.

By default each array must change by no more than a small share of its own size. An array that
tends to zero, or is only rounding noise, never does. So a change that is small beside the whole
iteration's scale is enough too, but only once it has stopped falling, or at the last step: until
then x may be on its way to a small value that is not zero.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array

_PATIENCE = 10  # steps in which the change must reach a new low


class Progress(NamedTuple):
    """Its fields are arrays while they are traced."""

    steps: Any = 0
    change: Any = math.inf  # the largest of an element
    is_converged: Any = False
    is_over: Any = False
    scale: Any = 0.0  # the largest that x has been, up to 1
    lowest: Any = math.inf  # change of each array
    idle: Any = 0  # steps since an array that had not converged reached a new low


def default_share(eps: float) -> float:
    return max(1e-10, 32 * eps)


def against(last: Progress, change: Any, tol: float) -> Progress:
    """After one more step, by an absolute tolerance."""
    is_over = (change <= tol) | (change != change)
    return Progress(last.steps + 1, change, change <= tol, is_over, *last[4:])


def advanced(
    xp: Any, last: Progress, changes: Array, sizes: Array, shares: list[float]
) -> Progress:
    """After one more step, by the default tolerance."""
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
    """Follows known values. It measures the arrays' sizes only when the end may be near."""

    def __init__(self, tol: float | None, steps: int = 0) -> None:
        self.tol, self.progress = tol, Progress(steps)
        self.share, self.reach = 1.0, math.inf  # no entry is, or has been, beyond the reach

    def is_over(self, steps: int, change: float, measured: Callable[[], Any]) -> bool:
        self.reach += change
        if self.tol is not None:
            self.progress = against(self.progress, change, self.tol)
        elif change > self.share * self.reach:
            self.progress = Progress(steps, change, scale=self.progress.scale)
        else:
            changes, sizes, shares = measured()
            found = advanced(np, self.progress, changes, sizes, shares)
            self.progress = Progress(steps, change, bool(found.is_converged), *found[3:])
            self.share, self.reach = max(shares), float(max(found.scale, sizes.max()))
        return bool(self.progress.is_over)
