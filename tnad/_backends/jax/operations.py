"""Operations with their own rules, as a primitive: `custom_vjp` would block forward mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tnad._backends.jax.meshes import as_derivative, type_like, varying_like
from tnad._backends.operation import Array, Arrays, Operation, loop_over_batch, of_some
from tnad._backends.selection import in_full_precision

_Held = Callable[[], Operation]

_primitive = Primitive("tnad_operation")
_primitive.multiple_results = True


def apply(operation: Operation, xs: Arrays) -> Arrays:
    # jax's caches would keep the operation's arrays alive, but they hold functions weakly.
    return list(_primitive.bind(*varying_like(xs, xs), operation=lambda: operation))


def conjugated(xs: Arrays) -> Arrays:
    return [x.conj() if x is not None and x.dtype.kind == "c" else x for x in xs]


def unwrapped(x: Array) -> Array:
    """`x` without its derivatives, and with its batch axes. Still a tracer only inside `jit`."""
    while isinstance(x, jax.core.Tracer):
        inner = x.val if hasattr(x, "batch_dim") else getattr(x, "primal", None)
        if inner is None:
            break
        x = inner
    return x


@in_full_precision
def _evaluate(*xs: Array, operation: _Held) -> Arrays:
    return varying_like(operation().evaluate([jnp.asarray(x) for x in xs]), xs)


def _output_types(*inputs: Any, operation: _Held) -> list[Any]:
    of_inputs = getattr(operation(), "output_types", lambda types: types[:1])
    types = of_inputs([(x.shape, x.dtype.name) for x in inputs])
    return [type_like(inputs, shape, jax.dtypes.canonicalize_dtype(t)) for shape, t in types]


@in_full_precision
def _push_through(xs: Arrays, tangents: Arrays, *, operation: _Held) -> tuple[Arrays, Arrays]:
    outputs = apply(getattr(operation(), "once_differentiated", operation()), xs)
    pushed = operation().jvp(_without_zeros(tangents), outputs, list(xs))
    pairs = zip(outputs, pushed, strict=True)
    return outputs, [ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t for y, t in pairs]


@in_full_precision
def _transpose(cotangents: Arrays, *xs: Array, operation: _Held) -> Arrays:
    seeds = conjugated(_without_zeros(cotangents))
    if all(seed is None for seed in seeds):
        return [None] * len(xs)
    wanted = [ad.is_undefined_primal(x) for x in xs]
    known = [None if is_wanted else x for x, is_wanted in zip(xs, wanted, strict=True)]
    found = conjugated(operation().vjp(seeds, [None] * len(seeds), known, wanted))
    return [
        as_derivative(g, x.aval) if is_wanted and g is not None else None
        for g, x, is_wanted in zip(found, xs, wanted, strict=True)
    ]


def _batch(xs: Arrays, axes: list[int | None], *, operation: _Held) -> tuple[Arrays, list[int]]:
    mapped = {i: jnp.moveaxis(xs[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}

    if getattr(operation(), "broadcasts", False):
        size = len(next(iter(mapped.values())))
        whole = [mapped.get(i, jnp.broadcast_to(x, (size, *x.shape))) for i, x in enumerate(xs)]
        outputs = apply(operation(), whole)
        return outputs, [0] * len(outputs)
    one = of_some(partial(apply, operation()), xs, mapped)
    if any(isinstance(unwrapped(x), jax.core.Tracer) for x in xs):
        outputs = jax.lax.map(one, list(mapped.values()))
    else:
        outputs = loop_over_batch(one, list(mapped.values()), jnp.stack)
    return outputs, [0] * len(outputs)


def _without_zeros(derivatives: Arrays) -> Arrays:
    return [None if type(d) is ad.Zero else d for d in derivatives]


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_output_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_primitive] = _push_through
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
