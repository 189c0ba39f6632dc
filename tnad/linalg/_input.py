"""Converting and checking the matrices that users pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.overloads import F, overloaded
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._backends.torch.compiling import never_compiled
from tnad._transforms.execution import vmap
from tnad.linalg._matrices import adjoint, precision
from tnad.numpy._dispatch import promoted


def public_linalg(f: F) -> F:
    """It runs at full precision, outside `torch.compile`, and in any form that `overloads` it."""
    return never_compiled(in_full_precision(overloaded(f)))


def inexact_array(a: Any) -> Array:
    """`a` on its backend, in a type that LAPACK has."""
    backend, (a,) = promoted([a], inexact=True)
    if backend.dtype_name(a) in ("float16", "bfloat16"):
        return backend_owning(a).astype(a, "float32")
    return a


def checked_matrix(a: Any, caller: str, *, square: bool = False, stack: bool = False) -> Array:
    """`a` as a matrix, or with `stack` a stack of them. Values that are known must be finite."""
    a = inexact_array(a)
    shape = tuple(a.shape)
    if len(shape) < 2 or (len(shape) > 2 and not stack):
        hint = "; reshape it, or use split" if len(shape) > 2 else ""
        raise ValueError(f"{caller} needs a matrix, but the array has shape {shape}{hint}")
    if square and shape[-1] != shape[-2]:
        raise ValueError(f"{caller} needs a square matrix, but the array has shape {shape}")
    if 0 in shape:
        raise ValueError(f"{caller} cannot take an empty matrix, of shape {shape}")
    xp = backend_owning(a)
    # A sum is the quickest test, but it can overflow.
    total = xp.known_value(xp.compiled(_total)(xp.stop_gradient(a)))
    if total is not None and not np.isfinite(total):
        values = xp.known_value(a)
        if np.isfinite(values).all():
            return a
        place = np.unravel_index(np.argmin(np.isfinite(values)), shape)
        raise ValueError(
            f"{caller} needs finite entries, but there is NaN or inf in the matrix: "
            f"entry {tuple(map(int, place))} is {values[place]}"
        )
    return a


def checked_hermitian(a: Any, caller: str, *, stack: bool = False) -> Array:
    """Like `checked_matrix`, and the Hermitian part of it. The rest must be small."""
    a = checked_matrix(a, caller, square=True, stack=stack)
    xp = backend_owning(a)
    hermitian, is_skewed = xp.compiled(_hermitian_part)(a)

    def refuse(_: int) -> None:
        raise ValueError(
            f"{caller} needs a Hermitian matrix, but a differs from its conjugate transpose by "
            "more than rounding; if that is meant, pass (a + conj(a).T) / 2"
        )

    return xp.raise_if(hermitian, is_skewed, xp.unless_probing(refuse))


def for_each_matrix(f: Callable[[Array], Any], a: Array) -> Any:
    """`f` of a matrix, or of each in a stack."""
    return f(a) if a.ndim == 2 else vmap(lambda part: for_each_matrix(f, part))(a)


def _total(a: Array) -> Array:
    with np.errstate(all="ignore"):
        return a.sum()


def _hermitian_part(a: Array) -> tuple[Array, Array]:
    """Also whether a − aᴴ exceeds √eps of the largest entry, for each matrix."""
    xp = backend_owning(a)
    half = a * 0.5
    hermitian = half + adjoint(half)
    plain = xp.stop_gradient(a)
    parts = plain, plain - xp.stop_gradient(hermitian)
    largest, skew = (xp.max(abs(x), axis=(-2, -1), keepdims=False) for x in parts)
    return hermitian, skew > largest * (float(precision(a).eps) ** 0.5 / 2)
