"""The functions whose meaning in jax differs from numpy's."""

from typing import Any

import jax
import jax.numpy as jnp

from tnad._backends.protocol import Array

LIBRARY = "jax"


def astype(x: Array, dtype: Any) -> Array:
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    return x if x.dtype == dtype and not x.weak_type else x.astype(dtype)


def abs(x: Array) -> Array:
    # jax's slope at zero is 1, and the others' 0.
    return jnp.where(x == 0, 0, jnp.abs(x)) if x.dtype.kind == "f" else jnp.abs(x)


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def add_at(a: Array, index: Array, values: Array) -> Array:
    return a.at[index].add(values)


def last_occurrences(indices: Array, size: int) -> Array:
    return jnp.full(size, -1).at[indices].max(jnp.arange(len(indices)))


def overwrite(buffer: Array, index: Any, value: Array) -> Array:
    return buffer.at[index].set(value)
