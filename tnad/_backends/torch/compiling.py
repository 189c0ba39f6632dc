"""Noticing torch.compile, without importing torch. It cannot read caches, locks or values."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILER = "torch"  # nothing is compiling while this module is not imported
_READER = "torch._dynamo"
_modules = sys.modules


def is_compiling() -> bool:
    try:
        return COMPILER in _modules and _modules[COMPILER].compiler.is_dynamo_compiling()
    except AttributeError:  # not yet wholly imported
        return False


def compiler() -> Any:
    """The module that serves tnad's calls while `is_compiling`."""
    from tnad._backends.torch import dynamo

    return dynamo


def never_compiled(f: Function) -> Function:
    """`f`, which the compiler calls as it is, outside its graph.

    `is_compiling` would not do: once the compiler has met a call with no plain tensor, it skips
    this wrapper unnoticed, and reads the calls within.
    """
    hidden: list[Callable] = []

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _READER in _modules and not hidden:
            hidden.append(compiler().outside_graph(f))
        return (hidden[0] if hidden else f)(*args, **kwargs)

    return cast(Function, call)


def compiled_whole(f: Function) -> Function:
    """`f`, one of `tnad.numpy`'s functions, which the compiler records as one call."""

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiler().record(f, args, kwargs) if is_compiling() else f(*args, **kwargs)

    return cast(Function, call)


def is_constant(f: Function) -> Function:
    """`torch.compiler.assume_constant_result`."""
    f._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return f
