"""The derivative rules that autograd lacks: diagonals over chosen axes, copies and casts."""

from typing import Any

import numpy as np
from autograd.extend import def_linear, defvjp, primitive

from tnad._backends.operation import Array


@primitive
def copy(x: Array) -> Array:
    return np.array(x, order="C")[()]


@primitive
def diagonal(x: Array, offset: int, axis1: int, axis2: int) -> Array:
    return np.diagonal(x, offset, axis1, axis2)


@primitive
def fill_diagonal(x: Array, shape: tuple[int, ...], offset: int, axis1: int, axis2: int) -> Array:
    """Zeros of this shape, except that their `diagonal` is `x`."""
    filled = np.zeros(shape, x.dtype)
    steps = np.arange(x.shape[-1])
    rows, columns = steps + max(-offset, 0), steps + max(offset, 0)
    np.moveaxis(filled, (axis1, axis2), (-2, -1))[..., rows, columns] = x
    return filled


@primitive
def cast(x: Array, dtype: Any) -> Array:
    """Casting to a real type keeps the real part, which makes it the adjoint of the cast back."""
    x = np.asarray(x)
    return (x if np.dtype(dtype).kind == "c" else x.real).astype(dtype, copy=False)


defvjp(copy, lambda _, x: lambda g: g)
defvjp(diagonal, lambda _, x, *where: lambda g: fill_diagonal(g, x.shape, *where))
defvjp(fill_diagonal, lambda _, x, shape, *where: lambda g: diagonal(g, *where))
defvjp(cast, lambda _, x, dtype: lambda g: cast(g, x.dtype))
for _linear in (copy, diagonal, fill_diagonal, cast):
    def_linear(_linear)
