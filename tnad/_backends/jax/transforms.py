"""Transforms on jax. Its cotangents are the conjugates of tnad's."""

import jax
import numpy as np

from tnad._backends.autodiff import Arrays, Function, FunctionWithAux
from tnad._backends.protocol import Array


def vjp(f: FunctionWithAux, xs: Arrays, once: bool = False) -> tuple[Arrays, Arrays, Function]:
    outputs, transposed, aux = jax.vjp(f, xs, has_aux=True)
    return outputs, aux, lambda cotangents: _conj(transposed(_conj(cotangents))[0])


def jvp(f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    return jax.jvp(f, (xs,), (tangents,))


def stop_gradient(x: Array) -> Array:
    return jax.lax.stop_gradient(x)


def known_value(x: Array) -> np.ndarray | None:
    if isinstance(x, jax.core.Tracer):
        x = x.to_concrete_value()
    return None if x is None else np.asarray(x)


def is_differentiated(x: Array) -> bool:
    # What `jit` traces now may be differentiated later.
    return isinstance(x, jax.core.Tracer)


def _conj(xs: Arrays) -> Arrays:
    return [x.conj() if x.dtype.kind == "c" else x for x in xs]
