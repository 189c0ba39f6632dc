"""Fixed points of an iteration, differentiated implicitly.

If x = f(x, p), then dx = (1 − ∂f/∂x)⁻¹ ∂f/∂p dp: Liao, Liu, Wang and Xiang, Phys. Rev. X 9, 031041
(2019).
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._config import settings, transforming
from tnad._flags import running
from tnad._solvers.convergence import Monitor, Progress, by_atol, by_rtol, default_share
from tnad._solvers.implicit import AdjointSolver, with_implicit_derivative
from tnad._solvers.stalls import History, diagnosis, extended, history_length, largest_change
from tnad._transforms.arguments import (
    Template,
    backend_of,
    constant,
    converted,
    copied,
    inexact_arrays_of,
    on_their_device,
    split_arrays,
)
from tnad._transforms.containers import Tree, has_grown, leaves_like, rebuild
from tnad._transforms.control import checked, jit_if_possible, known_value, raise_or_warn
from tnad._transforms.norms import epsilon
from tnad._transforms.packing import Packing
from tnad.numpy._dispatch import promoted


class FixedPointInfo(NamedTuple):
    """How an iteration ended. Inside `jit` the fields are arrays."""

    steps: int
    residual: float
    converged: bool


class _State(NamedTuple):
    x: Arrays
    progress: Progress
    history: History


@on_their_device
def fixed_point(
    step: Callable[..., Tree],
    x0: Tree,
    *params: Tree,
    tol: float | None = None,
    max_steps: int = 1000,
    on_fail: str = "raise",
    return_info: bool = False,
    adjoint_tol: float | None = None,
    damping: float = 0.0,
) -> Tree:
    """Iterate `x = step(x, *params)` until x no longer changes.

    The derivative is implicit: it comes from one recorded step at the fixed point, so its memory
    does not grow with the number of steps. `params`, and values that `step` closes over, get
    gradients; `x0` gets none.

    Args:
        step: Takes and returns an array or a symmetric tensor, or nested lists, tuples and dicts
            of them. On the way, shapes and sectors may change, and a None may be filled in. It
            must converge element by element, so fix its gauge with `like=` or `fix_gauge`.
        x0: Where to start.
        *params: Further arguments of `step`, of any kind.
        tol: The largest change of any element that counts as converged. By default it follows
            each array's size: 1e-10 of its largest entry, or 4e-6 in single precision.
        max_steps: The most calls of `step` to make.
        on_fail: "raise", or "warn" to go on with the last x.
        return_info: Also return a record with `steps`, `residual` and `converged`.
        adjoint_tol: The relative residual to which the derivative's linear system is solved.
            By default it is `tol` or 1e-10, kept above rounding and at most 1e-4; if rounding stops
            the solve, a hundred times that is accepted, up to 1e-6.
        damping: The share of the old x that is mixed into each new one, to calm an iteration that
            cycles or overshoots. The residual is that of the plain step.

    Returns:
        The fixed point, or with `return_info`, `(x, info)`.

    Raises:
        RuntimeError: If the iteration does not converge. The message says how it stalled.
        DerivativeError: If later the linear solve does not.
    """
    backend = backend_of(x0, params)
    x, info = Iteration(backend, step, tol, max_steps, on_fail, damping, adjoint_tol)(x0, params)
    return (x, info) if return_info else x


@dataclass
class Iteration:
    """One call of `fixed_point`, or of a function of this `name` that is built on it."""

    backend: Backend
    step: Callable[..., Tree]
    tol: float | None
    max_steps: int
    on_fail: str
    damping: float
    adjoint_tol: float | None = None
    name: str = "fixed_point"
    truncates: bool = False  # the step has been seen to

    def __post_init__(self) -> None:
        if self.on_fail not in ("raise", "warn"):
            raise ValueError(f"on_fail must be 'raise' or 'warn', not {self.on_fail!r}")
        if self.tol is not None and not 0 <= self.tol < math.inf:
            raise ValueError(f"tol must be a finite number, zero or more, not {self.tol}")
        if self.adjoint_tol is not None and not 0 < self.adjoint_tol < 1:
            raise ValueError(f"adjoint_tol must lie between 0 and 1, not {self.adjoint_tol}")
        if operator.index(self.max_steps) < 1:
            raise ValueError(f"max_steps must be at least 1, not {self.max_steps}")
        if not hasattr(self.damping, "__float__"):
            raise TypeError(f"damping must be a number, or 0 for none, not {self.damping!r:.80}")
        if not 0 <= self.damping < 1:
            raise ValueError(f"damping must be at least 0 and below 1, not {self.damping}")
        # Directions below a cutoff may be too noisy ever to converge.
        if settings.rerun.lowers_cutoffs:
            self.step = self.backend.rerunning(lowers_cutoffs=False)(self.step)

    def __call__(self, x0: Tree, params: Tree) -> tuple[Tree, FixedPointInfo]:
        return self.backend.with_control_flow(self._solve, self.name)(x0, params)

    def change(self, template: Template, old: Arrays, new: Arrays, steps: Scalar) -> Scalar:
        """What `tol` bounds."""
        return _largest_change(self.backend, old, new)

    def weights(self, template: Template, x: Arrays) -> Arrays | None:
        """For each element, a factor that makes the errors of all alike in the adjoint solve."""
        return None

    def _solve(self, x0: Tree, params: Tree) -> tuple[Tree, FixedPointInfo]:
        with transforming(self.backend.name):
            params = converted(self.backend, params)
            arrays = inexact_arrays_of(self.backend, x0, "the entries of x0")
            if not any(math.prod(x.shape) for x in arrays):
                raise ValueError("x0 holds no numbers")
            x = constant(rebuild(x0, arrays))
            x, last_result, progress, symptoms = self._iterate(x, constant(params))
            arrays, template = split_arrays(x)
            packing = Packing(arrays)
            vector = packing.pack(arrays)
            check = partial(self._check, default_share(epsilon(self.backend, vector)))
            info = FixedPointInfo(progress.steps, progress.change, progress.is_converged)
            vector = checked(self.backend, vector, check, *info, progress.is_over, *symptoms)

            # The last result is differentiated if `step` closes over anything that is.
            sources = [*split_arrays(params)[0], *last_result]
            is_followed = any(map(self.backend.is_differentiated, sources))
            weights = self.weights(template, arrays) if is_followed else None
            scale = packing.spread(weights) if weights else 1

            def residual(scaled: Array, params: Tree) -> Array:
                arrays = packing.unpack(scaled / scale)
                return packing.pack(self._same_shapes(template, arrays, params)) * scale - scaled

            solver = self._solver(vector, packing)
            vector = with_implicit_derivative(residual, vector * scale, params, sources, solver)
            return template(packing.unpack(vector / scale)), info

    def _iterate(self, x: Tree, params: Tree) -> tuple[Tree, Arrays, Progress, Sequence[Scalar]]:
        """The last x, the result of the last step, and how the iteration ended."""
        monitor, history = Monitor(self.tol), None
        arrays, template = split_arrays(x)
        for steps in range(1, self.max_steps + 1):
            result = self._stepped(template, arrays, params)
            if is_new := has_grown(x, result):
                x = rebuild(result, self._arrays_like(result, result))
                arrays, template = split_arrays(x)
            new = self._arrays_like(x, result)
            constants = [*map(self.backend.stop_gradient, new)]
            if not is_new and all(
                a.shape == b.shape for a, b in zip(arrays, constants, strict=True)
            ):
                change = known_value(self.backend, self.change(template, arrays, constants, steps))
                # A real start may have a complex step, and a single-precision one a double.
                pairs = zip(arrays, constants, strict=True)
                arrays = [a if a.dtype == b.dtype else promoted([a, b])[1][0] for a, b in pairs]
                if change is None:
                    end = self._iterate_traced(template, arrays, params, steps - 1)
                    return template(end.x), new, end.progress, end.history.symptoms
                if monitor.is_over(
                    steps, float(change), partial(self._measured, arrays, constants)
                ):
                    return template(arrays), new, monitor.progress, ()
                if self.max_steps - steps < history_length(self.max_steps):
                    history = self._extended(history or History.of(constants), arrays, constants)
                constants = self._damped(arrays, constants)
            else:
                monitor, history = Monitor(self.tol, steps), None
            x = template(arrays := constants)
        return x, new, monitor.progress, history.symptoms if history else ()

    def _iterate_traced(
        self, template: Template, arrays: Arrays, params: Tree, steps: int
    ) -> _State:
        loop = self.backend.tracing.while_loop

        def unfinished(state: _State) -> Array:
            return ~state.progress.is_over & (state.progress.steps < self.max_steps)

        def advance(state: _State) -> _State:
            old, progress, history = state
            new = constant(self._same_shapes(template, old, params))
            if self.tol is None:
                progress = by_rtol(tnp, progress, *self._measured(old, new))
            else:
                progress = by_atol(
                    progress, self.change(template, old, new, progress.steps + 1), self.tol
                )
            pairs = zip(old, self._damped(old, new), strict=True)
            kept = [tnp.where(progress.is_over, a, b) for a, b in pairs]
            # A loop of one turn or none, so that the earlier steps pay nothing.
            due = progress.steps - max(self.max_steps - history_length(self.max_steps), steps)
            once = partial(self._extended, old=old, new=new)
            return _State(kept, progress, loop(lambda history: history.steps < due, once, history))

        zero = _largest_change(self.backend, arrays, arrays) * 0
        lowest = self._measured(arrays, arrays)[0] + math.inf
        start = Progress(steps, zero + math.inf, zero > 0, zero > 0, zero, lowest)
        return loop(unfinished, advance, _State(arrays, start, History.of(arrays)))

    def _stepped(self, template: Template, arrays: Arrays, params: Tree) -> Tree:
        before = running.truncations
        result = self.step(template([copied(self.backend, a) for a in arrays]), *params)
        self.truncates |= running.truncations > before
        return result

    def _damped(self, old: Arrays, new: Arrays) -> Arrays:
        if not self.damping:
            return new
        return [b + float(self.damping) * (a - b) for a, b in zip(old, new, strict=True)]

    def _extended(self, history: History, old: Arrays, new: Arrays) -> History:
        return extended(self.backend, history, history_length(self.max_steps), old, new)

    def _measured(self, old: Arrays, new: Arrays) -> tuple[Array, Array, list[float]]:
        """Each array's change, size and default tolerance, on the host if they are known."""
        sized = [(a, b) for a, b in zip(old, new, strict=True) if math.prod(a.shape)]
        found = _changes_and_sizes(self.backend, sized)
        changes, sizes = found if (known := self.backend.known_value(found)) is None else known
        return changes, sizes, [default_share(epsilon(self.backend, a)) for a, _ in sized]

    def _arrays_like(self, x: Tree, result: Tree) -> Arrays:
        parts = leaves_like(x, result, "the result of step")
        found = inexact_arrays_of(self.backend, [self.backend.asarray(p) for p in parts], "results")
        return [copied(self.backend, a) for a in found]

    def _same_shapes(self, template: Template, old: Arrays, params: Tree) -> Arrays:
        new = self._arrays_like(template(old), self._stepped(template, old, params))
        for a, b in zip(old, new, strict=True):
            if a.shape != b.shape or (tnp.iscomplexobj(b) and not tnp.iscomplexobj(a)):
                raise ValueError(
                    f"step turned an array of shape {tuple(a.shape)} and type {a.dtype} into one "
                    f"of shape {tuple(b.shape)} and type {b.dtype}, after the iteration had ended "
                    "or been compiled"
                )
        return [tnp.astype(b, a.dtype) for a, b in zip(old, new, strict=True)]

    def _check(
        self,
        share: float,
        steps: int,
        change: float,
        is_converged: bool,
        is_over: bool,
        *symptoms: Scalar,
    ) -> None:
        if is_converged:
            return
        goal = "the default tolerance" if self.tol is None else f"tol={self.tol:g}"
        if is_over:
            cause = f"step {steps} gave values that are not finite, so the residual is {change}"
        else:
            why = diagnosis(steps, change, self.tol, share, self.damping, self.truncates, *symptoms)
            cause = (
                f"after {steps} steps the residual (the largest change of an element) is "
                f"{change:.3g}, above {goal}. {why}."
            )
        raise_or_warn(f"{self.name} did not converge: {cause}", self.on_fail)

    def _solver(self, vector: Array, packing: Packing) -> AdjointSolver:
        tol = default_share(0) if self.tol is None else min(self.tol, 1e-4)
        goal = self.adjoint_tol or max(tol, 1e3 * epsilon(self.backend, vector))
        # A step that divides by small gaps has more rounding, which may stop the solve short.
        rtol = self.adjoint_tol or max(goal, min(100 * goal, 1e-6))
        option = "adjoint_tol" if self.name == "fixed_point" else "tol"
        advice = f"The fixed point may not be isolated; if it is, raise {option}."
        steps = max(self.max_steps, 1000)
        how = rtol, steps, self.on_fail, advice
        parts = tuple(place for place, _ in packing.parts if place.stop > place.start)
        return AdjointSolver(self.backend, self.name, *how, goal=goal, parts=parts)


@jit_if_possible
def _largest_change(backend: Backend, old: Arrays, new: Arrays) -> Array:
    return largest_change(old, new)


@jit_if_possible
def _changes_and_sizes(backend: Backend, pairs: list[tuple[Array, Array]]) -> Array:
    return backend.asarray([[abs(b - a).max(), abs(b).max()] for a, b in pairs]).T
