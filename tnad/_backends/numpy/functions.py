"""The functions whose rules in autograd are missing or wrong."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp, defvjp, primitive
from autograd.tracer import getval, isbox

from tnad._backends.numpy import primitives
from tnad._backends.operation import Array


def astype(x: Array, dtype: Any) -> Array:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype.kind == "b":
        return getval(x).astype(bool)
    return primitives.cast(x if dtype.kind in "fc" else getval(x), dtype)


@primitive
def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(x, shape)


def _sum_to(g: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (anp.ndim(g) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(anp.shape(g)) if size != padded[axis])
    return anp.reshape(anp.sum(g, axis=axes), shape) if axes else anp.reshape(g, shape)


defvjp(broadcast_to, lambda _, x, shape: lambda g: _sum_to(g, anp.shape(x)))
defjvp(broadcast_to, "same")


@primitive
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


defvjp(
    where,
    lambda _, c, x, y: lambda g: _sum_to(where(c, g, 0), anp.shape(x)),
    lambda _, c, x, y: lambda g: _sum_to(where(c, 0, g), anp.shape(y)),
    argnums=(1, 2),
)
defjvp(
    where,
    lambda t, out, c, x, y: broadcast_to(where(c, t, 0), out.shape),
    lambda t, out, c, x, y: broadcast_to(where(c, 0, t), out.shape),
    argnums=(1, 2),
)


# autograd adds 1 to the result, which has rounded the slope away in the tail.
expm1 = primitive(np.expm1)
defvjp(expm1, lambda _, x: lambda g: g * anp.exp(x))
defjvp(expm1, lambda t, _, x: t * anp.exp(x))


def prod(x: Array, axis: int) -> Array:
    if not isbox(x) or x.shape[axis] == 0:
        return np.prod(getval(x), axis)
    # autograd's rule divides by the entries, which may be zero.
    x = anp.moveaxis(x, axis, 0)
    while len(x) > 1:
        half = len(x) // 2
        x = anp.concatenate([x[:half] * x[half : 2 * half], x[2 * half :]])
    return x[0]


@primitive
def cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis)


defvjp(cumsum, lambda _, x, axis: lambda g: flip(cumsum(flip(g, (axis,)), axis), (axis,)))
defjvp(cumsum, "same")


def flip(x: Array, axes: tuple[int, ...]) -> Array:
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


def stack(xs: list[Array]) -> Array:
    dtype = np.result_type(*{x.dtype for x in xs})
    return anp.stack([astype(x, dtype) for x in xs])


def unstack(x: Array) -> list[Array]:
    return [x[i] for i in range(x.shape[0])]


def argsort(x: Array, axis: int) -> Array:
    return np.argsort(getval(x), axis, stable=True)


def copy(x: Array) -> Array:
    return primitives.cast(primitives.copy(x), x.dtype)  # an array, even with no axes


@primitive
def add_at(a: Array, index: Array, values: Array) -> Array:
    result = np.array(a)
    np.add.at(result, index, values)
    return result


defvjp(add_at, lambda *_: lambda g: g, lambda _, a, index, v: lambda g: g[index], argnums=(0, 2))
defjvp(
    add_at,
    lambda t, *_: t,
    lambda t, out, a, index, v: add_at(np.zeros(out.shape, out.dtype), index, t),
    argnums=(0, 2),
)


def last_occurrences(indices: Array, size: int) -> Array:
    """For each number below `size`, its last position in `indices`, or -1."""
    found = np.full(size, -1)
    np.maximum.at(found, indices, np.arange(len(indices)))
    return found


def overwrite(buffer: Array, index: Any, value: Array) -> Array:
    """`buffer` with an entry set, in place if the library allows it. It has no derivative."""
    buffer[index] = value
    return buffer
