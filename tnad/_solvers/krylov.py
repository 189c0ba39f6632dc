"""Krylov spaces in buffers of a fixed size, on which every matrix-free solver works.

Vectors are rows, and `projection[i, j]` is the weight of row i in the image of row j. Nothing here
is differentiated. For small maps the time goes to Python, so only plain operators are used.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._backends.selection import backend_named, backend_owning
from tnad._transforms.control import is_on_accelerator, jit_if_possible, known_value, while_loop
from tnad._transforms.norms import norm, unit_of

LinearMap = Callable[[Array], Array]
State = TypeVar("State")

_BETWEEN_CHECKS = 10  # steps, on an accelerator
_WORTH_A_WAIT = 1 << 20  # entries of a vector, from which a needless step costs more than a wait


class Arnoldi(NamedTuple):
    """The state of an Arnoldi process."""

    basis: Array
    projection: Array
    steps: Scalar  # the columns of the projection that are filled
    estimate: Array = None  # from which the solver judges its error


@dataclass(frozen=True)
class Space:
    """The vectors that a map acts on, and the cheapest way to do arithmetic with them.

    If it `reads_scalars`, they are Python numbers, and only the rows in use are touched. That is
    for known values on the host, and for long vectors on an accelerator. Elsewhere no step reads a
    value, and rows not yet in use are zero, so that a compiler sees one shape and an accelerator is
    not waited for.
    """

    owner: Backend  # of the user's map
    backend: Backend  # of the solver's own arrays
    dtype: str
    hermitian: bool
    is_traced: bool
    reads_scalars: bool
    is_on_accelerator: bool

    @staticmethod
    def of(owner: Backend, operands: Arrays, hermitian: bool = False) -> "Space":
        """The first operand is a result of the map, and so is traced if anything it uses is."""
        image, is_known = operands[0], all([x is None or owner.is_known(x) for x in operands])
        is_long = owner.is_mutable and math.prod(image.shape) >= _WORTH_A_WAIT
        is_away = is_on_accelerator(owner, image)
        reads = is_known and (is_long or not is_away)
        return _space(owner, owner.dtype_name(image), hermitian, not is_known, reads, is_away)

    @cached_property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @cached_property
    def real_dtype(self) -> str:
        return np.finfo(self.dtype).dtype.name

    @cached_property
    def is_complex(self) -> bool:
        return self.dtype != self.real_dtype

    @property
    def defers_reads(self) -> bool:
        """Whether values could be read, but steps go on without them."""
        return not (self.reads_scalars or self.is_traced)

    # Between the map's arrays and the solver's

    def to_solver(self, x: Array) -> Array:
        return x if self.backend is self.owner else np.asarray(x)

    def to_user(self, x: Array) -> Array:
        return x if self.backend is self.owner else self.owner.asarray(x)

    def for_solver(self, f: LinearMap) -> LinearMap:
        return f if self.backend is self.owner else lambda v: self.to_solver(f(self.to_user(v)))

    # Between the solver's arrays and its small matrices

    @cached_property
    def small(self) -> "Space":
        """For arithmetic on the projection, which is quicker in numpy than on an accelerator."""
        if self.is_traced or not self.is_on_accelerator:
            return self
        return _space(backend_named("numpy"), self.dtype, self.hermitian, False, True, False)

    def to_small(self, x: Array) -> Array:
        return x if self.small is self else self.backend.to_numpy(x)

    def from_small(self, x: Array, like: Array) -> Array:
        return x if self.small is self else self.backend.asarray(x, like=like)

    # Loops and scalars

    def while_loop(
        self, proceed: Callable[[State], Scalar], body: Callable[[State], State], state: State
    ) -> State:
        return while_loop(self.backend, proceed, body, state, self.is_traced)

    def for_loop(self, count: Scalar, body: Callable[[Scalar, State], State], x: State) -> State:
        """`x = body(i, x)`, for each i below `count`."""
        return self.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, body(*s)), (0, x))[1]

    def skips_check(self, steps: Scalar) -> bool:
        """Whether to go on without reading the error, which would wait for an accelerator."""
        return self.defers_reads and steps % _BETWEEN_CHECKS > 0

    def scalar(self, x: Scalar) -> Scalar:
        """A scalar as a Python number, unless it is traced."""
        return x if self.is_traced or isinstance(x, complex) else known_value(self.backend, x)

    def where(self, condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
        if isinstance(condition, bool):
            return x if condition else y
        return self.backend.where(condition, x, y)

    def hypot(self, x: Scalar, y: Scalar) -> Scalar:
        return (math.hypot if self.reads_scalars else self.backend.function("hypot"))(x, y)

    # Vectors

    @cached_property
    def _vdot(self) -> Callable[[Array, Array], Array]:
        return np.vdot if self.backend is backend_named("numpy") else self.backend.function("vdot")

    @cached_property
    def _least_square(self) -> float:
        """Above this, a sum of squares has lost nothing to underflow."""
        return float(np.finfo(self.dtype).tiny) / self.eps

    def inner(self, x: Array, y: Array) -> Scalar:
        return self._vdot(x, y).item() if self.reads_scalars else self._vdot(x, y)

    def norm(self, v: Array) -> Scalar:
        if not self.reads_scalars:
            return norm(self.backend, v)
        square = float(self._vdot(v, v).real)
        if self._least_square < square < math.inf:
            return math.sqrt(square)
        return float(norm(self.backend, v)) if v.any() else 0.0

    def zeros(self, like: Array, *shape: int) -> Array:
        if self.backend is backend_named("numpy"):
            return np.zeros(shape, like.dtype)
        return self.backend.zeros_like(self.backend.broadcast_to(like.reshape(-1)[0], shape))

    def buffer(self, v: Array, rows: int) -> Array:
        """Room for so many vectors, of which `v` is the first."""
        if not self.reads_scalars:
            return self.backend.overwrite(self.zeros(v, rows, len(v)), 0, v)
        if isinstance(v, np.ndarray):
            room = np.empty((rows, len(v)), v.dtype)
        else:
            room = self.backend.function("empty_like")(self.backend.broadcast_to(v, (rows, len(v))))
        room[0] = v
        return room

    def in_use(self, rows: Array, count: Scalar) -> Array:
        """The first rows. A compiled loop takes them all, as the others are zero."""
        return rows if self.is_traced else rows[:count]

    def arange(self, count: int, like: Array) -> Array:
        return self.backend.constant(np.arange(count), like)

    def random_vector(self, like: Array, seed: Scalar) -> Array:
        """A vector with no structure, and unrelated to that of any other seed."""
        xp, angles = self.backend, _angles(self.real_dtype)[: len(like)]
        # A long one is made of multiples of the same angles, so little comes from the host.
        multiples = np.arange(1, len(like) / len(angles) + 1, dtype=self.real_dtype)[:, None]
        every = xp.constant(multiples, like) * (seed + 1) * xp.constant(angles, like)
        return xp.astype(xp.function("sin")(every.reshape(-1)[: len(like)]), self.dtype)

    # The Arnoldi process

    def arnoldi_start(self, v: Array, size: int, estimate: Array = None) -> Arnoldi:
        """With room for so many steps from the unit vector `v`."""
        return Arnoldi(self.buffer(v, size + 1), self.zeros(v, size + 1, size), 0, estimate)

    def arnoldi_step(
        self, basis: Array, projection: Array, j: Scalar, image: Array
    ) -> tuple[Array, Array, Scalar]:
        """One step: `image`, the map of row j, fills row j + 1 and column j.

        Also returns the new part's norm. That and the row are zero if the space is invariant.
        """
        if not self.reads_scalars:
            return _arnoldi_step_on_device(self, basis, projection, j, image)
        rows, new, column = basis[: j + 1], basis[j + 1], projection[: j + 1, j]
        new[:] = image
        column[-2:] = self._removed(rows[-2:], new)  # where most lies, which saves a pass
        for _ in range(2):
            column += (found := self._removed(rows, new))
            # Unless most has cancelled, rounding has left nothing to remove: Daniel, Gragg, Kaufman
            # and Stewart, Math. Comp. 30, 772 (1976).
            if (size := self.norm(new)) > self.norm(found):
                break
        if size <= 4 * self.eps * self.norm(column):
            size = 0.0
        new *= inverse(size)
        projection[j + 1, j] = size
        return basis, projection, size

    def _removed(self, rows: Array, v: Array) -> Array:
        """The overlaps of `v` with the rows, which it loses in place."""
        found = self._dot(rows, v.conj()).conj() if self.is_complex else self._dot(rows, v)
        v -= self._dot(rows.T, found)
        return found

    @cached_property
    def _dot(self) -> Callable[[Array, Array], Array]:
        return np.ndarray.dot if self.backend is backend_named("numpy") else operator.matmul


@cache
def _space(
    owner: Backend, dtype: str, hermitian: bool, is_traced: bool, reads: bool, is_away: bool
) -> Space:
    # A library that compiles each step would do so for each shape, and copy buffers to fill them.
    backend = backend_named("numpy") if reads and not owner.is_mutable else owner
    return Space(owner, backend, dtype, hermitian, is_traced, reads, is_away)


@cache
def _angles(dtype: str) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, 2 * np.pi, 4096).astype(dtype)


def inverse(size: Scalar) -> Scalar:
    """1 / size, or 0 if it is zero."""
    return (size != 0) / (size + (size == 0))


def orthogonalised(rows: Array, v: Array) -> tuple[Array, Array]:
    """The part of `v` outside some rows, which are orthonormal or zero, and its overlaps."""
    xp, first = backend_owning(v), (rows @ v.conj()).conj()
    v = xp.less_product(v, rows.T, first)
    second = (rows @ v.conj()).conj()  # the first pass's rounding
    return xp.less_product(v, rows.T, second), first + second


@jit_if_possible
def _arnoldi_step_on_device(
    space: Space, basis: Array, projection: Array, j: Scalar, image: Array
) -> tuple[Array, Array, Array]:
    xp, unit = space.backend, unit_of(space.backend, image)
    rest, overlaps = orthogonalised(basis[: j + 1] if isinstance(j, int) else basis, image / unit)
    size = (length := xp.function("linalg.norm"))(rest)
    # What is left of a vector that lies in the space is rounding, and not orthogonal to it.
    is_new = size > 4 * space.eps * length(overlaps, np.inf)
    row, size = rest / xp.where(is_new, size, math.inf), size * is_new * unit
    projection = xp.overwrite(projection, (slice(len(overlaps)), j), overlaps * unit)
    return xp.overwrite(basis, j + 1, row), xp.overwrite(projection, (j + 1, j), size), size


def finite(space: Space, matrix: Array) -> Array:
    """A small matrix that LAPACK will take. The solver finds NaN by its residual."""
    if space.reads_scalars and math.isfinite(abs(matrix.sum())):
        return matrix
    return space.backend.where(space.backend.isfinite(matrix), matrix, 0)
