"""Linear systems, whose matrix is given or is known only by its action on tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._backends.selection import in_full_precision
from tnad._config import transforming
from tnad._solvers.implicit import AdjointSolver, with_implicit_derivative
from tnad._solvers.krylov import Space
from tnad._solvers.linear_systems import RESTART, solved
from tnad._transforms.arguments import backend_of, constant, on_their_device, split_arrays
from tnad._transforms.containers import Tree
from tnad._transforms.control import checked
from tnad.linalg._krylov.dense_solve import solve_by_sectors, solve_dense
from tnad.linalg._krylov.linear_map import (
    Map,
    Options,
    check_options,
    check_residual,
    is_container,
    matrix_for,
    times_matrix,
)
from tnad.symmetric import Tensor

_WHOLE_SPACE = 256  # the most unknowns for which GMRES never restarts
_SMALL_MEMORY = 2**23  # entries, up to which its space grows if restarts make little progress


@on_their_device
@in_full_precision
def solve(
    matvec: Any,
    b: Any,
    *params: Tree,
    hermitian: bool = False,
    x0: Any = None,
    tol: float | None = None,
    krylov_dim: int | None = None,
    max_steps: int = 10_000,
    on_fail: str = "raise",
) -> Any:
    """The x with A x = b: by LAPACK for a matrix, and by a Krylov method for a function.

    It is differentiated implicitly, by `b`, by `params` and by what `matvec` closes over.

    Args:
        matvec: `matvec(x, *params)` is linear in x, and takes and returns a tensor of `b`'s shape.
            Or a square matrix, which acts on the first axis of `b`, or else on all its entries.
        b: The right-hand side.
        *params: Further arguments of `matvec`, of any kind.
        hermitian: Whether the map is Hermitian. It need not be definite.
        x0: A guess at the solution. It gets no gradient.
        tol: The residual ‖Ax − b‖ to reach, as a share of ‖b‖. The default aims at 2e-12 and
            accepts 1.5e-8, as rounding may allow no less. In single precision, 1e-5 and 3e-4.
        krylov_dim: How many vectors to hold before a restart, unless `hermitian` is set. The
            default is the whole space if `b` has up to 256 entries. Otherwise it is 30, and if
            that makes little progress, as many as have 8 million entries in all.
        max_steps: About the most calls of `matvec`, for the solution and for a derivative.
        on_fail: "raise", or "warn" to go on with the best x found.

    Raises:
        RuntimeError: If the residual is not reached, as when there is no solution.
        DerivativeError: If later that of the solve for a derivative is not.
    """
    check_options(tol, on_fail, krylov_dim=(krylov_dim, 2), max_steps=(max_steps, 1))
    backend = backend_of(None if callable(matvec) else matvec, b, params, x0)
    with transforming(backend.name):
        if not callable(matvec):
            matrix = matrix_for(matvec, b, params, "solve", "b")
            if isinstance(matrix, Tensor):
                return solve_by_sectors(backend, matrix, b, tol, on_fail)
            if not (is_container(matrix) or is_container(b)):
                return solve_dense(backend, matrix, b, tol, on_fail)
            matvec, params = times_matrix, (matrix,)
        options = Options(bool(hermitian), tol, max_steps, on_fail, krylov_dim)
        iterate = backend.with_control_flow(partial(_solve, backend, matvec, options), "solve")
        return iterate(b, x0, params)


def _solve(
    backend: Backend, matvec: Callable[..., Any], options: Options, b: Any, x0: Any, params: Tree
) -> Any:
    hermitian, tol, max_steps, on_fail, krylov_dim = options
    linear_map, b, params = Map.of(backend, matvec, b, params, "b")
    constants = constant(params)
    linear_map, b, first = linear_map.tried_on(b, constants)
    if x0 is not None:
        x0 = backend.astype(backend.stop_gradient(linear_map.vector(x0, "x0")), b.dtype)
    space = Space.of(backend, [first, b, x0], hermitian)
    goal = max(tol or space.eps**0.75, 100 * space.eps)
    accepted = goal if tol else math.sqrt(space.eps)
    sizes = (krylov_dim or RESTART,) if krylov_dim or hermitian else _sizes(len(b), max_steps)
    try_cg_first = len(b) > _WHOLE_SPACE

    system = linear_map.on_constants(space, constants), backend.stop_gradient(b)
    x, error, steps = solved(space, *system, goal, max_steps, sizes, x0, try_cg_first)
    remedy = "make sure that matvec is Hermitian" if hermitian else "raise krylov_dim"
    advice = f"The system may have no solution. If it has, raise max_steps or tol, or {remedy}"
    if_infinite = "b, x0 or the results of matvec are not finite"
    check = partial(check_residual, "solve", accepted, on_fail, advice, if_infinite)
    x = checked(backend, x, check, error, steps)
    sources = [*split_arrays(params)[0], first, b]
    if any(map(backend.is_differentiated, sources)):
        advice = "The map may be singular, so that the solution is not unique."
        how = accepted, max_steps, on_fail, advice, hermitian, sizes, goal, try_cg_first

        def residual(x: Array, arguments: Tree) -> Array:
            return linear_map.of_vector(x, arguments[0]) - arguments[1]

        solver = AdjointSolver(backend, "solve", *how)
        x = with_implicit_derivative(residual, x, (params, b), sources, solver)
    return linear_map.tensor(x)


def _sizes(unknowns: int, max_steps: int) -> tuple[int, ...]:
    if unknowns <= _WHOLE_SPACE:
        return (unknowns + 1,)
    most = min(unknowns + 1, _SMALL_MEMORY // unknowns, max_steps)
    return (RESTART, most) if most > RESTART else (RESTART,)
