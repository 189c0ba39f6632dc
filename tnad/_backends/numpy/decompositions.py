"""The ground that `tnad.linalg` stands on, for numpy, where each derivative adds one `Box`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.decompositions import (
    HIGHEST_ORDER,
    expand_eagerly,
    repeat_in_python,
    svd_by_gesvd,
)
from tnad._backends.numpy.transforms import derivative_order
from tnad._backends.protocol import Array

eigh = np.linalg.eigh
qr = np.linalg.qr
inv = np.linalg.inv
repeat = repeat_in_python
expand = expand_eagerly


def svd(a: Array) -> tuple[Array, Array, Array]:
    try:
        return np.linalg.svd(a, full_matrices=False)
    except np.linalg.LinAlgError:
        return svd_by_gesvd(a)


def svdvals(a: Array) -> Array:
    try:
        return np.linalg.svd(a, compute_uv=False)
    except np.linalg.LinAlgError:
        return svd_by_gesvd(a)[1]


def constant(x: np.ndarray, like: Array) -> Array:
    return x


def compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    return f


def repeat_counted(step: Callable[[Any], Any], x: Any, count: Array, limit: int) -> Any:
    return repeat(step, x, int(min(count, limit)))


def orders(a: Array) -> int:
    return min(derivative_order([a]), HIGHEST_ORDER)
