"""Elementwise functions, with broadcasting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, first_array
from tnad._backends.torch.compiling import compiled_whole
from tnad.numpy._dispatch import call, operand, promoted


def _elementwise(name: str, inexact: bool = False) -> Callable[..., Array]:
    count = getattr(getattr(np, name), "nin", 1)

    def apply(*xs: Any) -> Array:
        if len(xs) != count:
            raise TypeError(f"{name} takes {count} arguments, but was given {len(xs)}")
        backend, arrays = promoted(xs, inexact)
        return call(backend, name, *arrays)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"`numpy.{name}`, on the backend of its arguments."
    return apply


sqrt = _elementwise("sqrt", inexact=True)
exp = _elementwise("exp", inexact=True)
expm1 = _elementwise("expm1", inexact=True)
log = _elementwise("log", inexact=True)
log2 = _elementwise("log2", inexact=True)
log10 = _elementwise("log10", inexact=True)
log1p = _elementwise("log1p", inexact=True)
sin = _elementwise("sin", inexact=True)
cos = _elementwise("cos", inexact=True)
tan = _elementwise("tan", inexact=True)
sinh = _elementwise("sinh", inexact=True)
cosh = _elementwise("cosh", inexact=True)
tanh = _elementwise("tanh", inexact=True)
arcsin = _elementwise("arcsin", inexact=True)
arccos = _elementwise("arccos", inexact=True)
arctan = _elementwise("arctan", inexact=True)
arcsinh = _elementwise("arcsinh", inexact=True)
arccosh = _elementwise("arccosh", inexact=True)
arctanh = _elementwise("arctanh", inexact=True)
arctan2 = _elementwise("arctan2", inexact=True)
logaddexp = _elementwise("logaddexp", inexact=True)
angle = _elementwise("angle", inexact=True)
divide = _elementwise("divide", inexact=True)

abs = absolute = _elementwise("abs")
conj = conjugate = _elementwise("conj")
real = _elementwise("real")
imag = _elementwise("imag")
negative = _elementwise("negative")
square = _elementwise("square")
floor = _elementwise("floor")
ceil = _elementwise("ceil")
add = _elementwise("add")
subtract = _elementwise("subtract")
multiply = _elementwise("multiply")
power = _elementwise("power")
maximum = _elementwise("maximum")
minimum = _elementwise("minimum")

isfinite = _elementwise("isfinite")
isnan = _elementwise("isnan")
isinf = _elementwise("isinf")
equal = _elementwise("equal")
not_equal = _elementwise("not_equal")
less = _elementwise("less")
less_equal = _elementwise("less_equal")
greater = _elementwise("greater")
greater_equal = _elementwise("greater_equal")
logical_and = _elementwise("logical_and")
logical_or = _elementwise("logical_or")
logical_not = _elementwise("logical_not")


def iscomplexobj(x: Any) -> bool:
    """Whether the type of `x` is complex."""
    dtype = operand(x)[1].dtype
    return dtype.kind == "c" if isinstance(dtype, np.dtype) else dtype.is_complex


def where(condition: Any, x: Any, y: Any) -> Array:
    """`x` where the condition holds, and else `y`."""
    backend = backend_for([condition, x, y])
    like = first_array([condition, x, y])
    condition = backend.stop_gradient(backend.asarray(condition, like=like))
    choices = [backend.asarray(choice, like=like) for choice in promoted([x, y])[1]]
    return call(backend, "where", call(backend, "astype", condition, "bool"), *choices)


def sign(x: Any) -> Array:
    """x / |x|, and 0 at 0."""
    backend, x = operand(x)
    return x / abs(where(x == 0, 1, x)) if iscomplexobj(x) else call(backend, "sign", x)


def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Array:
    """`a` limited to an interval. Either end may be None."""
    a = operand(a)[1] if a_min is None else maximum(a, a_min)
    return a if a_max is None else minimum(a, a_max)


@compiled_whole
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    """Where |a − b| ≤ atol + rtol |b|."""
    backend, arrays = promoted([a, b], inexact=True)
    return call(backend, "isclose", *map(backend.stop_gradient, arrays), rtol, atol)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol).all())
