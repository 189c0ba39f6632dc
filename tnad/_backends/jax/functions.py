"""The functions whose meaning in jax differs from numpy's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tnad._backends.operation import Array


def astype(x: Array, dtype: Any) -> Array:
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    return x if x.dtype == dtype and not x.weak_type else x.astype(dtype)


def abs(x: Array) -> Array:
    # jax's slope at zero is 1, and the others' 0.
    return jnp.where(x == 0, 0, jnp.abs(x)) if x.dtype.kind == "f" else jnp.abs(x)


def unstack(x: Array) -> list[Array]:
    # An index that is an argument lets all the slices share one compilation.
    return [jax.lax.dynamic_index_in_dim(x, i, keepdims=False) for i in range(len(x))]


def _with_slope(f: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Callable:
    """`f` with this derivative. jax derives it from the result, which loses digits in the tails."""
    function = jax.custom_jvp(lambda x: f(x))
    function.defjvps(lambda tangent, _, x: tangent * slope(x))
    return jax.jit(function)


def _slope_of_tanh(x: Array) -> Array:
    decay = jnp.exp(-2 * jnp.where(x.real < 0, -x, x))
    return 4 * decay / (1 + decay) ** 2


expm1 = _with_slope(jnp.expm1, jnp.exp)
tanh = _with_slope(jnp.tanh, _slope_of_tanh)
tan = _with_slope(jnp.tan, lambda x: 1 / jnp.cos(x) ** 2)


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def add_at(a: Array, index: Array, values: Array) -> Array:
    return a.at[index].add(values)


def last_occurrences(indices: Array, size: int) -> Array:
    return jnp.full(size, -1).at[indices].max(jnp.arange(len(indices)))


def overwrite(buffer: Array, index: Any, value: Array) -> Array:
    return buffer.at[index].set(value)
