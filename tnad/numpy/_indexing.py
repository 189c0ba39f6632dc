"""Reading and writing entries by index, without mutation."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, first_array
from tnad._backends.torch.compiling import compiled_whole
from tnad._config import config
from tnad.numpy._dispatch import call, promoted
from tnad.numpy._elementwise import where
from tnad.numpy._shapes import broadcast_to, moveaxis, ravel, reshape


def checked_indices(backend: Backend, indices: Any, a: Array, axis: int) -> tuple[Array, Array]:
    """`a`, and non-negative indices into an axis of it, refused if they are out of range."""
    # Checked before conversion, as constants lose their values inside jax's `jit`.
    home = backend_for([indices], "auto")
    with config(device=None):
        indices, size = home.asarray(indices), a.shape[axis]
    if math.prod(indices.shape) and "int" not in home.dtype_name(indices):
        raise TypeError(f"indices must be integers, not {home.dtype_name(indices)}")
    known = home.known_value(indices, whole_batch=True)
    if known is not None and (outside := known[(known < -size) | (known >= size)]).size:
        raise IndexError(f"index {outside[0]} is out of range for axis {axis}, of size {size}")
    indices = call(home, "astype", indices, "int64")
    if known is None:

        def refuse(_: int) -> None:
            raise IndexError(f"an index is out of range for axis {axis}, of size {size}")

        # Where compiled code cannot raise it gives NaN, which indices cannot hold.
        a = home.raise_if(a, (indices < -size) | (indices >= size), refuse)
    return a, backend.asarray(indices + size * (indices < 0), like=a)


@compiled_whole
def gather(a: Any, indices: Any, axis: int = 0) -> Array:
    """The slices of `a` at some positions along an axis, as `numpy.take` gives them.

    Args:
        a: An array.
        indices: Integers, in an array of any shape. Negative ones count from the end. They
            carry no gradient.
        axis: The axis that they index. The axes of `indices` take its place.

    Raises:
        IndexError: If an index is out of range.
    """
    backend = backend_for([a, indices])
    a = backend.asarray(a, like=first_array([indices]))
    axis = normalize_axis_index(axis, a.ndim)
    a, positions = checked_indices(backend, indices, a, axis)
    taken = a[(*[slice(None)] * axis, reshape(positions, math.prod(positions.shape)))]
    return reshape(taken, (*a.shape[:axis], *positions.shape, *a.shape[axis + 1 :]))


@compiled_whole
def scatter(a: Any, indices: Any, values: Any, axis: int = 0, mode: str = "set") -> Array:
    """A copy of `a` with `values` written at some positions along an axis.

    Args:
        a: An array, which is not changed.
        indices: As in `gather`.
        values: A scalar, or an array of the shape that `gather` would give. Axes of size 1 may
            be added or left out.
        axis: The axis that `indices` index.
        mode: "set", where the last of repeated indices wins, or "add", where all are summed.
    """
    if mode not in ("set", "add"):
        raise ValueError(f"mode must be 'set' or 'add', not {mode!r}")
    backend = backend_for([a, indices, values])
    like = first_array([indices, a, values])
    a, values = (backend.asarray(x, like=like) for x in promoted([a, values])[1])
    axis = normalize_axis_index(axis, a.ndim)
    a, positions = checked_indices(backend, indices, a, axis)
    before, after = tuple(a.shape[:axis]), tuple(a.shape[axis + 1 :])
    values = _in_shape(values, (*before, *positions.shape, *after))
    positions = ravel(positions)
    count = positions.shape[0]
    rows, new_rows = (
        moveaxis(a, axis, 0),
        moveaxis(reshape(values, (*before, count, *after)), axis, 0),
    )
    if mode == "add" or count == 0:
        return moveaxis(call(backend, "add_at", rows, positions, new_rows), 0, axis)
    # The frameworks leave it open which of repeated indices wins, and may give a gradient to all.
    sources = call(backend, "last_occurrences", positions, rows.shape[0])
    written = reshape(sources >= 0, (rows.shape[0], *[1] * (a.ndim - 1)))
    return moveaxis(where(written, new_rows[sources], rows), 0, axis)


def _in_shape(values: Array, expected: tuple[int, ...]) -> Array:
    if values.ndim == 0:
        return broadcast_to(values, expected)
    if [n for n in values.shape if n != 1] != [n for n in expected if n != 1]:
        raise ValueError(
            f"scatter expected values of shape {expected}, "
            f"but they have shape {tuple(values.shape)}"
        )
    return reshape(values, expected)
