"""When two values count as tied, and when one counts as zero."""

import math
from typing import NamedTuple

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad.linalg._matrices import precision


class Resolution(NamedTuple):
    """What a derivative rule tells apart. Dividing by a gap g costs eps / g for each order.

    Attributes:
        multiplet: The relative gap up to which kept values are one multiplet, and do not turn.
        tie: The same across a cut and in the full forms, which lose a multiplet's mixing.
        tiny: Below this share of the largest value, dividing by one costs a gradient digits.
        lost: Below this share, it may cost too many.
    """

    multiplet: float
    tie: float
    tiny: float
    lost: float


_USUAL = {64: Resolution(1e-5, 1e-9, 1e-8, 1e-10), 32: Resolution(1e-3, 1e-5, 1e-4, 1e-5)}
_FINE = {64: Resolution(1e-11, 1e-11, 1e-13, 1e-13), 32: Resolution(1e-5, 1e-5, 0.0, 0.0)}
# A cutoff up to the first of these stands for "zero". Reruns lower it to the second, so that a zero
# gets its slope however slowly it rises. A higher one is part of the function.
ZERO_CUTOFF, _LOWERED_CUTOFF = 1e-7, 1e-13
_LOWERED_FOR_SWEEPS = 1e-11  # vectors of smaller values amplify rounding from one bond to the next


def lowered(cutoff: float, only_zeros: bool = False) -> float:
    """The cutoff that is in force."""
    is_lowered = settings.rerun.lowers_cutoffs and cutoff <= ZERO_CUTOFF
    lowest = _LOWERED_FOR_SWEEPS if only_zeros else _LOWERED_CUTOFF
    return min(cutoff, lowest) if is_lowered else cutoff


def resolution(like: Array, multiplet_width: float | None = None) -> Resolution:
    found = (_FINE if settings.rerun.is_fine else _USUAL)[precision(like).bits]
    # Inside `fixed_point`, dividing by smaller gaps than the user allows might spoil the adjoint.
    if multiplet_width is None or (settings.rerun.is_fine and settings.rerun.lowers_cutoffs):
        return found
    return found._replace(multiplet=multiplet_width, tie=min(found.tie, multiplet_width))


def multiplet_width(like: Array) -> float:
    """The default relative gap within a multiplet."""
    return _USUAL[precision(like).bits].multiplet


def noise_floor(values: Array, size: int) -> Array:
    """The magnitude that rounding gives the zero values of a matrix with `size` rows or columns."""
    limits = precision(values)
    # The last term keeps the reciprocal of anything larger finite.
    return abs(values).max() * (4 * math.sqrt(size) * float(limits.eps)) + float(limits.tiny)


def are_tied(x: Array, y: Array, width: float | Array, floor: Array) -> Array:
    return abs(x - y) <= (abs(x) + abs(y)) * (width / 2) + floor


def may_mix(values: Array, is_kept: Array, *, width: float, is_generous: bool) -> Array:
    """Which pairs of columns a chain of ties joins. Padding is joined to nothing.

    Rounding turns two columns by eps / gap, which would keep an iteration from converging. So a
    generous alignment also joins values that are only close, and the more so if they are small.
    """
    xp = backend_owning(values)
    order = xp.argsort(values, 0)
    rising = values[order]
    below = xp.concatenate([rising[:1], rising[:-1]], 0)
    reach = 32 * noise_floor(values, len(values))
    if is_generous:
        reach = reach + 100 * multiplet_width(values) * xp.sqrt(below) * xp.sqrt(rising[-1])
    groups = (~are_tied(rising, below, width, reach)).cumsum(0)[xp.argsort(order, 0)]
    return ((groups[:, None] == groups) & is_kept[:, None] & is_kept) | (order[:, None] == order)


def within_spread(values: Array, how: Resolution) -> Array:
    """The width of a multiplet of eigenvalues, which a large shift of them all does not widen."""
    is_shifted = values.max() / 2 - values.min() / 2 < 0.005 * abs(values).max()
    return how.multiplet * (1 - 0.99 * is_shifted)


def ranking(values: Array, which: str, size: int) -> Array:
    """Keys that sort eigenvalues with the most wanted first."""
    if which == "magnitude":
        # Of x and −x the positive comes first, whatever the rounding.
        rounding = noise_floor(values, size) - float(precision(values).tiny)
        return -abs(values) - rounding * (values > 0)
    return values if which == "smallest" else -values
