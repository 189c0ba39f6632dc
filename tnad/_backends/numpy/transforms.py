"""Transforms on numpy, by autograd's tracer. Its cotangents are the conjugates of tnad's."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import tracer
from autograd.builtins import make_sequence
from autograd.core import JVPNode, VJPNode, backward_pass
from autograd.tracer import getval, isbox, new_box

from tnad._backends.autodiff import Arrays, Function, FunctionWithAux
from tnad._backends.numpy.functions import astype, broadcast_to, copy
from tnad._backends.protocol import Array


class _RisingTraces:
    """Numbers autograd's traces so that no two share a number.

    autograd tells traces apart by their depth, which it keeps in one counter for all threads.
    Its only need is that an inner trace have the higher number.
    """

    def __init__(self, start: int) -> None:
        self._numbers = itertools.count(start)

    @contextmanager
    def new_trace(self) -> Iterator[int]:
        yield next(self._numbers)


# Clear of any trace that is already running.
tracer.trace_stack = _RisingTraces(start=2**20)


def vjp(f: FunctionWithAux, xs: Arrays, once: bool = False) -> tuple[Arrays, Arrays, Function]:
    with tracer.trace_stack.new_trace() as trace:
        outputs, aux = f(list(new_box(tuple(xs), trace, VJPNode.new_root())))
    reached = [i for i, y in enumerate(outputs) if _in_trace(y, trace)]
    end = make_sequence(tuple, *(outputs[i] for i in reached))._node if reached else None

    def pull_back(cotangents: Arrays) -> Arrays:
        seeds = tuple(_conj(cotangents[i]) for i in reached)
        found = [None] * len(xs) if end is None else backward_pass(seeds, end)
        return [_shaped_like(x, _conj(g)) for x, g in zip(xs, found, strict=True)]

    return _unboxed(outputs, trace), _unboxed(aux, trace), pull_back


def jvp(f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    with tracer.trace_stack.new_trace() as trace:
        pairs = zip(xs, tangents, strict=True)
        outputs = f([new_box(x, trace, JVPNode.new_root(t)) for x, t in pairs])
    pushed = [_shaped_like(y, y._node.g if _in_trace(y, trace) else None) for y in outputs]
    return _unboxed(outputs, trace), pushed


def stop_gradient(x: Array) -> Array:
    return getval(x)


def known_value(x: Array) -> np.ndarray | None:
    return np.asarray(getval(x))


def is_differentiated(x: Array) -> bool:
    return isbox(x)


def _in_trace(x: Array, trace: int) -> bool:
    return isbox(x) and x._trace == trace


def _unboxed(xs: Arrays, trace: int) -> Arrays:
    return [x._value if _in_trace(x, trace) else x for x in xs]


def _conj(x: Any) -> Any:
    return anp.conj(x) if anp.iscomplexobj(x) else x


def _shaped_like(x: Array, derivative: Array | None) -> Array:
    """A new array with the shape and type of `x`, which autograd's rules do not always keep."""
    if derivative is None:
        return np.zeros(x.shape, x.dtype)
    return copy(astype(broadcast_to(derivative, x.shape), x.dtype))
