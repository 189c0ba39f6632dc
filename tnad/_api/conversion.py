"""Moving arrays onto the current backend, and back to numpy."""

from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.other import library_for
from tnad._backends.selection import backend_for
from tnad._blocks.structure import BlockSparse
from tnad._config import config


def asarray(x: Any, dtype: Any = None) -> Array:
    """`x` as an array of the current backend. It may share memory with `x`.

    Python floats become float64. Arrays inside a nested list keep their gradients.
    """
    if isinstance(x, BlockSparse):
        return x._with(asarray(x._data, dtype))
    return backend_for([x]).asarray(x, dtype)


def to_numpy(x: Any) -> np.ndarray:
    """The values of an array of any backend, as a numpy array with no gradient."""
    if library := library_for([x]):
        x = library.dense(x)
    backend = backend_for([x], "auto")
    if isinstance(x, list | tuple):
        with config(device=None):  # which numpy would refuse
            x = backend.asarray(x)
    return backend.to_numpy(x)
