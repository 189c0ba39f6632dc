"""Scales, and a value's factors as logarithms, which are complex so as to keep their signs."""

import math

import numpy as np

import tnad.numpy as tnp
from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._program.types import BLAS_DTYPES
from tnad._transforms.arguments import widest_real

_LEAST = {name: float(np.finfo(name).tiny) for name in BLAS_DTYPES}
_TINY = {name: float(np.finfo(name).tiny / np.finfo(name).eps) for name in BLAS_DTYPES}


def tiny(x: Array) -> float:
    """The size below which underflow may have changed a number of this type."""
    return _TINY[backend_owning(x).dtype_name(x)]


def floored(x: Array) -> Array:
    """An entry that has underflowed stays as a bound, so that it can grow again.

    If it then matters, the overlap is tiny where it was raised, and that is refused.
    """
    return x + _LEAST[backend_owning(x).dtype_name(x)]


def unless_tiny(x: Array) -> Array:
    return tnp.where(abs(x) > tiny(x), x, math.nan)


def largest(x: Array, axes: tuple[int, ...]) -> Array:
    """A constant to divide by: the largest entry along these axes, or 1 if all are zero."""
    found = tnp.max(abs(backend_owning(x).stop_gradient(x)), axes, keepdims=True)
    return found + (found == 0)


def logarithm(x: Array) -> Array:
    """In the widest type, as thousands are added up."""
    is_wide = widest_real(backend_owning(x), x) == "float64"
    return tnp.log(tnp.astype(x, "complex128" if is_wide else "complex64"))


def log_of_stripped(mantissa: Array, exponent: Array) -> Array:
    found = logarithm(unless_tiny(mantissa))
    return found + tnp.astype(exponent, found.dtype) * math.log(10)
