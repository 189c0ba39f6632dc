"""Arrays that stand for themselves times a power of ten. Zero has the exponent -inf."""

from math import floor, inf, isfinite, log10

from tnad._backends.protocol import Array
from tnad._execution.sliced.kernels import Kernels

_LARGEST_POWERS = {"float16": 4, "bfloat16": 37, "float32": 37, "complex64": 37}


def largest_power(dtype: str) -> int:
    """Of ten, such that it and its inverse are normal numbers of this type."""
    return _LARGEST_POWERS.get(dtype, 307)


def magnitude(kernels: Kernels, x: Array) -> float:
    """The exponent of the largest entry, or 0 if that is infinite or NaN."""
    largest = kernels.largest(x)
    return -inf if largest == 0 else floor(log10(largest)) if isfinite(largest) else 0


def scale(kernels: Kernels, x: Array, power: float) -> None:
    """Multiplies `x` by 10**power in place, even if that factor is out of its type's range."""
    most = largest_power(kernels.dtype)
    power = max(-3 * most - 9, min(power, 3 * most + 9))  # further out, the result is the same
    while power:
        step = max(-most, min(power, most))
        if step > 0:
            x *= 10.0**step
        else:
            x /= 10.0**-step  # small powers of ten are exact, and their inverses are not
        power -= step


def strip(kernels: Kernels, x: Array, exponent: float) -> float:
    """Brings `x` near 1 if it has strayed far, and gives its new exponent."""
    found = magnitude(kernels, x)
    if found == -inf:
        return found
    if exponent == -inf:  # 0 × inf gave NaN, which must not vanish
        return 0
    if abs(found) <= largest_power(kernels.dtype) // 8:
        return exponent
    scale(kernels, x, -found)
    return exponent + found


class Sum:
    """A running sum. `view` is the part of `array` that is added to."""

    def __init__(self, kernels: Kernels, array: Array, view: Array) -> None:
        self.kernels, self.array, self.view = kernels, array, view
        self.exponent = -inf

    def add(self, index: tuple, x: Array, exponent: float) -> None:
        """Adds to `view[index]`, and may overwrite `x`."""
        if exponent == -inf:
            return
        if exponent < self.exponent:
            scale(self.kernels, x, exponent - self.exponent)
        elif exponent > self.exponent:
            self.move_to(exponent)
        self.kernels.add(x, self.view[index])

    def move_to(self, exponent: float) -> None:
        if self.exponent != -inf:
            scale(self.kernels, self.array, self.exponent - exponent)
        self.exponent = exponent
