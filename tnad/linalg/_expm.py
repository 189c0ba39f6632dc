"""The matrix exponential.

exp(a) = exp(a / 2ⁿ) squared n times, with the Taylor series summed in groups of powers as by
Paterson and Stockmeyer, SIAM J. Comput. 2, 60 (1973).
"""

import math
from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._input import checked_matrix, for_each_matrix, public_linalg
from tnad.linalg._matrices import identity

# On a matrix of size 1 or less, the Taylor series to 4 × 6 terms is exact to rounding, and so
# are its first few derivatives.
_GROUPS = 6
_MOST_SQUARINGS = 64
_PLAIN_SQUARINGS = 8  # each doubles the error of an entry near 1


@public_linalg
def expm(a: Any) -> Array:
    """The exponential of any square matrix, or of each in a stack.

    It is made of matrix products alone, so derivatives are exact whatever the eigenvalues.
    """
    a = checked_matrix(a, "expm", square=True, stack=True)
    return for_each_matrix(exponential, a)


def exponential(a: Array) -> Array:
    xp = backend_owning(a)
    squarings = xp.compiled(_squarings_needed)(xp.stop_gradient(a))
    known = xp.known_value(squarings)
    is_plain = known is not None and bool(known <= _PLAIN_SQUARINGS)
    return xp.compiled(_scale_and_square)(a, squarings, is_plain=is_plain)


def _scale_and_square(a: Array, squarings: Array, *, is_plain: bool) -> Array:
    xp = backend_owning(a)
    x = a * 0.5**squarings
    square = x @ x
    one, fourth = identity(len(a), a), square @ square
    powers = [x, square, square @ x]

    rest = None  # the exponential less the identity
    for group in reversed(range(_GROUPS)):
        terms = sum(p * (1 / math.factorial(4 * group + n)) for n, p in enumerate(powers, 1))
        terms = terms + one * (1 / math.factorial(4 * group)) if group else terms
        rest = terms if rest is None else terms + fourth @ rest
    if is_plain:
        return xp.repeat_counted(lambda x: x @ x, one + rest, squarings, _PLAIN_SQUARINGS)
    ones, rest = xp.repeat_counted(_squared_apart, (one.sum(0), rest), squarings, _MOST_SQUARINGS)
    # Past the limit no digit would be right.
    return xp.where(squarings > _MOST_SQUARINGS, math.nan, one * ones + rest)


def _squared_apart(parts: tuple[Array, Array]) -> tuple[Array, Array]:
    """The square of diag(ones) + rest. A diagonal entry keeps its 1 apart while it is near 1.

    Otherwise a large entry elsewhere, which sets the scaling, would round its logarithm away.
    """
    ones, rest = parts
    xp = backend_owning(rest)
    rest = rest @ rest + rest * (ones + ones[:, None])
    leaving = ones * (abs(xp.diag(xp.stop_gradient(rest))) > 0.5)
    return ones - leaving, rest + xp.diag(leaving)


def _squarings_needed(a: Array) -> Array:
    """How often to halve `a`. Its powers measure that better than its norm, if it is not normal."""
    xp = backend_owning(a)
    unit = _norm(a) + 1
    x = a / unit
    square = x @ x
    size = unit * xp.maximum(_norm(square) ** (1 / 2), _norm(square @ x) ** (1 / 3))
    return xp.ceil(xp.log2(xp.where(size > 1, size, 1)))


def _norm(a: Array) -> Array:
    return abs(a).sum(0).max()
