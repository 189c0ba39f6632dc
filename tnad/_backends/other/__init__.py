"""Any other array that autoray knows. Its own library contracts it, so it keeps its structure."""

from collections.abc import Iterable
from typing import Any

from tnad._backends.other.library import Library
from tnad._backends.other.symmetric import Symmetric
from tnad._backends.selection import SYMMETRIC, foreign_library

__all__ = ["SYMMRAY", "Library", "library_for"]

SYMMRAY = "symmray"


def library_for(operands: Iterable[Any]) -> Library | None:
    """The library of these operands, unless they are all for numpy, torch or jax."""
    names = {name for x in operands if (name := foreign_library(x))}
    if len(names) > 1:
        raise TypeError(f"cannot mix {' and '.join(sorted(names))} arrays in one call")
    if SYMMETRIC in names:
        return Symmetric(SYMMETRIC)
    if SYMMRAY in names:
        from tnad._backends.other.symmray import Symmray

        return Symmray(SYMMRAY)
    return Library(names.pop()) if names else None
