"""Reshaping, joining and rearranging."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, first_array
from tnad.numpy._creation import astype
from tnad.numpy._dispatch import Axes, Shape, axes_of, call, operand, promoted, shape_tuple
from tnad.numpy._elementwise import where


def shape(a: Any) -> tuple[int, ...]:
    """The sizes of the axes."""
    return tuple(operand(a)[1].shape)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    """The number of entries, in all or along one axis."""
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


def reshape(a: Any, shape: Shape) -> Array:
    """The same entries, in C order, in another shape."""
    backend, a = operand(a)
    return call(backend, "reshape", a, shape_tuple(shape))


def ravel(a: Any) -> Array:
    """The entries as a vector."""
    return reshape(a, size(a))


def transpose(a: Any, axes: Axes = None) -> Array:
    """The axes in the given order, or reversed."""
    backend, a = operand(a)
    order = axes_of(axes, a.ndim)
    return call(backend, "transpose", a, order[::-1] if axes is None else order)


def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    """Two axes exchanged."""
    order = list(range(ndim(a)))
    i, j = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


def moveaxis(a: Any, source: Shape, destination: Shape) -> Array:
    """Some axes moved, with the others left in order."""
    count = ndim(a)
    moved = dict(zip(axes_of(destination, count), axes_of(source, count), strict=True))
    others = (axis for axis in range(count) if axis not in moved.values())
    return transpose(a, [moved[i] if i in moved else next(others) for i in range(count)])


def _stand_in(a: Any) -> np.ndarray:
    return np.broadcast_to(False, shape(a))


def expand_dims(a: Any, axis: Shape) -> Array:
    """Axes of size 1 inserted."""
    return reshape(a, np.expand_dims(_stand_in(a), shape_tuple(axis)).shape)


def squeeze(a: Any, axis: Axes = None) -> Array:
    """Axes of size 1 removed."""
    return reshape(a, np.squeeze(_stand_in(a), axis if axis is None else shape_tuple(axis)).shape)


def broadcast_to(array: Any, shape: Shape) -> Array:
    """`array` repeated to fill a shape."""
    backend, array = operand(array)
    return call(backend, "broadcast_to", array, shape_tuple(shape))


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Array:
    """Arrays joined along an axis that they have."""
    if len(arrays) == 0:
        raise ValueError("need at least one array to join")
    backend, parts = promoted([ravel(a) for a in arrays] if axis is None else list(arrays))
    return call(backend, "concatenate", parts, normalize_axis_index(axis or 0, parts[0].ndim))


def stack(arrays: Sequence[Any], axis: int = 0) -> Array:
    """Arrays of one shape joined along a new axis."""
    if len(shapes := {shape(a) for a in arrays}) > 1:
        raise ValueError(f"arrays to stack must have one shape, but they have {sorted(shapes)}")
    if shapes == {()}:  # a scalar on the CPU can join a device's only while it has no axes
        backend, like = backend_for(arrays), first_array(arrays)
        arrays = [backend.asarray(a, like=like) for a in arrays]
    return concatenate([expand_dims(a, axis) for a in arrays], axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis. For `list(x)`, jax's gradient would compile each on its own."""
    backend, x = operand(x)
    return tuple(call(backend, "unstack", moveaxis(x, axis, 0)))


def flip(m: Any, axis: Axes = None) -> Array:
    """The entries reversed along some axes, or all."""
    backend, m = operand(m)
    return call(backend, "flip", m, axes_of(axis, m.ndim))


def roll(a: Any, shift: Shape, axis: Axes = None) -> Array:
    """The entries shifted cyclically."""
    a = operand(a)[1]
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    for steps, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, a.ndim)
        cut = int(-steps % (a.shape[along] or 1))
        before = (slice(None),) * along
        a = concatenate([a[(*before, slice(cut, None))], a[(*before, slice(cut))]], along)
    return a


def tile(A: Any, reps: Shape) -> Array:
    """`A` repeated whole along each axis."""
    sizes, counts = shape(A), shape_tuple(reps)
    sizes = (1,) * (len(counts) - len(sizes)) + sizes
    pairs = list(zip((1,) * (len(sizes) - len(counts)) + counts, sizes, strict=True))
    spaced = reshape(A, [n for _, size in pairs for n in (1, size)])
    spread = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return reshape(spread, [count * size for count, size in pairs])


def pad(array: Any, pad_width: Any, *, constant_values: Any = 0) -> Array:
    """`array` with a constant added before and after it along each axis."""
    backend, array = operand(array)
    value = astype(backend.asarray(constant_values, like=array), array.dtype)
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if min(widths) < 0:
            raise ValueError(f"pad_width cannot be negative, but it is {pad_width}")
        sizes = tuple(array.shape)
        left, right = (broadcast_to(value, (*sizes[:axis], n, *sizes[axis + 1 :])) for n in widths)
        array = concatenate([left, array, right], axis)
    return array


def tril(m: Any, k: int = 0) -> Array:
    """The entries on and below the k-th diagonal of the last two axes, with zeros elsewhere."""
    return where(np.tril(np.ones(shape(m)[-2:], bool), k), m, False)


def triu(m: Any, k: int = 0) -> Array:
    """The entries on and above the k-th diagonal of the last two axes, with zeros elsewhere."""
    return where(np.triu(np.ones(shape(m)[-2:], bool), k), m, False)
