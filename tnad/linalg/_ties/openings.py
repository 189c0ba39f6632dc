"""The changes of a matrix that open its ties or lift its zeros, as cotangents that measure them.

A value or a gap that is small but not zero counts in inverse proportion to its size. So one that
merely falls off, and changes in proportion to itself, is not taken for one that opens.
"""

from collections.abc import Callable
from typing import Any

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad._transforms.ties.rates import Rates, measured
from tnad.linalg._algorithms import spectra_of
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import adjoint, identity, precision
from tnad.linalg._ties.resolution import noise_floor, resolution

# Beside the largest value: where values start to count less, and where gaps do; and a tie's weight,
# which is lower because rounding splits the ties of a symmetry.
_LEVELS = {64: (1e-13, 1e-9, 0.03), 32: (1e-6, 1e-5, 0.3)}
_CLEAR = {64: (1e-13, 1e-6, 1e5), 32: (1e-5, 1e-3, 10)}  # a gap above the zeros, and their weight
_BELOW_CUTOFF = 1e-9  # the first of those, where a rerun may have lifted a zero and still drop it


def _weight_of_zeros(shares: Array) -> Array:
    """If no values fall off towards them, only rounding can hide how slowly they rise."""
    low, high, weight = _CLEAR[precision(shares).bits]
    return 1 + weight * ~((shares > low) & (shares < high)).any()


def as_zero(share: Array, least_level: float = 0.0) -> Array:
    """How much a value of this relative size counts."""
    level = max(_LEVELS[precision(share).bits][0], least_level)
    if settings.rerun.is_fine and not settings.rerun.lowers_cutoffs:
        level = max(level, _BELOW_CUTOFF)
    return level / (level + share)


def lifting(
    spectrum: Spectrum,
    noise: Array,
    is_zero: Array,
    largest: Array | None = None,
    level: float = 0.0,
) -> Array:
    """The part of `noise` between the vectors of zeros, and any that are not listed.

    If the `largest` value of all is given, those that are not quite zero, nor below `level`,
    count less.
    """
    (u, values, vh, _), rest, weight = spectrum, 1 - 1 * is_zero, is_zero.any()
    if largest is not None:
        shares = abs(values) / largest
        rest = 1 - is_zero * as_zero(shares, level) ** 0.5
        weight = weight * _weight_of_zeros(shares)
    noise = noise - (u * rest) @ (adjoint(u) @ noise)
    return (noise - (noise @ adjoint(vh) * rest) @ vh) * weight


def opening(spectrum: Spectrum, noise: Array, are_tied: Array, largest: Array, tilt: Any) -> Array:
    """A Hermitian matrix with no trace on each multiplet, but for a `tilt` of its diagonal."""
    (u, values, vh, _), (_, level, weight) = spectrum, _LEVELS[precision(noise).bits]
    weights = are_tied * (weight * level / (level + abs(values[:, None] - values) / largest))
    x, one = adjoint(u) @ noise @ adjoint(vh), identity(len(values), noise)
    x = x + adjoint(x)
    heights = (x * one).sum(0)
    diagonal = (weights * (heights[:, None] - heights)).sum(1) + tilt
    return u @ (weights * x * (1 - one) + diagonal * one) @ vh


def watched(
    a: Array, code: Any, lost: Callable[[Array], Array], order: int = 1, largest: Any = None
) -> Array:
    """`a`, which reports a flag if it is differentiated `order` times.

    `lost` keeps the part of a change that the rule cannot follow. Rates are in units of `largest`.
    """
    if not settings.check_ties:
        return a
    xp = backend_owning(a)

    def cotangents(noise: Array) -> Rates:
        unit = abs(xp.stop_gradient(a)).max() if largest is None else largest
        noise = noise * ((code > 0) / (unit + (unit == 0)))
        return Rates(noise, lost(noise), 0 * noise)

    return measured(xp.on_derivative(a, order, code), code > 0, cotangents)


def any_change(noise: Array) -> Array:
    """For `watched`, if a rule cannot tell: any change is at stake, but for those nearby."""
    return noise * (not settings.rerun.is_fine)


def measuring_also(
    result: Array, arrays: Arrays, code: Any, lost: Callable[[Array], Array]
) -> Array:
    """`result`, through which a backward pass also measures the rates of these arrays."""
    entries = [watched(x, code, lost).reshape(-1)[:1].sum() for x in arrays]
    return result + 0 * backend_owning(result).real(sum(entries))


def raising_rank(a: Array) -> Callable[[Array], Array]:
    """For `watched`: the changes that lift a zero or tiny singular value of `a`."""

    def lost(noise: Array) -> Array:
        (spectrum,) = spectra_of([a])
        values, largest = spectrum.values, spectrum.values[0] + (spectrum.values[0] == 0)
        least = resolution(a).tiny * largest + noise_floor(values, max(a.shape))
        return lifting(spectrum, noise, values < least, largest)

    return lost
