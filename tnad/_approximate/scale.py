"""Keeps tensors within the range of their type, by powers of ten that carry no derivative."""

from math import floor, inf, isfinite, log10
from typing import NamedTuple

import numpy as np

from tnad._approximate.sectors import entries_of
from tnad._backends.exponents import largest_power
from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._program.types import real_dtype

Exponent = int | np.ndarray  # an array has one for each entry of a batch, and broadcasts

_FACTORS = 10  # so many tensors can be multiplied before any is scaled again
_NOT_FINITE = "approximate needs finite entries, but there is NaN or inf in a tensor"


class NearOne(NamedTuple):
    array: Array
    power: int  # of ten, which it has been divided by
    least: float  # a lower bound on log10 of its entries that are not zero
    may_underflow: bool  # in a product with another such array


def brought_near_one(x: Array, least: float) -> NearOne:
    """Most arrays are near enough as they are. The bound `least` is tightened if it is too low."""
    xp = backend_owning(entries := entries_of(x))
    sizes, most = abs(xp.stop_gradient(entries)), largest_power(xp.dtype_name(entries))
    if not (largest := 0 if 0 in entries.shape else float(sizes.max())):
        return NearOne(x, 0, inf, False)
    if not isfinite(largest):
        raise ValueError(_NOT_FINITE)
    power = floor(log10(largest))
    if least < (safe := power - most // 3):
        sizes = sizes[sizes > 0]
        least = log10(sizes[sizes.argmin()])  # quicker than `min` on a small array
    if abs(power) <= max(3, most // _FACTORS):
        return NearOne(x, 0, least, least < safe)
    return NearOne(scaled(x, -power), power, least - power, least < safe)


def in_standard_form(x: Array, exponent: Exponent) -> tuple[Array, Exponent]:
    """The same value as `ncon`'s `strip_exponent` gives it."""
    magnitudes = _magnitudes(x, np.shape(exponent))
    power = np.where(magnitudes > -np.inf, np.floor(magnitudes), -exponent).astype(int)
    return scaled(x, -power), exponent + power


def in_full(x: Array, exponent: Exponent) -> Array:
    """`x` times 10**exponent, which must be in the range of its type."""
    limits = np.finfo(dtype := backend_owning(x).dtype_name(x))
    magnitudes = np.ravel(_magnitudes(x, np.shape(exponent)) + exponent)
    for magnitude in magnitudes[magnitudes > -np.inf].tolist():
        if not log10(limits.tiny) <= magnitude < log10(limits.max):
            raise (OverflowError if magnitude > 0 else FloatingPointError)(
                f"the result of approximate is near 1e{magnitude:+.0f}, which is out of the range "
                f"of {dtype}; pass strip_exponent=True to get a mantissa and an exponent, or "
                'give the logarithms of positive weights to ncon with semiring="log"'
            )
    return scaled(x, exponent)


def scaled(x: Array, power: Exponent) -> Array:
    """`x` times 10**power, even if that factor is out of range."""
    xp = backend_owning(entries := entries_of(x))
    most = largest_power(dtype := xp.dtype_name(entries))

    def factor(step: Exponent) -> Array:
        if np.ndim(step):
            return xp.asarray(10.0 ** np.maximum(step, 0), real_dtype(dtype), x)
        return 10.0 ** max(int(step), 0)

    power = np.clip(power, -4 * most, 4 * most)  # further out, the result is the same
    while np.any(power):
        step = np.clip(power, -most, most)
        # Small powers of ten are exact, and their inverses are not.
        x, power = x * factor(step) / factor(-step), power - step
    return x


def _magnitudes(x: Array, shape: tuple[int, ...]) -> np.ndarray:
    """log10 of the largest real or imaginary part, for each exponent of this shape."""
    values = backend_owning(x).to_numpy(x)
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1) if shape else None
    sizes = np.maximum(abs(values.real), abs(values.imag))
    largest = np.max(sizes, axes, initial=0).reshape(shape).astype(float)
    if not np.isfinite(largest).all():
        raise ValueError(_NOT_FINITE)
    with np.errstate(divide="ignore"):
        return np.log10(largest)
