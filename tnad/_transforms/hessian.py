"""Second derivatives, as arrays."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Function
from tnad._config import transforming
from tnad._transforms.arguments import is_complex, on_their_device
from tnad._transforms.audit import Audit
from tnad._transforms.claims import Claim
from tnad._transforms.containers import Tree, rebuild
from tnad._transforms.derivatives import Argnums, FlatFunction, chosen_arguments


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
        with transforming(backend.name):
            blocks = iter(_jacobian(backend, _jacobian(backend, flat))(flat.inputs))
        structure = chosen[0] if isinstance(argnums, int | np.integer) else tuple(chosen)
        rows = (rebuild(structure, blocks) for _ in itertools.count())
        return rebuild(flat.result, (rebuild(structure, rows) for _ in itertools.count()))

    return evaluate


def _jacobian(backend: Backend, f: Function) -> Function:
    """A function that gives a block for each output and each input, the inputs varying fastest."""

    def both(xs: Arrays) -> tuple[Arrays, Arrays]:
        outputs, _, pull_back = backend.vjp(lambda xs: (f(xs), []), xs)
        if any(is_complex(backend, y) for y in outputs):
            raise TypeError("hessian needs a real function, but its result is complex")

        def rows_of(i: int, y: Array) -> Arrays:
            def row(seed: Arrays) -> Arrays:
                return pull_back(
                    [seed[0] if j == i else tnp.zeros_like(z) for j, z in enumerate(outputs)]
                )

            if y.ndim == 0:
                return row([tnp.ones_like(y)])
            size = math.prod(y.shape)
            seeds = backend.asarray(np.eye(size).reshape(size, *y.shape), y.dtype, like=y)
            rows = backend.map_pullback(row, [seeds])
            return [tnp.reshape(block, (*y.shape, *block.shape[1:])) for block in rows]

        return outputs, [block for i, y in enumerate(outputs) for block in rows_of(i, y)]

    def blocks(xs: Arrays) -> Arrays:
        audit = Audit(backend)
        outputs, found = audit.run(both, xs)
        claim = Claim(f, lambda xs: both(xs)[1])
        return audit.settled(claim, xs, outputs, found) if audit.has_doubts else found

    return blocks
