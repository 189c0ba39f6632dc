"""The keyword options of a contraction, checked."""

import weakref
from collections.abc import Mapping
from math import isfinite
from numbers import Real
from operator import index
from typing import Any, NamedTuple

from tnad._errors import NetworkError
from tnad._network.network import SEMIRINGS
from tnad._schedule.limits import Limit, read_limit


class Options(NamedTuple):
    """Hashable, so that it can be part of a cache's key."""

    optimize: Any = "auto"
    memory_limit: Limit | None = None
    strip_exponent: bool = False
    executor: weakref.ref | None = None  # weak, as a cache must not keep workers alive
    progress: bool = False
    backend: str | None = None
    semiring: str | None = None


def read_options(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in Options._fields:
            raise TypeError(
                f"unknown option {name!r}; the options are {', '.join(Options._fields)}"
            )
    return Options(
        _optimize(given.get("optimize")),
        read_limit(given.get("memory_limit")),
        bool(given.get("strip_exponent")),
        _executor(given.get("executor")),
        bool(given.get("progress")),
        given.get("backend"),
        _semiring(given),
    )


def _semiring(given: Mapping[str, Any]) -> str | None:
    if (semiring := given.get("semiring")) is None:
        return None
    if not isinstance(semiring, str) or semiring not in SEMIRINGS:
        raise ValueError(f'semiring must be "log", "max-plus" or None, not {semiring!r:.80}')
    if given.get("strip_exponent"):
        raise TypeError("strip_exponent cannot go with a semiring, whose result needs no exponent")
    return semiring


def _executor(executor: object) -> weakref.ref | None:
    if executor is None:
        return None
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a dask.distributed.Client, "
            f"not {executor!r}"
        )
    return weakref.ref(executor)


def _optimize(optimize: Any) -> Any:
    """A name, a number of seconds, a path as tuples, or an optimiser."""
    if optimize is None or isinstance(optimize, bool):  # as scripts written for numpy pass
        return "auto"
    if isinstance(optimize, Real):
        if not isfinite(optimize) or optimize <= 0:
            raise NetworkError(f"optimize={optimize} must be a positive number of seconds")
        return float(optimize)
    if isinstance(optimize, list | tuple):
        return tuple([_step(x) for x in optimize if not isinstance(x, str) or x != "einsum_path"])
    if isinstance(optimize, str) or callable(optimize):
        return optimize
    if hasattr(optimize, "get_path"):  # cotengra's ContractionTree
        return _optimize(optimize.get_path())
    raise NetworkError(
        f"optimize={optimize!r} is not a name, a number of seconds, a path or an optimiser"
    )


def _step(step: Any) -> tuple[int, ...]:
    """Checked here, as a cache would take a position such as 1.0 for the 1 that it equals."""
    try:
        return (*map(index, step),)
    except TypeError:
        raise NetworkError(f"the path's step {step!r} must hold integer positions") from None
