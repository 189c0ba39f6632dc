"""When two values count as tied, and when one counts as zero."""

import math
import sys
import warnings

from tnad._backends.protocol import Array
from tnad.linalg._matrices import precision


def multiplet_width(like: Array) -> float:
    """The relative gap up to which the truncated forms treat values as one multiplet.

    Outside a multiplet, rounding costs a second derivative about eps / gap².
    """
    return 1e-5 if precision(like).bits == 64 else 1e-3


def narrow_width(like: Array) -> float:
    """The same for the full forms. They lose derivatives inside a multiplet, so it is narrower."""
    return 1e-9 if precision(like).bits == 64 else 1e-5


def noise_floor(values: Array, size: int) -> Array:
    """The magnitude that rounding gives the zero values of a matrix with `size` rows or columns."""
    limits = precision(values)
    # The last term keeps the reciprocal of anything larger finite.
    return abs(values).max() * (4 * math.sqrt(size) * float(limits.eps)) + float(limits.tiny)


def are_tied(x: Array, y: Array, width: float, floor: Array) -> Array:
    return abs(x - y) <= (abs(x) + abs(y)) * (width / 2) + floor


def ranking(values: Array, which: str, size: int) -> Array:
    """Keys that sort eigenvalues with the most wanted first."""
    if which == "magnitude":
        # Of x and −x the positive comes first, whatever the rounding.
        return -abs(values) - noise_floor(values, size) * (values > 0)
    return values if which == "smallest" else -values


def any_tied(values: Array, *, size: int) -> Array:
    """Whether the full forms see a multiplet among these sorted values."""
    floor = noise_floor(values, size)
    return are_tied(values[:-1], values[1:], narrow_width(values), floor).any()


def warn_of_cut_multiplet() -> None:
    _warn(
        "the truncation cuts through a multiplet of tied values, where it has no derivative; "
        "the one computed leaves out their mixing. Pass keep_multiplets=True or another max_rank"
    )


def warn_of_tied_values() -> None:
    _warn(
        "some values are tied. In a vector of values, as svd, svdvals, eigh and return_info give, "
        "those have wrong second derivatives; the other values, and the truncated forms' factors, "
        "are right. For a function of tied values, use funm"
    )


def _warn(message: str) -> None:
    # Point at the first caller outside tnad.
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tnad."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)
