"""scipy's minimisers, on real or complex arrays of any backend."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._config import config, transforming
from tnad._transforms.arguments import (
    backend_of,
    constant,
    converted,
    inexact_arrays_of,
    on_their_device,
)
from tnad._transforms.containers import Tree, leaves, rebuild
from tnad._transforms.derivatives import grad, value_and_grad, vjp
from tnad._transforms.packing import Packing

_WITHOUT_GRADIENT = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
# scipy's own bounds on the gradient, which suit a loss whose slope is about 1.
_GTOL = {"l-bfgs-b": 1e-5, "bfgs": 1e-5, "cg": 1e-5, "trust-constr": 1e-8, "tnc": 1e-6}
_GTOL |= dict.fromkeys(["trust-ncg", "trust-krylov", "trust-exact", "dogleg"], 1e-5)
_STEEP = 0.1


@on_their_device
def minimize(
    f: Callable[..., Any],
    x0: Tree,
    *,
    args: tuple[Any, ...] = (),
    state: Tree = None,
    callback: Callable[..., Any] | None = None,
    method: str | None = "L-BFGS-B",
    **options: Any,
) -> Any:
    """Minimise a real loss with `scipy.optimize.minimize`, on exact derivatives.

    Args:
        f: `f(x, *args)` returns the loss. With `state`, `f(x, state, *args)` returns
            `(loss, state)`, and each evaluation is given the state of the one before.
        x0: A real or complex array, or nested lists, tuples and dicts of them.
        args: Further arguments of `f`.
        state: The first state, such as a converged environment. It gets no gradient.
        callback: Called after each iteration with x; or, if its parameter is named
            `intermediate_result`, with a record of `x`, `fun` and `state`. It may raise
            `StopIteration` to end the search.
        method: Any of scipy's methods. None is the default, or SLSQP if there are constraints.
        **options: The method's options, such as `maxiter` and `gtol`; or scipy's `tol`, `bounds`
            and `constraints`, which see x as one real vector. The default tolerances are scipy's,
            made stricter for a loss that varies little. An option that is None is left out.

    Returns:
        scipy's `OptimizeResult`. Its `x` and `jac` have the structure of `x0`, and its `state` is
        that of the lowest loss.
    """
    import scipy.optimize

    args = args if isinstance(args, tuple) else (args,)
    problem = _Problem(f, x0, args, state, backend_of(x0, args, state))
    options = (options.pop("options", None) or {}) | options
    options = {name: value for name, value in options.items() if value is not None}
    given: dict[str, Any] = {
        name: options.pop(name) for name in ("tol", "bounds", "constraints") if name in options
    }
    given["options"] = options
    method = method or ("SLSQP" if given.get("constraints") else "L-BFGS-B")
    kind = method.lower()
    if kind in _WITH_HESSIAN_PRODUCTS:
        given["hessp"] = lambda vector, direction: problem.curvature(vector)(direction)
    elif kind in _WITH_HESSIAN:
        given["hess"] = lambda v: np.array([*map(problem.curvature(v), np.eye(len(v)))])
    needs_gradient = kind not in _WITHOUT_GRADIENT
    objective = problem.value_and_gradient if needs_gradient else problem.value
    start = problem.vector_of(problem.x0)
    lower, upper = _ends(given.get("bounds"), len(start))
    if needs_gradient and "tol" not in given:
        start = np.fmin(np.fmax(start, lower), upper)  # the loss may not exist outside the bounds
        given["options"] = _tolerances(kind, given, problem, start) | options
    reporter = _Reporter(problem, callback, np.where(lower == upper, lower, np.nan))
    if callback is not None:
        given["callback"] = reporter.of_vector if kind == "tnc" else reporter.of_record
    try:
        result = scipy.optimize.minimize(
            objective, start, jac=needs_gradient or None, method=method, **given
        )
    except StopIteration:  # which TNC lets through
        if (result := reporter.if_stopped) is None:
            raise
    result.x = problem.tree_of(result.x)
    if isinstance(result.get("jac"), np.ndarray):
        result.jac = problem.tree_of(result.jac)
    if state is not None:
        result.state = problem.best_state
    return result


def _ends(bounds: Any, size: int) -> np.ndarray:
    """The lower and the upper bound of each variable, which is NaN or infinite if it has none."""
    from scipy.optimize import Bounds

    if isinstance(bounds, Bounds):
        bounds = np.stack(np.broadcast_arrays(bounds.lb, bounds.ub), -1)
    return np.broadcast_to(np.array(bounds, float), (size, 2)).T


def _tolerances(
    kind: str, given: dict[str, Any], problem: "_Problem", start: np.ndarray
) -> dict[str, float]:
    """scipy's absolute tolerances, in units of how much this loss varies."""
    value, slope = problem.first = problem.value_and_gradient(start)
    unit = float(abs(slope).max(initial=0))
    if 0 < unit < _STEEP and not {"bounds", "constraints"} & given.keys():
        # A gentle slope may only mean a start near the minimum. The curvature tells.
        step = 1e-4 * max(1, abs(start).max())
        unit = max(unit, abs(problem.slope(start - step * slope / unit) - slope).max() / 1e-4)
    unit = min(unit, 1) or 1
    found = {"gtol": _GTOL[kind] * unit} if kind in _GTOL else {}
    if kind == "l-bfgs-b":
        found["ftol"] = 2.2e-9 * unit / max(abs(value), 1)
    elif kind == "tnc":
        found["ftol"] = 1.5e-8 * unit
    elif kind == "slsqp":  # whose first step lowers the loss by the square of the slope
        found["ftol"] = 1e-6 * unit**2
    return found


