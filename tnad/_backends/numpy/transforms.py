"""Transforms on numpy, by autograd's tracer. Its cotangents are the conjugates of tnad's."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import tracer
from autograd.builtins import make_sequence
from autograd.core import JVPNode, VJPNode, add_outgrads
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import Box, getval, isbox
from autograd.util import toposort

from tnad._backends.backend import Backend
from tnad._backends.numpy.functions import astype, broadcast_to, copy, stack
from tnad._backends.operation import (
    Array,
    Arrays,
    Function,
    FunctionWithAux,
    Operation,
    loop_over_batch,
    pulled_through,
    pushed_through,
)
from tnad._blocks.structure import BlockSparse


class _RisingTraces:
    """Numbers autograd's traces so that no two share a number.

    autograd tells traces apart by their depth, which it keeps in one counter for all threads.
    Its only need is that an inner trace have the higher number.
    """

    def __init__(self, start: int) -> None:
        self.numbers = itertools.count(start)

    def new_trace(self) -> nullcontext[int]:
        return nullcontext(next(self.numbers))


# Clear of any trace that is already running.
tracer.trace_stack = _traces = _RisingTraces(start=2**20)


def _times(box: ArrayBox, other: Any) -> Any:
    """autograd's own `*` would not leave a product with a symmetric tensor to that tensor."""
    return NotImplemented if isinstance(other, BlockSparse) else anp.multiply(box, other)


ArrayBox.__mul__ = _times


class _Thread(threading.local):
    # Traces up to this one may reach the running code through closures, but will be discarded.
    frozen = -1


_thread = _Thread()


@dataclass(eq=False)
class Pullback:
    """It takes None for the cotangent of an output that is not used."""

    xs: Arrays
    roots: list[VJPNode]
    nodes: dict[int, VJPNode]  # of the outputs that depend on the inputs

    def __call__(self, cotangents: Arrays) -> Arrays:
        seeds = {i: _conj(cotangents[i]) for i in self.nodes if cotangents[i] is not None}
        found = _cotangents_of_inputs(self._end(seeds), [*seeds.values()])
        taken, pairs = {*map(_memory_of, seeds.values())}, zip(self.xs, self.roots, strict=True)
        return [_gradient(x, found.get(root), taken) for x, root in pairs]

    def reaches(self, outputs: Iterable[int]) -> list[bool]:
        """For each input, whether any of these outputs depends on it."""
        found = set(toposort(self._end(outputs)))
        return [root in found for root in self.roots]

    def _end(self, outputs: Iterable[int]) -> VJPNode:
        return _node([self.nodes[i] for i in outputs], iter)


