"""When an iteration has converged.

By default each array must change by no more than a small share of its own size. An array that
tends to zero, or is only rounding noise, never does. So a change that is small beside the whole
iteration's scale is enough too, but only once it has stopped falling, or at the last step: until
then x may be on its way to a small value that is not zero.
"""

import math
from typing import Any, NamedTuple

from tnad._backends.protocol import Array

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


def advanced(
    xp: Any, last: Progress, moved: Array, tol: float | None, shares: list[float]
) -> Progress:
    """After one more step. `moved` has each array's change and then, with no `tol`, its size."""
    if tol is not None:
        change = moved.max()
        return Progress(last.steps + 1, change, change <= tol, ~(change > tol), *last[4:])
    changes, sizes = moved[: len(shares)], moved[len(shares) :]
    share, change, size = xp.asarray(shares, moved.dtype), changes.max(), sizes.max()
    scale = xp.maximum(last.scale, xp.minimum(size + change, 1))
    is_finite = xp.isfinite(change)
    is_small = (changes <= share * xp.maximum(scale, size)).all() & is_finite
    is_pending = changes > share * sizes
    idle = (last.idle + 1) * ~(is_pending & (changes < last.lowest)).any()
    is_over = ~is_finite | (is_small & (~is_pending.any() | (idle >= _PATIENCE)))
    lowest = xp.where(is_small, xp.minimum(last.lowest, changes), math.inf)
    return Progress(last.steps + 1, change, is_small, is_over, scale, lowest, idle)
