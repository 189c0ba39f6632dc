"""The polar decomposition."""

from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._flags import Severity, flag, worst
from tnad.linalg._algorithms import svd_of
from tnad.linalg._input import checked_matrix, for_each_matrix, public_linalg
from tnad.linalg._matrices import adjoint, diagonal_matrix
from tnad.linalg._rules.svd_series import svd_series
from tnad.linalg._ties.openings import raising_rank, watched
from tnad.linalg._ties.resolution import Resolution, noise_floor, resolution

# Values that are not negative all tie at this width. The factors need no singular vector on its
# own, so no gap between values need be divided by.
_ONE_MULTIPLET = Resolution(4.0, 4.0, 0, 0)
_DEFICIENT = "polar has a matrix of deficient rank, whose isometry is not unique", "use qr or split"
_NEARLY_DEFICIENT, _IS_DEFICIENT = (flag(x, *_DEFICIENT) for x in (Severity.MILD, Severity.GRAVE))


@public_linalg
def polar(a: Any, side: str = "right") -> tuple[Array, Array]:
    """The polar decomposition of a matrix of any shape, or of each in a stack.

    At full rank the first and second derivatives are exact, whichever singular values tie.
    Otherwise `u` is not unique, and only tnad's transforms can find a loss's derivative.

    Args:
        a: A matrix, real or complex.
        side: "right" for a = u @ p, or "left" for a = p @ u.

    Returns:
        `(u, p)`: the isometry nearest to `a`, and a positive semidefinite matrix.
    """
    if side not in ("right", "left"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}")

    def decompose(a: Array) -> tuple[Array, Array]:
        xp = backend_owning(a)
        u, s, vh = svd_of(xp.stop_gradient(a))
        if xp.orders(a):
            code = xp.compiled(_flag)(s, size=max(a.shape), how=resolution(a))
            a = watched(a, code, raising_rank(a))
        return xp.expand(_series, a, u, s, vh, side=side)

    return for_each_matrix(decompose, checked_matrix(a, "polar", stack=True))


def _flag(values: Array, *, size: int, how: Resolution) -> Array:
    least = values[-1] - noise_floor(values, size)
    return worst(
        (least < how.tiny * values[0]) * _NEARLY_DEFICIENT,
        (least < how.lost * values[0]) * _IS_DEFICIENT,
    )


def nearest_isometry(a: Array) -> Array:
    """Of a matrix that is known to have full rank."""
    xp = backend_owning(a)
    return xp.expand(_series, a, *svd_of(xp.stop_gradient(a)), side="right")[0]


def _series(change: Array, order: int, *factors: Array, side: str) -> tuple[Array, Array]:
    u, s, vh = factors
    if order:
        u, s, vh = svd_series(change, order, u, s, vh, _ONE_MULTIPLET, count=len(s))
    else:
        s = diagonal_matrix(s, u)
    return u @ vh, adjoint(vh) @ s @ vh if side == "right" else u @ s @ adjoint(u)
