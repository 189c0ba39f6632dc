"""numpy. A value that autograd is tracing is a `Box`."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.builtins import SequenceBox
from autograd.core import VJPNode
from autograd.tracer import Box, getval
from autoray import get_lib_fn

from tnad._backends.host import NUMBERS, holds, host_array, svd_by_gesvd
from tnad._backends.numpy import functions, primitives, reverse
from tnad._backends.numpy.instructions import TEAM, NumpyInstructions
from tnad._backends.numpy.transforms import Autograd
from tnad._backends.operation import Array, Arrays
from tnad._config import settings
from tnad._kernel.requests import with_kernel
from tnad._kernel.teams import POOLS
from tnad._planner.device import KERNEL_BELOW, NUMPY, Device
from tnad._planner.programs import Programs

_CPU = with_kernel(NUMPY, KERNEL_BELOW, on_wide_amd=512)


class NumpyBackend(Autograd):
    name, instructions = "numpy", NumpyInstructions
    kernel_pool, threads = POOLS[TEAM.pool], staticmethod(TEAM.count_threads)
    fresh, diagonal = staticmethod(primitives.copy), staticmethod(primitives.diagonal)
    eigh, qr = staticmethod(np.linalg.eigh), staticmethod(np.linalg.qr)
    inv = staticmethod(np.linalg.inv)

    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        if settings.device not in (None, "cpu"):
            raise ValueError(
                f"the numpy backend has no device {settings.device!r}; choose torch or jax for that"
            )
        if isinstance(x, SequenceBox) or holds(x, Box):
            items = [self.asarray(item) for item in x]
            # Left to stack, a real item beside a complex one would get a complex cotangent.
            x = anp.stack([self.asarray(item, self.result_dtype(items)) for item in items])
        if not isinstance(x, Box):
            x = host_array(x)
            return x if dtype is None else x.astype(dtype, copy=False)
        if type(getval(x)) in NUMBERS:
            x = anp.reshape(x, ())
        return x if dtype is None or x.dtype == dtype else primitives.cast(x, dtype)

    def to_numpy(self, x: Array) -> np.ndarray:
        return host_array(getval(x))

    def function(self, name: str) -> Callable[..., Any]:
        return getattr(functions, name, None) or get_lib_fn("autograd", name)

    def embed(self, x: Array, offset: int) -> Array:
        side = x.shape[-1] + abs(offset)
        return primitives.fill_diagonal(x, (*x.shape[:-1], side, side), offset, -2, -1)

    def dtype_name(self, x: Array) -> str:
        return _name(x.dtype if type(x) is np.ndarray else np.result_type(getval(x)))

    def number_type(self, x: Any) -> type | None:
        return super().number_type(getval(x))

    def constant(self, x: np.ndarray, like: Array) -> Array:
        return x

    def memory_order(self, x: Array) -> tuple[int, ...] | None:
        x = getval(x)
        if x.flags.c_contiguous:
            return None
        axes = tuple(sorted(range(x.ndim), key=lambda axis: -x.strides[axis]))
        return axes if x.transpose(axes).flags.c_contiguous else None

    def is_dense(self, x: Array) -> bool:
        return x.flags.c_contiguous and x.flags.aligned

    def device(self, place: Hashable = None) -> Device:
        return _CPU

    def runner(self, programs: Programs, is_traced: bool) -> Callable:
        if is_traced:
            return reverse.differentiable(self, programs)
        return reverse.compiled(self, programs, programs.value(_CPU))

    def is_traced(self, x: Any) -> bool:
        return isinstance(x, Box)

    def awaits_gradient(self, x: Array) -> bool:
        return isinstance(getattr(x, "_node", None), VJPNode)

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        try:
            return np.linalg.svd(a, full_matrices=False)
        except np.linalg.LinAlgError:
            return svd_by_gesvd(a)

    def each(self, f: Callable[[Array], Any], matrices: Arrays) -> list[Any]:
        from tnad._backends.numpy.sectors import each_on_a_thread

        return each_on_a_thread(f, matrices)

    def svdvals(self, a: Array) -> Array:
        try:
            return np.linalg.svd(a, compute_uv=False)
        except np.linalg.LinAlgError:
            return svd_by_gesvd(a)[1]

    def __reduce__(self) -> str:
        return "BACKEND"


@cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which numpy works out slowly, every time


BACKEND = NumpyBackend()
