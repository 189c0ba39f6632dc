"""Reverse and forward derivatives of functions of nested containers."""

import functools
import operator
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Function
from tnad._config import transforming
from tnad._flags import note, running
from tnad._transforms.arguments import (
    HOLE,
    backend_of,
    constant,
    converted,
    inexact_arrays_of,
    is_complex,
    matching,
    on_their_device,
    split_arrays,
)
from tnad._transforms.closures import Snapshot
from tnad._transforms.containers import Tree, is_leaf, leaves, rebuild
from tnad._transforms.packing import packed
from tnad._transforms.ties.limits import settled
from tnad._transforms.ties.recording import Recording
from tnad._transforms.ties.reruns import Derivative

Argnums = int | Sequence[int]


class FlatFunction:
    """`f(*primals)` as a function of flat lists of arrays. It remembers the result's structure."""

    def __init__(self, f: Callable[..., Tree], primals: Sequence[Tree], backend: Backend) -> None:
        self.f, self.primals, self.backend = f, tuple(primals), backend
        self.inputs = inexact_arrays_of(backend, self.primals, "the differentiated arguments")
        self.result: Tree = None

    def __call__(self, arrays: Arrays) -> Arrays:
        with transforming(self.backend.name):
            result = self.f(*rebuild(self.primals, arrays))
            outputs = inexact_arrays_of(self.backend, result, "the function's results")
        if self.result is None:  # later runs are probes
            self.result = rebuild(result, [HOLE] * len(outputs))
        return outputs


def chosen_arguments(
    f: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Backend, Callable[..., Any], list[Tree]]:
    """The backend, `f` as a function of the arguments in `argnums` alone, and those arguments."""
    numbers = argnums if isinstance(argnums, Sequence) else [argnums]
    if any(not -len(args) <= operator.index(n) < len(args) for n in numbers):
        raise ValueError(
            f"argnums is {argnums}, but the function was given {len(args)} positional arguments"
        )
    places = [n % len(args) for n in numbers]
    if len(set(places)) < len(places):
        raise ValueError(f"argnums {argnums} names an argument twice")
    backend = backend_of(args, kwargs)
    fixed = [None if i in places else converted(backend, arg) for i, arg in enumerate(args)]
    keywords = converted(backend, kwargs)

    def of_chosen(*chosen: Tree) -> Any:
        given = dict(zip(places, chosen, strict=True))
        return f(*[given.get(i, arg) for i, arg in enumerate(fixed)], **keywords)

    return backend, of_chosen, [args[i] for i in places]


