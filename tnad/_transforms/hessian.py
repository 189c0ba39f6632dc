"""Second derivatives, as arrays."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._config import transforming
from tnad._transforms.arguments import is_complex, on_their_device
from tnad._transforms.containers import Tree, rebuild
from tnad._transforms.derivatives import Argnums, FlatFunction, chosen_arguments
from tnad._transforms.packing import Packing
from tnad._transforms.ties.limits import settled
from tnad._transforms.ties.recording import Recording
from tnad._transforms.ties.reruns import Derivative


def hessian(f: Callable[..., Tree], argnums: Argnums = 0) -> Callable[..., Tree]:
    """Make a function that returns the second derivatives of a real `f` by real arguments.

    For a scalar `f` of one array x, the result has shape `x.shape + x.shape`; the axes of any
    other result of `f` come first. For containers it is nested, so that `h["a"]["b"]` holds the
    derivatives by `x["a"]` and `x["b"]`.
    """

    @functools.wraps(f, updated=())
    @on_their_device
    def evaluate(*args: Any, **kwargs: Any) -> Tree:
        backend, of_chosen, chosen = chosen_arguments(f, argnums, args, kwargs)
        flat = FlatFunction(of_chosen, chosen, backend)
        if any(is_complex(backend, x) for x in flat.inputs):
            raise TypeError(
                "hessian needs real arguments; pass the real and imaginary parts separately, "
                "or apply it to a direction with jvp of grad"
            )
        inputs, outputs = Packing(flat.inputs), []

        def of_vector(vector: Array) -> Array:
            found = flat(inputs.unpack(vector))
            if any(is_complex(backend, y) for y in found):
                raise TypeError("hessian needs a real function, but its result is complex")
            outputs.append(Packing(found))
            return outputs[-1].pack(found)

        with transforming(backend.name):
            second = _jacobian(backend, _jacobian(backend, of_vector))(inputs.pack(flat.inputs))
            blocks = iter(
                [
                    tnp.astype(tnp.reshape(second[i, j, k], y.shape + x.shape + z.shape), z.dtype)
                    for (i, y), (j, x), (k, z) in itertools.product(
                        outputs[0].parts, inputs.parts, inputs.parts
                    )
                ]
            )
        structure = chosen[0] if isinstance(argnums, int | np.integer) else tuple(chosen)
        rows = (rebuild(structure, blocks) for _ in itertools.count())
        return rebuild(flat.result, (rebuild(structure, rows) for _ in itertools.count()))

    return evaluate


def _jacobian(backend: Backend, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """For a function of a vector, whose axis comes last."""

    def value(xs: Arrays) -> Arrays:
        return [f(*xs)]

    def both(xs: Arrays) -> tuple[Arrays, Arrays]:
        (y,), _, pull_back = backend.vjp(lambda xs: (value(xs), []), xs)
        size = tnp.size(y)
        seeds = backend.asarray(np.eye(size).reshape(size, *y.shape), y.dtype, like=y)
        (rows,) = pull_back([seeds[0]]) if size == 1 else backend.map_pullback(pull_back, [seeds])
        return [y], [tnp.reshape(rows, (*y.shape, len(xs[0])))]

    def derivative(x: Array) -> Array:
        record = Recording(backend)
        outputs, found = record.run(both, [x])
        if record.has_flags:
            found = settled(record, Derivative(value, both), [x], outputs, found)
        return found[0]

    return derivative
