"""Hiding the functions' dispatch from torch.compile, which cannot read its caches."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar, cast

from tnad._contraction.dispatch import is_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

# A compiled graph names the functions that it calls.
functions: dict[str, Callable[..., Any]] = {}


def compiled_whole(f: Function) -> Function:
    """`f`, which torch.compile records as one call without reading it."""
    name = f.__name__
    functions[name] = f

    @wraps(f)
    def public(*args: Any, **kwargs: Any) -> Any:
        if "torch" in sys.modules and is_compiling():
            from tnad.numpy._torch_compile import record

            return record(name, args, kwargs)
        return f(*args, **kwargs)

    return cast(Function, public)


def compile_all_whole(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Apply `compiled_whole` to those of a module's names that are this package's functions."""
    for name in names:
        f = namespace[name]
        if isinstance(f, FunctionType) and f.__module__.startswith("tnad.numpy."):
            namespace[name] = compiled_whole(f)
