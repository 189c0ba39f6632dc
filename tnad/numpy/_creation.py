"""New arrays. numpy makes them, so their values and types are the same on every backend."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.host import name_of_dtype
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, owner_of
from tnad.numpy._dispatch import Shape, call, operand, promoted, shape_tuple


def asarray(a: Any, dtype: Any = None) -> Array:
    """`a` as an array of the backend. Arrays inside a nested list keep their gradients."""
    if dtype is None:
        return operand(a)[1]
    if _holds_complex_number(a) and _is_real(dtype):
        raise TypeError(f"a complex number does not fit type {dtype}; take its real part first")
    return astype(a, dtype)


def array(object: Any, dtype: Any = None) -> Array:
    """Like `asarray`, in new memory."""
    return copy(asarray(object, dtype))


def copy(a: Any) -> Array:
    """`a` in new memory, with its gradient."""
    backend, a = operand(a)
    return call(backend, "copy", a)


def astype(x: Any, dtype: Any) -> Array:
    """`x` in another type. As in numpy, a real type takes the real part, with a warning."""
    backend, x = operand(x)
    if "complex" in str(x.dtype) and _is_real(dtype):
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
    return call(backend, "astype", x, dtype)


def _is_real(dtype: Any) -> bool:
    name = _numpy_dtype(dtype)
    return name == "bfloat16" or np.dtype(name).kind not in "cb"


def _holds_complex_number(a: Any) -> bool:
    return type(a) is complex or (
        isinstance(a, list | tuple) and any(map(_holds_complex_number, a))
    )


def _numpy_dtype(dtype: Any) -> Any:
    return name_of_dtype(dtype) if owner_of(dtype.__class__) else dtype


def _made_by(make: Callable[..., np.ndarray]) -> Callable[..., Array]:
    def create(*args: Any, **kwargs: Any) -> Array:
        # `x.dtype` should serve as a type on every backend.
        made = make(*map(_numpy_dtype, args), **{k: _numpy_dtype(v) for k, v in kwargs.items()})
        return backend_for().asarray(made)

    create.__name__ = create.__qualname__ = make.__name__
    create.__doc__ = f"`numpy.{make.__name__}`, on the current backend."
    return create


zeros = _made_by(np.zeros)
ones = _made_by(np.ones)
eye = _made_by(np.eye)
identity = _made_by(np.identity)
arange = _made_by(np.arange)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> Array:
    """Evenly spaced values, differentiable by their ends."""
    backend = backend_for([start, stop])
    if all(
        isinstance(end, int | float | complex | np.ndarray | np.generic) for end in (start, stop)
    ):
        return backend.asarray(np.linspace(start, stop, num, endpoint, dtype=_numpy_dtype(dtype)))
    start, stop = promoted([start, stop], inexact=True)[1]
    shares = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * max(start.ndim, stop.ndim))
    return asarray(start + backend.asarray(shares, start.dtype, start) * (stop - start), dtype)


def full(shape: Shape, fill_value: Any, dtype: Any = None) -> Array:
    """An array filled with one value, which keeps its gradient."""
    backend, value = operand(fill_value if dtype is None else astype(fill_value, dtype))
    return copy(call(backend, "broadcast_to", value, shape_tuple(shape)))


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Shape | None = None) -> Array:
    """`full`, with the shape, type, backend and device of `a`."""
    backend = backend_for([a, fill_value])
    a = backend.asarray(a)
    value = backend.asarray(fill_value, like=a)
    return full(a.shape if shape is None else shape, value, a.dtype if dtype is None else dtype)


def zeros_like(a: Any, dtype: Any = None, *, shape: Shape | None = None) -> Array:
    """Zeros with the shape, type, backend and device of `a`."""
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, dtype: Any = None, *, shape: Shape | None = None) -> Array:
    """Ones with the shape, type, backend and device of `a`."""
    return full_like(a, 1, dtype, shape=shape)
