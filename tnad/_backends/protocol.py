"""What the rest of tnad asks of an array library."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tnad._planning.machine import Machine
from tnad._planning.routine import Routine

Array = Any


class Backend(Protocol):
    """Conversion and types. Each backend's `arrays` module is one of these."""

    name: str

    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        """`x` as this library's array, keeping its gradient, on `like`'s device if it is new."""

    def to_numpy(self, x: Array) -> np.ndarray:
        """The values of `x`, without their gradient."""

    def dtype_name(self, x: Array) -> str:
        """numpy's name for the type of `x`, such as "float64"."""

    def result_dtype(self, operands: Sequence[Any]) -> str:
        """The type of the product of these arrays and Python numbers."""


class Contractor(Protocol):
    """Contraction and its companions, all differentiable. Each `contraction` module is one."""

    machine: Machine  # for arrays on the CPU, or on the device that jax chose

    def machine_for(self, arrays: Sequence[Array]) -> Machine:
        """For the device that these arrays are on."""

    def bind(self, routine: Routine, traced: bool = False) -> Callable:
        """A function from the routine's tensors to its result, or to its environments.

        `traced` says that the tensors will be autograd's boxes, or torch.compile's stand-ins.
        """

    def staged(self, function: Callable) -> Callable:
        """The function, compiled as a whole if the library works that way."""

    def memory_order(self, x: Array) -> tuple[int, ...] | None:
        """The axes from outermost to innermost, if that is known and is not their own order."""

    def cast(self, x: Array, dtype: str) -> Array: ...

    def copy(self, x: Array) -> Array:
        """`x` in new memory. Without axes, what the library's own `sum` would return."""

    def conj(self, x: Array) -> Array: ...

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array: ...

    def sum(self, x: Array, axes: tuple[int, ...]) -> Array:
        """Over at least one axis, keeping the type."""

    def broadcast(self, x: Array, shape: tuple[int, ...]) -> Array:
        """Adds leading axes: the adjoint of `sum`."""

    def diagonal(self, x: Array, offset: int, axis1: int, axis2: int) -> Array:
        """Removes two axes and appends their diagonal."""

    def embed(self, x: Array, offset: int) -> Array:
        """Lays the last axis along a diagonal of two: the adjoint of `diagonal`."""
