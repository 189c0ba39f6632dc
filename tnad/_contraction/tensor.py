"""`tensor`: the @tensor notation of TensorOperations.jl."""

from collections.abc import Callable
from math import pi
from operator import index
from typing import Any, TypeVar

from tnad._backends.generic import Library, library_for
from tnad._backends.host import NUMBERS
from tnad._backends.protocol import Array
from tnad._contraction.dispatch import contract, is_compiling, on_one_backend
from tnad._planning.network import Shapes
from tnad._planning.notation.caret import error_at
from tnad._planning.notation.tensor.formula import (
    OPERATIONS,
    Constant,
    Contraction,
    Formula,
    Input,
    Node,
    Variable,
    formula_of,
)
from tnad._planning.notation.tensor.sizes import check_sizes, read_contraction
from tnad._planning.options import Options

_KNOWN_SCALARS = {"im": 1j, "pi": pi, "π": pi}
_Function = TypeVar("_Function", bound=Callable)


def tensor(text: str, /, **tensors: Any) -> Array:
    """Evaluate index notation, such as `"c[i,k] := a[i,j] * b[j,k] - 2 * d[k,i]"`.

    A label that stands twice in a product is summed. Brackets fix the order of contraction, which
    is otherwise optimised. Options such as `memory_limit` come from `config`.

    Args:
        text: One or more statements, in the notation of Julia's `@tensor`.
        **tensors: The tensors and scalars that the text names. None of them is changed.

    Returns:
        The value of the last statement, as a new array.

    Raises:
        NetworkError: If the text is malformed or does not fit the tensors. A caret marks the place.
    """
    if not isinstance(text, str):
        raise TypeError(f"tensor takes text first, not {type(text).__name__}")
    formula = _formula(text)
    if len(tensors) != len(formula.inputs) or not formula.plain:
        return _run(text, formula, tensors)
    try:
        operands = [tensors[name] for name in formula.plain]
    except KeyError:
        operands = None
    if operands is None:
        return _run(text, formula, tensors)
    return contract(read_contraction, formula.contractions[0].key, operands, None)


def _run(text: str, formula: Formula, tensors: dict[str, Any]) -> Array:
    names = [x.name for x in formula.inputs]
    for option in Options._fields:
        if option in tensors and option not in names:
            raise TypeError(
                f"every keyword of tensor names a tensor, and the text has no {option}; "
                f"to set the option, use: with tnad.config({option}=...)"
            )
    operands = [_look_up(text, x, tensors) for x in formula.inputs]
    library = None if is_compiling() else library_for(operands)
    if library:
        operands = library.converted(operands, None)
        shapes = tuple([library.shape(x) for x in operands])
    else:
        operands = on_one_backend(operands)
        shapes = tuple(
            [() if type(x) in NUMBERS else tuple([index(n) for n in x.shape]) for x in operands]
        )
    _check_sizes(text, shapes)
    values = dict(zip(names, operands, strict=True))
    for name, node in formula.assignments:
        values[name] = _value(node, values, library)
    return values[name]


def _look_up(text: str, wanted: Input, tensors: dict[str, Any]) -> Any:
    for name in (wanted.name, wanted.keyword):
        if name in tensors:
            return tensors[name]
    if wanted.name in _KNOWN_SCALARS:
        return _KNOWN_SCALARS[wanted.name]
    message = f"{wanted.name} is not defined; pass it as a keyword, {wanted.name}=..."
    raise error_at(text, wanted.place, message)


def _value(node: Node, values: dict[str, Any], library: Library | None) -> Any:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Variable):
        return values[node.name]
    if isinstance(node, Contraction):
        operands = [_value(operand.value, values, library) for operand in node.operands]
        # As an array, a number would widen the type of what it multiplies.
        if len(operands) == 1 and node.operands[0].conj and type(operands[0]) in NUMBERS:
            return operands[0].conjugate()
        return contract(read_contraction, node.key, operands, None)
    total = _value(node.first, values, library)
    for step in node.steps:
        value = _value(step.value, values, library)
        if library and step.operation in "+-":
            library.check_sum(total, value)
        total = OPERATIONS[step.operation](total, value)
    return total


def _not_traced(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without importing torch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@_not_traced
def _formula(text: str) -> Formula:
    return formula_of(text)


@_not_traced
def _check_sizes(text: str, shapes: Shapes) -> None:
    check_sizes(text, shapes)
