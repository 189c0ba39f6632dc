"""Arrays that stand for themselves times a power of ten. Each method may overwrite its arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from math import floor, isfinite, log10
from typing import Any

from tnad._backends.operation import Array

_LARGEST_POWERS = {"float16": 4, "bfloat16": 37, "float32": 37, "complex64": 37}
_ZERO = -(2.0**40)  # the exponent of zeros: unlike -inf, it can be subtracted from itself


def largest_power(dtype: str) -> int:
    """Of ten, such that it and its inverse are normal numbers of this type."""
    return _LARGEST_POWERS.get(dtype, 307)


class Exponents(ABC):
    maximum: Callable[[Any, Any], Any]

    @abstractmethod
    def magnitude(self, x: Array) -> Any:
        """The exponent of the largest entry. It is 0 if that is infinite or NaN."""

    @abstractmethod
    def scaled(self, x: Array, power: Any) -> Array:
        """`x` times 10**power, even if that factor is out of its type's range."""

    def stripped(self, x: Array, *factors: Any) -> tuple[Array, Any]:
        """`x` brought near 1, and its exponent."""
        found, exponent = self.magnitude(x), _or_none(sum(factors))  # 0 × inf gave NaN, which stays
        is_zero = found == _ZERO
        power = self.worth_stripping(x, _or_none(found))
        return self.scaled(x, -power), (exponent + power) * (found != _ZERO) + found * is_zero

    def worth_stripping(self, x: Array, power: Any) -> Any:
        return power

    def levelled(
        self, total: Array, x: Array, of_total: Any, of_x: Any
    ) -> tuple[Array, Array, Any]:
        """A sum and a term with one exponent, and that."""
        larger = self.maximum(of_total, of_x)
        return self.scaled(total, of_total - larger), self.scaled(x, of_x - larger), larger

    def aligned(self, xs: Sequence[Array], own: Sequence[Any], common: Any = None) -> Any:
        """The arrays with the common exponent, and that: by default the largest entry's."""
        if common is None:
            sizes = [self.magnitude(x) + e for x, e in zip(xs, own, strict=True)]
            common = _or_none(reduce(self.maximum, sizes))
        return *(self.scaled(x, e - common) for x, e in zip(xs, own, strict=True)), common


def _or_none(exponent: Any) -> Any:
    """That of zeros becomes 0."""
    return exponent * (exponent > _ZERO / 2)


class HostExponents(Exponents):
    """Python floats, which let most arrays be left as they are."""

    maximum = staticmethod(max)

    def __init__(self, largest: Callable[[Array], float], dtype_name: Callable[[Array], str]):
        self.largest, self.dtype_name = largest, dtype_name

    def magnitude(self, x: Array) -> float:
        largest = self.largest(x)
        return _ZERO if largest == 0 else floor(log10(largest)) if isfinite(largest) else 0

    def worth_stripping(self, x: Array, power: float) -> float:
        return power if abs(power) > largest_power(self.dtype_name(x)) // 8 else 0

    def scaled(self, x: Array, power: Any) -> Array:
        if not (power := float(power)) or power < _ZERO / 2:  # zeros stay as they are
            return x
        most = largest_power(self.dtype_name(x))
        power = max(-3 * most - 9, min(power, 3 * most + 9))  # further out, the result is the same
        while power:
            step = max(-most, min(power, most))
            if step > 0:
                x *= 10.0**step
            else:
                x /= 10.0**-step  # small powers of ten are exact, and their inverses are not
            power -= step
        return x


class ArrayExponents(Exponents):
    """Arrays with no axes, for code that is traced or must not wait for its device."""

    def __init__(self, backend: Any, dtype: str, largest: Callable, apart: Callable) -> None:
        """`apart` keeps a compiler from multiplying two factors together, which may overflow."""
        self.xp, self.dtype, self.apart, self.maximum = backend, dtype, apart, backend.maximum
        self.largest = largest

    def magnitude(self, x: Array) -> Array:
        xp, largest = self.xp, self.largest(x)
        found = xp.astype(xp.floor(xp.log10(largest)), self.dtype)
        return xp.where(largest == 0, _ZERO, xp.where(xp.isfinite(found), found, 0))

    def scaled(self, x: Array, power: Array) -> Array:
        xp, most = self.xp, largest_power(self.xp.dtype_name(x))
        first = xp.clip(power, -most, most)
        for step in (first, xp.clip(power - first, -most, most)):
            x *= xp.astype(10.0**step, xp.real(x).dtype)
            x = self.apart(x)
        return x
