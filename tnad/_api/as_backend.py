"""What opt_einsum asks of a backend, besides `einsum`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tnad._api.einsum import einsum
from tnad._backends.operation import Array


def tensordot(a: Any, b: Any, axes: Sequence[Sequence[int]]) -> Array:
    left = list(range(np.ndim(a)))
    right = list(range(len(left), len(left) + np.ndim(b)))
    for i, j in zip(*axes, strict=True):
        right[j] = left[i]
    return einsum(a, left, b, right)


def transpose(a: Any, axes: Sequence[int]) -> Array:
    return einsum(a, range(len(axes)), axes)


def looked_up(name: str) -> Any:
    """The package's `__getattr__`, which serves these functions without listing them."""
    if name not in ("tensordot", "transpose"):
        raise AttributeError(f"module 'tnad' has no attribute {name!r}")
    return globals()[name]
