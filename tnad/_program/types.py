"""Types of numbers, by numpy's names."""

from functools import cache

_REAL_COUNTERPARTS = {"complex64": "float32", "complex128": "float64", "complex256": "float128"}
BLAS_DTYPES = ("float32", "float64", "complex64", "complex128")
# The most terms that a running sum of each type takes before it drifts, and the type for more.
_WIDER = {
    "bfloat16": (2, "float32"),
    "float16": (8, "float32"),
    "float32": (8192, "float64"),
    "complex64": (8192, "complex128"),
}

is_complex = _REAL_COUNTERPARTS.__contains__


def real_dtype(dtype: str) -> str:
    return _REAL_COUNTERPARTS.get(dtype, dtype)


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def summing_dtype(dtype: str, terms: float, has_doubles: bool = True) -> str:
    """The type in which to add up so many terms of this one."""
    while dtype in _WIDER and terms > _WIDER[dtype][0]:
        if not has_doubles and _WIDER[dtype][1] != "float32":
            break
        dtype = _WIDER[dtype][1]
    return dtype


@cache
def itemsize_of(dtype: str) -> int:
    return max(int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz") or 8) // 8, 1)
