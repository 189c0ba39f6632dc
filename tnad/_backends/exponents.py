"""Arrays with a decimal exponent: x stands for x · 10**e. Each method may overwrite its arrays.

One exponent serves a whole array, so its smallest entries may underflow, and they may matter later.
Each array therefore also has a bound on how small the terms of its entries are. If that leaves the
range of floats, the pass ends with an exponent of NaN, and `_run/stripping.py` runs it again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from math import floor, inf, isfinite, log10, nan
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Scalar
from tnad._program.types import real_dtype

_LARGEST_POWERS = {"float16": 4, "bfloat16": 37, "float32": 37, "complex64": 37}
_LOWEST_POWERS = {"float16": -4, "bfloat16": -35, "float32": -31, "complex64": -31}
_ZERO = -(2.0**40)  # the exponent of zeros: unlike -inf, it can be subtracted from itself
_CHUNK = 1 << 14  # entries that are measured at a time, within a core's cache


def largest_power(dtype: str) -> int:
    """The largest n for which 10**n and 10**-n are normal numbers of this type."""
    return _LARGEST_POWERS.get(dtype, 307)


def lowest_power(dtype: str) -> int:
    """The n such that a sum of terms above 10**n loses less to underflow than to rounding."""
    return _LOWEST_POWERS.get(dtype, -291)


class Scale(NamedTuple):
    exponent: Scalar
    # No term of an entry, apart from zeros, is worth less than 10**least. -inf after an underflow.
    least: Scalar


class Exponents(ABC):
    """The arithmetic of exponents, for a pass that works in this type."""

    maximum: Callable[[Scalar, Scalar], Scalar]
    minimum: Callable[[Scalar, Scalar], Scalar]
    where: Callable[[Scalar, Scalar, Scalar], Scalar]

    def __init__(self, dtype: str) -> None:
        self.lowest = lowest_power(dtype)

    @abstractmethod
    def magnitude(self, x: Array) -> Scalar:
        """The exponent of the largest entry. It is 0 if that is infinite or NaN."""

    @abstractmethod
    def scaled(self, x: Array, power: Scalar) -> Array:
        """`x` times 10**power, even if that factor is out of its type's range."""

    @abstractmethod
    def stripped(self, x: Array, *factors: Scale) -> tuple[Array, Scale]:
        """`x` brought near 1, and its scale. An overflow counts as an underflow does."""

    def outcome(self) -> Scalar:
        """NaN for an underflow that the exponents do not show."""
        return 0

    def checked(self, exponent: Scalar, least: Scalar) -> Scale:
        return Scale(exponent, self.where(least - exponent < self.lowest, -inf, least))

    def of_sum(self, a: Scale, b: Scale) -> Scale:
        return self.checked(self.maximum(a.exponent, b.exponent), self.minimum(a.least, b.least))

    def levelled(
        self, total: Array, x: Array, of_total: Scale, of_x: Scale
    ) -> tuple[Array, Array, Scale]:
        """A sum and a new term, brought to a common scale, and that scale."""
        common = self.of_sum(of_total, of_x)
        total = self.scaled(total, of_total.exponent - common.exponent)
        return total, self.scaled(x, of_x.exponent - common.exponent), common

    def aligned(self, xs: Sequence[Array], own: Sequence[Scale], common: Scalar = None) -> tuple:
        """The arrays at a common exponent, and that exponent: by default the largest entry's."""
        pairs = [(x, scale.exponent) for x, scale in zip(xs, own, strict=True)]
        least = reduce(self.minimum, [scale.least for scale in own])
        if common is None:
            common = _or_none(reduce(self.maximum, [self.magnitude(x) + e for x, e in pairs]))
            if len(xs) == 1:  # it may be a batch, whose small entries count
                least = self.checked(common, least).least
        found = [self.scaled(x, e - common) for x, e in pairs]
        return *found, self.where(least == -inf, nan, common)


def _or_none(exponent: Scalar) -> Scalar:
    """The exponent, or 0 if it is that of an array of zeros."""
    return exponent * (exponent > _ZERO / 2)


class HostExponents(Exponents):
    """Exponents that are Python floats, so that most arrays need no rescaling."""

    maximum, minimum = staticmethod(max), staticmethod(min)
    where = staticmethod(lambda condition, a, b: a if condition else b)

    def __init__(
        self,
        dtype: str,
        largest: Callable[[Array], float],
        extremes: Callable[[Array], tuple[float, float]],
        dtype_name: Callable[[Array], str],
    ) -> None:
        super().__init__(dtype)
        self.largest, self.extremes, self.dtype_name = largest, extremes, dtype_name
        self.slack = largest_power(dtype) // 8

    def magnitude(self, x: Array) -> float:
        largest = self.largest(x)
        return _ZERO if largest == 0 else floor(log10(largest)) if isfinite(largest) else 0

    def stripped(self, x: Array, *factors: Scale) -> tuple[Array, Scale]:
        exponent = least = 0.0
        for factor in factors:
            exponent, least = exponent + factor.exponent, least + factor.least
        is_lost = least - exponent < self.lowest
        exponent = _or_none(exponent)  # 0 × inf gave NaN, which stays
        # The factors' bound will do, until it is too loose for the next product.
        if is_lost or (factors and least - exponent > self.lowest / 2):
            largest = self.largest(x)
        else:
            smallest, largest = self.extremes(x)
            least = exponent + log10(smallest) if largest > 0 else least
        if is_lost or not isfinite(largest):
            least = -inf
        if largest == 0:
            return x, Scale(_ZERO, -inf if is_lost else -_ZERO)
        power = floor(log10(largest)) if isfinite(largest) else 0
        if abs(power) > self.slack:
            x, exponent = self.scaled(x, -power), exponent + power
        return x, self.checked(exponent, least)

    def scaled(self, x: Array, power: Scalar) -> Array:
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


