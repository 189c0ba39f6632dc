"""Which threads the kernel runs on.

A library's own threads spin between its calls, so where they can be borrowed they are. Elsewhere
the kernel has a pool of its own. Either way it takes as many threads as the library would.
"""

import ctypes
import os
from collections.abc import Callable
from typing import NamedTuple

from tnad._schedule.limits import usable_cores

POOLS = ("tnad's own", "OpenBLAS's", "OpenMP's")  # in the order of module.cpp

_COUNTERS = (
    "scipy_openblas_get_num_threads64_",  # in numpy's wheels
    "openblas_get_num_threads64_",
    "openblas_get_num_threads",
    "MKL_Get_Max_Threads",
    "flexiblas_get_num_threads",
    "bli_thread_get_num_threads",
)
_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")  # for a BLAS that cannot be asked


class Team(NamedTuple):
    pool: int  # which of the POOLS
    launcher: int  # the address of a function that runs another on a borrowed pool's threads
    count_threads: Callable[[], int]


def team_of(extension: str, count_threads: Callable[[], int] | None = None) -> Team:
    """For the library that this loaded extension module belongs to."""
    counter = next(filter(None, (_function(extension, name) for name in _COUNTERS)), None)
    count_threads = count_threads or counter or _threads_by_environment().__int__
    openmp = _function(extension, "GOMP_parallel")
    if not openmp and _function(extension, "MKL_Get_Max_Threads"):
        count_threads()  # which makes MKL load its OpenMP, for all the process to see
        openmp = _function(None, "GOMP_parallel")
    openblas = _function(extension, "gotoblas_pthread")
    launcher = ctypes.cast(openmp or openblas, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    return Team(2 if openmp else 1 if openblas else 0, launcher, count_threads)


def _threads_by_environment() -> int:
    given = [os.getenv(name, "").partition(",")[0].strip() for name in _VARIABLES]
    return next((int(x) for x in given if x.isdecimal() and int(x)), usable_cores())


def _function(extension: str | None, name: str) -> Callable | None:
    try:
        return getattr(ctypes.PyDLL(extension), name)
    except (OSError, AttributeError):
        return None
