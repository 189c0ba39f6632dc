"""Small matrix operations that keep their operand's backend, device and type."""

from functools import cache

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning


def is_complex(x: Array) -> bool:
    return "complex" in _name(x.dtype)


def is_remote(x: Array) -> bool:
    """Whether `x` is on an accelerator."""
    if type(x) is np.ndarray:
        return False
    xp = backend_owning(x)
    return not xp.device(xp.place_of([x])).is_host


def precision(x: Array) -> np.finfo:
    return _SINGLE if _name(x.dtype).endswith(("float32", "complex64")) else _DOUBLE


_SINGLE, _DOUBLE = np.finfo(np.float32), np.finfo(np.float64)
_name = cache(str)  # numpy takes longer to name a type than to multiply small matrices


def conj(x: Array) -> Array:
    return backend_owning(x).conj(x) if is_complex(x) else x


def adjoint(x: Array) -> Array:
    return conj(x.T if x.ndim == 2 else backend_owning(x).swapaxes(x, -1, -2))


def positions(count: int, like: Array) -> Array:
    return backend_owning(like).constant(np.arange(count), like)


def identity(size: int, like: Array) -> Array:
    xp = backend_owning(like)
    if is_remote(like):  # less to upload
        return xp.diag(xp.astype(xp.constant(np.ones(size), like), like.dtype))
    return xp.astype(xp.constant(np.eye(size), like), like.dtype)


def diagonal_matrix(values: Array, like: Array) -> Array:
    if type(values) is np.ndarray is type(like):
        matrix = np.zeros((len(values),) * 2, like.dtype)
        matrix.flat[:: len(values) + 1] = values
        return matrix
    xp = backend_owning(like)
    return xp.astype(xp.diag(values), like.dtype)


def reciprocal(x: Array, wanted: Array) -> Array:
    """1 / x where it is wanted, and else 0."""
    return wanted / backend_owning(x).where(wanted, x, 1)


def padded(x: Array, axis: int, size: int) -> Array:
    """The matrix `x`, with zeros added to bring an axis to this size."""
    if x.shape[axis] == size:
        return x
    xp = backend_owning(x)
    shape = [size - n if i == axis else n for i, n in enumerate(x.shape)]
    return xp.concatenate([x, xp.astype(xp.constant(np.zeros(shape), x), x.dtype)], axis)
