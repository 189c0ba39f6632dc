"""Keeps tensors within the range of their type, by powers of ten that carry no derivative."""

from math import floor, isfinite, log10

from tnad._approximate.sectors import entries_of
from tnad._backends.exponents import largest_power
from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning

_FACTORS = 10  # so many tensors can be multiplied before any is scaled again


def brought_near_one(x: Array) -> tuple[Array, int]:
    """`x` over a power of ten, and that power. Most arrays are near enough as they are."""
    xp = backend_owning(entries := entries_of(x))
    power = 0 if 0 in entries.shape else _power_of(float(abs(xp.stop_gradient(entries)).max()))
    if abs(power) <= 3 or abs(power) <= largest_power(xp.dtype_name(entries)) // _FACTORS:
        return x, 0
    return scaled(x, -power), power


def in_standard_form(x: Array, exponent: int) -> tuple[Array, int]:
    """The same value as `ncon`'s `strip_exponent` gives it."""
    values = backend_owning(x).to_numpy(x)
    largest = float(max(abs(values.real).max(initial=0), abs(values.imag).max(initial=0)))
    power = _power_of(largest) if largest else -exponent
    return scaled(x, -power), exponent + power


def scaled(x: Array, power: int) -> Array:
    """`x` times 10**power, even if that factor is out of range."""
    most = largest_power(backend_owning(entries := entries_of(x)).dtype_name(entries))
    power = max(-4 * most, min(power, 4 * most))  # further out, the result is the same
    while power:
        step = max(-most, min(power, most))
        x, power = x * 10.0**step if step > 0 else x / 10.0**-step, power - step
    return x


def _power_of(largest: float) -> int:
    if not isfinite(largest):
        raise ValueError("approximate needs finite entries, but there is NaN or inf in a tensor")
    return floor(log10(largest)) if largest else 0
