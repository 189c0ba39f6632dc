"""Limits: those on memory that users write, and those that the machine sets."""

import ctypes
import os
import re
from functools import cache
from math import floor, inf, log2
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tnad._errors import NetworkError
from tnad._schedule.formatting import in_bytes

_USABLE_SHARE = 0.8
_SIZE = re.compile(r"([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)? *(?:([kmgtp])(i?))?b?")
_ROOT = Path("/")
# By controller, the files that hold a container's limit and its use: cgroup versions 2 and 1.
_CGROUPS = {
    "": ("memory.max", "memory.current"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes"),
}


class Limit(NamedTuple):
    nbytes: int
    is_given: bool = True  # or else it comes from the machine's memory

    def __str__(self) -> str:
        source = "the memory_limit" if self.is_given else "this machine's usable memory"
        return f"{source} of {in_bytes(self.nbytes)}"


UNLIMITED = Limit(2**1000)


def read_limit(given: object) -> Limit | None:
    """From bytes, or text such as "2GB" or "512 MiB". Infinity lifts the machine's limit too."""
    if given is None:
        return None
    nbytes: Any = given
    if isinstance(given, str) and (match := _SIZE.fullmatch(given.strip().lower())):
        digits, exponent, prefix, binary = match.groups("")
        power = " kmgtp".index(prefix or " ")
        nbytes = float(digits.replace("_", "") + exponent) * (1024 if binary else 1000) ** power
    is_number = isinstance(nbytes, Real) and not isinstance(nbytes, bool)
    if not (is_number and nbytes >= 1):
        raise NetworkError(
            f"memory_limit={given!r} is not a size; give a positive number of bytes, "
            "or text such as '2GB' or '512 MiB'"
        )
    return UNLIMITED if nbytes == inf else Limit(min(int(nbytes), UNLIMITED.nbytes))


@cache
def usable_cpus() -> frozenset[int]:
    """With OMP_PROC_BIND, OpenMP pins the main thread to one CPU, and knows the rest as places."""
    if not hasattr(os, "sched_getaffinity"):
        return frozenset(range(os.cpu_count() or 1))
    cpus, process = os.sched_getaffinity(0), ctypes.CDLL(None)
    for place in range(getattr(process, "omp_get_num_places", int)()):
        process.omp_get_place_proc_ids(place, ids := (ctypes.c_int * (os.cpu_count() or 1))())
        cpus.update(ids[: process.omp_get_place_num_procs(place)])
    return frozenset(cpus)


def usable_cores() -> int:
    return len(usable_cpus())


@cache
def machine_limit() -> Limit:
    """From all of the machine's memory, so that plans do not vary from run to run."""
    total = min([psutil.virtual_memory().total, *(limit for limit, _ in _container_memory())])
    return Limit(int(total * _USABLE_SHARE), is_given=False)


def free_limit(reclaimable: int = 0) -> Limit:
    """From the memory that is free now, in coarse steps so that a plan can be used again."""
    free = min([psutil.virtual_memory().available, *(a - b for a, b in _container_memory())])
    nbytes = 2 ** (floor(4 * log2(max(free + reclaimable, 2) * 0.9)) / 4)
    return Limit(min(int(nbytes), machine_limit().nbytes), is_given=False)


def _container_memory() -> list[tuple[int, int]]:
    """The limit and the use, short of file caches, of each control group that holds us."""
    found = []
    memberships = [line.split(":", 2) for line in _text(_ROOT / "proc/self/cgroup").splitlines()]
    for controller, (limit_file, use_file) in _CGROUPS.items():
        root = _ROOT / "sys/fs/cgroup" / controller
        paths = [Path(row[2].lstrip("/")) for row in memberships if controller in row[1].split(",")]
        for folder in {root, *(root / x for path in paths for x in (path, *path.parents))}:
            limit, use = _text(folder / limit_file).strip(), _text(folder / use_file).strip()
            if limit.isdigit() and use.isdigit():
                stat = _entries(folder / "memory.stat")
                prefix = "total_" * bool(controller)  # version 1 leaves children out of the others
                caches = sum(stat.get(f"{prefix}{x}_file", 0) for x in ("inactive", "active"))
                found.append((int(limit), max(int(use) - caches, 0)))
    return found


def _entries(file: Path) -> dict[str, int]:
    rows = [line.split() for line in _text(file).splitlines()]
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
