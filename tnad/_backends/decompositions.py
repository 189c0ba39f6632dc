"""What `tnad.linalg` asks of an array library."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from tnad._backends.autodiff import function_named
from tnad._backends.protocol import Array
from tnad._backends.selection import owner_of
from tnad._doubts import Severity, doubt

HIGHEST_ORDER = 2
_NO_THIRD_ORDER = doubt(
    Severity.FINAL,
    "tnad's decompositions and matrix functions have first and second derivatives, but no third",
    "take finite differences of the second",
    NotImplementedError,
)

Function = TypeVar("Function", bound=Callable[..., Any])


class Library:
    """One backend's functions, called directly: operands are neither converted nor promoted.

    numpy's names work, and so do those of the backend's `transforms` module. The rest, listed
    here, are in its `decompositions` module.
    """

    # LAPACK on a constant matrix, in numpy's reduced forms.
    svd: Callable[[Array], tuple[Array, Array, Array]]
    svdvals: Callable[[Array], Array]
    eigh: Callable[[Array], tuple[Array, Array]]
    qr: Callable[[Array], tuple[Array, Array]]
    inv: Callable[[Array], Array]

    # constant(x, like): the numpy array `x` on the device of `like`.
    constant: Callable[[np.ndarray, Array], Array]
    # compiled(f): `f`, compiled if the library can. Its keyword-only arguments are static.
    compiled: Callable[[Callable[..., Any]], Callable[..., Any]]
    # repeat(step, state, count): `step` applied so many times.
    repeat: Callable[[Callable[[Any], Any], Any, int], Any]
    # repeat_counted(step, x, count, limit): likewise, where the count is an array up to `limit`.
    repeat_counted: Callable[[Callable[[Any], Any], Any, Array, int], Any]
    # orders(a): how many orders of derivative by `a` to provide for, up to HIGHEST_ORDER.
    orders: Callable[[Array], int]
    # expand(series, a, *constants, **static): `series(change_of(a), orders(a), ...)`, compiled.
    # At order 0 the change is None.
    expand: Callable[..., Any]

    def __init__(self, name: str) -> None:
        self.name = name
        self._modules: Sequence[Any] = [
            importlib.import_module(f"tnad._backends.{name}.{part}")
            for part in ("decompositions", "transforms")
        ]

    def __getattr__(self, name: str) -> Any:
        owners = [module for module in self._modules if hasattr(module, name)]
        found = getattr(owners[0], name) if owners else function_named(self.name, name)
        setattr(self, name, found)
        return found


def library_of(x: Array) -> Library:
    """The functions that fit this array, whichever backend is current."""
    return _library_named(owner_of(type(x)) or "numpy")  # type: ignore[arg-type]


@cache
def _library_named(name: str) -> Library:
    return Library(name)


def sees_values(f: Function) -> Function:
    """Make `torch.compile` call `f` as it is, since its ranks and checks depend on values."""

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():
            return torch.compiler.disable(f)(*args, **kwargs)
        return f(*args, **kwargs)

    return cast(Function, call)


def change_of(a: Array) -> Array:
    """An array that is zero in value and carries the derivatives of `a`, up to the highest order.

    A series in it, cut after n terms, has the right value and the right first n derivatives.
    """
    xp = library_of(a)
    return xp.on_derivative(a - xp.stop_gradient(a), HIGHEST_ORDER + 1, _NO_THIRD_ORDER)


def svd_by_gesvd(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """LAPACK's slower SVD, which converges on the rare matrices where gesdd does not."""
    import scipy.linalg

    return scipy.linalg.svd(a, full_matrices=False, lapack_driver="gesvd")


def repeat_in_python(step: Callable[[Any], Any], state: Any, count: int) -> Any:
    for _ in range(count):
        state = step(state)
    return state


def expand_eagerly(series: Callable[..., Any], a: Array, *constants: Any, **static: Any) -> Any:
    order = library_of(a).orders(a)
    return series(change_of(a) if order else None, order, *constants, **static)