class _Problem:
    """The loss as scipy sees it: a function of one float64 vector."""

    def __init__(
        self, f: Callable[..., Any], x0: Tree, args: tuple[Any, ...], state: Tree, backend: Backend
    ) -> None:
        arrays = inexact_arrays_of(backend, x0, "the entries of x0")
        if not arrays:
            raise ValueError("x0 holds no arrays")
        self.f, self.backend, self.has_state = f, backend, state is not None
        self.x0, self.args = rebuild(x0, arrays), converted(backend, args)
        self.state = self.best_state = constant(state)
        self.best_loss, self.evaluations = np.inf, 0
        self.best_point: tuple[np.ndarray, np.ndarray]  # with its gradient
        self.first: tuple[float, np.ndarray] | None = None  # at x0, until scipy has asked
        with config(backend="numpy", device=None):
            self.packing = Packing([backend.to_numpy(x) for x in arrays])

    def vector_of(self, tree: Tree) -> np.ndarray:
        arrays = [self.backend.to_numpy(x) for x in leaves(tree)]
        with config(backend="numpy", device=None):
            return self.packing.pack(arrays).astype(np.float64)

    def tree_of(self, vector: np.ndarray) -> Tree:
        with config(backend="numpy", device=None):
            arrays = self.packing.unpack(np.array(vector))  # scipy reuses its buffer
        pairs = zip(arrays, leaves(self.x0), strict=True)
        return rebuild(self.x0, [self.backend.asarray(x, like=like) for x, like in pairs])

    def loss(self, x: Tree) -> tuple[Any, Tree]:
        if not self.has_state:
            return self.f(x, *self.args), None
        result = self.f(x, self.state, *self.args)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with a state, f must return a pair (loss, state)")
        return result[0], result[1]

    def value(self, vector: np.ndarray) -> float:
        with transforming(self.backend.name):
            return self._recorded(*self.loss(self.tree_of(vector)))

    def slope(self, vector: np.ndarray) -> np.ndarray:
        """The gradient, from an evaluation that leaves no trace."""
        with transforming(self.backend.name):
            return self.vector_of(grad(self.loss, has_aux=True)(self.tree_of(vector))[0])

    def value_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        first, self.first = self.first, None
        if first and np.array_equal(vector, self.best_point[0]):
            return first
        with transforming(self.backend.name):
            (loss, state), gradient = value_and_grad(self.loss, has_aux=True)(self.tree_of(vector))
            value, slope = self._recorded(loss, state), self.vector_of(gradient)
        if not np.isfinite(value):
            # L-BFGS-B would stop here and report success. A finite wall makes it step back.
            point, slope = self.best_point
            return self.best_loss + abs(slope @ (vector - point)), -slope
        if not np.isfinite(slope).all():
            raise FloatingPointError(f"the gradient is not finite, where the loss is {value:g}")
        if value == self.best_loss:
            self.best_point = vector.copy(), slope
        return value, slope

    def curvature(self, vector: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        with transforming(self.backend.name):
            pullback = vjp(grad(lambda x: self.loss(x)[0]), self.tree_of(vector))[1]
        return lambda direction: self.vector_of(pullback(self.tree_of(direction)))

    def _recorded(self, loss: Any, state: Tree) -> float:
        value = float(self.backend.to_numpy(loss))
        self.evaluations += 1
        if not np.isfinite(value):
            if self.best_loss == np.inf:
                raise FloatingPointError(f"the loss at x0 is {value}")
            # The search can back away from this point, whose state would spoil the next.
            return np.inf
        self.state = constant(state)
        if value <= self.best_loss:
            self.best_loss, self.best_state = value, self.state
        return value


class _Reporter:
    """Calls the user's callback in one way, whichever way a method of scipy's has."""

    def __init__(self, problem: _Problem, callback: Any, fixed: np.ndarray) -> None:
        """`fixed` has the values that the bounds fix, and NaN elsewhere."""
        self.problem, self.callback, self.fixed = problem, callback, fixed
        self.iterations = 0
        self.if_stopped: Any = None  # the result, once the callback has ended the search

    def of_record(self, intermediate_result: Any) -> None:
        if isinstance(intermediate_result, np.ndarray):  # from an older SLSQP or COBYLA
            return self.of_vector(intermediate_result)
        return self._report(intermediate_result.x, intermediate_result.fun)

    def of_vector(self, vector: np.ndarray) -> None:
        self._report(vector, self.problem.best_loss)

    def _report(self, vector: np.ndarray, loss: float) -> None:
        from scipy.optimize import OptimizeResult

        if len(vector) < len(self.fixed):  # COBYLA leaves out the fixed variables
            free, vector = vector, self.fixed.copy()
            vector[np.isnan(vector)] = free
        self.iterations += 1
        x, state = self.problem.tree_of(vector), self.problem.best_state
        record = OptimizeResult(x=x, fun=loss, state=state)
        try:
            self.callback(record if _wants_record(self.callback) else x)
        except StopIteration:
            counts = {"nit": self.iterations, "nfev": self.problem.evaluations}
            ending = {
                "success": False,
                "status": 99,
                "message": "`callback` raised `StopIteration`.",
            }
            self.if_stopped = OptimizeResult(x=vector.copy(), fun=loss, **counts, **ending)
            raise


def _wants_record(callback: Callable[..., Any]) -> bool:
    try:
        return list(inspect.signature(callback).parameters) == ["intermediate_result"]
    except ValueError:  # a built-in, such as print
        return False
