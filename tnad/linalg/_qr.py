"""The QR decomposition."""

from functools import partial
from typing import Any, NamedTuple

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad._flags import Severity, flag, needs_guards, worst
from tnad.linalg._input import checked_matrix, for_each_matrix, public_linalg
from tnad.linalg._matrices import adjoint, conj, identity, padded, positions
from tnad.linalg._rules.complement import complement
from tnad.linalg._rules.frame import Frame, lower_share
from tnad.linalg._ties.guard import Role, guarded
from tnad.linalg._ties.openings import raising_rank, watched
from tnad.linalg._ties.resolution import Resolution, noise_floor, resolution

_DEPENDENT = (
    "qr has a column that depends on those before it, which leaves the rest of q undetermined",
    "drop it first, as split does with a cutoff",
)
_GAUGE, _MILD, _GRAVE = (
    flag(x, *_DEPENDENT) for x in (Severity.GAUGE, Severity.MILD, Severity.GRAVE)
)


class _Factors(NamedTuple):
    """q and r, with what their derivative needs."""

    q: Array
    r: Array
    r_inverse: Array  # of r's leading square, with zeros in the dependent columns
    is_dependent: Array  # for each column, on those before it
    flag: Array


@public_linalg
def qr(a: Any, mode: str = "reduced") -> tuple[Array, Array]:
    """The QR decomposition of a matrix of any shape, or of each in a stack.

    If a column of `a` depends on those before it, the rest of `q` is not determined. For a square
    or wide matrix, `r` still carries the whole derivative of `q @ r`. For a tall one, only tnad's
    transforms can find a loss's derivative.

    Args:
        a: A matrix, real or complex.
        mode: "reduced", or "complete" for a square `q`. Its added columns span the null space of
            aᴴ, and meet rows of zeros in `r`.

    Returns:
        `(q, r)`: orthonormal columns, and an upper triangular matrix whose diagonal is real and
        not negative.
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    decompose = _qr_of_one if mode == "reduced" else _complete_qr_of_one
    return for_each_matrix(decompose, checked_matrix(a, "qr", stack=True))


def _complete_qr_of_one(a: Array) -> tuple[Array, Array]:
    q, r = _qr_of_one(a)
    xp, count = backend_owning(q), len(r)
    if len(q) == count:
        return q, r
    # This changes nothing but the rounding in the complement, which it makes orthonormal.
    whole = _qr_of_one(xp.concatenate([q, complement(q)], 1))[0]
    return xp.concatenate([q, whole[:, count:]], 1), padded(r, 0, len(q))


def _qr_of_one(a: Array) -> tuple[Array, Array]:
    xp = backend_owning(a)
    if not xp.orders(a):
        return xp.compiled(_standard_factors)(a)
    found = xp.compiled(_with_inverse)(xp.stop_gradient(a), resolution(a))
    q, r, r_inverse, is_dependent, code = found
    known = xp.known_value(code)
    if known is None or known:
        a = watched(a, code, partial(_missed_changes, a, q, r, r_inverse))
    q, r = xp.expand(_series, a, q, r, r_inverse, is_dependent)
    if not settings.check_ties or (known is not None and not (known and needs_guards())):
        return q, r
    is_undetermined = is_dependent.cumsum(0) > 0
    tied = is_undetermined & is_undetermined[:, None]
    q, r = guarded([q, r], (Role.COLUMNS, Role.ROWS), tied, is_dependent & False, _GRAVE)
    return q, r


def _missed_changes(a: Array, q: Array, r: Array, r_inverse: Array, noise: Array) -> Array:
    """The changes that raise the rank of the first columns, or that the rule for q misses."""
    count = len(r)
    found = padded(raising_rank(a[:, :count])(noise[:, :count]), 1, a.shape[1])
    if len(q) == count:
        return found
    outside = noise - q @ (adjoint(q) @ noise)
    is_dependent = (r_inverse == 0).all(0).any()
    return found + is_dependent * (outside - outside @ adjoint(r_inverse @ r))


def _standard_factors(a: Array) -> tuple[Array, Array]:
    xp = backend_owning(a)
    q, r = xp.qr(a)
    pivots = xp.diag(r)
    pivots = xp.where(pivots == 0, 1, pivots)
    phases = pivots / abs(pivots)
    return q * phases, conj(phases)[:, None] * r


def _with_inverse(a: Array, how: Resolution) -> _Factors:
    q, r = _standard_factors(a)
    xp, rows, count = backend_owning(r), len(a), len(r)
    unit = abs(r).max()
    unit = unit + (unit == 0)
    square, floor = r[:, :count] / unit, noise_floor(unit / unit, rows)
    # If q is square, r can absorb any change, so q need never rotate by much.
    is_tall = rows > count
    least = floor if is_tall else floor + how.tiny
    has_pivot = abs(xp.diag(square)) > least
    r_inverse = xp.inv(xp.where(has_pivot[:, None], square, identity(count, r)))
    # Columns can be all but dependent with no small pivot. The inverse shows that.
    sizes = xp.max(abs(r_inverse), axis=(0,), keepdims=False)
    is_dependent = ~has_pivot | ((~(sizes * least < 1)).cumsum(0) > 0)
    code = worst(
        (is_dependent | (sizes * how.tiny > 1)).any() * (_MILD if is_tall else _GAUGE),
        (is_dependent | (sizes * how.lost > 1)).any() * (_GRAVE * is_tall),
    )
    return _Factors(q, r, xp.where(is_dependent, 0, r_inverse) / unit, is_dependent, code)


def _series(
    change: Array, order: int, q: Array, r: Array, r_inverse: Array, is_dependent: Array
) -> tuple[Array, Array]:
    """The factors of a + change. Each pass of the loop makes them right to one more order."""
    if not order:
        return q, r
    count = len(r)
    share = lower_share(count, count, q)
    frame, shift = Frame(q, count), None
    for _ in range(order):
        leading = None if shift is None else shift[:, :count]
        residual = frame.residual(change[:, :count], leading) @ r_inverse
        coupling = adjoint(q) @ residual
        frame.turn(share * coupling, residual - q @ coupling if len(q) > count else None)
        shift = adjoint(frame.columns) @ change + adjoint(frame.mixing) @ r

    # Below the diagonal, r takes the change that the dependent columns of q do not.
    row, column = positions(count, q)[:, None], positions(r.shape[1], q)
    is_below_dependent = ((column == row) & is_dependent[:, None]).any(0)
    return frame.columns, r + shift * ((row <= column) | is_below_dependent)
