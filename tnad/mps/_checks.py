"""Refusals that also work inside transforms."""

from numbers import Integral
from typing import Any

import numpy as np

import tnad
import tnad.numpy as tnp


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}")


def required(x: Any, condition: Any, message: str) -> Any:
    """The number `x`. If the condition fails it raises, under `jit` and `vmap` too."""

    def one(holds: np.ndarray) -> np.ndarray:
        if not holds:
            raise ValueError(message)
        return holds

    return x * tnad.custom_op(one, shape=lambda shape: shape)(tnp.astype(condition, "float32"))


def without_derivative(x: Any, message: str) -> Any:
    """1, as a factor for what depends on `x` in an unknown way: its derivative raises."""

    def refuse(*_: object) -> None:
        raise tnad.DerivativeError(message)

    return tnad.custom_op(np.ones_like, refuse, refuse, lambda shape: shape)(tnp.real(x))
