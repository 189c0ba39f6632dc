"""JAX. Each program is jitted, and jax differentiates its steps."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from autoray import get_lib_fn

from tnad._backends.backend import Caller, SlicedPass, called_within
from tnad._backends.host import NUMBERS, holds, host_array
from tnad._backends.jax import fallback, functions, kernel, loop, meshes
from tnad._backends.jax.decompositions import JaxDecompositions
from tnad._backends.jax.instructions import TUNED, JaxInstructions
from tnad._backends.jax.transforms import JaxTransforms
from tnad._backends.operation import Array, Arrays, Function
from tnad._config import settings
from tnad._kernel.requests import VECTOR_BYTES, with_kernel
from tnad._planner.device import ANY_SIDE, NUMPY, XLA_CPU, XLA_GPU, Device
from tnad._planner.programs import Programs
from tnad._program.generate import generated
from tnad._program.table import Mode
from tnad._program.types import is_complex
from tnad._schedule.limits import usable_cores

_ON_CPU, _IS_ALONE = jax.default_backend() == "cpu", jax.device_count() == 1
# XLA's products need more copies than BLAS's, so the kernel takes larger ones here.
_BELOW = 1024 if VECTOR_BYTES == 64 else 512
_DEVICE = XLA_GPU
if _ON_CPU:
    _DEVICE = XLA_CPU if kernel.WHY_UNUSED else with_kernel(XLA_CPU, _BELOW, on_wide_amd=ANY_SIDE)


class JaxBackend(JaxTransforms, JaxDecompositions):
    name, instructions = "jax", JaxInstructions
    kernel_pool = "XLA's"
    is_mutable = promotes_by_dtype = False
    fresh, apart = staticmethod(jnp.copy), staticmethod(jax.lax.optimization_barrier)

    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        if isinstance(x, jax.Array):
            return x if dtype is None else x.astype(dtype)
        if holds(x, jax.Array):
            x = jax.tree.map(lambda item: item if type(item) in NUMBERS else self.asarray(item), x)
            return jnp.asarray(x, self.result_dtype(jax.tree.leaves(x)) if dtype is None else dtype)
        device = settings.device or meshes.device_beside(like)
        if isinstance(device, str):
            platform, _, index = device.partition(":")
            device = jax.devices(platform)[int(index or 0)]
        x = host_array(x)
        if dtype is None and x.dtype.kind in "iu":
            _refuse_if_truncated(x)
        # A copy: jax may share memory with the numpy array, which its owner can still change.
        # `jnp.array` would compile a program for each shape.
        return meshes.varying_like(jax.device_put(np.array(x, dtype), device), like)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.array(jax.lax.stop_gradient(x)) if isinstance(x, jax.Array) else host_array(x)

    def function(self, name: str) -> Callable[..., Any]:
        return getattr(functions, name, None) or get_lib_fn("jax", name)

    def embed(self, x: Array, offset: int) -> Array:
        side, steps = x.shape[-1] + abs(offset), jnp.arange(x.shape[-1])
        zeros = jnp.zeros((*x.shape[:-1], side, side), x.dtype)
        return zeros.at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(x)

    def number_type(self, x: Any) -> type | None:
        if getattr(x, "weak_type", False):  # as `jit` makes of a Python number
            return {"b": bool, "i": int, "u": int, "c": complex}.get(x.dtype.kind, float)
        return super().number_type(x)

    def result_dtype(self, operands: Sequence[Any]) -> str:
        return jax.dtypes.canonicalize_dtype(super().result_dtype(operands)).name

    def constant(self, x: np.ndarray, like: Array) -> Array:
        return jnp.asarray(x)

    def key_fields(self, kind: type) -> tuple[str, ...]:
        return ("aval",) if kind.__name__ == "ArrayImpl" else super().key_fields(kind)

    def chosen(self) -> None:
        if not jax.config.read("jax_enable_x64"):
            jax.config.update("jax_enable_x64", True)

    def devices(self) -> list[str]:
        return [f"{x.platform}:{x.id} ({x.device_kind})" for x in jax.devices()]

    def threads(self) -> int:
        return usable_cores()

    def why_no_kernel(self) -> str | None:
        return kernel.WHY_UNUSED

    def full_precision(self) -> Caller | None:
        if _ON_CPU or jax.default_matmul_precision.value == "highest":
            return None
        return partial(called_within, jax.default_matmul_precision("highest"))

    def place_of(self, arrays: Sequence[Array]) -> Hashable:
        if _ON_CPU and _IS_ALONE:
            return None
        return next(filter(None, map(meshes.device_beside, arrays)), None)

    def device(self, place: Hashable = None) -> Device:
        return _DEVICE

    def runner(self, programs: Programs, is_traced: bool) -> Callable:
        is_tuned = _ON_CPU and programs.dtype in ("float32", "float64") and programs.is_large
        program = programs.value(_DEVICE if is_tuned else _untuned(programs.dtype))
        run = generated(self.table(program, Mode.TRACED, TUNED if is_tuned else None))
        network = programs.network
        outputs = [network.inputs[i] for i in network.environments] or [network.output]
        return jax.jit(meshes.partitioned(run, network.inputs, outputs))

    def in_chunks(self, f: Callable[..., Array], xs: Arrays, width: int) -> Array:
        if width >= len(xs[0]):
            return f(*xs)
        return jax.lax.map(lambda rows: f(*[x[None] for x in rows])[0], xs, batch_size=width)

    def run_sliced(self, sliced: SlicedPass, xs: Arrays) -> Arrays:
        def on_host(xs: Arrays) -> Arrays:
            pairs = zip(sliced.on_host([np.asarray(x) for x in xs]), sliced.types, strict=True)
            return [np.asarray(y, dtype) for y, (_, dtype) in pairs]

        is_traced = any(isinstance(x, jax.core.Tracer) for x in xs)
        if sliced.has_executor and is_traced:
            sliced.program(NUMPY, sliced.limit, ())  # refuses while tracing
            return list(self.call_on_host(on_host, xs, sliced.types))
        if sliced.has_executor or (_ON_CPU and not is_traced):
            # Nothing to compile, the memory is laid out exactly, and Ctrl-C works.
            place = self.place_of(xs)
            return [jax.device_put(y, place, may_alias=True) for y in on_host(xs)]
        device = _untuned(sliced.dtype)._replace(has_doubles=jax.config.read("jax_enable_x64"))
        types = tuple([jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs])
        run = loop.compiled(self, sliced, device, types)
        found = meshes.partitioned(run, (), [()] * len(sliced.types))(*xs)
        pairs = zip(jax.tree.leaves(found), sliced.types, strict=True)
        return [self.astype(y, dtype) for y, (_, dtype) in pairs]

    def replaced_if(self, condition: Array, found: Arrays, f: Function, xs: Arrays) -> Arrays:
        types = [(y.shape, y.dtype.name) for y in found]
        return fallback.replaced_if(
            condition, found, lambda xs: self.call_on_host(f, xs, types), xs
        )


def _untuned(dtype: str) -> Device:
    """XLA has one matmul for these, which takes operands either way round."""
    # Its complex products are slow at any size.
    below = _DEVICE.kernel_below and (ANY_SIDE if is_complex(dtype) else _DEVICE.kernel_below)
    return _DEVICE._replace(left_transposed=1, kernel_below=below)


def _refuse_if_truncated(integers: np.ndarray) -> None:
    held = jax.dtypes.canonicalize_dtype(integers.dtype)
    if held != integers.dtype and not np.array_equal(integers, integers.astype(held)):
        raise OverflowError(
            f"an integer does not fit in {held}, the most that jax holds outside its 64-bit mode; "
            "use floats, or turn that mode on with tnad.set_backend('jax')"
        )


BACKEND = JaxBackend()
