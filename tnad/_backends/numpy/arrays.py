"""Conversion and types on numpy. A value that autograd is tracing is a `Box`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.builtins import SequenceBox
from autograd.tracer import Box, getval

from tnad._backends.host import NUMBERS, common_dtype, holds, host_array
from tnad._backends.numpy.primitives import cast
from tnad._backends.protocol import Array
from tnad._config import settings

name = "numpy"


def asarray(x: Any, dtype: Any = None, like: Array = None) -> Array:
    if settings.device not in (None, "cpu"):
        raise ValueError(
            f"the numpy backend has no device {settings.device!r}; choose torch or jax for that"
        )
    if isinstance(x, SequenceBox) or holds(x, Box):
        items = [asarray(item) for item in x]
        # Left to stack, a real item beside a complex one would get a complex cotangent.
        x = anp.stack([asarray(item, result_dtype(items)) for item in items])
    if not isinstance(x, Box):
        x = host_array(x)
        return x if dtype is None else x.astype(dtype, copy=False)
    if type(getval(x)) in NUMBERS:
        x = anp.reshape(x, ())
    return x if dtype is None or x.dtype == dtype else cast(x, dtype)


def to_numpy(x: Array) -> np.ndarray:
    return host_array(getval(x))


def dtype_name(x: Array) -> str:
    return _name(np.result_type(getval(x)))


@cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which numpy works out slowly, every time


def result_dtype(operands: Sequence[Any]) -> str:
    kinds = [type(x) if type(x) in NUMBERS else _name(x.dtype) for x in map(getval, operands)]
    return common_dtype(frozenset(kinds))
