"""Norms. The decompositions are in `tnad.linalg`."""

import math
from typing import Any

from tnad._backends.operation import Array
from tnad._backends.overloads import overloaded
from tnad._backends.torch.compiling import compiled_whole
from tnad.numpy import _reductions as reductions
from tnad.numpy._creation import astype
from tnad.numpy._dispatch import Axes, axes_of, promoted
from tnad.numpy._elementwise import abs
from tnad.numpy._shapes import squeeze

__all__ = ["norm"]


@overloaded
@compiled_whole
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """A vector or matrix norm; by default the 2-norm of all entries. Its gradient at 0 is 0.

    For the matrix norms made of singular values, use `tnad.linalg.svdvals`.
    """
    (x,) = promoted([x], inexact=True)[1]
    axes = axes_of(axis, x.ndim)
    if ord is None or (ord, len(axes)) in [(2, 1), ("fro", 2)]:
        return _root(reductions.sum(reductions.squared_magnitude(x), axes, keepdims=keepdims), 2)
    if len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(abs(x), ord, axes[0])
    elif len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if ord in (1, -1) else axes[::-1]
        result = _vector_norm(_vector_norm(abs(x), 1, summed), ord * math.inf, compared)
    else:
        raise ValueError(
            f"there is no norm of order {ord!r} over {len(axes)} axes; "
            "for those made of singular values, use tnad.linalg.svdvals"
        )
    return result if keepdims else squeeze(result, axes)


def _vector_norm(sizes: Array, ord: float, axis: int) -> Array:
    if math.isinf(ord):
        return (reductions.max if ord > 0 else reductions.min)(sizes, axis, keepdims=True)
    if ord == 0:
        return astype(reductions.sum(sizes != 0, axis, keepdims=True), sizes.dtype)
    return _root(reductions.sum(sizes**ord, axis, keepdims=True), ord)


def _root(total: Array, degree: float) -> Array:
    is_zero = total == 0
    return (total + is_zero) ** (1 / degree) * ~is_zero
