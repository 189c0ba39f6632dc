"""Arithmetic on Python numbers, whose faults are pointed at in the text."""

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

from tnad._notation.caret import error_at
from tnad._notation.tensor.syntax import Scalar

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def combine_numbers(text: str, place: int, x: Scalar, operation: str, y: Scalar) -> Scalar:
    if operation == "/" and y == 0:
        raise error_at(text, place, "this divisor is zero")
    return narrowed(OPERATIONS[operation](x, y))


def narrowed(value: Scalar) -> Scalar:
    # No array library takes an integer of more than 64 bits.
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _power(x: Any, y: Any) -> Scalar:
    if isinstance(x, complex) or isinstance(y, complex):
        return x**y
    # As a float first, which fails at once where an integer would fill the memory.
    rounded = math.pow(x, y)
    return narrowed(x**y) if isinstance(x, int) and isinstance(y, int) else rounded


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "sqrt": lambda x: cmath.sqrt(x) if isinstance(x, complex) else math.sqrt(x),
    "exp": lambda x: cmath.exp(x) if isinstance(x, complex) else math.exp(x),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "abs": abs,
    "conj": lambda x: x.conjugate(),
    "power": _power,
}


def apply_to_numbers(text: str, place: int, function: str, arguments: list[Any]) -> Scalar:
    try:
        return _FUNCTIONS[function](*arguments)
    except OverflowError:
        raise error_at(text, place, f"this {function} is too large for a float") from None
    except (ValueError, ZeroDivisionError):
        fault = "no value" if arguments[0] == 0 else "no real value; for a complex one, add 0im"
        raise error_at(text, place, f"this {function} of {arguments[0]} has {fault}") from None
