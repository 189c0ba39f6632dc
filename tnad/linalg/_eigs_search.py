"""Finding eigenpairs by Lanczos or Arnoldi with thick restarts. Nothing here is differentiated.

Vectors are rows, and `projection[i, j]` is the weight of row i in the image of row j. Every array
keeps one shape, with zeros in the rows not yet in use, so that jax can compile the loops.
The restarts are those of Stewart, SIAM J. Matrix Anal. Appl. 23, 601 (2002).
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._solvers.krylov import LinearMap, extended, orthogonalised, started
from tnad._transforms.control import for_loop, kernel, known_value, waits, while_loop
from tnad._transforms.norms import divided, length

# Calls of the map in which a value that stands well apart is found. One among many close rivals
# takes longer, and restarts of a small space may filter it out in favour of another.
_SOON = 55


@dataclass(frozen=True)
class Wanted:
    """Which eigenvalues to find, and on which backend."""

    backend: Backend
    k: int
    which: str
    hermitian: bool


@dataclass(frozen=True)
class Search:
    """One Krylov space holds one vector of each multiplet, so pairs are found one at a time."""

    matvec: LinearMap
    start: Array  # a unit vector
    first_image: Array
    wanted: Wanted
    size: int  # of the space
    crowded_size: int  # of one that has not converged soon
    tol: float
    max_steps: int

    @property
    def backend(self) -> Backend:
        return self.wanted.backend

    def run(self) -> tuple[Array, Array, Array, Array, Any]:
        """The values and vectors, the worst residual and its scale, and the calls of `matvec`."""
        k, dimension = self.wanted.k, len(self.start)
        if dimension <= self.crowded_size + k + 1:
            rows = self.backend.asarray(np.eye(dimension), self.start.dtype, like=self.start)
            scale, steps = 0.0, 0
        else:
            rows, scale, steps = self._invariant_space()

        def add_image(i: Any, state: Any) -> Any:
            return (self._overwrite(state[0], i, self.matvec(rows[i])),)

        (images,) = for_loop(self.backend, 0, len(rows), add_image, (tnp.zeros_like(rows),))
        values, vectors, error, scale = _ritz_pairs(self.wanted, rows, images, scale)
        return values, vectors, error, scale, steps + len(rows)

    def _invariant_space(self) -> tuple[Array, Array, Any]:
        k = self.wanted.k
        # A real space takes a complex pair whole, and so may need one more row.
        spare = not (self.wanted.hermitian or tnp.iscomplexobj(self.start))
        found = tnp.zeros_like(self.start, shape=(k + spare, len(self.start)))
        scale = tnp.zeros_like(tnp.real(self.start[0]))
        state = self._with_next(found, 0, scale, 0, self.start, self.first_image)

        def add_next(state: Any) -> Any:
            found, count, scale, steps = state
            v = self._fresh(steps + 0.5, found, found)
            return self._with_next(found, count, scale, steps, v, self.matvec(v))

        if k > 1:
            state = while_loop(self.backend, lambda state: state[1] < k, add_next, state)
        return state[0], state[2], state[3]

    def _with_next(
        self, found: Array, count: Any, scale: Array, steps: Any, v: Array, image: Array
    ) -> Any:
        """Add the most wanted direction outside `found`, searching from `v`."""
        backend, budget = self.backend, steps + max(self.max_steps, 2)
        goal = self.tol / (2 * math.sqrt(self.wanted.k))

        def grown(j: Any, basis: Array, projection: Array, image: Array, seed: Any) -> Any:
            if self.wanted.k == 1:
                basis, projection = _extended(backend, basis, projection, j, image)
            else:
                basis, projection = _extended_outside(backend, basis, projection, j, image, found)

            # If the space has closed, what is wanted may still lie outside it.
            def refill(state: Any) -> Any:
                fresh = self._fresh(seed + j, state[0], found)
                return self._overwrite(state[0], j + 1, fresh), tnp.zeros_like(state[1])

            closed = projection[j + 1, j] == 0
            if waits(backend, closed):
                fresh = tnp.where(closed, self._fresh(seed + j, basis, found), basis[j + 1])
                return self._overwrite(basis, j + 1, fresh), projection
            basis, _ = while_loop(backend, lambda state: state[1], refill, (basis, closed))
            return basis, projection

        def cycle(state: Any) -> Any:
            basis, projection, kept, _, _, scale, steps = state
            size = projection.shape[1]

            def step(j: Any, state: Any) -> Any:
                basis, projection = state
                return grown(j, basis, projection, self.matvec(basis[j]), steps)

            basis, projection = for_loop(backend, kept, size, step, (basis, projection))
            scale = tnp.maximum(scale, abs(projection).max())
            restart = _restarted(self.wanted, basis, projection)
            return *restart, scale, steps + size - kept

        def unfinished(budget: Any, state: Any) -> Array:
            *_, error, scale, steps = state
            return (error > goal * scale) & (steps < budget) & tnp.isfinite(scale)

        one = tnp.ones_like(scale, "int32")
        buffers = grown(0, *started(backend, v, self.size), image, steps)
        state = (*buffers, one, one, tnp.full_like(scale, math.inf), scale, one * (steps + 1))
        if more := self.crowded_size - self.size:
            soon = steps + min(_SOON, self.max_steps)
            basis, projection, *rest = while_loop(backend, partial(unfinished, soon), cycle, state)
            state = basis, projection, *rest
            if known_value(backend, unfinished(budget, state)) is not False:
                state = tnp.pad(basis, ((0, more), (0, 0))), tnp.pad(projection, (0, more)), *rest
        state = while_loop(backend, partial(unfinished, budget), cycle, state)
        basis, _, _, width, _, scale, steps = state
        found = self._overwrite(found, count, basis[0])
        if len(found) > self.wanted.k:
            found = self._overwrite(found, count + 1, basis[1] * (width == 2))
        return found, count + width, scale, steps

    def _fresh(self, seed: Any, basis: Array, found: Array) -> Array:
        """A unit vector outside both spaces, and unrelated to that of any other seed."""
        v = tnp.astype(tnp.sin(self._angles * (seed + 1)), self.start.dtype)
        for rows in (basis, found):
            v = orthogonalised(rows, None, v)[0]
        return v / length(self.backend, v)

    @property
    def _angles(self) -> Array:
        dtype = tnp.real(self.start[0]).dtype
        return self.backend.asarray(self._host_angles, dtype, like=self.start)

    @cached_property
    def _host_angles(self) -> np.ndarray:
        return np.random.default_rng(0).uniform(0, 2 * np.pi, len(self.start))

    def _overwrite(self, buffer: Array, index: Any, value: Array) -> Array:
        return self.backend.overwrite(buffer, index, value)


_extended = kernel(extended)


@kernel
def _extended_outside(
    backend: Backend, basis: Array, projection: Array, j: Any, image: Array, found: Array
) -> tuple[Array, Array]:
    basis, projection = extended(
        backend, basis, projection, j, orthogonalised(found, None, image)[0]
    )
    # Scaling a small remainder up has magnified what rounding left of `found` in it.
    v = orthogonalised(found, None, basis[j + 1])[0]
    size = length(backend, v)
    is_new = size > 0.5
    overwrite = backend.overwrite
    return (
        overwrite(basis, j + 1, divided(v, size) * is_new),
        overwrite(projection, (j + 1, j), projection[j + 1, j] * is_new),
    )


def _ranked_eigenpairs(
    wanted: Wanted, matrix: Array, in_use: Array | None = None
) -> tuple[Array, Array]:
    """Those of a small matrix, most wanted first, and last any that belong to unused rows."""
    backend = wanted.backend
    matrix = tnp.where(tnp.isfinite(matrix), matrix, 0)  # LAPACK refuses NaN
    if wanted.hermitian:
        values, vectors = backend.function("linalg.eigh")(matrix / 2 + tnp.conj(matrix.T) / 2)
    else:
        values, vectors = backend.function("linalg.eig")(matrix)
        dtype = np.result_type(backend.dtype_name(matrix), 1j)
        values, vectors = tnp.astype(values, dtype), tnp.astype(vectors, dtype)
    real = tnp.real(values)
    rank = {"magnitude": -abs(values), "smallest": real, "largest": -real}[wanted.which]
    if in_use is not None:
        rank = tnp.where(tnp.sum(abs(vectors) * in_use[:, None], 0) > 0.5, rank, math.inf)
    order = tnp.argsort(rank)
    return values[order], vectors[:, order]


@kernel
def _restarted(wanted: Wanted, basis: Array, projection: Array) -> Any:
    """Keep the better half of a full space.

    Also returns how many rows that is, how many hold the best value, and their residual.
    """
    backend, size = wanted.backend, projection.shape[1]
    values, vectors = _ranked_eigenpairs(wanted, projection[:size])
    opens_pair = tnp.zeros_like(values, "int32")
    if not wanted.hermitian:
        if not tnp.iscomplexobj(basis):
            # LAPACK lists conjugates together. Their real and imaginary parts span the same plane.
            opens_pair = tnp.astype(tnp.imag(values) > 0, "int32")
            vectors = tnp.where(tnp.imag(values) < 0, tnp.imag(vectors), tnp.real(vectors))
        vectors = backend.function("linalg.qr")(vectors)[0]
    kept, width = size // 2 + opens_pair[size // 2 - 1], 1 + opens_pair[0]
    places = backend.asarray(np.arange(size + 1), like=basis)
    rotation = vectors * (places[:size] < kept)
    # The last row, which carries all the residuals, moves up to follow the kept ones.
    change = tnp.concatenate([tnp.pad(rotation, ((0, 0), (0, 1))), (places == kept)[None]])
    projection = tnp.matmul(tnp.matmul(tnp.conj(change.T), projection), rotation)
    error = length(backend, projection[kept] * (places[:size] < width))
    return tnp.matmul(change.T, basis), projection, kept, width, error


@kernel
def _ritz_pairs(
    wanted: Wanted, rows: Array, images: Array, scale: Any
) -> tuple[Array, Array, Array, Array]:
    matrix = tnp.matmul(tnp.conj(rows), images.T)
    values, weights = _ranked_eigenpairs(wanted, matrix, tnp.any(rows != 0, 1))
    scale = tnp.maximum(scale, abs(values).max())
    values, weights = values[: wanted.k], weights[:, : wanted.k].T
    vectors = tnp.matmul(weights, rows)
    residuals = divided(tnp.matmul(weights, images) - values[:, None] * vectors, scale)
    return values, vectors, tnp.linalg.norm(residuals, axis=1).max(), scale