def extremes(x: np.ndarray) -> tuple[float, float]:
    """The smallest magnitude of an entry apart from zeros, and the largest."""
    x = x.reshape(-1)
    if len(x) > _CHUNK:
        found = np.array([extremes(x[i : i + _CHUNK]) for i in range(0, len(x), _CHUNK)])
        return float(found[:, 0].min()), float(found[:, 1].max())
    sizes = np.abs(x)
    smallest, largest = sizes.item(sizes.argmin()), sizes.item(sizes.argmax())
    if smallest == 0:  # sizes are ordered as their bits are, and 0 - 1 wraps to the top
        sizes = sizes.astype(float) if sizes.itemsize > 8 else sizes
        smallest = sizes.item((sizes.view(f"u{sizes.itemsize}") - 1).argmin()) or inf
    return smallest, largest


class ArrayExponents(Exponents):
    """Exponents that are arrays, for code that is traced or must not wait for its device."""

    def __init__(self, dtype: str, backend: Any, exponent_dtype: str, extremes: Callable) -> None:
        super().__init__(dtype)
        self.xp, self.exponent_dtype, self.extremes = backend, exponent_dtype, extremes
        self.maximum, self.minimum, self.where = backend.maximum, backend.minimum, backend.where

    def magnitude(self, x: Array) -> Array:
        largest = self.extremes(x)[1]
        return self.where(largest == 0, _ZERO, power_of(self.xp, largest, self.exponent_dtype))

    def stripped(self, x: Array, *factors: Scale) -> tuple[Array, Scale]:
        xp, (smallest, largest) = self.xp, self.extremes(x)
        exponent, is_lost = 0, ~xp.isfinite(largest)
        if factors:
            exponent, least = (reduce(xp.add, parts) for parts in zip(*factors, strict=True))
            is_lost = is_lost | (least - exponent < self.lowest)
        exponent = _or_none(exponent)  # 0 × inf gave NaN, which stays
        least = exponent + xp.astype(xp.log10(smallest), self.exponent_dtype)
        least = xp.where(is_lost, -inf, xp.clip(least, _ZERO, -_ZERO))
        power = power_of(xp, largest, self.exponent_dtype)
        exponent = xp.where(largest == 0, _ZERO, exponent + power)
        return self.scaled(x, -power), self.checked(exponent, least)

    def scaled(self, x: Array, power: Array) -> Array:
        return times_power(self.xp, x, power)


class UnrolledExponents(ArrayExponents):
    """For a program that is compiled step by step, where long chains of scalars would take minutes.

    It lists the arrays' sizes, and adds and tests them all at the end. So a scale holds places in
    that list: of all the arrays that went into this one, and its own.
    """

    def __init__(self, dtype: str, backend: Any, extremes: Callable) -> None:
        super().__init__(dtype, backend, real_dtype(dtype), extremes)
        self.most, self.sizes, self.pairs = largest_power(dtype), list[Array](), list[list[int]]()

    def stripped(self, x: Array, *factors: Scale) -> tuple[Array, Scale]:
        xp, (smallest, largest), place = self.xp, self.extremes(x), len(self.sizes) // 2
        power = xp.clip(power_of(xp, largest, self.exponent_dtype), -self.most, self.most)
        self.sizes += [smallest[None], power[None]]
        self.pairs += [[each.least for each in factors]] * bool(factors)
        places = np.concatenate([[place], *(each.exponent for each in factors)])
        return x * 10.0**-power, Scale(places, place)

    @cached_property
    def table(self) -> Array:
        return self.xp.concatenate(self.sizes, 0).reshape(-1, 2).T

    def aligned(self, xs: Sequence[Array], own: Sequence[Scale], common: Scalar = None) -> tuple:
        (x,), exponent = xs, self.table[1][own[0].exponent].sum()
        if common is not None:
            return self.scaled(x, exponent - common), common
        return x, self.where((x != 0).any(), exponent, 0)

    def outcome(self) -> Array:
        least = self.xp.log10(self.table[0]) - self.table[1]
        a, b = np.array(self.pairs, int).reshape(-1, 2).T
        is_lost = (least < self.lowest).any() | (least[a] + least[b] < self.lowest).any()
        return self.where(is_lost, nan, 0)


def power_of(xp: Any, sizes: Array, dtype: str) -> Array:
    """The exponent of each size. It is 0 for zeros, infinities and NaN."""
    found = xp.astype(xp.floor(xp.log10(sizes)), dtype)
    return xp.where(xp.isfinite(found), found, 0)


def times_power(xp: Any, x: Array, power: Array) -> Array:
    """`x` times 10**power, in two steps, as that factor may be out of its type's range."""
    most = largest_power(xp.dtype_name(x))
    first = xp.clip(power, -most, most)
    for step in (first, xp.clip(power - first, -most, most)):
        x *= xp.astype(10.0**step, xp.real(x).dtype)
        x = xp.apart(x)
    return x
