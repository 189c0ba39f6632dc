"""Conversion and types on jax."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tnad._backends.host import NUMBERS, common_dtype, holds, host_array
from tnad._backends.protocol import Array
from tnad._config import settings

name = "jax"


def use_64_bits() -> None:
    if not jax.config.read("jax_enable_x64"):
        jax.config.update("jax_enable_x64", True)


def asarray(x: Any, dtype: Any = None, like: Array = None) -> Array:
    if isinstance(x, jax.Array):
        return x if dtype is None else x.astype(dtype)
    if holds(x, jax.Array):
        x = jax.tree.map(lambda item: item if type(item) in NUMBERS else asarray(item), x)
        return jnp.asarray(x, result_dtype(jax.tree.leaves(x)) if dtype is None else dtype)
    device = settings.device
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        device = jax.devices(platform)[int(index or 0)]
    x = host_array(x)
    if dtype is None and x.dtype.kind in "iu":
        _refuse_if_truncated(x)
    # A copy: jax may share memory with the numpy array, which its owner can still change.
    return jnp.array(x, dtype, device=device)


def _refuse_if_truncated(integers: np.ndarray) -> None:
    held = jax.dtypes.canonicalize_dtype(integers.dtype)
    if held != integers.dtype and not np.array_equal(integers, integers.astype(held)):
        raise OverflowError(
            f"an integer does not fit in {held}, the most that jax holds outside its 64-bit mode; "
            "use floats, or turn that mode on with tnad.set_backend('jax')"
        )


def to_numpy(x: Array) -> np.ndarray:
    return np.array(jax.lax.stop_gradient(x)) if isinstance(x, jax.Array) else host_array(x)


def dtype_name(x: Array) -> str:
    return x.dtype.name


def result_dtype(operands: Sequence[Any]) -> str:
    return jax.dtypes.canonicalize_dtype(common_dtype(frozenset(map(_kind, operands)))).name


def _kind(x: Any) -> type | str:
    """A weakly typed array, such as `jit` makes of a Python number, counts as that number."""
    if type(x) in NUMBERS:
        return type(x)
    if getattr(x, "weak_type", False):
        return {"i": int, "u": int, "c": complex}.get(x.dtype.kind, float)
    return x.dtype.name
