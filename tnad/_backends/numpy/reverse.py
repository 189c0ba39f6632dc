"""Contraction under autograd.

Under one level of reverse mode, a whole contraction is one primitive with a planned backward
program. Under anything else, autograd traces the program's own steps.
"""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from autograd.core import VJPNode, make_vjp
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import Box

from tnad._backends.backend import Backend
from tnad._backends.numpy.primitives import cast
from tnad._backends.operation import Array, of_some
from tnad._backends.workspace import in_workspace
from tnad._planner.programs import Programs
from tnad._program.generate import generated
from tnad._program.program import Program
from tnad._program.table import Mode


def compiled(backend: Backend, programs: Programs, program: Program) -> Callable:
    if programs.is_large:
        return in_workspace(backend.table(program, Mode.IN_PLACE))
    return generated(backend.table(program, Mode.FRESH))


def differentiable(backend: Backend, programs: Programs) -> Callable:
    traceable = cache(lambda: Backend.runner(backend, programs, True))
    dtype = np.dtype(programs.dtype)

    @lru_cache(maxsize=16)
    def planned(wrt: tuple[int, ...]) -> tuple[Callable, Callable]:
        forward, backward = (
            compiled(backend, programs, x) for x in programs.gradient(backend.device(), wrt)
        )

        def pull_back(cotangent: Array, arrays: tuple, saved: list[np.ndarray]) -> list[Array]:
            if type(cotangent) is not np.ndarray or cotangent.dtype != dtype:
                cotangent = cast(cotangent, dtype)
            if isinstance(cotangent, Box):  # autograd cannot trace the backward program
                again = of_some(lambda xs: traceable()(*xs), arrays, wrt)
                return list(make_vjp(again, [arrays[i] for i in wrt])[0](cotangent))
            found = backward(cotangent, *saved)
            return list(found) if len(wrt) > 1 else [found]

        return forward, pull_back

    def run(*arrays: Array) -> Array:
        wrt = _first_order(arrays) if programs.plans_gradient else ()
        if not wrt:
            return traceable()(*arrays)
        return _contract(*arrays, programs=planned(wrt), saved=[])

    return run


def _first_order(arrays: tuple[Array, ...]) -> tuple[int, ...]:
    """Which arrays are traced, if all by one reverse pass and by nothing else."""
    wrt, trace = [], None
    for position, x in enumerate(arrays):
        if isinstance(x, Box):
            if type(x._node) is not VJPNode or isinstance(x._value, Box):
                return ()
            if trace is not None and x._trace != trace:
                return ()
            trace = x._trace
            wrt.append(position)
    return tuple(wrt)


@primitive
def _contract(
    *arrays: Array, programs: tuple[Callable, Callable], saved: list[np.ndarray]
) -> Array:
    result, *saved[:] = programs[0](*map(np.asarray, arrays))
    return result


defvjp_argnums(
    _contract,
    lambda _argnums, _result, arrays, how: lambda g: how["programs"][1](g, arrays, how["saved"]),
)
