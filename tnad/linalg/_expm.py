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
_PLAIN_SQUARINGS = 8  # each doubles the error of an entry near 1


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
    one, fourth = identity(len(a), a), square @ square
    powers = [x, square, square @ x]

    rest = None  # the exponential less the identity
    for group in reversed(range(_GROUPS)):
        terms = sum(p * (1 / math.factorial(4 * group + n)) for n, p in enumerate(powers, 1))
        terms = terms + one * (1 / math.factorial(4 * group)) if group else terms
        rest = terms if rest is None else terms + fourth @ rest
    careful = xp.where(squarings > _PLAIN_SQUARINGS, squarings - _PLAIN_SQUARINGS, 0)
    most = _MOST_SQUARINGS - _PLAIN_SQUARINGS
    result = xp.repeat_counted(_squared_apart, (one, rest), careful, most)
    result = xp.repeat_counted(lambda x: x @ x, sum(result), squarings - careful, _PLAIN_SQUARINGS)
    # Past the limit no digit would be right.
    return xp.where(squarings > _MOST_SQUARINGS, math.nan, result)


def _squared_apart(parts: tuple[Array, Array]) -> tuple[Array, Array]:
    """The square of ones + rest. A diagonal entry keeps its 1 apart for as long as it is near 1.

    Otherwise a large entry elsewhere, which sets the scaling, would round its logarithm away.
    """
    ones, rest = parts
    marks = ones.sum(0)
    rest = rest @ rest + rest * (marks + marks[:, None])
    leaving = ones * (abs(library_of(rest).stop_gradient(rest)) > 0.5)
    return ones - leaving, rest + leaving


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
