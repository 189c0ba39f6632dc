"""Contraction on jax. Each program is jitted, and jax differentiates its operations."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from autoray import get_lib_fn
from jax import lax

from tnad._backends.jax import direct, products
from tnad._backends.native.kernel import VECTOR_BYTES, with_kernel
from tnad._backends.protocol import Array
from tnad._planning.machine import ANY_SIDE, XLA, XLA_CPU, Machine
from tnad._planning.routine import Routine
from tnad._planning.source import compile_program

_ON_CPU = jax.default_backend() == "cpu"
# XLA's own products cost more to feed than BLAS's, so the kernel takes thicker ones here.
_BELOW = 1024 if VECTOR_BYTES == 64 else 512
machine = with_kernel(XLA_CPU, direct.register(), _BELOW, on_wide_amd=ANY_SIDE) if _ON_CPU else XLA
_OTHER = XLA._replace(direct_below=machine.direct_below)
# XLA's complex products are slow at any size.
_COMPLEX = _OTHER._replace(direct_below=machine.direct_below and ANY_SIDE)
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


def machine_for(arrays: Sequence[Array]) -> Machine:
    return machine


def memory_order(x: Array) -> None:
    return None


_KERNELS = {
    "reshape": lax.reshape,
    "transpose": lax.transpose,
    "expand": broadcast,
    "dot": products.matmul,
    "matmul": products.matmul,
    "multiply": get_lib_fn("jax", "multiply"),
    "promote": lambda x: x.astype(jnp.promote_types(x.dtype, jnp.complex64)),
    "conj": conj,
    "copy": lambda x: x,
    "sum": sum,
    "direct": direct.direct_product,
    "dense": lambda x: x,
}
_CPU_KERNELS = _KERNELS | {
    "dot": products.cpu_matmul,
    "matmul": products.cpu_matmul,
    "copy": products.written_out,
}


def bind(routine: Routine, traced: bool = False) -> Callable:
    # XLA has one matmul for every other type, and it takes operands either way round.
    if _ON_CPU and routine.dtype in ("float32", "float64") and routine.is_large():
        return compile_program(routine.program(machine), _CPU_KERNELS)
    return compile_program(
        routine.program(_COMPLEX if any(routine.is_complex) else _OTHER), _KERNELS
    )
