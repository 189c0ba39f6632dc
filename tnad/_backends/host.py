"""Turning numbers, lists and numpy arrays of every kind into plain numpy arrays."""

from functools import cache
from typing import Any

import numpy as np

NUMBERS = (bool, int, float, complex)
_CACHE_LINE = 64


def host_array(x: Any) -> np.ndarray:
    """A numeric `ndarray` in this machine's byte order, copied only if need be."""
    if type(x) is not np.ndarray:
        if _is_masked(x):
            raise TypeError(
                "masked arrays are not supported, as the mask would be lost; pass array.filled(0)"
            )
        try:
            x = np.asarray(x)
        except ValueError as error:
            raise ValueError(
                "a ragged list is not an array: its rows must all have one length"
            ) from error
    if x.dtype.kind not in "biufc" and x.dtype.name != "bfloat16":
        raise TypeError(f"expected an array of numbers, but its entries have type {x.dtype}")
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def aligned_bytes(nbytes: int) -> np.ndarray:
    """New memory that starts at a cache line, as jax needs to adopt it without a copy."""
    memory = np.empty(nbytes + _CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[start : start + nbytes]


def _is_masked(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(type(item) not in NUMBERS and _is_masked(item) for item in x)
    # The exact test would import numpy.ma on every first call.
    return isinstance(x, np.ndarray) and hasattr(x, "mask")


def holds(x: Any, kinds: type | tuple[type, ...]) -> bool:
    """Whether `x` is a nested list with an instance of `kinds` inside."""
    return isinstance(x, list | tuple) and any(
        isinstance(item, kinds) or holds(item, kinds) for item in x
    )


def name_of_dtype(dtype: Any) -> str:
    is_foreign = not isinstance(dtype, str | np.dtype | type) and not hasattr(dtype, "dtype")
    name = str(dtype).rpartition(".")[2]  # a library's own types print as library.name
    if name == "bfloat16":
        return name
    kind = np.dtype(name if is_foreign and "." in str(dtype) else dtype)
    if kind.kind not in "biufc":
        raise TypeError(f"dtype must be a type of numbers, not {kind}")
    return kind.name


@cache
def common_dtype(kinds: frozenset[str | type]) -> str:
    """numpy's promotion, of the names of arrays' types and the classes of Python numbers."""
    if "bfloat16" in kinds and kinds <= {"bfloat16", bool, int, float}:
        return "bfloat16"
    known = ["float32" if kind == "bfloat16" else kind for kind in kinds]
    return np.result_type(*[np.dtype(k) if isinstance(k, str) else k(1) for k in known]).name


def overflow_error(dtype: str) -> OverflowError:
    wider = "" if dtype.endswith("64") else " or to a wider integer type"
    return OverflowError(f"the contraction overflows {dtype}; convert a tensor to floats{wider}")


def svd_by_gesvd(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """LAPACK's slower SVD, which converges on the rare matrices where gesdd does not."""
    import scipy.linalg

    return scipy.linalg.svd(a, full_matrices=False, lapack_driver="gesvd")
