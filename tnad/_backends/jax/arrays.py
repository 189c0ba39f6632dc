"""Conversion and types on jax."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tnad._backends.host import holds, host_array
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
        return jnp.asarray(x, dtype)
    device = settings.device
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        device = jax.devices(platform)[int(index or 0)]
    # A copy: jax may share memory with the numpy array, which its owner can still change.
    return jnp.array(host_array(x), dtype, device=device)


def to_numpy(x: Array) -> np.ndarray:
    return np.array(jax.lax.stop_gradient(x)) if isinstance(x, jax.Array) else host_array(x)


def dtype_name(x: Array) -> str:
    return x.dtype.name


def result_dtype(operands: Sequence[Any]) -> str:
    return jnp.result_type(*operands).name
