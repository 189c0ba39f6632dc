"""`tensor`: the @tensor notation of TensorOperations.jl."""

from collections.abc import Callable
from math import pi
from operator import index, is_
from typing import Any, TypeVar

import numpy as np

from tnad._backends.generic import Library, library_for
from tnad._backends.host import NUMBERS
from tnad._backends.protocol import Array
from tnad._config import get_backend
from tnad._contraction.cache import BoundedCache
from tnad._contraction.dispatch import contract, is_compiling, on_one_backend
from tnad._planning.network import Shape, Shapes
from tnad._planning.notation.caret import error_at
from tnad._planning.notation.tensor.formula import (
    OPERATIONS,
    Constant,
    Contraction,
    Formula,
    Input,
    Node,
    Variable,
    combine_numbers,
    formula_of,
)
from tnad._planning.notation.tensor.sizes import check_sizes, read_contraction
from tnad._planning.options import Options

_KNOWN_SCALARS = {"im": 1j, "pi": pi, "π": pi}
# The calls whose sizes have been checked and whose operands need no converting.
_ready = BoundedCache(20_000)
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
    values = {x.name: _look_up(text, x, tensors) for x in formula.inputs}
    if values.keys() != tensors.keys():
        _refuse_options([name for name in tensors if name not in values])
    operands = list(values.values())
    key = None if is_compiling() else _key(text, operands)
    library = None
    if key is None or not _ready.get(key):
        library = None if key is None else library_for(operands)
        converted = on_one_backend(operands)
        _check_sizes(text, tuple([library.shape(x) if library else _shape(x) for x in converted]))
        values = dict(zip(values, converted, strict=True))
        if key and not library and all(map(is_, operands, converted)):
            _ready.put(key, True, len(key))
    for name, node in formula.assignments:
        values[name] = _value(node, values, text, library)
    return values[name]


def _refuse_options(unused: list[str]) -> None:
    for name in unused:
        if name in Options._fields:
            raise TypeError(
                f"every keyword of tensor names a tensor, and the text has no {name}; "
                f"to set the option, use: with tnad.config({name}=...)"
            )


def _key(text: str, operands: list[Any]) -> tuple[Any, ...]:
    key: list[Any] = [text, get_backend()]
    for x in operands:
        key += type(x), getattr(x, "shape", None), getattr(x, "dtype", None)
    return tuple(key)


def _is_number(x: Any) -> bool:
    # torch.compile fails on type(x) of a formula's constants.
    return isinstance(x, NUMBERS) and not isinstance(x, np.generic)


def _shape(x: Any) -> Shape:
    return () if _is_number(x) else tuple([index(size) for size in x.shape])


def _look_up(text: str, wanted: Input, tensors: dict[str, Any]) -> Any:
    for name in (wanted.name, wanted.keyword):
        if name in tensors:
            return tensors[name]
    if wanted.name in _KNOWN_SCALARS:
        return _KNOWN_SCALARS[wanted.name]
    message = f"{wanted.name} is not defined; pass it as a keyword, {wanted.name}=..."
    raise error_at(text, wanted.place, message)


def _value(node: Node, values: dict[str, Any], text: str, library: Library | None) -> Any:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Variable):
        return values[node.name]
    if isinstance(node, Contraction):
        operands = [_value(operand.value, values, text, library) for operand in node.operands]
        # As an array, a number would widen the type of what it multiplies.
        if len(operands) == 1 and node.operands[0].conj and _is_number(operands[0]):
            return operands[0].conjugate()
        return contract(read_contraction, node.key, operands, None)
    total = _value(node.first, values, text, library)
    for step in node.steps:
        value = _value(step.value, values, text, library)
        if _is_number(total) and _is_number(value):
            total = combine_numbers(text, total, step, value)
        elif library and step.operation in "+-":
            total = library.add(total, value, 1 if step.operation == "+" else -1)
        else:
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
