"""Reductions, sorting and searching."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tnad._backends.operation import Array
from tnad._backends.selection import backend_for
from tnad.numpy._creation import asarray
from tnad.numpy._dispatch import Axes, axes_of, call, operand, promoted
from tnad.numpy._elementwise import imag, iscomplexobj, real, sqrt
from tnad.numpy._indexing import checked_indices
from tnad.numpy._shapes import expand_dims, moveaxis, ndim, ravel, reshape, shape


def _reduce(name: str, a: Any, axis: Axes, keepdims: bool) -> Array:
    backend, a = operand(a)
    return call(backend, name, a, axis=axes_of(axis, a.ndim), keepdims=keepdims)


def _along(name: str, a: Any, axis: int | None) -> Array:
    backend, a = operand(ravel(a) if axis is None else a)
    return call(backend, name, a, normalize_axis_index(axis or 0, a.ndim))


def _count(a: Any, axis: Axes) -> int:
    return math.prod(shape(a)[i] for i in axes_of(axis, ndim(a)))


def _in_single_at_least(f: Callable[[Array], Array], a: Any) -> Array:
    """`f(a)`, for an `f` that adds up. In half precision, a running sum of ones stops at 2,048."""
    backend, a = operand(a)
    if (dtype := backend.dtype_name(a)) not in ("float16", "bfloat16"):
        return f(a)
    return backend.astype(f(backend.astype(a, "float32")), dtype)


def sum(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum over some axes, or all."""
    a = a if dtype is None else asarray(a, dtype)
    return _in_single_at_least(lambda x: _reduce("sum", x, axis, keepdims), a)


def prod(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product over some axes, or all."""
    axes = axes_of(axis, ndim(a))
    moved = moveaxis(asarray(a, dtype), axes, range(len(axes)))
    result = _along("prod", reshape(moved, (_count(a, axis), *moved.shape[len(axes) :])), 0)
    return expand_dims(result, axes) if keepdims else result


def mean(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The average over some axes, or all."""
    (a,) = promoted([asarray(a, dtype)], inexact=True)[1]
    return _in_single_at_least(lambda x: sum(x, axis, keepdims=keepdims) / _count(x, axis), a)


def var(a: Any, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    """The variance over some axes, or all."""

    def variance(x: Array) -> Array:
        squares = squared_magnitude(x - mean(x, axis, keepdims=True))
        return sum(squares, axis, keepdims=keepdims) / (_count(x, axis) - ddof)

    return _in_single_at_least(variance, a)


def std(a: Any, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    """The standard deviation over some axes, or all."""
    return sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def squared_magnitude(x: Array) -> Array:
    """|x|², which unlike `abs(x) ** 2` has its second derivative at zero."""
    return real(x) ** 2 + imag(x) ** 2 if iscomplexobj(x) else x * x


def max(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest entry. Tied entries share its gradient."""
    return _reduce("max", a, axis, keepdims)


def min(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest entry. Tied entries share its gradient."""
    return _reduce("min", a, axis, keepdims)


def all(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether every entry is true."""
    return _reduce("all", a, axis, keepdims)


def any(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some entry is true."""
    return _reduce("any", a, axis, keepdims)


def cumsum(a: Any, axis: int | None = None) -> Array:
    """Running sums."""
    return _in_single_at_least(lambda x: _along("cumsum", x, axis), a)


def argmax(a: Any, axis: int | None = None) -> Array:
    """The position of the first largest entry."""
    return _along("argmax", a, axis)


def argmin(a: Any, axis: int | None = None) -> Array:
    """The position of the first smallest entry."""
    return _along("argmin", a, axis)


def argsort(a: Any, axis: int | None = -1) -> Array:
    """The positions that sort `a`. Tied entries keep their order."""
    return _along("argsort", a, axis)


def sort(a: Any, axis: int | None = -1) -> Array:
    """The entries in rising order."""
    return take_along_axis(a, argsort(a, axis), axis)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    """The entries that `indices`, which has as many axes as `arr`, picks along one axis."""
    backend = backend_for([arr, indices])
    arr = backend.asarray(ravel(arr) if axis is None else arr)
    if ndim(indices) != arr.ndim:
        raise ValueError(f"indices must have {arr.ndim} axes, like arr, not {ndim(indices)}")
    along = normalize_axis_index(axis or 0, arr.ndim)
    index = [backend.asarray(i, like=arr) for i in np.indices(arr.shape, sparse=True)]
    arr, index[along] = checked_indices(backend, indices, arr, along)
    return arr[tuple(index)]
