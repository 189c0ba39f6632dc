"""What the matrix-free solvers are given: a user's map, made to act on vectors, and options."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._solvers.krylov import LinearMap, Space
from tnad._transforms.arguments import HOLE, converted, copied
from tnad._transforms.containers import Tree, is_leaf, leaves, leaves_like, rebuild
from tnad._transforms.control import raise_or_warn
from tnad.linalg._input import inexact_array
from tnad.linalg._matrices import is_complex
from tnad.symmetric._matrices import square_fault
from tnad.symmetric._tensor import Tensor, twist

_RESULT = "the result of matvec"


class Options(NamedTuple):
    hermitian: bool
    tol: float | None
    max_steps: int
    on_fail: str
    krylov_dim: int | None = None


def check_residual(
    name: str, tol: float, on_fail: str, advice: str, if_infinite: str, error: float, steps: int
) -> None:
    if not error <= tol:
        raise_or_warn(
            f"{name} did not converge: after {steps} calls of matvec the relative residual is "
            f"{error:.3g}, above tol={tol:.3g}. {advice if math.isfinite(error) else if_infinite}",
            on_fail,
        )


def check_options(tol: float | None, on_fail: str, **counts: tuple[int | None, int]) -> None:
    """Each count comes with the least that it may be."""
    if on_fail not in ("raise", "warn"):
        raise ValueError(f"on_fail must be 'raise' or 'warn', not {on_fail!r}")
    if tol is not None and not 0 < tol < 1:
        raise ValueError(f"tol must lie between 0 and 1, not {tol}")
    for name, (value, least) in counts.items():
        if value is not None and operator.index(value) < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")


def is_container(v: Any) -> bool:
    """Whether `v` wraps an array, as a symmetric tensor does. A list counts as an array."""
    return not (is_leaf(v) or v is None or isinstance(v, list | tuple))


def times_matrix(v: Any, matrix: Any) -> Any:
    """The map that a matrix stands for."""
    if isinstance(matrix, Tensor):  # which composes as `@` does, whichever way its bond points
        return tnp.tensordot(matrix if matrix.legs[1].dual else twist(matrix, 1), v, 1)
    if not is_container(v) and len(v.shape) > 1 and v.shape[0] != len(matrix):
        return tnp.matmul(matrix, v.reshape(-1)).reshape(v.shape)
    return tnp.matmul(matrix, v) if len(v.shape) <= 2 else tnp.tensordot(matrix, v, 1)


def matrix_for(a: Any, v: Any, params: Tree, caller: str, name: str) -> Any:
    """`a`, checked as a map on the first axis of `v`, or else on all its entries."""
    if params:
        raise TypeError(f"{caller} takes params only if matvec is a function; name its options")
    a, v = (x if is_container(x) else inexact_array(x) for x in (a, v))
    shape, given = tuple(a.shape), tuple(v.shape)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{caller} needs a function or a square matrix, not the shape {shape}")
    if isinstance(a, Tensor) != isinstance(v, Tensor):
        raise TypeError(f"the matrix and {name} must both be symmetric Tensors, or both be dense")
    if isinstance(a, Tensor):
        if fault := square_fault(a._structure):
            raise ValueError(
                f"{caller} needs a matrix with legs [leg, leg.conj()] and no charge, but {fault}"
            )
        if v.legs[:1] != a.legs[:1]:
            raise ValueError(f"the first leg of {name} must be the matrix's, {a.legs[0]}")
    if not given or shape[0] not in (given[0], np.prod(given)):
        raise ValueError(f"a matrix of shape {shape} cannot act on {name}, of shape {given}")
    return a


@dataclass(frozen=True)
class Map:
    """`matvec`, on flat vectors."""

    backend: Backend
    matvec: Callable[..., Any]
    name: str  # of the tensor whose form it takes and returns
    shape: tuple[int, ...]  # of that tensor's array
    container: Tree  # which holds the array, or None
    is_real: bool = False  # it has made a real result of a real tensor, so it sees no others
    is_tried: bool = False  # after `tried_on`, vectors have the type of its results

    @staticmethod
    def of(
        backend: Backend, matvec: Callable[..., Any], v: Any, params: Tree, name: str
    ) -> tuple["Map", Array, Tree]:
        """The map, `v` as a vector, and the params on the backend."""
        if not callable(matvec):
            raise TypeError(f"matvec must be a function, not a {type(matvec).__name__}")
        container = None
        if is_container(v):
            if len(found := leaves(v)) != 1:
                raise TypeError(f"{name} must be a tensor with one array, but it has {len(found)}")
            container, v = rebuild(v, [HOLE]), found[0]
        v = inexact_array(v)
        if 0 in v.shape:
            raise ValueError(f"{name} has no entries")
        linear_map = Map(backend, matvec, name, tuple(v.shape), container)
        return linear_map, _flat(backend, v), converted(backend, params)

    def tried_on(self, v: Array, constants: Tree, *others: Any) -> tuple["Map", Array, Array]:
        """The map, `v` and its image, in a type that also suits the other operands.

        The image is differentiated only if `matvec` closes over something that is.
        """
        backend = self.backend
        image = self.of_vector(backend.stop_gradient(v), constants)
        is_real = not (is_complex(v) or is_complex(image))
        if others or v.dtype != image.dtype:
            dtype = backend.result_dtype([v, image, *others])
            v, image = backend.astype(v, dtype), backend.astype(image, dtype)
        return replace(self, is_real=is_real, is_tried=True), v, image

    def tensor(self, v: Array) -> Any:
        return self._wrapped(_reshaped(self.backend, v, self.shape))

    def stacked(self, rows: Array) -> Any:
        """Tensors of these rows, which may be numpy's."""
        if self.container is None:
            return _reshaped(self.backend, rows, (len(rows), *self.shape))
        return tuple(self.tensor(rows[i]) for i in range(len(rows)))

    def vector(self, tensor: Any, what: str) -> Array:
        """The entries of a tensor that must have this map's form."""
        return _flat(self.backend, self._unwrapped(tensor, what))

    def of_vector(self, v: Array, params: Tree) -> Array:
        def image(v: Array) -> Array:
            found = self.matvec(self.tensor(copied(self.backend, v)), *params)
            return copied(self.backend, self.vector(found, _RESULT))

        return self._typed(self.backend, image, v)

    def of_rows(self, rows: Array, params: Tree) -> Array:
        return tnp.stack([self.of_vector(rows[i], params) for i in range(len(rows))])

    def on_constants(self, space: Space, constants: Tree) -> LinearMap:
        """`of_vector` for a solver's inner loop: on the arrays of its space, with no derivative."""
        matvec, shape, stop_gradient = self.matvec, self.shape, self.backend.stop_gradient

        def entries(found: Any) -> Array:
            return space.to_solver(stop_gradient(self._unwrapped(found, _RESULT))).reshape(-1)

        def image(v: Array) -> Array:
            x = space.to_user(copied(self.backend, v).reshape(shape))
            return entries(matvec(self._wrapped(x), *constants))

        def plain_image(v: Array) -> Array:
            """For a small map, the usual conversions would take as long as `matvec`."""
            found = matvec(v.copy().reshape(shape), *constants)
            if type(found) is np.ndarray and found.shape == shape and found.dtype == v.dtype:
                return found.reshape(-1)
            return self._typed(space.backend, lambda _: entries(found), v)

        is_plain = self.backend.name == "numpy" and self.container is None
        if is_plain and not (self.is_real and space.is_complex):
            return plain_image
        return partial(self._typed, space.backend, image)

    def _typed(self, xp: Backend, image: LinearMap, v: Array) -> Array:
        """`image(v)` in the type of the vectors, though a real map sees only real ones."""
        if self.is_real and is_complex(v):
            return xp.astype(image(xp.real(v)) + 1j * image(xp.imag(v)), v.dtype)
        found = image(v)
        if not self.is_tried or found.dtype == v.dtype:
            return found
        if self.is_real and is_complex(found):
            raise TypeError(f"matvec is real only at times; make {self.name} complex")
        return xp.astype(found, v.dtype)

    def _wrapped(self, x: Array) -> Any:
        if isinstance(self.container, Tensor):
            return self.container._with(x)
        return x if self.container is None else rebuild(self.container, [x])

    def _unwrapped(self, x: Any, what: str) -> Array:
        if isinstance(x, Tensor) and x._structure is getattr(self.container, "_structure", 0):
            x = x._data
        elif self.container is not None:
            if is_leaf(x):
                kinds = type(self.container).__name__, type(x).__name__
                raise TypeError(f"{what} must be a {kinds[0]}, as {self.name} is, not a {kinds[1]}")
            (x,) = leaves_like(self.container, x, what)
        if not self.backend.is_differentiable(x):
            x = tnp.asarray(x)
        if x.shape != self.shape:
            raise ValueError(
                f"the map must be square: {what} must have {self.name}'s shape {self.shape}, but "
                f"it has {tuple(x.shape)}"
            )
        return x


def _flat(backend: Backend, x: Array) -> Array:
    return _reshaped(backend, x, (math.prod(x.shape),))


def _reshaped(backend: Backend, x: Array, shape: tuple[int, ...]) -> Array:
    """On the backend. If that would compile the step for these shapes, numpy takes it."""
    if x.shape != shape:
        x = (np.asarray(x) if backend.twin_on_host([x]) else x).reshape(shape)
    return x if backend.is_mutable else backend.asarray(x)
