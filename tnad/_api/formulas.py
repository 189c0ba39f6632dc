"""Running the formula of a @tensor text: on floats, or exactly on integers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array
from tnad._backends.other import Library
from tnad._backends.selection import backend_for, backend_named, foreign_library
from tnad._backends.torch.compiling import COMPILER, compiler, is_compiling
from tnad._cache import BoundedCache
from tnad._network.network import Shapes
from tnad._notation.tensor.formula import (
    Arithmetic,
    Constant,
    Contraction,
    Formula,
    Function,
    Node,
    Step,
    Variable,
    formula_of,
)
from tnad._notation.tensor.numbers import OPERATIONS, apply_to_numbers, combine_numbers
from tnad._notation.tensor.sizes import contraction_shapes, read_contraction
from tnad._run.calls import (
    contract,
    current_options,
    number_array,
    read_wrapping,
    schedule_for,
)
from tnad._run.overflow import checked
from tnad._run.recounts import Bounds, HostContraction, Residues
from tnad._run.signature import Signature
from tnad._schedule.options import Options

_recounts = BoundedCache(256)


def is_number(x: Any) -> bool:
    # torch.compile fails on type(x) of a formula's constants.
    return isinstance(x, NUMBERS) and not isinstance(x, np.generic)


class Evaluator:
    """Computes in the types that it is given, which must already be promoted."""

    def __init__(self, text: str, library: Library | None = None) -> None:
        self.text, self.library = text, library

    def run(self, formula: Formula, operands: Sequence[Any]) -> Any:
        values = dict(zip(formula.names, operands, strict=True))
        for name, node in formula.assignments:
            values[name] = self.value(node, values)
        return values[name]

    def value(self, node: Node, values: dict[str, Any]) -> Any:
        if isinstance(node, Variable):
            return values[node.name]
        if isinstance(node, Contraction):
            return self.contract(node, [self.value(x.value, values) for x in node.operands])
        if isinstance(node, Constant):
            return self.constant(node.value)
        if isinstance(node, Arithmetic):
            total = self.value(node.first, values)
            for step in node.steps:
                total = self.combine(total, step, self.value(step.value, values))
            return total
        return self.apply(node, [self.value(x, values) for x in node.arguments])

    def constant(self, value: Any) -> Any:
        return value

    def contract(self, node: Contraction, operands: list[Any]) -> Any:
        # As an array, a number would widen the type of what it multiplies.
        if len(operands) == 1 and node.operands[0].conj and is_number(operands[0]):
            return operands[0].conjugate()
        return contract(read_contraction, node.key, operands, None)

    def combine(self, x: Any, step: Step, y: Any) -> Any:
        if is_number(x) and is_number(y):
            return combine_numbers(self.text, step.place, x, step.operation, y)
        if self.library and step.operation in "+-":
            return self.library.add(x, y, 1 if step.operation == "+" else -1)
        return OPERATIONS[step.operation](x, y)

    def apply(self, node: Function, arguments: list[Any]) -> Any:
        if all([is_number(x) for x in arguments]):
            return apply_to_numbers(self.text, node.place, node.name, arguments)
        if node.name == "power":
            return arguments[0] ** arguments[1]
        (x,) = arguments
        if is_compiling():
            return compiler().call_unread(_function, (COMPILER, node.name), x)
        if self.library and foreign_library(x):
            return self.library.function(node.name)(x)
        return backend_for([x]).function(node.name)(x)


def _function(backend: str, name: str) -> Callable:
    return backend_named(backend).function(name)


def run_exactly(
    text: str, formula: Formula, backend: Backend, operands: Sequence[Any], dtype: str
) -> Array:
    """Wraps around throughout and checks at the end, so that large terms may cancel."""
    like = next(x for x in operands if not is_number(x))
    widest, compiling = backend.result_dtype([1]), is_compiling()
    as_array = backend.asarray if compiling else partial(number_array, backend)
    arrays = [as_array(x, widest, like) if is_number(x) else x for x in operands]
    wrapping = _Wrapping(text, backend, dtype.removeprefix("u"), like)
    result = wrapping.run(formula, [backend.asarray(x, wrapping.dtype) for x in arrays])
    result = backend.asarray(result, dtype)
    shapes = tuple([tuple([int(size) for size in x.shape]) for x in arrays])
    if compiling:
        return compiler().call_unread(
            _checker, (text, shapes, COMPILER, dtype, True), *arrays, result
        )
    result = _checker(text, shapes, backend.name, dtype, False)(*arrays, result)
    return result if result.ndim else result[()]


class _Wrapping(Evaluator):
    """In a signed type, as torch cannot add most unsigned ones; the bits are the same.

    Every value is an array, since numpy warns when its scalars wrap around.
    """

    def __init__(self, text: str, backend: Backend, dtype: str, like: Array) -> None:
        super().__init__(text)
        self.backend, self.dtype, self.like = backend, dtype, like

    def constant(self, value: Any) -> Array:
        half = 1 << (int(self.dtype.removeprefix("int")) - 1)
        return self.backend.asarray((value + half) % (2 * half) - half, self.dtype, self.like)

    def contract(self, node: Contraction, operands: list[Any]) -> Array:
        return self.backend.asarray(contract(read_wrapping, (read_contraction, node.key), operands))

    def combine(self, x: Any, step: Step, y: Any) -> Array:
        return self.backend.asarray(OPERATIONS[step.operation](x, y))


def _checker(text: str, shapes: Shapes, backend: str, dtype: str, compiling: bool) -> Callable:
    """A function from the inputs and the result to the result, if that is exact."""
    key = text, shapes, dtype.removeprefix("u"), current_options(None)
    recount = _recounts.remembered(key, 1, partial(_recount, *key))
    signature = Signature(backend_named(backend), (), dtype, compiling, compiling)
    return lambda *xs: checked(signature, recount, xs[:-1], [xs[-1]])[0]


def _recount(text: str, shapes: Shapes, dtype: str, options: Options) -> Callable:
    contractions = {
        key: HostContraction(
            schedule_for(read_wrapping, (read_contraction, key), own, dtype, options), options
        )
        for key, own in contraction_shapes(text, shapes).items()
    }

    def recount(arithmetic: Bounds | Residues, arrays: Sequence[np.ndarray]) -> list[Any]:
        evaluator = _Recounting(text, arithmetic, contractions)
        return [arithmetic.reduced(evaluator.run(formula_of(text), arrays))]

    return recount


class _Recounting(Evaluator):
    def __init__(
        self,
        text: str,
        arithmetic: Bounds | Residues,
        contractions: dict[tuple[str, int], HostContraction],
    ) -> None:
        super().__init__(text)
        self.arithmetic, self.contractions = arithmetic, contractions

    def contract(self, node: Contraction, operands: list[Any]) -> Any:
        return self.arithmetic.contract(self.contractions[node.key], operands)[0]

    def combine(self, x: Any, step: Step, y: Any) -> Any:
        reduced = self.arithmetic.reduced
        if step.operation == "*":
            return reduced(x) * reduced(y)
        return reduced(x) + reduced(-1 if step.operation == "-" else 1) * reduced(y)
