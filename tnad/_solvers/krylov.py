"""Krylov spaces in buffers of a fixed size, and GMRES on them. Nothing here is differentiated."""

from collections.abc import Callable
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._transforms.control import kernel, waits, while_loop
from tnad._transforms.norms import divided, epsilon, length

LinearMap = Callable[[Array], Array]

_RESTART = 30
_BETWEEN_WAITS = 10  # steps, on an accelerator


def orthogonalised(basis: Array, count: Any, v: Array) -> tuple[Array, Array]:
    """The part of `v` outside the first rows of `basis`, the rest being zero, and its overlaps."""
    # torch and numpy can skip the zero rows. A compiled loop needs one shape.
    rows = basis[:count] if isinstance(count, int) else basis
    overlaps: Array = 0
    for _ in range(2):  # the second pass removes the first one's rounding
        found = tnp.conj(tnp.matmul(rows, v.conj()))
        v, overlaps = v - tnp.matmul(found, rows), overlaps + found
    return v, overlaps


def extended(
    backend: Backend, basis: Array, projection: Array, j: Any, image: Array
) -> tuple[Array, Array]:
    """One Arnoldi step: `image`, the map of row j of `basis`, fills row j + 1 and column j."""
    overwrite = backend.overwrite
    rest, overlaps = orthogonalised(basis, j + 1, image)
    size = length(backend, rest)
    # What is left of a vector that lies in the space is rounding, and not orthogonal to it.
    size = size * (size > 4 * epsilon(backend, image) * abs(overlaps).max())
    projection = overwrite(projection, (slice(len(overlaps)), j), overlaps)
    projection = overwrite(projection, (j + 1, j), size)
    return overwrite(basis, j + 1, divided(rest, size) * (size > 0)), projection


def started(backend: Backend, v: Array, size: int) -> tuple[Array, Array]:
    """Buffers for so many Arnoldi steps from the unit vector `v`."""
    basis = tnp.zeros_like(v, shape=(size + 1, len(v)))
    basis = backend.overwrite(basis, 0, v)
    return basis, tnp.zeros_like(v, shape=(size + 1, size))


def gmres(
    backend: Backend, matvec: LinearMap, b: Array, rtol: float, max_steps: int
) -> tuple[Array, Array, Any]:
    """Solve a real linear system. Returns x, its residual relative to b, and the steps taken.

    Each restart keeps the last correction as a direction of search, as in the LGMRES of Baker,
    Jessup and Manteuffel, SIAM J. Matrix Anal. Appl. 26, 962 (2005).
    Plain restarts zigzag where there is a small gap.
    """
    scale = length(backend, b)
    b = divided(b, scale)
    size = min(_RESTART, len(b) + 1)

    def unfinished(state: Any) -> Array:
        *_, error, previous, steps = state
        return (error > rtol) & (error < 0.999 * previous) & (steps < max_steps)

    def cycle(state: Any) -> Any:
        x, correction, residual, error, _, steps = state

        def short_of_goal(inner: Any) -> Array:
            _, _, normal, j = inner
            if isinstance(j, int) and j % _BETWEEN_WAITS and waits(backend, normal):
                return j < size
            return (error * abs(normal[0]) > rtol / 2) & (j < size)

        def step(inner: Any) -> Any:
            basis, projection, normal, j = inner
            image = matvec(_direction(backend, basis, j, correction))
            return *_advance(backend, basis, projection, normal, j, image), j + 1

        normal = backend.asarray(np.eye(1, size + 1)[0], b.dtype, like=b)
        start = (*started(backend, residual / error, size), normal, 0)
        basis, projection, _, taken = while_loop(backend, short_of_goal, step, start)
        change = _best_combination(backend, basis, projection, correction)
        x = x + error * change
        residual = b - matvec(x)
        change = divided(change, length(backend, change))
        return x, change, residual, length(backend, residual), error, steps + taken + 1

    error = length(backend, b)
    start = (tnp.zeros_like(b), b, b, error, 2 * error, 0)
    x, _, _, error, _, steps = while_loop(backend, unfinished, cycle, start)
    return x * scale, error, steps


@kernel
def _direction(backend: Backend, basis: Array, j: Any, correction: Array) -> Array:
    return tnp.where(j == len(basis) - 2, correction, basis[j])


@kernel
def _advance(
    backend: Backend, basis: Array, projection: Array, normal: Array, j: Any, image: Array
) -> tuple[Array, Array, Array]:
    """Also updates the unit vector normal to the columns of `projection`.

    Its first entry is the share of the residual that no combination of them can remove.
    """
    basis, projection = extended(backend, basis, projection, j, image)
    column = projection[:, j]
    overlap = (normal * column).sum()
    normal = backend.overwrite(normal * column[j + 1], j + 1, -overlap)
    return basis, projection, divided(normal, length(backend, normal))


@kernel
def _best_combination(
    backend: Backend, basis: Array, projection: Array, correction: Array
) -> Array:
    finite = tnp.where(tnp.isfinite(projection), projection, 0)  # LAPACK refuses NaN
    weights = backend.function("linalg.pinv")(finite)[:, 0]
    return tnp.matmul(weights[:-1], basis[:-2]) + weights[-1] * correction
