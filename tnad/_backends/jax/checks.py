"""Raising errors from compiled code.

A check calls the host only if its code is not zero, so one that passes costs next to nothing.

A device that raises leaves the others waiting for it, until XLA aborts the process. So on several
devices a failed check logs its error and gives NaN. Integers have no NaN: for them every device
raises, which cannot be arranged in `shard_map`, where each goes its own way.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from tnad._backends.backend import Action
from tnad._backends.jax.meshes import varying_like
from tnad._backends.jax.operations import unwrapped
from tnad._backends.operation import Array, Arrays, ArrayType, Function
from tnad._flags import Code

_ONE, _NAN = np.float32(1), np.float32("nan")
_check = Primitive("tnad_check")  # calls an action, which may raise, and then gives 1


def raise_if(x: Array, code: Code, action: Action) -> Array:
    return _checked([x], code, action)[0]


def call_on_host(f: Function, xs: Arrays, outputs: list[ArrayType]) -> Arrays:
    types = [jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(t)) for s, t in outputs]
    failure: Exception = RuntimeError("a call of tnad's failed in another process")

    def attempt(*arrays: Array) -> tuple[Arrays, np.bool_]:
        nonlocal failure
        try:
            return f(list(arrays)), np.False_
        except Exception as error:
            failure = error
            return [np.zeros(x.shape, x.dtype) for x in types], np.True_

    def refuse(_: int) -> None:
        raise failure

    flag = jax.ShapeDtypeStruct((), bool)
    found, has_failed = callback(attempt, (types, flag), *xs, vmap_method="sequential")
    return _checked(found, has_failed, refuse)


def callback(f: Callable[..., Any], types: Any, *xs: Array, **how: Any) -> Any:
    """`pure_callback`, on numpy's arrays: computing with jax's in a callback can deadlock.

    Without a CPU device it raises now, and not when a check first fails.
    """
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        raise RuntimeError(
            "this compiled code of tnad's may have to call the host, for which jax needs its CPU "
            "device; add that to JAX_PLATFORMS, as in JAX_PLATFORMS=cuda,cpu"
        ) from None
    return jax.pure_callback(lambda *arrays: f(*map(np.array, arrays)), types, *xs, **how)


def times(x: Array, one: Array) -> Array:
    """`x` with its weak type, made to depend on a scalar so that this is computed first."""
    return (lax.bitwise_and if x.dtype == bool else lax.mul)(x, lax.full_like(x, one))


def largest(code: Array) -> Array:
    return jnp.max(code.astype(np.int32), initial=0)


def _checked(xs: Arrays, code: Code, action: Action) -> Arrays:
    if not isinstance(code := unwrapped(code), jax.core.Tracer):
        _check_now(code, action=action)
        return xs
    has_nan = any(jnp.issubdtype(x.dtype, jnp.inexact) for x in xs)
    one = _check.bind(largest(code), action=action, has_nan=has_nan)
    return [times(x, one) for x in varying_like(xs, code)]


def _check_now(code: Code, *, action: Action, **_: bool) -> np.float32:
    if worst := int(np.max(code, initial=0)):
        action(worst)
    return _ONE


def _check_or_log(code: Array, *, action: Action) -> np.float32:
    try:
        return _check_now(code, action=action)
    except Exception as error:
        logging.getLogger("tnad").error("tnad gives NaN for a %s: %s", type(error).__name__, error)
        return _NAN


def _if_failed(on_host: Callable[[Array], np.float32], code: Array) -> Array:
    call = partial(callback, on_host, jax.ShapeDtypeStruct((), np.float32), code)
    return lax.cond(code > 0, call, lambda: _ONE)


def _lower(ctx: Any, code: Any, *, action: Action, has_nan: bool) -> Any:
    axes, raising = ctx.module_context.axis_context, partial(_check_now, action=action)
    is_exported = ctx.module_context.lowering_parameters.for_export  # to run where Python is not
    if is_exported and has_nan:
        return mlir.lower_fun(lambda x: jnp.where(x > 0, _NAN, _ONE), False)(ctx, code)
    is_automatic = hasattr(axes, "num_devices")
    is_alone = (
        axes.num_devices == 1 if is_automatic else hasattr(axes, "mesh") and axes.mesh.size == 1
    )
    if (is_alone or has_nan) and not is_exported:
        on_host = raising if is_alone else partial(_check_or_log, action=action)
        return mlir.lower_fun(partial(_if_failed, on_host), False)(ctx, code)
    if is_exported or not is_automatic:
        raise NotImplementedError(
            "inside shard_map or jax.export, tnad cannot check a result of integers or booleans. "
            "Use floats, or what checks nothing: einsum with a dtype, or jax's own indexing"
        )
    # With no sharding, unlike `pure_callback`, it runs on every device.
    return mlir.emit_python_callback(
        *(ctx, lambda code: (raising(code),), None, [code], ctx.avals_in, ctx.avals_out),
        has_side_effect=False,
    )[0]


def _batch(codes: Arrays, axes: list[int | None], **how: Any) -> tuple[Array, None]:
    return _check.bind(largest(codes[0]), **how), None


_check.def_impl(lambda code, **how: jnp.asarray(_check_now(code, **how)))
_check.def_abstract_eval(lambda code, **_: jax.core.ShapedArray((), np.float32))
mlir.register_lowering(_check, _lower)
batching.primitive_batchers[_check] = _batch
