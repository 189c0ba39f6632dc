"""Transforms on jax. Its cotangents are the conjugates of tnad's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from tnad._backends.backend import LinearSolver, Tracing
from tnad._backends.jax.by_numpy import by_numpy
from tnad._backends.jax.checks import call_on_host, raise_if
from tnad._backends.jax.flags import derivative_hook, record, report_flag, rerun_key, unless_probing
from tnad._backends.jax.meshes import as_derivative, carried, placed_like, varying_like, while_loop
from tnad._backends.jax.operations import apply, conjugated, unwrapped
from tnad._backends.operation import Array, Arrays, Function, FunctionWithAux
from tnad._config import settings
from tnad._flags import Code, running


class JaxTransforms(Tracing):
    copies_constants = transposes_tangents = batches = True
    apply, record, report_flag = (
        staticmethod(apply),
        staticmethod(record),
        staticmethod(report_flag),
    )
    raise_if, unless_probing = staticmethod(raise_if), staticmethod(unless_probing)
    while_loop, call_on_host = staticmethod(while_loop), staticmethod(call_on_host)
    by_numpy = by_numpy

    def vjp(
        self, f: FunctionWithAux, xs: Arrays, once: bool = False
    ) -> tuple[Arrays, Arrays, Function]:
        outputs, transposed, aux = jax.vjp(f, xs, has_aux=True)

        def pull_back(cotangents: Arrays) -> Arrays:
            (found,) = transposed(conjugated(_each_like(cotangents, outputs)))
            return conjugated([*map(placed_like, found, xs)])

        return outputs, aux, pull_back

    def jvp(self, f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return jax.jvp(f, (xs,), (_each_like(tangents, xs),))

    def stop_gradient(self, x: Array) -> Array:
        known = x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x
        return jax.lax.stop_gradient(x) if known is None else known

    def known_value(self, x: Array, whole_batch: bool = False) -> np.ndarray | None:
        x = unwrapped(x) if whole_batch else x
        x = x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x
        return None if x is None else np.asarray(x)

    def is_differentiable(self, x: Any) -> bool:
        return isinstance(x, jax.Array) and x.dtype.kind in "fc"

    def is_known(self, x: Array) -> bool:
        return not isinstance(x, jax.core.Tracer) or x.to_concrete_value() is not None

    def is_differentiated(self, x: Array) -> bool:
        # What `jit` traces now may be differentiated later.
        return isinstance(x, jax.core.Tracer)

    def derivative_order(self, xs: Arrays) -> int:
        traces = set()
        for x in xs:
            while isinstance(x, jax.core.Tracer):
                traces.add(id(x._trace))
                x = getattr(x, "primal", None)
        return len(traces)

    def on_derivative(self, x: Array, order: int, code: Code) -> Array:
        if not (self.is_differentiated(x) and x.size) or (
            self.is_known(x) and self.derivative_order([x]) < order
        ):
            return x
        return derivative_hook(x, order, code)

    @contextmanager
    def rerunning(self, **how: bool) -> Iterator[None]:
        with super().rerunning(**how):
            key = hash((settings.rerun, running.rate))
            with rerun_key(key) if settings.rerun.retraces else nullcontext():
                yield

    def linearized(self, f: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
        f, x = carried(f, x)  # or in shard_map, the pullback would add up the shards
        y, transposed = jax.vjp(f, x)
        transposed = jax.tree.map(self.stop_gradient, transposed)
        return lambda seed: conjugated(transposed(*conjugated([varying_like(seed, y)])))[0]

    def vmap(self, f: Function, xs: Arrays) -> Arrays:
        return jax.vmap(f)(xs)

    def checkpoint(self, f: Function, xs: Arrays) -> Arrays:
        return jax.checkpoint(f)(xs)

    def compiler(self) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        return partial(jax.jit, static_argnums=0)

    def root(self, residual: Callable[[Array], Array], x: Array, solve: LinearSolver) -> Array:
        def solve_tangent(jacobian: Callable[[Array], Array], b: Array) -> Array:
            return jax.lax.custom_linear_solve(jacobian, b, solve, transpose_solve=solve)

        return jax.lax.custom_root(residual, x, lambda _, solution: solution, solve_tangent)


def _each_like(derivatives: Arrays, values: Arrays) -> Arrays:
    return [as_derivative(d, jax.typeof(x)) for d, x in zip(derivatives, values, strict=True)]
