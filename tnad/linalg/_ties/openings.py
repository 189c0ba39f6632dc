"""The changes of a matrix that open its ties or lift its zeros, as cotangents for a tap.

A value or a gap that is small but not zero counts in inverse proportion to its size. So one that
merely falls off, and changes in proportion to itself, is not taken for one that opens.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad._transforms.ties.rates import Rates, tapped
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


def as_zero(share: Array) -> Array:
    """How much a value of this relative size counts."""
    level = _LEVELS[precision(share).bits][0]
    if settings.rerun.is_fine and not settings.rerun.lowers_cutoffs:
        level = max(level, _BELOW_CUTOFF)
    return level / (level + share)


class Spectrum(NamedTuple):
    """A constant matrix u diag(values) vh, of which some dropped values may not be listed."""

    u: Array
    values: Array
    vh: Array
    largest: Array  # of all the sectors

    def lifting(self, noise: Array, is_zero: Array, is_graded: bool = True) -> Array:
        """The part of `noise` between the vectors of zeros, and any that are not listed."""
        rest = 1 - is_zero * (as_zero(abs(self.values) / self.largest) ** 0.5 if is_graded else 1)
        noise = noise - (self.u * rest) @ (adjoint(self.u) @ noise)
        weight = _weight_of_zeros(abs(self.values) / self.largest) if is_graded else 1
        return (noise - (noise @ adjoint(self.vh) * rest) @ self.vh) * (weight * is_zero.any())

    def opening(self, noise: Array, are_tied: Array, tilt: Any = 0) -> Array:
        """A Hermitian matrix with no trace on each multiplet, but for a `tilt` of its diagonal."""
        _, level, weight = _LEVELS[precision(noise).bits]
        gaps = abs(self.values[:, None] - self.values) / self.largest
        weights = are_tied * (weight * level / (level + gaps))
        x, one = adjoint(self.u) @ noise @ adjoint(self.vh), identity(len(self.values), noise)
        x = x + adjoint(x)
        heights = (x * one).sum(0)
        diagonal = (weights * (heights[:, None] - heights)).sum(1) + tilt
        return self.u @ (weights * x * (1 - one) + diagonal * one) @ self.vh


def spectrum_of(u: Array, values: Array, vh: Array, largest: Any = None) -> Spectrum:
    largest = abs(values).max() if largest is None else largest
    return Spectrum(u, values, vh, largest + (largest == 0))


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

    return tapped(xp.on_derivative(a, order, code), code > 0, cotangents)


def any_change(noise: Array) -> Array:
    """For `watched`, if a rule cannot tell: any change is at stake, but for those nearby."""
    return noise * (not settings.rerun.is_fine)


def with_taps_on(result: Array, arrays: Arrays, code: Any, lost: Callable[[Array], Array]) -> Array:
    """`result`, through which a backward pass also reaches taps on these arrays."""
    taps = [watched(x, code, lost).reshape(-1)[:1].sum() for x in arrays]
    return result + 0 * backend_owning(result).real(sum(taps))


def raising_rank(a: Array) -> Callable[[Array], Array]:
    """For `watched`: the changes that lift a zero or tiny singular value of `a`."""

    def lost(noise: Array) -> Array:
        xp = backend_owning(a)
        s = spectrum_of(*xp.svd(xp.stop_gradient(a)))
        least = resolution(a).tiny * s.largest + noise_floor(s.values, max(a.shape))
        return s.lifting(noise, s.values < least)

    return lost
