"""Public functions that have a second form, for a symmetric tensor as their first argument."""

from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from typing import Any, TypeVar, cast

from tnad._blocks.structure import BlockSparse

F = TypeVar("F", bound=Callable[..., Any])

_forms: dict[Callable, Callable] = {}


def overloaded(f: F) -> F:
    original = unwrap(f)
    first = original.__code__.co_varnames[0]

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(args[0] if args else kwargs.get(first), BlockSparse):
            return _forms.get(original, f)(*args, **kwargs)
        return f(*args, **kwargs)

    return cast(F, call)


def overloads(f: Callable) -> Callable[[F], F]:
    """Makes a function the second form of `f`."""
    return lambda form: _forms.setdefault(unwrap(f), form)  # type: ignore[return-value]
