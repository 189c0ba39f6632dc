"""Solving A x = b by Krylov methods, in cycles that each start from the true residual."""

from functools import partial
from typing import Any

from tnad._backends.operation import Array
from tnad._solvers.first_try import first_try
from tnad._solvers.krylov import LinearMap, Space, finite, inverse
from tnad._transforms.control import jit_if_possible

RESTART = 30
_PROGRESS = 0.999  # the most that a cycle may leave of the residual, for another to follow
_GOOD_PROGRESS = 0.8  # likewise, if there is a larger space to move on to


def solved(
    space: Space,
    matvec: LinearMap,
    b: Array,
    rtol: float,
    max_steps: int,
    sizes: tuple[int, ...] = (RESTART,),
    x0: Array = None,
    try_cg_first: bool = False,
) -> tuple[Array, Any, Any]:
    """x, its residual relative to b, and the calls of `matvec`, which acts on the space's arrays.

    GMRES holds the first of `sizes` vectors, and the next once that has proved too few. With
    `try_cg_first`, a cheaper method is tried first.
    """
    b = space.taken(b)
    scale = space.length(b)
    b = b * inverse(scale)

    def unfinished(progress: float, state: Any) -> Any:
        *_, error, previous, steps = state
        return (error > rtol) & (error < progress * previous) & (steps < max_steps)

    def cycle(size: int, state: Any) -> Any:
        x, last_change, residual, error, _, steps = state
        unit, goal = residual * (1 / error), rtol / 2 / error
        if space.hermitian:
            change, taken = _minres(space, matvec, unit, goal, max_steps - steps)
        else:
            change, taken = _gmres(space, matvec, unit, goal, last_change, size)
        x = x + error * change
        residual = b - matvec(x)
        change = change * inverse(space.length(change))
        return x, change, residual, space.read(space.length(residual)), error, steps + taken + 1

    x = b * 0 if x0 is None else space.taken(x0) * inverse(scale)
    residual = b if x0 is None else b - matvec(x)
    error = space.read(space.length(residual))
    steps = 0
    if try_cg_first and space.is_on_host and error > rtol:
        change, steps = first_try(space, matvec, residual, rtol, max_steps // 2)
        residual = b - matvec(x := x + change)
        error, steps = space.length(residual), steps + 1
    change = b
    for size in sizes:
        proceed = partial(unfinished, _PROGRESS if size == sizes[-1] else _GOOD_PROGRESS)
        start = x, change, residual, error, 2 * error, steps
        x, change, residual, error, _, steps = space.loop(proceed, partial(cycle, size), start)
    return space.given(x * scale), error, steps


def _minres(
    space: Space, matvec: LinearMap, b: Array, goal: Any, max_steps: Any
) -> tuple[Array, Any]:
    """For a Hermitian map: Paige and Saunders, SIAM J. Numer. Anal. 12, 617 (1975).

    Lanczos's recurrence makes a tridiagonal matrix, and rotations make that triangular.
    """

    def short_of_goal(state: Any) -> Any:
        *_, error, j = state
        return (space.is_unchecked(j) or error > goal) & (j < max_steps)

    def step(state: Any) -> Any:
        x, (v_before, v, beta), (w_before, w), (cos, sin, far, near), error, j = state
        image = matvec(v) - beta * v_before
        alpha = space.inner(v, image).real
        image -= alpha * v
        beta = space.length(image)
        above, pivot = cos * near + sin * alpha, sin * near - cos * alpha
        shrink = inverse(space.hypot(pivot, beta))
        w_before, w = w, (v - far * w_before - above * w) * shrink
        cos, sin, far, near = pivot * shrink, beta * shrink, sin * beta, -cos * beta
        lanczos = v, image * inverse(beta), beta
        x = x + cos * error * w
        return x, lanczos, (w_before, w), (cos, sin, far, near), sin * error, j + 1

    zero = b * 0
    start = zero, (zero, b, 0.0), (zero, zero), (-1.0, 0.0, 0.0, 0.0), 1.0, 0
    x, *_, steps = space.loop(short_of_goal, step, start)
    return x, steps


def _gmres(
    space: Space, matvec: LinearMap, b: Array, goal: Any, last_change: Array, size: int
) -> tuple[Array, Any]:
    """For any map: Saad and Schultz, SIAM J. Sci. Stat. Comput. 7, 856 (1986).

    The last direction of search is the change that the cycle before made, as in the LGMRES of
    Baker, Jessup and Manteuffel, SIAM J. Matrix Anal. Appl. 26, 962 (2005). Plain restarts zigzag
    where there is a small gap.
    """
    size = min(size, len(b) + 1)

    def short_of_goal(state: Any) -> Any:
        _, _, normal, j = state
        return (space.is_unchecked(j) or abs(normal[0]) > goal) & (j < size)

    def step(state: Any) -> Any:
        basis, projection, normal, j = state
        image = matvec(space.chosen(j == size - 1, last_change, basis[j]))
        basis, projection, _ = space.extended(basis, projection, j, image)
        return basis, projection, _normal_to(space, projection[:, j], normal, j), j + 1

    normal = space.backend.overwrite(space.zeros(b, size + 1), 0, 1)
    start = *space.started(b, size), normal, 0
    basis, projection, _, steps = space.loop(short_of_goal, step, start)
    count = size if space.is_traced else steps
    weights = space.backend.function("linalg.pinv")(finite(space, projection[: count + 1, :count]))
    basis = space.backend.overwrite(basis, size - 1, last_change)
    return basis[:count].T @ weights[:, 0], steps


@jit_if_possible
def _normal_to(space: Space, column: Array, normal: Array, j: Any) -> Array:
    """The unit vector that annuls the projection's columns, now that it has one more.

    Its first entry is the share of the residual that no combination of them can remove.
    """
    normal = space.backend.overwrite(normal * column[j + 1], j + 1, -(normal @ column))
    return normal * inverse(space.length(normal))
