"""Applying one decorator to the functions of `tnad.numpy`."""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any


def wrap_all(namespace: dict[str, Any], names: Iterable[str], decorator: Callable) -> None:
    """Decorates those of a package's names that are its own functions."""
    for name in names:
        f = namespace[name]
        if isinstance(f, FunctionType) and f.__module__.startswith(namespace["__name__"]):
            namespace[name] = decorator(f)
