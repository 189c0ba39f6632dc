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
    largest = abs(v).max()
    return largest * backend.function("linalg.norm")(divided(v, largest))


def divided(v: Array, size: Array) -> Array:
    """`v / size`, or `v` if the size is zero."""
    return v / (size + (size == 0))