class Autograd(Backend):
    def vjp(
        self, f: FunctionWithAux, xs: Arrays, once: bool = False
    ) -> tuple[Arrays, Arrays, Function]:
        trace = next(_traces.numbers)
        roots = [_node((), None) for _ in xs]
        outputs, aux = f([ArrayBox(x, trace, root) for x, root in zip(xs, roots, strict=True)])
        nodes = {i: y._node for i, y in enumerate(outputs) if _in_trace(y, trace)}
        return _unboxed(outputs, trace), _unboxed(aux, trace), Pullback(xs, roots, nodes)

    def jvp(self, f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        trace = next(_traces.numbers)
        outputs = f(
            [ArrayBox(x, trace, JVPNode.new_root(t)) for x, t in zip(xs, tangents, strict=True)]
        )
        pushed = [_shaped_like(y, y._node.g if _in_trace(y, trace) else None) for y in outputs]
        return _unboxed(outputs, trace), pushed

    def stop_gradient(self, x: Array) -> Array:
        return getval(x)

    def known_value(self, x: Array, whole_batch: bool = False) -> np.ndarray | None:
        return np.asarray(getval(x))

    def is_differentiable(self, x: Any) -> bool:
        while isinstance(x, Box):
            x = x._value
        return type(x) is np.ndarray and x.dtype.kind in "fc" and x.dtype.isnative

    def is_differentiated(self, x: Array) -> bool:
        return isbox(x)

    def derivative_order(self, xs: Arrays) -> int:
        traces = set()
        for x in xs:
            while isbox(x):
                traces.add(x._trace)
                x = x._value
        return sum(trace > _thread.frozen for trace in traces)

    def linearized(self, f: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
        before, _thread.frozen = _thread.frozen, next(_traces.numbers)
        try:
            pull_back = self.vjp(lambda xs: ([f(xs[0])], []), [x])[2]
        finally:
            _thread.frozen = before
        return lambda cotangent: pull_back([cotangent])[0]

    def apply(self, operation: Operation, xs: Arrays) -> Arrays:
        if getattr(operation, "has_one_output", False):
            return [_apply_one(*xs, operation=operation)]
        return list(_apply(*xs, operation=operation))

    def vmap(self, f: Function, xs: Arrays) -> Arrays:
        return loop_over_batch(f, xs, stack)

    def checkpoint(self, f: Function, xs: Arrays) -> Arrays:
        outputs = f([getval(x) for x in xs])
        if not any(map(isbox, xs)):
            return outputs
        if any(map(isbox, outputs)):
            # `f` closes over a differentiated value, which an operation would not see.
            return f(xs)
        traced = self.apply(_Recomputed(self, f, outputs), xs)
        return [y if y.dtype.kind in "fc" else getval(y) for y in traced]


def _node(parents: Sequence[VJPNode], rule: Callable | None) -> VJPNode:
    node = VJPNode.__new__(VJPNode)
    node.parents, node.vjp = parents, rule
    return node


def _cotangents_of_inputs(end: VJPNode, seeds: Arrays) -> dict[VJPNode, tuple[Array, bool]]:
    """autograd's backward pass has one input, and would need the arguments packed in a tuple."""
    sums = {end: (seeds, False)}
    for node in toposort(end):
        if node.parents:
            for parent, part in zip(node.parents, node.vjp(sums.pop(node)[0]), strict=False):
                sums[parent] = add_outgrads(sums.get(parent), part)
    return sums


def _gradient(x: Array, found: tuple[Array, bool] | None, taken: set[int]) -> Array:
    """Copied if a rule has passed on a view of the seed, or of another argument's gradient."""
    g = None if found is None else _conj(found[0])
    if type(g) is np.ndarray and g.dtype == x.dtype and g.shape == x.shape:
        memory = _memory_of(g)
        if g.flags.writeable and memory not in taken:
            taken.add(memory)
            return g
    return _shaped_like(x, g)


def _memory_of(x: Array) -> int:
    base = getattr(x, "base", None)
    return id(x if base is None else base)


@primitive
def _apply(*xs: Array, operation: Operation) -> tuple[Array, ...]:
    return tuple(operation.evaluate(list(xs)))


def _pull_through(argnums: tuple[int, ...], outputs: Arrays, xs: tuple, kwargs: dict) -> Function:
    def pull_back(cotangents: Arrays) -> Arrays:
        wanted = [i in argnums for i in range(len(xs))]
        seeds = [_conj(g) for g in cotangents]
        found = kwargs["operation"].vjp(seeds, list(outputs), list(xs), wanted)
        return [_shaped_like(xs[i], _conj(found[i])) for i in argnums]

    return pull_back


def _push_through(
    argnums: tuple[int, ...], ts: tuple, outputs: Arrays, xs: tuple, kwargs: dict
) -> Any:
    tangents = dict(zip(argnums, ts, strict=True))
    found = kwargs["operation"].jvp([*map(tangents.get, range(len(xs)))], list(outputs), list(xs))
    return make_sequence(tuple, *map(_shaped_like, outputs, found))


@primitive
def _apply_one(*xs: Array, operation: Operation) -> Array:
    """Taking a traced tuple apart costs more than a small operation does."""
    return operation.evaluate(list(xs))[0]


def _pull_through_one(argnums: tuple[int, ...], output: Array, xs: tuple, kwargs: dict) -> Callable:
    return lambda cotangent: _pull_through(argnums, [output], xs, kwargs)([cotangent])


defvjp_argnums(_apply, _pull_through)
defjvp_argnums(_apply, _push_through)
defvjp_argnums(_apply_one, _pull_through_one)
defjvp_argnums(
    _apply_one, lambda moving, ts, y, xs, how: _push_through(moving, ts, [y], xs, how)[0]
)


class _Recomputed:
    def __init__(self, backend: Backend, f: Function, outputs: Arrays) -> None:
        self.backend, self.f, self.outputs = backend, f, outputs

    def evaluate(self, xs: Arrays) -> Arrays:
        return self.outputs

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return pushed_through(self.backend, self.f, xs, tangents)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        return pulled_through(self.backend, self.f, xs, cotangents, wanted)


def _in_trace(x: Array, trace: int) -> bool:
    return isinstance(x, Box) and x._trace == trace


def _unboxed(xs: Arrays, trace: int) -> Arrays:
    return [x._value if _in_trace(x, trace) else x for x in xs]


def _conj(x: Array) -> Array:
    is_complex = x.dtype.kind == "c" if type(x) is np.ndarray else anp.iscomplexobj(x)
    return anp.conj(x) if is_complex else x


def _shaped_like(x: Array, derivative: Array | None) -> Array:
    """A new array with the shape and type of `x`, which autograd's rules do not always keep."""
    if derivative is None:
        return np.zeros(x.shape, x.dtype)
    is_plain = type(derivative) is np.ndarray
    if is_plain and derivative.shape == x.shape and derivative.dtype == x.dtype:
        return derivative.copy()
    return copy(astype(broadcast_to(derivative, x.shape), x.dtype))
