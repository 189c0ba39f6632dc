"""Solving A x = b by Krylov methods, in cycles that each start from the true residual."""

from functools import partial
from typing import NamedTuple

from tnad._backends.operation import Array, Scalar
from tnad._solvers.first_try import first_try
from tnad._solvers.krylov import Arnoldi, LinearMap, Space, finite, inverse
from tnad._transforms.control import jit_if_possible

RESTART = 30
_PROGRESS = 0.999  # the most that a cycle may leave of the residual, for another to follow
_GOOD_PROGRESS = 0.8  # likewise, if there is a larger space to move on to


class _Iterate(NamedTuple):
    x: Array
    change: Array  # the direction in which the last cycle moved x
    residual: Array
    error: Scalar
    last_error: Scalar
    steps: Scalar


class _Minres(NamedTuple):
    x: Array
    lanczos: tuple[Array, Array, Scalar]  # the last two vectors, and the entry between them
    directions: tuple[Array, Array]  # the last two along which x has moved
    rotation: tuple[Scalar, Scalar, Scalar, Scalar]  # cos, sin, and what it left in the next column
    error: Scalar
    steps: Scalar


def solved(
    space: Space,
    matvec: LinearMap,
    b: Array,
    rtol: float,
    max_steps: int,
    sizes: tuple[int, ...] = (RESTART,),
    x0: Array = None,
    try_cg_first: bool = False,
) -> tuple[Array, Scalar, Scalar]:
    """x, its residual relative to b, and the calls of `matvec`, which acts on the space's arrays.

    GMRES holds the first of `sizes` vectors, and the next once that has proved too few. With
    `try_cg_first`, a cheaper method is tried first.
    """
    b = space.to_solver(b)
    scale = space.norm(b)
    root = inverse(scale**0.5)  # the inverse itself overflows if b is subnormal
    b = b * root * root

    def unfinished(progress: float, at: _Iterate) -> Scalar:
        return (at.error > rtol) & (at.error < progress * at.last_error) & (at.steps < max_steps)

    def cycle(size: int, at: _Iterate) -> _Iterate:
        unit, goal = at.residual * (1 / at.error), rtol / 2 / at.error
        if space.hermitian:
            change, steps = _minres(space, matvec, unit, goal, max_steps - at.steps)
        else:
            change, steps = _gmres(space, matvec, unit, goal, at.change, size)
        x = at.x + at.error * change
        residual = b - matvec(x)
        change, error = change * inverse(space.norm(change)), space.scalar(space.norm(residual))
        return _Iterate(x, change, residual, error, at.error, at.steps + steps + 1)

    x = b * 0 if x0 is None else space.to_solver(x0) * root * root
    residual = b if x0 is None else b - matvec(x)
    error, steps = space.scalar(space.norm(residual)), 0
    if try_cg_first and space.reads_scalars and error > rtol:
        change, steps = first_try(space, matvec, residual, rtol, max_steps // 2)
        residual = b - matvec(x := x + change)
        error, steps = space.norm(residual), steps + 1
    at = _Iterate(x, b, residual, error, error, steps)
    for size in sizes:
        proceed = partial(unfinished, _PROGRESS if size == sizes[-1] else _GOOD_PROGRESS)
        at = space.while_loop(proceed, partial(cycle, size), at._replace(last_error=2 * at.error))
    return space.to_user(at.x * scale), at.error, at.steps


def _minres(
    space: Space, matvec: LinearMap, b: Array, goal: Scalar, max_steps: Scalar
) -> tuple[Array, Scalar]:
    """For a Hermitian map: Paige and Saunders, SIAM J. Numer. Anal. 12, 617 (1975).

    Lanczos's recurrence makes a tridiagonal matrix, and rotations make that triangular.
    """

    def unfinished(state: _Minres) -> Scalar:
        return (space.skips_check(state.steps) or state.error > goal) & (state.steps < max_steps)

    def step(state: _Minres) -> _Minres:
        x, (v_before, v, beta), (w_before, w), (cos, sin, far, near), error, j = state
        image = matvec(v) - beta * v_before
        alpha = space.inner(v, image).real
        image -= alpha * v
        beta = space.norm(image)
        above, pivot = cos * near + sin * alpha, sin * near - cos * alpha
        shrink = inverse(space.hypot(pivot, beta))
        w_before, w = w, (v - far * w_before - above * w) * shrink
        cos, sin, far, near = pivot * shrink, beta * shrink, sin * beta, -cos * beta
        lanczos = v, image * inverse(beta), beta
        x = x + cos * error * w
        return _Minres(x, lanczos, (w_before, w), (cos, sin, far, near), sin * error, j + 1)

    zero = b * 0
    start = _Minres(zero, (zero, b, 0.0), (zero, zero), (-1.0, 0.0, 0.0, 0.0), 1.0, 0)
    end = space.while_loop(unfinished, step, start)
    return end.x, end.steps


def _gmres(
    space: Space, matvec: LinearMap, b: Array, goal: Scalar, last_change: Array, size: int
) -> tuple[Array, Scalar]:
    """For any map: Saad and Schultz, SIAM J. Sci. Stat. Comput. 7, 856 (1986).

    The last direction of search is the change that the cycle before made, as in the LGMRES of
    Baker, Jessup and Manteuffel, SIAM J. Matrix Anal. Appl. 26, 962 (2005). Plain restarts zigzag
    where there is a small gap.
    """
    size = min(size, len(b) + 1)

    def unfinished(state: Arnoldi) -> Scalar:
        j, normal = state.steps, state.estimate
        return (space.skips_check(j) or abs(normal[0]) > goal) & (j < size)

    def step(state: Arnoldi) -> Arnoldi:
        basis, projection, j, normal = state
        image = matvec(space.where(j == size - 1, last_change, basis[j]))
        basis, projection, _ = space.arnoldi_step(basis, projection, j, image)
        return Arnoldi(basis, projection, j + 1, _normal_to(space, projection[:, j], normal, j))

    normal = space.backend.overwrite(space.zeros(b, size + 1), 0, 1)
    basis, projection, steps, _ = space.while_loop(
        unfinished, step, space.arnoldi_start(b, size, normal)
    )
    count = size if space.is_traced else steps
    projection = finite(space.small, space.to_small(projection[: count + 1, :count]))
    noise = space.eps * len(projection)  # the last direction may repeat an earlier one
    weights = space.small.backend.function("linalg.pinv")(projection, noise)[:, 0]
    basis = space.backend.overwrite(basis, size - 1, last_change)
    return basis[:count].T @ space.from_small(weights, basis), steps


@jit_if_possible
def _normal_to(space: Space, column: Array, normal: Array, j: Scalar) -> Array:
    """The unit vector normal to the projection's columns, now that it has one more.

    Its first entry is the share of the residual that no combination of them can remove.
    """
    normal = space.backend.overwrite(normal * column[j + 1], j + 1, -(normal @ column))
    return normal * inverse(space.norm(normal))
