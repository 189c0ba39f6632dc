"""Contraction on jax. Each program is jitted, and jax differentiates its operations."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from autoray import get_lib_fn
from jax import lax

from tnad._backends.protocol import Array
from tnad._planning.machine import XLA
from tnad._planning.routine import Routine
from tnad._planning.source import compile_program

machine = XLA
staged = jax.jit
copy, conj, transpose, diagonal = (
    get_lib_fn("jax", name) for name in ("copy", "conj", "transpose", "diagonal")
)
broadcast = get_lib_fn("jax", "broadcast_to")


def cast(x: Array, dtype: str) -> Array:
    return x.astype(dtype)


def sum(x: Array, axes: tuple[int, ...]) -> Array:
    return jnp.sum(x, axes, dtype=x.dtype)


def embed(x: Array, offset: int) -> Array:
    side, steps = x.shape[-1] + abs(offset), jnp.arange(x.shape[-1])
    zeros = jnp.zeros((*x.shape[:-1], side, side), x.dtype)
    return zeros.at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(x)


def memory_order(x: Array) -> None:
    return None


def _matmul(a: Array, b: Array) -> Array:
    batch = tuple(range(a.ndim - 2))
    axes = ((a.ndim - 1,), (a.ndim - 2,)), (batch, batch)
    # GPUs would otherwise round float32 to TF32.
    return lax.dot_general(a, b, axes, precision=lax.Precision.HIGHEST)


KERNELS = {
    "reshape": lax.reshape,
    "transpose": lax.transpose,
    "expand": broadcast,
    "dot": _matmul,
    "matmul": _matmul,
    "multiply": get_lib_fn("jax", "multiply"),
    "promote": lambda x: x.astype(jnp.promote_types(x.dtype, jnp.complex64)),
    "conj": conj,
    "copy": lambda x: x,
    "sum": sum,
}


def bind(routine: Routine, traced: bool = False) -> Callable:
    return compile_program(routine.program(machine), KERNELS)
