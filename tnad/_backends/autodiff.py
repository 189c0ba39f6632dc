"""What the transforms ask of an array library. Everything here works on flat lists of arrays."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol, cast

import numpy as np

from tnad._backends.protocol import Array, Backend

Arrays = list[Array]
Function = Callable[[Arrays], Arrays]
FunctionWithAux = Callable[[Arrays], tuple[Arrays, Arrays]]


class Autodiff(Protocol):
    """Derivatives and batching. Each backend's `transforms` module is one of these."""

    def vjp(
        self, f: FunctionWithAux, xs: Arrays, once: bool = False
    ) -> tuple[Arrays, Arrays, Function]:
        """The outputs of `f`, its auxiliary arrays, and the map that applies Jᴴ.

        With `once` the map is called only once, and may free its memory as it goes.
        """

    def jvp(self, f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs of `f`, and J applied to the tangents."""

    def stop_gradient(self, x: Array) -> Array:
        """`x` as a constant of every running transform."""

    def known_value(self, x: Array) -> np.ndarray | None:
        """The values of `x`, or None where they are being traced or batched."""

    def is_differentiated(self, x: Array) -> bool:
        """False only if no derivative of `x` can be asked for."""


@cache
def _module(backend_name: str, part: str) -> Any:
    return importlib.import_module(f"tnad._backends.{backend_name}.{part}")


def autodiff_for(backend: Backend) -> Autodiff:
    return cast(Autodiff, _module(backend.name, "transforms"))


@cache
def function_named(backend_name: str, name: str) -> Callable[..., Any]:
    """numpy's function of this name, for a backend: tnad's own version, or else autoray's."""
    import autoray

    functions = _module(backend_name, "functions")
    return getattr(functions, name, None) or autoray.get_lib_fn(functions.LIBRARY, name)


def loop_over_batch(f: Function, xs: Sequence[Array], stack: Callable[..., Array]) -> Arrays:
    """`vmap` over the first axis, by one call for each entry."""
    results = [f([x[i] for x in xs]) for i in range(xs[0].shape[0])]
    return [stack(list(column)) for column in zip(*results, strict=True)]
