"""Turning the differentiated arrays that a linear map closes over into arguments."""

import importlib

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Converted
from tnad._config import BACKENDS
from tnad._errors import DerivativeError
from tnad._solvers.krylov import LinearMap, Space


def closure_convert(backend: Backend, f: LinearMap, x: Array) -> Converted:
    """`g` and `arrays` such that f(x) is g(x, arrays), and `g` holds nothing differentiated."""
    folder = BACKENDS[backend.name].module.rpartition(".")[0]
    x = backend.stop_gradient(x)
    g, arrays = importlib.import_module(f"{folder}.capture").closure_convert(f, x)
    space = Space.of(backend, [x, *arrays])
    if not space.is_traced:
        probe = space.to_user(space.random_vector(space.to_solver(x), 0))
        found = g(probe, [backend.stop_gradient(y) for y in arrays]), f(probe)
        ours, theirs = (backend.stop_gradient(y) for y in found)
        if backend.is_known(ours) and abs(ours - theirs).max() > space.eps**0.5 * abs(theirs).max():
            raise DerivativeError(
                "matvec closes over differentiated arrays, and gave another result when it was "
                "replayed without them; pass them all in params"
            )
    return g, arrays
