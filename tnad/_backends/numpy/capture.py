"""What a function closes over, on numpy: the boxes that autograd's primitives are given."""

from collections.abc import Callable
from typing import Any

from autograd import tracer
from autograd.core import VJPNode
from autograd.tracer import Node, getval, isbox, new_box, notrace_primitives

from tnad._backends.operation import Array, Arrays, Converted


class _Step(Node):
    """A call of a primitive, some of whose arguments are the results of earlier steps."""

    def __init__(
        self, value: Any, f: Callable, args: tuple, kwargs: dict, argnums: tuple, parents: tuple
    ) -> None:
        self.f, self.args, self.kwargs, self.tape = f, list(args), kwargs, parents[0].tape
        for i, parent in zip(argnums, parents, strict=True):
            self.args[i] = parent
        self.tape.append(self)

    def initialize_root(self, tape: list["_Step"]) -> None:
        self.tape = tape


notrace_primitives[_Step] = notrace_primitives[VJPNode]


def closure_convert(f: Callable[[Array], Array], x: Array) -> Converted:
    tape: list[_Step] = []
    root = _Step.new_root(tape)
    with tracer.trace_stack.new_trace() as trace:
        result = f(new_box(x, trace, root))
    captured = {id(y): y for step in tape for y in step.args if isbox(y)}
    if not (isbox(result) and result._trace == trace):
        return lambda x, arrays: getval(result), []
    end = result._node

    def replayed(x: Array, arrays: Arrays) -> Array:
        values = {id(root): x, **dict(zip(captured, arrays, strict=True))}
        for step in tape:
            values[id(step)] = step.f(*[values.get(id(y), y) for y in step.args], **step.kwargs)
        return values[id(end)]

    return replayed, list(captured.values())
