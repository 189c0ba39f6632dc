"""What a function closes over, on jax: the tracers among its program's constants."""

from collections.abc import Callable

import jax

from tnad._backends.jax.meshes import carried, varying_like
from tnad._backends.operation import Array, Arrays, Converted


def closure_convert(f: Callable[[Array], Array], x: Array) -> Converted:
    f, first = carried(f, x)  # in shard_map, it is replayed on its own results
    traced = jax.make_jaxpr(f)(first)
    program, captured = traced.jaxpr, [y for y in traced.consts if isinstance(y, jax.core.Tracer)]
    constants = [None if isinstance(y, jax.core.Tracer) else y for y in traced.consts]

    def replayed(x: Array, arrays: Arrays) -> Array:
        supply = iter(arrays)
        filled = [next(supply) if y is None else y for y in constants]
        return jax.core.eval_jaxpr(program, filled, varying_like(x, first))[0]

    return replayed, captured
