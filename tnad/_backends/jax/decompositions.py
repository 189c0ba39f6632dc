"""The decompositions and loops that `tnad.linalg` needs, on jax.

What `jit` traces may be differentiated later, so all that only a derivative needs is put in
rules that jax runs when it takes one.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

from tnad._backends.backend import HIGHEST_ORDER, Backend
from tnad._backends.jax.meshes import carried, while_loop
from tnad._backends.operation import Array


@jax.jit
def svd(a: Array) -> tuple[Array, Array, Array]:
    def by(algorithm: lax.linalg.SvdAlgorithm | None) -> tuple[Array, ...]:
        return tuple(lax.linalg.svd(a, full_matrices=False, algorithm=algorithm))

    if jax.default_backend() == "gpu":  # whose default, Jacobi's method, is less precise
        return by(lax.linalg.SvdAlgorithm.QR)
    # jax reports a failure as NaN. This loop runs once at most: `cond` would run both under vmap.
    factors = by(None)
    return while_loop(
        lambda state: state[0],
        lambda _: (jnp.array(False), by(lax.linalg.SvdAlgorithm.QR)),
        (jnp.isnan(factors[1][0]) & jnp.isfinite(a.sum()), factors),
    )[1]


@cache
def compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(f)
    def in_full_precision(*args: Any, **static: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return f(*args, **static)

    parameters = inspect.signature(f).parameters.values()
    static = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    return jax.jit(in_full_precision, static_argnames=static)


class JaxDecompositions(Backend):
    svd, compiled = staticmethod(svd), staticmethod(compiled)
    eigh = staticmethod(partial(jnp.linalg.eigh, symmetrize_input=False))
    qr, inv = staticmethod(jnp.linalg.qr), staticmethod(jnp.linalg.inv)

    def solve_positive(self, a: Array, b: Array) -> Array:
        return cho_solve((jnp.linalg.cholesky(a), True), b)

    def svdvals(self, a: Array) -> Array:
        values = jnp.linalg.svdvals(a)
        known = self.known_value(values)
        return values if known is not None and np.isfinite(known).all() else self.svd(a)[1]

    def repeat(self, step: Callable[[Any], Any], state: Any, count: int) -> Any:
        step, state = carried(step, state)
        return lax.fori_loop(0, count, lambda _, state: step(state), state)

    def repeat_counted(self, step: Callable[[Any], Any], x: Any, count: Array, limit: int) -> Any:
        step, x = carried(step, x, count)
        # Reverse mode needs a loop of fixed length.
        return lax.fori_loop(
            0, limit, lambda done, x: lax.cond(done < count, step, lambda x: x, x), x
        )

    def orders(self, a: Array) -> int:
        if not isinstance(a, jax.core.Tracer):
            return 0
        return min(self.derivative_order([a]), HIGHEST_ORDER) if self.is_known(a) else HIGHEST_ORDER

    def expand(self, series: Callable[..., Any], a: Array, *constants: tuple, **static: Any) -> Any:
        options = {"series": series, "order": self.orders(a), "static": tuple(static.items())}
        return self.compiled(_expand)(a, constants, backend=self, **options)


def _expand(
    a: Array, constants: tuple, *, backend: Backend, series: Callable, order: int, static: tuple
) -> Any:
    @jax.custom_jvp
    def evaluate(a: Array, constants: tuple) -> Any:
        return series(None, 0, *constants, **dict(static))

    @evaluate.defjvp
    def differentiate(primals: tuple, tangents: tuple) -> tuple:
        # This rule may be differentiated in turn, so it holds every order.
        def in_full(a: Array) -> Any:
            with jax.default_matmul_precision("highest"):
                return series(backend.change_of(a), order, *primals[1], **dict(static))

        return jax.jvp(in_full, primals[:1], tangents[:1])

    return evaluate(a, constants)
