"""Types of numbers, by numpy's names."""

from functools import cache

_REAL_COUNTERPARTS = {"complex64": "float32", "complex128": "float64", "complex256": "float128"}
BLAS_DTYPES = ("float32", "float64", "complex64", "complex128")

is_complex = _REAL_COUNTERPARTS.__contains__


def real_dtype(dtype: str) -> str:
    return _REAL_COUNTERPARTS.get(dtype, dtype)


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


@cache
def itemsize_of(dtype: str) -> int:
    return max(int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz") or 8) // 8, 1)
