"""Transforms on jax. Its cotangents are the conjugates of tnad's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from tnad._backends.autodiff import Arrays, ArrayType, Function, FunctionWithAux, LinearSolver
from tnad._backends.jax.alarms import listen as listen
from tnad._backends.jax.alarms import raise_if as raise_if
from tnad._backends.jax.alarms import tripwire
from tnad._backends.jax.alarms import unless_probing as unless_probing
from tnad._backends.jax.alarms import voiced as voiced
from tnad._backends.jax.operations import apply as apply
from tnad._backends.jax.operations import conjugated, unwrapped
from tnad._backends.protocol import Array

order_is_exact = copies_constants = True
while_loop = jax.lax.while_loop


def vjp(f: FunctionWithAux, xs: Arrays, once: bool = False) -> tuple[Arrays, Arrays, Function]:
    outputs, transposed, aux = jax.vjp(f, xs, has_aux=True)
    return outputs, aux, lambda cotangents: conjugated(transposed(conjugated(cotangents))[0])


def jvp(f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    return jax.jvp(f, (xs,), (tangents,))


def stop_gradient(x: Array) -> Array:
    known = x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x
    return jax.lax.stop_gradient(x) if known is None else known


def known_value(x: Array, whole_batch: bool = False) -> np.ndarray | None:
    x = unwrapped(x) if whole_batch else x
    x = x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x
    return None if x is None else np.asarray(x)


def is_differentiable(x: Any) -> bool:
    return isinstance(x, jax.Array) and x.dtype.kind in "fc"


def is_known(x: Array) -> bool:
    return not isinstance(x, jax.core.Tracer) or x.to_concrete_value() is not None


def is_differentiated(x: Array) -> bool:
    # What `jit` traces now may be differentiated later.
    return isinstance(x, jax.core.Tracer)


def derivative_order(xs: Arrays) -> int:
    traces = set()
    for x in xs:
        while isinstance(x, jax.core.Tracer):
            traces.add(id(x._trace))
            x = getattr(x, "primal", None)
    return len(traces)


def on_derivative(x: Array, order: int, code: Any) -> Array:
    if not (is_differentiated(x) and x.size) or (is_known(x) and derivative_order([x]) < order):
        return x
    return tripwire(x, order, code)


def in_last_pass() -> bool:
    return False


def linearized(f: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
    transposed = jax.tree.map(stop_gradient, jax.vjp(f, x)[1])
    return lambda cotangent: conjugated(transposed(*conjugated([cotangent])))[0]


def vmap(f: Function, xs: Arrays) -> Arrays:
    return jax.vmap(f)(xs)


map_pullback = vmap


def checkpoint(f: Function, xs: Arrays) -> Arrays:
    return jax.checkpoint(f)(xs)


def compiler() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return partial(jax.jit, static_argnums=0)


def with_control_flow(f: Callable[..., Any], name: str) -> Callable[..., Any]:
    return f


def call_on_host(f: Function, xs: Arrays, outputs: list[ArrayType]) -> Arrays:
    types = [jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(t)) for s, t in outputs]
    return jax.pure_callback(
        lambda *arrays: f([np.array(x) for x in arrays]), types, *xs, vmap_method="sequential"
    )


def root(residual: Callable[[Array], Array], x: Array, solve: LinearSolver) -> Array:
    def solve_tangent(jacobian: Callable[[Array], Array], b: Array) -> Array:
        return jax.lax.custom_linear_solve(jacobian, b, solve, transpose_solve=solve)

    return jax.lax.custom_root(residual, x, lambda _, solution: solution, solve_tangent)
