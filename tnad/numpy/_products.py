"""Products of two arrays. For more, use `tnad.ncon`. Integers go to `einsum`, which checks them."""

import math
from typing import Any

from tnad._api.einsum import einsum
from tnad._backends.operation import Array
from tnad.numpy._dispatch import axes_of, call, promoted
from tnad.numpy._elementwise import conj, multiply
from tnad.numpy._shapes import ndim, ravel, reshape, shape, transpose


def matmul(a: Any, b: Any) -> Array:
    """`a @ b`, for operands of any two types."""
    backend, (a, b) = promoted([a, b])
    if "int" not in backend.dtype_name(a):
        return call(backend, "matmul", a, b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"matmul cannot multiply shapes {shape(a)} and {shape(b)}")
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", a, b)


def _multiply(a: Any, b: Any) -> Array:
    backend, arrays = promoted([a, b])
    if "int" in backend.dtype_name(arrays[0]):
        return einsum("...,...->...", a, b)
    return multiply(*arrays)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    """The sum over pairs of axes: `a`'s last and `b`'s first so many, or those in two lists."""
    left, right = shape(a), shape(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed_a, summed_b = axes_of(pair[0], len(left)), axes_of(pair[1], len(right))
    sizes_a, sizes_b = [left[i] for i in summed_a], [right[i] for i in summed_b]
    if sizes_a != sizes_b:
        raise ValueError(f"the summed axes have sizes {sizes_a} in a, but {sizes_b} in b")
    free_a = [i for i in range(len(left)) if i not in summed_a]
    free_b = [i for i in range(len(right)) if i not in summed_b]
    rows, columns = [left[i] for i in free_a], [right[i] for i in free_b]
    a = reshape(transpose(a, [*free_a, *summed_a]), (math.prod(rows), math.prod(sizes_a)))
    b = reshape(transpose(b, [*summed_b, *free_b]), (math.prod(sizes_b), math.prod(columns)))
    return reshape(matmul(a, b), rows + columns)


def dot(a: Any, b: Any) -> Array:
    """The sum over the last axis of `a` and the second-last, or only, axis of `b`."""
    if ndim(a) == 0 or ndim(b) == 0:
        return _multiply(a, b)
    return tensordot(a, b, (-1, max(ndim(b) - 2, 0)))


def vdot(a: Any, b: Any) -> Array:
    """The inner product over all entries, with `a` conjugated."""
    return matmul(conj(ravel(a)), ravel(b))


def outer(a: Any, b: Any) -> Array:
    """The matrix of all products of an entry of `a` and one of `b`."""
    return _multiply(ravel(a)[:, None], ravel(b)[None, :])


def kron(a: Any, b: Any) -> Array:
    """The Kronecker product."""
    count = max(ndim(a), ndim(b))
    left, right = ((1,) * (count - ndim(x)) + shape(x) for x in (a, b))
    a = reshape(a, [n for size in left for n in (size, 1)])
    b = reshape(b, [n for size in right for n in (1, size)])
    return reshape(_multiply(a, b), [m * n for m, n in zip(left, right, strict=True)])
