"""The action of an exponential, for a map that is known only by its action on tensors."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.selection import in_full_precision
from tnad._config import restored, snapshot, transforming
from tnad._solvers.capture import closure_convert
from tnad._transforms.arguments import backend_of, constant, on_their_device, split_arrays
from tnad._transforms.closures import Snapshot
from tnad._transforms.containers import Tree
from tnad._transforms.norms import epsilon
from tnad.linalg._krylov.expm_rules import Exponential
from tnad.linalg._krylov.linear_map import Map, Options, check_options, matrix_for, times_matrix
from tnad.linalg._matrices import is_complex, precision


@on_their_device
@in_full_precision
def expm_multiply(
    matvec: Any,
    v: Any,
    *params: Tree,
    t: Any = 1.0,
    hermitian: bool = False,
    tol: float | None = None,
    max_steps: int = 10_000,
    on_fail: str = "raise",
) -> Any:
    """exp(tA) v, by Lanczos or Arnoldi iteration, in as many substeps as it needs.

    It is differentiated by `v`, `t`, `params` and what `matvec` closes over. No iteration is
    recorded, so a derivative's memory does not grow with their number.

    Args:
        matvec: `matvec(v, *params)` is linear in v, and takes and returns a tensor of `v`'s shape.
            If it makes a real result of a real `v`, it only ever sees real tensors. Or a square
            matrix, which acts on the first axis of `v`, or else on all its entries.
        v: A tensor of any shape.
        *params: Further arguments of `matvec`, of any kind.
        t: A real or complex number.
        hermitian: Whether A is Hermitian, whatever `t` is.
        tol: The error to stay below, as a share of ‖exp(tA)‖ ‖v‖. The default is 2e-12 in double
            precision and 6e-6 in single.
        max_steps: About the most calls of `matvec`. A derivative may make eight times as many.
        on_fail: "raise", or "warn" to go on with the best result found.

    Raises:
        RuntimeError: If the steps run out, the result overflows, or A is not Hermitian as promised.
        DerivativeError: If later a derivative fails in one of those ways.
    """
    check_options(tol, on_fail, max_steps=(max_steps, 1))
    backend = backend_of(None if callable(matvec) else matvec, v, params, t)
    with transforming(backend.name):
        if not callable(matvec):
            matvec, params = times_matrix, (matrix_for(matvec, v, params, "expm_multiply", "v"),)
        evolve = partial(
            _evolve, backend, matvec, Options(bool(hermitian), tol, max_steps, on_fail)
        )
        return backend.with_control_flow(evolve, "expm_multiply")(v, t, params)


def _evolve(
    backend: Backend, matvec: Callable[..., Any], options: Options, v: Any, t: Any, params: Tree
) -> Any:
    linear_map, v, params = Map.of(backend, matvec, v, params, "v")
    t = t if isinstance(t, numbers.Number) else tnp.asarray(t)
    if getattr(t, "ndim", 0):
        raise ValueError(f"t must be one number, but it has shape {tuple(t.shape)}")
    is_real_time = isinstance(t, numbers.Real) or not (isinstance(t, complex) or is_complex(t))
    linear_map, v, first = linear_map.tried_on(v, constant(params), *[1j] * (not is_real_time))
    t = backend.asarray(t, precision(v).dtype if is_real_time else v.dtype, like=v)
    eps = epsilon(backend, v)

    arrays, template = split_arrays(params)
    arrays = [backend.asarray(x) for x in arrays]
    operation = Exponential(
        backend,
        lambda x, arrays: linear_map.of_vector(x, template(arrays)),
        *(
            options.hermitian,
            max(options.tol or eps**0.75, eps),
            options.max_steps,
            options.on_fail,
        ),
        image=backend.stop_gradient(first) if backend.is_known(first) else None,
        bound=lambda space, arrays: linear_map.on_constants(space, template(arrays)),
    )
    if not any(map(backend.is_differentiated, [v, t, first, *arrays])):
        return linear_map.tensor(operation.evaluate([v, t, *arrays])[0])
    operation = replace(operation, original_state=_saved_state(matvec, template.tree))
    if backend.is_differentiated(first):  # the operation must be given what `matvec` closes over
        of_all, arrays = closure_convert(backend, partial(linear_map.of_vector, params=params), v)
        operation = replace(operation, matvec=of_all, bound=None)
    return linear_map.tensor(backend.apply(operation, [v, t, *arrays])[0])


def _saved_state(*roots: Any) -> Callable[[], AbstractContextManager]:
    """A context that brings back the present settings, and the variables that `roots` can read."""
    settings, variables = snapshot(), Snapshot(*roots)

    @contextmanager
    def context() -> Iterator[None]:
        with restored(settings), variables.restored():
            yield

    return context
