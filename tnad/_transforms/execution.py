"""Transforms that change how a function runs, and not what it computes."""

import functools
import operator
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, of_some
from tnad._cache import BoundedCache
from tnad._config import config, restored, settings, snapshot, transforming
from tnad._errors import DerivativeError
from tnad._transforms.arguments import (
    F,
    Template,
    arrays_of,
    backend_of,
    converted,
    is_array,
    is_inexact,
    on_their_device,
    split_arrays,
)
from tnad._transforms.closures import Snapshot
from tnad._transforms.containers import Tree, is_leaf, leaves, leaves_like, rebuild, structure_key
from tnad._transforms.norms import epsilon
from tnad.numpy.random import Draws, run_once

_MOST_VERSIONS = 4096


def vmap(f: Callable[..., Tree], in_axes: Any = 0, out_axes: int = 0) -> Callable[..., Tree]:
    """Make a function that applies `f` to each entry of a batch. On numpy it loops.

    Args:
        f: A function of arrays or containers of them, which returns the like.
        in_axes: The batch axis of every argument, or a tuple with one entry for each. An entry
            is an axis, None for an argument that is not mapped, or a container of those.
            Keyword arguments are mapped over their first axis.
        out_axes: Where the batch axis goes in every result.
    """

    @functools.wraps(f, updated=())
    @on_their_device
    def mapped(*args: Any, **kwargs: Any) -> Tree:
        backend = backend_of(args, kwargs)
        tree = converted(backend, (args, kwargs))
        found = leaves(tree)
        axes = _axis_of_each_leaf(in_axes, args) + _axis_of_each_leaf(0, kwargs)
        places = [i for i, axis in enumerate(axes) if axis is not None]
        batches = [_batch_first(backend, found[i], axes[i]) for i in places]
        sizes = [x.shape[0] for x in batches]
        if len(set(sizes)) != 1:
            raise ValueError(
                f"the mapped axes must have one size, but they have sizes {sizes}"
                if sizes
                else "vmap needs at least one array to map over"
            )
        result: Tree = None
        loops = not backend.batches

        def one(entries: Arrays) -> Arrays:
            nonlocal result
            given = dict(zip(places, entries, strict=True))
            args, kwargs = rebuild(tree, [given.get(i, x) for i, x in enumerate(found)])
            with transforming(backend.name), nullcontext() if loops else run_once():
                result = f(*args, **kwargs)
                return arrays_of(backend, result, "the function's results")

        outputs = backend.vmap(one, batches)
        return rebuild(result, [tnp.moveaxis(y, 0, out_axes) if out_axes else y for y in outputs])

    return mapped


def _axis_of_each_leaf(axes: Any, tree: Tree) -> list[Any]:
    if axes is None or is_leaf(axes):
        return [axes if axes is None else operator.index(axes)] * len(leaves(tree))
    children = leaves_like(_one_level(tree), axes, "in_axes")
    parts = tree.values() if isinstance(tree, dict) else tree
    return [a for pair in zip(children, parts, strict=True) for a in _axis_of_each_leaf(*pair)]


