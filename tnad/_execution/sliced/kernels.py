"""The in-place operations that slices are made of, and numpy's version of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from math import prod
from typing import Any, Protocol

import numpy as np

from tnad._backends.protocol import Array
from tnad._planning.network import Shape
from tnad._planning.peaks import SLICE_BUFFER

_ALIGNMENT = 64  # bytes; jax adopts such memory without a copy
_FEW_ENTRIES = 16


class Kernels(Protocol):
    """Those that compute take their operands, and then the array to write."""

    dtype: str
    view_bytes: int  # what one view of an array takes

    def transpose(self, x: Array, axes: tuple[int, ...], /) -> Array: ...

    def matmul(self, a: Array, b: Array, out: Array, /) -> Any: ...

    def multiply(self, a: Array, b: Array, out: Array, /) -> Any: ...

    def conj(self, x: Array, out: Array, /) -> Any: ...

    def copy(self, x: Array, out: Array) -> None: ...

    def sum(self, axes: tuple[int, ...], x: Array, out: Array) -> None: ...

    def add(self, x: Array, out: Array) -> None:
        """Adds `x` to `out`, or its real part if `out` is real."""

    def empty(self, entries: int) -> Array: ...

    def zeros(self, shape: Shape, dtype: str) -> Array:
        """An array to sum into. If it is tiny, it may be more precise than was asked for."""

    def cast(self, x: Array, dtype: str) -> Array: ...

    def merged(self, x: Array, groups: list[list[int]]) -> Array:
        """A view with an axis for each group of axes: their diagonal."""

    def is_ready(self, x: Array) -> bool:
        """Whether `x` is contiguous and of the working type."""

    def largest(self, x: Array) -> float:
        """The largest magnitude of a real or imaginary part, with no temporary array."""

    def running(self) -> AbstractContextManager: ...


class NumpyKernels:
    view_bytes = 400
    # Unwrapped, as a Python call would take as long as a small step does.
    matmul: Any = np.matmul
    multiply: Any = np.multiply
    conj: Any = np.conjugate
    transpose: Any = staticmethod(np.ndarray.transpose)

    def __init__(self, dtype: str, aligned: bool = False) -> None:
        self.dtype, self.aligned = dtype, aligned

    def copy(self, x: Array, out: Array) -> None:
        out[...] = x

    def sum(self, axes: tuple[int, ...], x: Array, out: Array) -> None:
        np.add.reduce(x, axes, out.dtype, out)

    def add(self, x: Array, out: Array) -> None:
        np.add(out, x if out.dtype.kind == "c" else x.real, out)

    def empty(self, entries: int) -> Array:
        return np.empty(entries, self.dtype)

    def zeros(self, shape: Shape, dtype: str) -> Array:
        kind = np.dtype(dtype)
        if prod(shape) <= _FEW_ENTRIES:
            # In single precision, a sum of millions of slices would stop growing.
            return np.zeros(shape, np.promote_types(kind, float) if kind.kind in "fc" else kind)
        if not self.aligned:
            return np.zeros(shape, kind)
        memory = np.zeros(prod(shape) * kind.itemsize + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, kind, memory, -memory.ctypes.data % _ALIGNMENT)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def merged(self, x: Array, groups: list[list[int]]) -> Array:
        shape = [x.shape[axes[0]] for axes in groups]
        strides = [sum(x.strides[axis] for axis in axes) for axes in groups]
        return np.lib.stride_tricks.as_strided(x, shape, strides)

    def is_ready(self, x: Array) -> bool:
        return x.flags.c_contiguous and x.flags.aligned and x.dtype == self.dtype

    def largest(self, x: Array) -> float:
        parts = x.reshape(-1).view(x.real.dtype)
        return max(float(parts.max()), -float(parts.min()))

    @contextmanager
    def running(self) -> Iterator[None]:
        with np.errstate():  # which also restores the buffer size
            np.setbufsize(SLICE_BUFFER)
            yield
