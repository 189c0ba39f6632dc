"""Converting operands, and calling the backend's function on them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tnad._backends.backend import Backend
from tnad._backends.host import common_dtype
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, first_array

Axes = int | Sequence[int] | None
Shape = int | Sequence[int]


def call(backend: Backend, name: str, *args: Any, **kwargs: Any) -> Array:
    return backend.function(name)(*args, **kwargs)


def operand(x: Any) -> tuple[Backend, Array]:
    backend = backend_for([x])
    return backend, backend.asarray(x)


def promoted(xs: Sequence[Any], inexact: bool = False) -> tuple[Backend, list[Array]]:
    """The operands on one backend and in one type, by numpy's rules: Python numbers are weak."""
    backend = backend_for(xs)
    if all(map(backend.is_differentiable, xs)) and len({x.dtype for x in xs}) == 1:
        return backend, list(xs)
    like = first_array(xs)
    arrays = [backend.asarray(x, like=like) for x in xs]
    names = [backend.dtype_name(x) for x in arrays]
    kinds = [backend.number_type(x) or name for x, name in zip(xs, names, strict=True)]
    dtype = common_dtype(frozenset([*kinds, *[float] * inexact]))
    pairs = zip(arrays, names, strict=True)
    return backend, [x if name == dtype else call(backend, "astype", x, dtype) for x, name in pairs]


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Non-negative axes. None stands for all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def shape_tuple(shape: Shape) -> tuple[int, ...]:
    sizes: Any = shape if isinstance(shape, Sequence) or np.ndim(shape) else [shape]
    return tuple(map(operator.index, sizes))
