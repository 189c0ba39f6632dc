"""Implicit derivatives of the solution of an equation, whatever found that solution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._config import settings, transforming
from tnad._errors import DerivativeError
from tnad._flags import note, running
from tnad._solvers.krylov import LinearMap, Space
from tnad._solvers.linear_systems import RESTART, solved
from tnad._transforms.arguments import constant
from tnad._transforms.containers import Tree
from tnad._transforms.control import checked, raise_or_warn, while_loop
from tnad._transforms.order_limit import limit_order

Residual = Callable[[Array, Tree], Array]


class _Refinement(NamedTuple):
    x: Array
    rest: Array  # the residual of the parts that are not yet solved
    rounds: Scalar


@dataclass(frozen=True)
class AdjointSolver:
    """How to solve the linear systems of an implicit derivative, and what to say on failure."""

    backend: Backend
    name: str
    rtol: float
    max_steps: int
    on_fail: str
    advice: str
    hermitian: bool = False
    sizes: tuple[int, ...] = (RESTART,)
    goal: float | None = None  # a residual below `rtol` to aim for, which rounding may not allow
    try_cg_first: bool = False
    parts: tuple[slice, ...] = ()  # of the vector, which may be in very different units
    is_for_rates: bool = False

    def __call__(self, matvec: LinearMap, b: Array) -> Array:
        # A whole matrix's random cotangent is not gauge invariant, so it may have no solution.
        # One step of the iteration, which takes the Jacobian for −1, shows the size of its rate.
        if self.is_for_rates and running.rate == "whole":
            return -b
        with transforming(self.backend.name):
            space, goal = Space.of(self.backend, [b], self.hermitian), self.goal or self.rtol
            how = goal, self.max_steps, self.sizes, None, self.try_cg_first
            solve = partial(solved, space, space.for_solver(matvec))
            x, error, steps = solve(b, *how)
            if self.is_for_rates:
                return tnp.where(error < 1e-3, x, -b)
            if len(self.parts) > 1:
                x = self._refined(matvec, lambda rest: solve(rest, *how)[0], b, x)
            return checked(self.backend, x, self._check, error, steps)

    def _refined(self, matvec: LinearMap, solve: LinearMap, b: Array, x: Array) -> Array:
        """Solves again for the parts that are so small that the residual's norm has hidden them."""

        def unsolved(x: Array) -> Array:
            rest, sizes = b - matvec(x), abs(x) + abs(b)
            allowed = [30 * (self.goal or self.rtol) * sizes[i].max() for i in self.parts]
            pairs = zip(self.parts, allowed, strict=True)
            return tnp.concatenate([rest[i] * (abs(rest[i]).max() > y) for i, y in pairs])

        def is_unsolved(state: _Refinement) -> Scalar:
            return (state.rest != 0).any() & (state.rounds < 2)

        def refine(state: _Refinement) -> _Refinement:
            return _Refinement(x := state.x + solve(state.rest), unsolved(x), state.rounds + 1)

        start = _Refinement(x, unsolved(x), 0)
        return while_loop(self.backend, is_unsolved, refine, start, not self.backend.is_known(x)).x

    def _check(self, error: float, steps: int) -> None:
        if not error <= self.rtol:
            raise_or_warn(
                f"the linear solve for the derivative of {self.name} did not converge: after "
                f"{steps} steps its relative residual is {error:.3g}, above {self.rtol:.3g}. "
                f"{self.advice}",
                self.on_fail,
                DerivativeError,
            )


def with_implicit_derivative(
    residual: Residual, x: Array, params: Tree, sources: Arrays, solver: AdjointSolver
) -> Array:
    """The vector `x`, a constant zero of `residual(x, params)`, as a function of `params`.

    It must be real, unless `residual` is holomorphic in it.
    `sources` are arrays that depend on everything differentiated that `residual` uses.
    """
    note("has_solver")
    if not settings.rerun.measures_rates:
        return _differentiable(residual, x, params, sources, solver)
    # Measuring rates would make the Jacobian's solve nonlinear, so only the last call does it.
    unmeasured = solver.backend.rerunning(measures_rates=False)(residual)
    x = _differentiable(unmeasured, x, params, sources, replace(solver, is_for_rates=True))
    return x + 0 * residual(x, params)


def _differentiable(
    residual: Residual, x: Array, params: Tree, sources: Arrays, solver: AdjointSolver
) -> Array:
    backend = solver.backend
    if not all(map(backend.is_known, [x, *sources])):
        return _traced(residual, x, params, solver)
    order = backend.derivative_order(sources)
    if order == 0:
        return x
    try:
        jacobian = _Jacobian(backend, _on(backend, residual, constant(params)), x)
    except NotImplementedError:
        # Through a closure, jax's running transforms differentiate the Jacobian as well, which
        # may be an order too many. Tracing sees the closure, but takes long to compile.
        if backend.compiler() is None:
            raise
        return _traced(residual, x, params, solver)
    # Newton steps with a frozen Jacobian. Each is zero in value, and makes one more order of
    # derivative exact. `residual` is called as it is, so what it closes over gets a gradient.
    for done in range(order):
        error = residual(x, params)
        newton = _Inverse(jacobian, solver, adjoint=False, higher_order=done > 0)
        x = x - backend.apply(newton, [error - backend.stop_gradient(error)])[0]
    if backend.order_is_exact:
        return x
    return limit_order(
        backend,
        x,
        order,
        f"{solver.name} prepared {order} orders of derivative; for more, nest tnad.grad",
    )


def _traced(residual: Residual, x: Array, params: Tree, solver: AdjointSolver) -> Array:
    def solve(matvec: LinearMap, b: Array) -> Array:
        # A derivative that did not read x would lose the check that x has converged.
        return solver(matvec, b) + 0 * x[0]

    return solver.backend.tracing.root(_on(solver.backend, residual, params), x, solve)


def _on(backend: Backend, residual: Residual, params: Tree) -> LinearMap:
    def of_x(x: Array) -> Array:
        with transforming(backend.name):
            return residual(x, params)

    return of_x


class _Jacobian:
    """Recorded at once: by the backward pass, the variables that `f` closes over may be rebound."""

    def __init__(self, backend: Backend, f: LinearMap, x: Array) -> None:
        self.backend, self.x = backend, x
        self.adjoint = self.backend.linearized(f, x)

    @cached_property
    def forward(self) -> LinearMap:
        return self.backend.linearized(self.adjoint, tnp.zeros_like(self.x))


@dataclass(frozen=True, eq=False)
class _Inverse:
    """The linear operation that solves with a constant Jacobian, or with its adjoint."""

    jacobian: _Jacobian
    solver: AdjointSolver
    adjoint: bool
    higher_order: bool = False  # the result's first derivative is known to be zero

    def evaluate(self, xs: Arrays) -> Arrays:
        def matvec(v: Array) -> Array:
            image = self.jacobian.adjoint(v) if self.adjoint else self.jacobian.forward(v)
            return self.jacobian.backend.stop_gradient(image)

        return [self.solver(matvec, xs[0])]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        same = _Inverse(self.jacobian, self.solver, self.adjoint)
        return self.jacobian.backend.apply(same, tangents)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        if self.higher_order and self.jacobian.backend.in_last_pass():
            return [None]
        transposed = _Inverse(self.jacobian, self.solver, not self.adjoint)
        return self.jacobian.backend.apply(transposed, cotangents)
