"""Public functions that have a second form, for a symmetric tensor as their first argument."""

from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from typing import Any, TypeVar, cast

from tnad._blocks.structure import BlockSparse

F = TypeVar("F", bound=Callable[..., Any])

_forms: dict[Callable, Callable] = {}


def overloaded(f: F, in_list: bool = False) -> F:
    """With `in_list`, the first argument is a list, whose first item decides."""
    original = unwrap(f)
    first = original.__code__.co_varnames[0]

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get(first)
        if in_list:
            x = x[0] if isinstance(x, list | tuple) and x else None
        if isinstance(x, BlockSparse):
            return _forms.get(original, f)(*args, **kwargs)
        return f(*args, **kwargs)

    return cast(F, call)


def overloads(f: Callable) -> Callable[[F], F]:
    """Makes a function the second form of `f`."""
    return lambda form: _forms.setdefault(unwrap(f), form)  # type: ignore[return-value]
