"""The polar decomposition."""

from typing import Any

from tnad._backends.decompositions import library_of, sees_values
from tnad._backends.protocol import Array
from tnad.linalg._input import checked_matrix, for_each_matrix
from tnad.linalg._matrices import adjoint, diagonal_matrix
from tnad.linalg._svd import svd_series

# Values that are not negative all tie at this width. The factors need no singular vector on its
# own, so no gap between values need be divided by.
_ONE_MULTIPLET = 4.0


@sees_values
def polar(a: Any, side: str = "right") -> tuple[Array, Array]:
    """The polar decomposition of a matrix of any shape, or of each in a stack.

    At full rank the first and second derivatives are exact, whichever singular values tie.
    Otherwise `u` is not unique, and they are finite.

    Args:
        a: A matrix, real or complex.
        side: "right" for a = u @ p, or "left" for a = p @ u.

    Returns:
        `(u, p)`: the isometry nearest to `a`, and a positive semidefinite matrix.
    """
    if side not in ("right", "left"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}")
    return for_each_matrix(lambda a: polar_of_one(a, side), checked_matrix(a, "polar", stack=True))


def polar_of_one(a: Array, side: str = "right") -> tuple[Array, Array]:
    xp = library_of(a)
    return xp.expand(_series, a, *xp.svd(xp.stop_gradient(a)), side=side)


def _series(change: Array, order: int, *factors: Array, side: str) -> tuple[Array, Array]:
    u, s, vh = factors
    if order:
        u, s, vh = svd_series(change, order, u, s, vh, count=len(s), width=_ONE_MULTIPLET)
    else:
        s = diagonal_matrix(s, u)
    return u @ vh, adjoint(vh) @ s @ vh if side == "right" else u @ s @ adjoint(u)