def _one_level(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return dict.fromkeys(tree, 0)
    if isinstance(tree, list | tuple):
        return (0,) * len(tree)
    raise ValueError("in_axes has a container where the argument is a single array")


def _batch_first(backend: Backend, x: Any, axis: int) -> Any:
    if not is_array(x) or not -x.ndim <= axis < x.ndim:
        what = f"an array of shape {tuple(x.shape)}" if is_array(x) else f"the value {x!r}"
        raise ValueError(
            f"vmap cannot map over axis {axis} of {what}. Lists are containers here, so pass "
            "an array; or give None in in_axes for an argument that is not mapped"
        )
    return tnp.moveaxis(backend.asarray(x), axis, 0)


def jit(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """Make a function that runs `f` compiled on jax, and just calls it on numpy and torch.

    Arrays and Python floats are traced. Integers, strings and other arguments are constants,
    so they may set shapes, and each new value of them compiles anew. So does a change to such an
    argument's attributes, or to what `f` reads besides: variables, defaults, attributes of
    objects, classes and modules, and the entries of numpy arrays, which each call reads whole.
    """
    compiled: dict[Backend, Callable[..., Any]] = {}
    versions = _Versions(f)

    def flat(call: _Call, arrays: Arrays) -> dict[Template, Arrays]:
        args, kwargs = call.template(arrays)
        with transforming(call.backend.name), run_once():
            outputs, template = split_arrays(f(*args, **kwargs))
        versions.note(call)
        # A key is part of the result's structure, which the compiler keeps for later calls.
        return {template: outputs}

    @functools.wraps(f, updated=())
    @on_their_device
    def run(*args: Any, **kwargs: Any) -> Tree:
        backend = backend_of(args, kwargs)
        compile_it = backend.compiler()
        if compile_it is None:
            args, kwargs = converted(backend, (args, kwargs))
            return f(*args, **kwargs)
        if backend not in compiled:
            compiled[backend] = compile_it(flat)
        arrays, template = split_arrays((args, kwargs), _is_traced)
        arrays = [backend.asarray(x) if isinstance(x, np.ndarray) else x for x in arrays]
        call = _Call(backend, template)
        call.version = versions.current(call)
        ((result, outputs),) = compiled[backend](call, arrays).items()
        return result(outputs)

    return run


def _is_traced(x: Any) -> bool:
    return isinstance(x, float | complex) or is_array(x)


class _Call:
    """All that compiled code depends on, besides the shapes and types of its arrays."""

    def __init__(self, backend: Backend, template: Template) -> None:
        self.backend, self.template = backend, template
        how = repr(settings.options), settings.check_ties, settings.rerun
        self.key = structure_key(template.tree), tuple(template.places), how
        self.version: tuple[object, object] = None, None
        try:
            hash(self.key)
        except TypeError as error:
            raise TypeError(
                f"the arguments of a jit function must be arrays, containers or hashable: {error}"
            ) from None

    def __hash__(self) -> int:
        return hash((self.key, self.version))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and (self.key, self.version) == (other.key, other.version)


class _Versions:
    """Tells apart the states of what a compiled function reads besides its traced arguments."""

    def __init__(self, f: Callable[..., Tree]) -> None:
        self.f, self.closure, self.version = f, Snapshot(), object()
        self.of_arguments = BoundedCache(_MOST_VERSIONS)

    def current(self, call: _Call) -> tuple[object, object]:
        if self.closure.has_changed():
            self.version = object()
        version, arguments = self.of_arguments.get(call.key) or (None, None)
        return self.version, object() if arguments and arguments.has_changed() else version

    def note(self, call: _Call) -> None:
        """Takes snapshots after a run, so that what the function itself changes is ignored."""
        self.closure = Snapshot(self.f, is_thorough=True)
        arguments = Snapshot(*call.template.others, is_thorough=True, after=self.closure)
        self.of_arguments.put(call.key, (call.version[1], arguments), 1)


def uncompiled(f: F) -> F:
    """Make a function that spares jax compiling the steps of `f` for each new shape.

    It is for functions whose shapes depend on values, such as a sweep that cuts bonds. On a CPU,
    numpy runs `f` and its first derivative. So pass it jax's arrays as arguments, and use no
    function of jax's in it. Under `jit`, `vmap` or a second derivative, on an accelerator, and on
    the other backends, it just calls `f`.
    """

    @functools.wraps(f)
    def run(*args: Any, **kwargs: Any) -> Tree:
        backend = backend_of(args, kwargs)
        if not backend.compiler():
            return f(*args, **kwargs)
        arrays, template = split_arrays((args, kwargs))
        constants = [*map(backend.stop_gradient, arrays)]
        numpy = backend.twin_on_host(constants)
        if not numpy or backend.derivative_order(arrays) > 1:
            return f(*args, **kwargs)
        # Copies, as the backward pass may come after the caller has changed its arrays.
        values = [
            x.copy() if isinstance(x, np.ndarray | np.generic) else np.array(x) for x in constants
        ]
        results: list[Template] = []
        moving = [i for i, x in enumerate(arrays) if backend.is_differentiated(x)]

        def flat(xs: Arrays) -> Arrays:
            args, kwargs = template(xs)
            with config(backend="auto", device=None):
                outputs, result = split_arrays(f(*args, **kwargs), numpy.is_differentiated)
            results.append(result)
            return outputs

        of_moving = of_some(flat, values, moving)
        outputs = backend.tracing.by_numpy(of_moving, [arrays[i] for i in moving])
        found, result = split_arrays(results[0](outputs))
        return result([*map(backend.asarray, found)])

    return cast(F, run)


def checkpoint(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """Make a function that recomputes `f` in the backward pass, rather than store its steps.

    The second run sees the variables, and the `tnad.numpy.random` numbers, that the first saw. If
    its result differs even so, it raises `DerivativeError`. On jax `f` is traced, as by `jit`.
    """

    @functools.wraps(f, updated=())
    @on_their_device
    def run(*args: Any, **kwargs: Any) -> Tree:
        backend = backend_of(args, kwargs)
        arrays, template = split_arrays((args, kwargs))
        repeatable = _Repeatable(f, backend, template)
        outputs = backend.checkpoint(repeatable, [backend.asarray(x) for x in arrays])
        return repeatable.result(outputs)

    return run


class _Repeatable:
    """A function of flat arrays whose later runs repeat its first."""

    def __init__(self, f: Callable[..., Tree], backend: Backend, template: Template) -> None:
        self.f, self.backend, self.template = f, backend, template
        # The backward pass may come after the caller's `config` block has ended.
        self.settings = {k: v for k, v in snapshot().items() if k != "backend"}
        self.draws = Draws()
        self.closure: Snapshot | None = None

    def __call__(self, arrays: Arrays) -> Arrays:
        if self.closure is None:
            with self.draws:
                outputs, self.result = self._run(arrays)
            self.closure, self.sums = Snapshot(self.f, self.template.tree), self._sums(outputs)
            return outputs
        with self.closure.restored(), self.draws.replayed():
            outputs = self._run(arrays)[0]
        sums = self._sums(outputs)
        if len(sums) != len(self.sums) or any(map(self._differ, sums, self.sums)):
            raise DerivativeError(
                "checkpoint ran its function again for the backward pass, and got another result. "
                "Pass what changes as an argument, and draw from tnad.numpy.random"
            )
        return outputs

    def _run(self, arrays: Arrays) -> tuple[Arrays, Template]:
        args, kwargs = self.template(arrays)
        with restored(self.settings), transforming(self.backend.name):
            outputs, result = split_arrays(self.f(*args, **kwargs))
        return [self.backend.asarray(y) for y in outputs], result

    def _sums(self, outputs: Arrays) -> list[tuple[Array, Array]]:
        """Each inexact result's sum and sum of magnitudes, which take no memory to keep."""
        backend = self.backend
        plain = [backend.stop_gradient(y) for y in outputs if is_inexact(self.backend, y)]
        return [(y.sum(), abs(y).sum()) for y in plain if backend.is_known(y)]

    def _differ(self, new: tuple[Array, Array], old: tuple[Array, Array]) -> bool:
        # An accelerator may add in another order each time.
        allowed = 100 * epsilon(self.backend, old[1]) * old[1]
        return bool((abs(new[0] - old[0]) > allowed) | (abs(new[1] - old[1]) > allowed))
