"""A seldom-taken branch that calls the host. Exported code cannot, and gives NaN instead."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tnad._backends.jax.meshes import partitioned, varying_like
from tnad._backends.operation import Array, Arrays, Function

_primitive = Primitive("tnad_fallback")
_primitive.multiple_results = True


def replaced_if(condition: Array, found: Arrays, f: Function, xs: Arrays) -> Arrays:
    def bind(*arrays: Array) -> Any:
        results = _primitive.bind(*varying_like(arrays, arrays), count=len(found), f=f)
        return results if len(results) > 1 else results[0]

    results = partitioned(bind, (), [()] * len(found))(condition, *found, *xs)
    return list(results) if len(found) > 1 else [results]


def _lower(ctx: Any, *operands: Any, count: int, f: Function) -> Any:
    def chosen(condition: Array, *arrays: Array) -> Arrays:
        found, xs = list(arrays[:count]), list(arrays[count:])
        if ctx.module_context.lowering_parameters.for_export:
            return [jnp.where(condition, jnp.nan, y) for y in found]
        return lax.cond(condition, lambda: varying_like(list(f(xs)), found), lambda: found)

    return mlir.lower_fun(chosen, multiple_results=True)(ctx, *operands)


_primitive.def_abstract_eval(lambda condition, *types, count, f: types[:count])
mlir.register_lowering(_primitive, _lower)
