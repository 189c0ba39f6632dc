"""What the rest of tnad asks of an array library."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

Array = Any


class Backend(Protocol):
    """Conversion and types. Each backend's `arrays` module is one of these."""

    name: str

    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        """`x` as this library's array, keeping its gradient, on `like`'s device if it is new."""

    def to_numpy(self, x: Array) -> np.ndarray:
        """The values of `x`, without their gradient."""

    def dtype_name(self, x: Array) -> str:
        """numpy's name for the type of `x`, such as "float64"."""

    def result_dtype(self, operands: Sequence[Any]) -> str:
        """The type of the product of these arrays and Python numbers."""