def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Make a function that returns both the value of `f` and its gradient.

    The arguments are those of `grad`.

    Returns:
        A function of `f`'s arguments that gives `(loss, gradient)`, or with `has_aux`,
        `((loss, aux), gradient)`.
    """

    @functools.wraps(f, updated=())
    @on_their_device
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        backend, of_chosen, chosen = chosen_arguments(f, argnums, args, kwargs)
        inputs = inexact_arrays_of(backend, chosen, "the differentiated arguments")
        record, templates = Recording(backend), []

        def flat(arrays: Arrays) -> tuple[Arrays, Arrays]:
            with transforming(backend.name):
                loss, aux = _loss_and_aux(of_chosen(*rebuild(chosen, arrays)), has_aux)
                aux_arrays, template = split_arrays(aux)
                templates.append(template)
                return _real_scalar(backend, loss), [backend.asarray(x) for x in aux_arrays]

        def both(arrays: Arrays) -> tuple[Arrays, Arrays, Arrays]:
            (loss,), aux, pull_back = backend.vjp(flat, arrays, once=True)
            with transforming(backend.name):
                one = backend.asarray(np.ones(()), backend.dtype_name(loss), like=loss)
                return [loss], pull_back([one]), aux

        loss, found, aux = record.run(both, inputs)
        if record.has_flags:
            of_loss = Derivative(lambda xs: flat(xs)[0], lambda xs: both(xs)[:2])
            found = settled(record, of_loss, inputs, loss, found)
            loss, aux = record.passed_on(loss), record.passed_on(aux)
        value = (loss[0], templates[0](aux)) if has_aux else loss[0]
        gradients = rebuild(tuple(chosen), found)
        return value, gradients if isinstance(argnums, Sequence) else gradients[0]

    return evaluate


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Make a function that returns the gradient of `f`.

    For complex z the gradient is dL/dRe(z) + i dL/dIm(z), so `z - step * gradient` descends.
    A real argument gets a real gradient, and integers are differentiated as float64.

    Args:
        f: A function that returns a real scalar.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
            Each may be an array, a number, or nested lists, tuples and dicts of them.
        has_aux: Whether `f` returns `(loss, aux)`, where `aux` is not differentiated.

    Returns:
        A function of `f`'s arguments that gives the gradient, with the argument's structure,
        or with `has_aux`, `(gradient, aux)`.
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


@on_their_device
def vjp(f: Callable[..., Tree], *primals: Tree) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]]]:
    """Evaluate `f(*primals)`, and make the function that pulls cotangents back through it.

    Returns:
        The result, and a function that applies Jᴴ to a cotangent with the result's structure
        and gives one cotangent for each primal. It may be called any number of times.
    """
    backend = backend_of(primals)
    # The caller may change its arrays, or the results, in place before the pullback reads them.
    flat, record = FlatFunction(f, primals, backend), Recording(backend)
    inputs, record.needs_guards = _in_new_memory(backend, flat.inputs), True

    def recorded(xs: Arrays) -> tuple[Arrays, Function]:
        return backend.vjp(lambda xs: (flat(xs), []), xs)[::2]

    outputs, pull_back = record.run(recorded, inputs)
    closure = Snapshot(f, is_thorough=True)

    def pullback(cotangent: Tree) -> tuple[Tree, ...]:
        if closure.arrays_have_changed() and not backend.copies_constants:
            raise RuntimeError(
                "a numpy array that the function closes over was changed in place between vjp and "
                "its pullback; pass it as an argument, or change a copy"
            )
        with transforming(backend.name):
            seeds = matching(backend, flat.result, outputs, cotangent, "cotangent")
            pulling = copy(record)  # as this may be called many times
            found = pulling.run(pull_back, seeds)
            if pulling.has_flags:

                def both(xs: Arrays) -> tuple[Arrays, Arrays]:
                    outputs, pull_back = recorded(xs)
                    return outputs, pull_back(seeds)

                with closure.restored():
                    found = settled(pulling, Derivative(flat, both, seeds), inputs, outputs, found)
            return rebuild(primals, found)

    results = record.passed_on(outputs) if record.has_flags else outputs
    return rebuild(flat.result, _in_new_memory(backend, results)), pullback


def _in_new_memory(backend: Backend, arrays: Arrays) -> Arrays:
    return arrays if backend.copies_constants else [tnp.copy(x) for x in arrays]


@on_their_device
def jvp(
    f: Callable[..., Tree], primals: Sequence[Tree], tangents: Sequence[Tree]
) -> tuple[Tree, Tree]:
    """Evaluate `f(*primals)` and its derivative along `tangents`, in forward mode.

    Args:
        f: Any function of arrays or containers of them.
        primals: A tuple of its arguments.
        tangents: A tuple of directions, one for each argument and with its structure.

    Returns:
        The result and its derivative, which has the result's structure.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("primals and tangents must be tuples, as in jvp(f, (x,), (dx,))")
    backend = backend_of(primals, tangents)
    flat = FlatFunction(f, primals, backend)
    directions = matching(backend, primals, flat.inputs, tangents, "tangent")
    record = Recording(backend)
    record.is_forward = True

    def refuse(_: int) -> None:
        raise record.missing or AssertionError

    try:
        outputs, pushed = record.run(lambda xs: backend.jvp(flat, xs, directions), flat.inputs)
    except Exception as error:  # which the missing tangent may have caused
        if record.missing:
            raise record.missing from error
        raise
    if record.missing:
        pushed = [backend.raise_if(t, (t != t).any() * 1, refuse) for t in pushed]
    if record.has_flags:
        pushed = _settled_along(record, flat, directions, outputs, pushed)
        outputs = record.passed_on(outputs)
    return rebuild(flat.result, outputs), rebuild(flat.result, pushed)


def _settled_along(
    record: Recording, f: FlatFunction, directions: Arrays, outputs: Arrays, pushed: Arrays
) -> Arrays:
    """A `jvp` is the derivative by the distance along a line, here in the arguments' own units."""
    backend, point = record.backend, constant(f.inputs)
    with transforming(backend.name):
        speed, size = (abs(packed(x)).max() for x in (constant(directions), point))
        unit = 2 ** tnp.floor(tnp.log2((speed + (speed == 0)) / tnp.maximum(size, 1)))

        def times(factor: Array, arrays: Arrays) -> Arrays:
            return [backend.asarray(tnp.astype(factor, x.dtype) * x) for x in arrays]

        def moved(xs: Arrays, distance: Array) -> Arrays:
            return [backend.asarray(x + d) for x, d in zip(xs, times(distance, line), strict=True)]

        line = times(1 / unit, directions)
        along = Derivative(
            lambda ts: f(moved(point, *ts)), lambda ts: backend.jvp(f, moved(f.inputs, *ts), line)
        )
        start = [backend.asarray(unit * 0)]
        return times(unit, settled(record, along, start, outputs, times(1 / unit, pushed)))


def stop_gradient(x: Tree) -> Tree:
    """`x`, an array or a container of arrays, as a constant: no derivative flows through it."""
    constants = constant(x)
    if running.recorders and any(map(operator.is_not, leaves(x), leaves(constants))):
        note("has_stop")
    return constants


def _loss_and_aux(result: Any, has_aux: bool) -> tuple[Any, Tree]:
    if not has_aux:
        return result, None
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux=True the function must return a pair (loss, aux)")
    return result[0], result[1]


def _real_scalar(backend: Backend, loss: Any) -> Arrays:
    if not is_leaf(loss):
        hint = "; to return more beside it, pass has_aux=True" if isinstance(loss, tuple) else ""
        raise TypeError(f"the loss must be a real scalar, not a {type(loss).__name__}{hint}")
    (loss,) = inexact_arrays_of(backend, loss, "the function's results")
    if loss.ndim:
        raise TypeError(
            f"the loss must be a real scalar, but it has shape {tuple(loss.shape)}; "
            "sum it, or use vjp"
        )
    if is_complex(backend, loss):
        raise TypeError(
            "the loss must be a real scalar, but its type is complex; "
            "take tnad.numpy.real or tnad.numpy.abs of it"
        )
    return [loss]
