"""Finds the thread pool that a library's own matmul uses, for the kernel to run on.

A pool of tnad's own would fight those threads for the cores, as they spin between calls. Borrowed
ones also follow the user's thread limits, and are as safe in a forked process as the library is.
"""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

_OPENBLAS_COUNTERS = (
    "scipy_openblas_get_num_threads64_",  # in numpy's wheels
    "openblas_get_num_threads64_",
    "openblas_get_num_threads",
)


class Team(NamedTuple):
    is_openmp: bool  # or else it is OpenBLAS's own pool
    launcher: int  # the address of a function that runs another on the pool's threads
    count_threads: Callable[[], int]


def openblas_team(extension: str) -> Team | None:
    """The threads of the OpenBLAS that this loaded extension module is linked to, if any."""
    launcher = _function(extension, "gotoblas_pthread")
    counters = filter(None, (_function(extension, name) for name in _OPENBLAS_COUNTERS))
    counter = next(counters, None)
    return Team(False, _address(launcher), counter) if launcher and counter else None


def openmp_team(extension: str, count_threads: Callable[[], int]) -> Team | None:
    launcher = _function(extension, "GOMP_parallel")
    return Team(True, _address(launcher), count_threads) if launcher else None


def _function(extension: str, name: str) -> Callable | None:
    try:
        return getattr(ctypes.PyDLL(extension), name)
    except (OSError, AttributeError):
        return None


def _address(function: Callable) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
