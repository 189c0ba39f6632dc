"""Running the formula of a @tensor text: on floats, or exactly on integers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tnad._backends.autodiff import function_named
from tnad._backends.generic import Library
from tnad._backends.host import NUMBERS
from tnad._backends.protocol import Array, Backend
from tnad._backends.selection import backend_for, foreign_library
from tnad._contraction.cache import BoundedCache
from tnad._contraction.dispatch import (
    blueprint_for,
    contract,
    current_options,
    is_compiling,
    number_array,
    read_wrapping,
)
from tnad._execution.signature import Signature
from tnad._planning.network import Shapes
from tnad._planning.notation.tensor.formula import (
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
from tnad._planning.notation.tensor.numbers import OPERATIONS, apply_to_numbers, combine_numbers
from tnad._planning.notation.tensor.sizes import contraction_shapes, read_contraction
from tnad._planning.options import Options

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
            from tnad._contraction.torch_compile import call_unread

            return call_unread(_torch_function, (node.name,), x)
        if self.library and foreign_library(x):
            return self.library.function(node.name)(x)
        return function_named(backend_for([x]).name, node.name)(x)


def _torch_function(name: str) -> Callable:
    return function_named("torch", name)  # whose cache torch.compile cannot take as a constant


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
        from tnad._contraction.torch_compile import call_unread

        return call_unread(_checker, (text, shapes, "torch", dtype, True), *arrays, result)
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


def _checker(text: str, shapes: Shapes, backend: str, dtype: str, traced: bool) -> Callable:
    """A function from the inputs and the result to the result, if that is exact."""
    from tnad._execution.overflow import checked

    key = text, shapes, dtype.removeprefix("u"), current_options(None)
    recount = _recounts.remembered(key, 1, partial(_recount, *key))
    signature = Signature(backend, (), dtype, traced)
    return lambda *xs: checked(signature, recount, xs[:-1], [xs[-1]])[0]


def _recount(text: str, shapes: Shapes, dtype: str, options: Options) -> Callable:
    from tnad._execution.recounts import HostContraction

    contractions = {
        key: HostContraction(
            blueprint_for(read_wrapping, (read_contraction, key), own, dtype, options), options
        )
        for key, own in contraction_shapes(text, shapes).items()
    }

    def recount(arithmetic: Any, arrays: Sequence[np.ndarray]) -> list[Any]:
        evaluator = _Recounting(text, arithmetic, contractions)
        return [arithmetic.reduced(evaluator.run(formula_of(text), arrays))]

    return recount


class _Recounting(Evaluator):
    def __init__(self, text: str, arithmetic: Any, contractions: dict[Any, Any]) -> None:
        super().__init__(text)
        self.arithmetic, self.contractions = arithmetic, contractions

    def contract(self, node: Contraction, operands: list[Any]) -> Any:
        return self.arithmetic.contract(self.contractions[node.key], operands)[0]

    def combine(self, x: Any, step: Step, y: Any) -> Any:
        reduced = self.arithmetic.reduced
        if step.operation == "*":
            return reduced(x) * reduced(y)
        return reduced(x) + reduced(-1 if step.operation == "-" else 1) * reduced(y)
