"""The matrix exponential."""

import math
from typing import Any

from tnad._backends.decompositions import library_of, sees_values
from tnad._backends.protocol import Array
from tnad.linalg._input import checked_matrix, for_each_matrix
from tnad.linalg._matrices import identity

# On a matrix of size 1 or less, the Taylor series to 4 × 6 terms is exact to rounding, and so
# are its first few derivatives.
_GROUPS = 6
_MOST_SQUARINGS = 64


@sees_values
def expm(a: Any) -> Array:
    """The exponential of any square matrix, or of each in a stack.

    It is made of matrix products alone, so derivatives are exact whatever the eigenvalues.
    """
    a = checked_matrix(a, "expm", square=True, stack=True)
    return for_each_matrix(library_of(a).compiled(_scale_and_square), a)


def _scale_and_square(a: Array) -> Array:
    xp = library_of(a)
    squarings = _squarings_needed(xp.stop_gradient(a))
    x = a * 0.5**squarings
    square = x @ x
    powers, fourth = [identity(len(a), a), x, square, square @ x], square @ square

    result = None
    for group in reversed(range(_GROUPS)):
        terms = sum(p * (1 / math.factorial(4 * group + n)) for n, p in enumerate(powers))
        result = terms if result is None else terms + fourth @ result
    result = xp.repeat_counted(lambda x: x @ x, result, squarings, _MOST_SQUARINGS)
    # Past the limit no digit would be right.
    return xp.where(squarings > _MOST_SQUARINGS, math.nan, result)


def _squarings_needed(a: Array) -> Array:
    """How often to halve `a`. Its powers measure that better than its norm, if it is not normal."""
    xp = library_of(a)
    unit = _norm(a) + 1
    x = a / unit
    square = x @ x
    size = unit * xp.maximum(_norm(square) ** (1 / 2), _norm(square @ x) ** (1 / 3))
    return xp.ceil(xp.log2(xp.where(size > 1, size, 1)))


def _norm(a: Array) -> Array:
    return abs(a).sum(0).max()
