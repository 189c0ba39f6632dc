"""Loops and checks that work both on known values and inside `jit`."""

import warnings
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._config import transforming

State = TypeVar("State")


def while_loop(
    backend: Backend,
    proceed: Callable[[State], Scalar],
    body: Callable[[State], State],
    state: State,
    is_traced: bool,
) -> State:
    """Apply `body` while `proceed` holds: in Python, unless the state is traced."""
    if is_traced:
        return backend.tracing.while_loop(proceed, body, state)
    while proceed(state):
        state = body(state)
    return state


def is_on_accelerator(backend: Backend, x: Array) -> bool:
    """Whether reading `x` would make the host wait for another device."""
    return backend.place_of([x]) is not None or not backend.device().is_host


def known_value(backend: Backend, x: Scalar) -> Scalar:
    """A scalar as a Python number, or None if it is being traced."""
    if isinstance(x, (int, float)):
        return x
    return backend.stop_gradient(x).item() if backend.is_known(x) else None


def checked(backend: Backend, result: Array, check: Callable[..., None], *scalars: Scalar) -> Array:
    """`result`, once `check(*scalars)` has had its chance to raise: now, or when `jit` runs."""
    known = [known_value(backend, x) for x in scalars]
    if all(x is not None for x in known):
        check(*known)
        return result
    dtype = backend.dtype_name(result)

    def on_host(values: Arrays) -> Arrays:
        check(*(x.item() for x in values))
        return [np.zeros((), dtype)]

    # The sum keeps the compiler from dropping the call.
    return result + backend.tracing.call_on_host(on_host, list(scalars), [((), dtype)])[0]


def raise_or_warn(message: str, on_fail: str, error: type[Exception] = RuntimeError) -> None:
    """Raise or warn that an iteration did not converge."""
    if on_fail == "raise":
        raise error(message)
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def jit_if_possible(f: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `f(static, *arrays)` on a backend with a `jit`, where small eager steps are slow.

    `static` is the backend, or a hashable object with a `backend`.
    """

    def on_backend(static: Any, *arrays: Any) -> Any:
        with transforming(getattr(static, "backend", static).name):
            return f(static, *arrays)

    @cache
    def version_for(backend: Backend) -> Callable[..., Any]:
        compile_it = backend.compiler()
        return f if compile_it is None else compile_it(on_backend)

    @wraps(f)
    def run(static: Any, *arrays: Any) -> Any:
        return version_for(getattr(static, "backend", static))(static, *arrays)

    return run
