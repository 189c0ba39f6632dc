"""The sizes of vectors, and of rounding."""

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._transforms.control import jit_if_possible


def epsilon(backend: Backend, x: Array) -> float:
    return float(np.finfo(backend.dtype_name(x)).eps)


@jit_if_possible
def norm(backend: Backend, v: Array) -> Array:
    """The 2-norm of a vector, at any scale."""
    unit = unit_of(backend, v)
    return unit * backend.function("linalg.norm")(v / unit)


def unit_of(backend: Backend, v: Array) -> Array:
    """The size of a vector's largest entry, but never zero."""
    tiny = float(np.finfo(backend.dtype_name(v)).tiny)
    return backend.clip(backend.function("linalg.norm")(v, np.inf), tiny, None)


def divided(v: Array, size: Array) -> Array:
    """`v / size`, or `v` if the size is zero."""
    return v / (size + (size == 0))
