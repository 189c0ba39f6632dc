"""What the transforms ask of an array library. Everything here works on flat lists of arrays."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from tnad._backends.protocol import Array, Backend
from tnad._doubts import Listener, is_probing

Arrays = list[Array]
Function = Callable[[Arrays], Arrays]
FunctionWithAux = Callable[[Arrays], tuple[Arrays, Arrays]]

Result = TypeVar("Result")
Action = Callable[[int], None]

ArrayType = tuple[tuple[int, ...], str]  # a shape, and numpy's name for a type
LinearSolver = Callable[[Callable[[Array], Array], Array], Array]  # (A as a function, b) -> x


class Operation(Protocol):
    """A function that is differentiated by its own rules, in tnad's complex convention.

    Absent tangents and cotangents are None. jax reaches `vjp` only through the linear operations
    that `jvp` applies, and gives it None for their outputs and for the wanted inputs.
    An operation whose `broadcasts` is true is given a whole batch at once, on leading axes. One
    with `once_differentiated` is replaced by that for jax's outer transforms.
    """

    def evaluate(self, xs: Arrays) -> Arrays:
        """The outputs, for inputs that are neither differentiated nor batched."""

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        """What `evaluate` would return, for a backend that is tracing."""

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        """A tangent for each output."""

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        """A cotangent for each input."""


class Autodiff(Protocol):
    """Derivatives and batching. Each backend's `transforms` module is one of these."""

    order_is_exact: bool  # no more derivatives can follow than `derivative_order` says
    copies_constants: bool  # nothing that a pullback reads can be changed in place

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

    def known_value(self, x: Array, whole_batch: bool = False) -> np.ndarray | None:
        """The values of `x`, or None if they are traced, or batched and not wanted as a batch."""

    def is_differentiable(self, x: Any) -> bool:
        """Whether `x` is already a real or complex array of this backend."""

    def is_known(self, x: Array) -> bool:
        """Whether the values of `x` can be read, inside `with_control_flow`."""

    def is_differentiated(self, x: Array) -> bool:
        """False only if no derivative of `x` can be asked for."""

    def derivative_order(self, xs: Arrays) -> int:
        """How many derivatives of these arrays to prepare for, when their values are known."""

    def raise_if(self, x: Array, code: Any, action: Action) -> Array:
        """`x`, once `action` has had the largest of `code` unless that is 0. It may be traced."""

    def unless_probing(self, action: Action) -> Action:
        """`action`, left out when the code that calls it runs in a probe."""

    def voiced(self, x: Array, code: Any) -> Array:
        """`x`, once this doubt has been voiced."""

    def on_derivative(self, x: Array, order: int, code: Any) -> Array:
        """`x`, which voices a doubt if it is differentiated so many times."""

    def listen(self, listener: Listener, f: Callable[[Arrays], Result], xs: Arrays) -> Result:
        """`f(xs)`, returned only when the thread's innermost listener has heard all its doubts."""

    def in_last_pass(self) -> bool:
        """True only if the running backward pass will not be differentiated."""

    def linearized(self, f: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
        """Jᴴ at a known `x`, as a map that outlives the running transforms."""

    def apply(self, operation: Operation, xs: Arrays) -> Arrays:
        """The outputs of an operation, under any transform."""

    def vmap(self, f: Function, xs: Arrays) -> Arrays:
        """`f` mapped over the first axis of every array."""

    def map_pullback(self, pull_back: Function, cotangents: Arrays) -> Arrays:
        """`vmap` of a function that `vjp` returned."""

    def checkpoint(self, f: Function, xs: Arrays) -> Arrays:
        """`f(xs)`, recomputed in the backward pass rather than stored."""

    def compiler(self) -> Callable[[Callable[..., Any]], Callable[..., Any]] | None:
        """The backend's `jit`, if it has one, for functions whose first argument is static."""

    def with_control_flow(self, f: Callable[..., Any], name: str) -> Callable[..., Any]:
        """`f`, made able to branch on values: they are known, or the backend is a `Tracing`."""


class Tracing(Autodiff, Protocol):
    """What is also asked of a backend while values are not known."""

    def while_loop(
        self, proceed: Callable[[Any], Array], body: Callable[..., Any], state: Any
    ) -> Any:
        """Apply `body` to a tuple of arrays for as long as `proceed` holds."""

    def call_on_host(self, f: Function, xs: Arrays, outputs: list[ArrayType]) -> Arrays:
        """`f` of numpy arrays, called when the values are known."""

    def root(self, residual: Callable[[Array], Array], x: Array, solve: LinearSolver) -> Array:
        """`x`, a zero of `residual`, with its implicit derivative by all that is closed over."""


@cache
def _module(backend_name: str, part: str) -> Any:
    return importlib.import_module(f"tnad._backends.{backend_name}.{part}")


def autodiff_for(backend: Backend) -> Autodiff:
    return cast(Autodiff, _module(backend.name, "transforms"))


def tracing_for(backend: Backend) -> Tracing:
    return cast(Tracing, autodiff_for(backend))


@cache
def function_named(backend_name: str, name: str) -> Callable[..., Any]:
    """numpy's function of this name, for a backend: tnad's own version, or else autoray's."""
    import autoray

    functions = _module(backend_name, "functions")
    return getattr(functions, name, None) or autoray.get_lib_fn(functions.LIBRARY, name)


def loop_over_batch(f: Function, xs: Sequence[Array], stack: Callable[..., Array]) -> Arrays:
    """`vmap` over the first axis, by one call for each entry."""
    if xs[0].shape[0] == 0:
        # An entry of zeros stands in, to learn the results' shapes.
        return [y[None][:0] for y in f([x.sum(0) for x in xs])]
    results = [f([x[i] for x in xs]) for i in range(xs[0].shape[0])]
    return [stack(list(column)) for column in zip(*results, strict=True)]


def listen_at_once(listener: Listener, f: Callable[[Arrays], Result], xs: Arrays) -> Result:
    """`listen`, for a library that compiles nothing."""
    return f(xs)


def unless_probing_now(action: Action) -> Action:
    return lambda code: None if is_probing() else action(code)
