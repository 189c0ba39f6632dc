"""Reading and writing entries by index, without mutation."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tnad._backends.autodiff import autodiff_for
from tnad._backends.protocol import Array, Backend
from tnad._backends.selection import backend_for
from tnad._transforms.arguments import cast


def checked_indices(backend: Backend, indices: Any, a: Array, axis: int) -> Array:
    """Non-negative indices into an axis of `a`, refused if they are known to be out of range."""
    # Checked before conversion, as constants lose their values inside jax's `jit`.
    is_constant = backend_for([indices], "auto").name == "numpy"
    home = backend_for([], "numpy") if is_constant else backend
    indices, size = home.asarray(indices), a.shape[axis]
    if math.prod(indices.shape) and "int" not in home.dtype_name(indices):
        raise TypeError(f"indices must be integers, not {home.dtype_name(indices)}")
    known = autodiff_for(home).known_value(indices)
    if known is not None and (outside := known[(known < -size) | (known >= size)]).size:
        raise IndexError(f"index {outside[0]} is out of range for axis {axis}, of size {size}")
    indices = cast(home, indices, "int64")
    return backend.asarray(indices + size * (indices < 0), like=a)


def gather(a: Any, indices: Any, axis: int = 0) -> Array:
    """The slices of `a` at `indices` along an axis, as `numpy.take` gives them."""
    backend = backend_for([a, indices])
    a = backend.asarray(a)
    axis = normalize_axis_index(axis, a.ndim)
    return a[(*[slice(None)] * axis, checked_indices(backend, indices, a, axis))]
