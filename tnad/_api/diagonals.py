"""`trace`, `diagonal` and `diag`, differentiable over any axes on every backend."""

from operator import index
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._backends.overloads import overloaded
from tnad._notation.subscripts import read_subscripts
from tnad._run.calls import backend_of, contract


@overloaded
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The sum along a diagonal, as `numpy.trace` gives it, but raising on overflow."""
    backend, a = _operand(a)
    entries = _diagonal(backend, a, offset, axis1, axis2)
    if not _is_integer(a.dtype):
        return entries.sum(-1)
    dtype = backend.dtype_name(a)
    if not dtype.endswith("64"):  # a sum widens the others
        dtype = backend.dtype_name(entries[..., :0].sum(-1))
    return contract(read_subscripts, "...i->...", [backend.asarray(entries, dtype)])


@overloaded
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal, which becomes the last axis, as `numpy.diagonal` gives it but in new memory."""
    backend, a = _operand(a)
    return backend.fresh(_diagonal(backend, a, offset, axis1, axis2))


@overloaded
def diag(a: Any, k: int = 0) -> Array:
    """The `k`-th diagonal of a matrix, or the matrix with a vector on that diagonal."""
    backend, a = _operand(a)
    if a.ndim == 1:
        return backend.embed(a, index(k))
    if a.ndim == 2:
        return backend.fresh(_diagonal(backend, a, k, 0, 1))
    raise ValueError(f"diag takes a vector or a matrix, not an array of shape {tuple(a.shape)}")


def _is_integer(dtype: Any) -> bool:
    """Quick for floats: spelling a type's name would take a tenth of a small trace's time."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iu"
    return not (dtype.is_floating_point or dtype.is_complex) and "int" in str(dtype)


def _operand(a: Any) -> tuple[Backend, Array]:
    backend = backend_of([a])
    return backend, backend.asarray(a)


def _diagonal(backend: Backend, a: Array, offset: int, axis1: int, axis2: int) -> Array:
    axis1, axis2, ndim = index(axis1), index(axis2), a.ndim
    if not (-ndim <= axis1 < ndim and -ndim <= axis2 < ndim) or axis1 % ndim == axis2 % ndim:
        raise ValueError(
            f"a diagonal needs two different axes, but got axes {axis1} and {axis2} of an array "
            f"of shape {tuple(a.shape)}"
        )
    return backend.diagonal(a, index(offset), axis1 % ndim, axis2 % ndim)
