"""What the matrix-free solvers are given: a user's map, made to act on vectors, and options."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._solvers.krylov import LinearMap
from tnad._transforms.arguments import HOLE, converted
from tnad._transforms.containers import Tree, is_leaf, leaves, leaves_like, rebuild
from tnad.linalg._input import inexact_array
from tnad.linalg._matrices import is_complex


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
    """Whether `v` holds its entries, as a symmetric tensor does. A list is an array."""
    return not (is_leaf(v) or v is None or isinstance(v, list | tuple))


def times_matrix(v: Any, matrix: Any) -> Any:
    """The map that a matrix stands for."""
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
    dtype: Any = None  # of its results, once that is known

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
        return linear_map, v.reshape(-1), converted(backend, params)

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
        return replace(self, is_real=is_real, dtype=v.dtype), v, image

    def tensor(self, v: Array) -> Any:
        v = v.reshape(self.shape)
        return v if self.container is None else rebuild(self.container, [v])

    def stacked(self, rows: Array) -> Any:
        if self.container is None:
            return rows.reshape(len(rows), *self.shape)
        return tuple(self.tensor(rows[i]) for i in range(len(rows)))

    def vector(self, tensor: Any, what: str) -> Array:
        """The entries of a tensor that must have this map's form."""
        if self.container is not None:
            (tensor,) = leaves_like(self.container, tensor, what)
        if not self.backend.is_differentiable(tensor):
            tensor = tnp.asarray(tensor)
        if tensor.shape != self.shape:
            raise ValueError(
                f"the map must be square: {what} must have {self.name}'s shape {self.shape}, but "
                f"it has {tuple(tensor.shape)}"
            )
        return tensor.reshape(-1)

    def of_vector(self, v: Array, params: Tree) -> Array:
        if self.is_real and is_complex(v):
            real, imaginary = (self._image(part(v), params) for part in (tnp.real, tnp.imag))
            return self.backend.astype(real + 1j * imaginary, v.dtype)
        image = self._image(v, params)
        if self.is_real and is_complex(image):
            raise TypeError(f"matvec is real only at times; make {self.name} complex")
        if self.dtype is None or image.dtype == self.dtype:
            return image
        return self.backend.astype(image, self.dtype)

    def of_rows(self, rows: Array, params: Tree) -> Array:
        return tnp.stack([self.of_vector(rows[i], params) for i in range(len(rows))])

    def on_constants(self, constants: Tree) -> LinearMap:
        stop_gradient = self.backend.stop_gradient
        return lambda v: stop_gradient(self.of_vector(v, constants))

    def _image(self, v: Array, params: Tree) -> Array:
        return self.vector(self.matvec(self.tensor(v), *params), "the result of matvec")
