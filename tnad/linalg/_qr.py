"""The QR decomposition."""

from typing import Any

from tnad._backends.decompositions import library_of, sees_values
from tnad._backends.protocol import Array
from tnad.linalg._input import checked_matrix, for_each_matrix
from tnad.linalg._matrices import adjoint, conj, identity, positions
from tnad.linalg._subspace import Frame, lower_share
from tnad.linalg._ties import noise_floor


@sees_values
def qr(a: Any) -> tuple[Array, Array]:
    """The reduced QR decomposition of a matrix of any shape, or of each in a stack.

    Derivatives are finite everywhere. If a column of `a` depends on those before it, they are
    exact for the columns of `q` and the rows of `r` before that one.

    Returns:
        `(q, r)`: orthonormal columns, and an upper triangular matrix whose diagonal is real and
        not negative.
    """

    def decompose(a: Array) -> tuple[Array, Array]:
        xp = library_of(a)
        return xp.expand(_series, a, *xp.compiled(_standard_factors)(xp.stop_gradient(a)))

    return for_each_matrix(decompose, checked_matrix(a, "qr", stack=True))


def _standard_factors(a: Array) -> tuple[Array, Array]:
    xp = library_of(a)
    q, r = xp.qr(a)
    pivots = xp.diag(r)
    pivots = xp.where(pivots == 0, 1, pivots)
    phases = pivots / abs(pivots)
    return q * phases, conj(phases)[:, None] * r


def _series(change: Array, order: int, q: Array, r: Array) -> tuple[Array, Array]:
    """The factors of a + change. Each pass of the loop makes them right to one more order."""
    if not order:
        return q, r
    xp, count = library_of(q), len(r)
    square = r[:, :count]
    lengths = xp.max(abs(square), axis=(0,), keepdims=False)
    independent = abs(xp.diag(square)) > lengths * noise_floor(lengths * 0 + 1, len(q))
    # A dependent column does not determine its column of q, which only stays orthogonal.
    inverse = xp.inv(xp.where(independent[:, None], square, identity(count, q))) * independent
    share = lower_share(count, count, q)

    frame, shift = Frame(q, count), None
    for _ in range(order):
        leading = None if shift is None else shift[:, :count]
        residual = frame.residual(change[:, :count], leading) @ inverse
        coupling = adjoint(q) @ residual
        frame.turn(share * coupling, residual - q @ coupling if len(q) > count else None)
        shift = adjoint(frame.columns) @ change + adjoint(frame.mixing) @ r

    # Below a zero pivot r takes what q cannot, so that q @ r still follows a.
    row, column = positions(count, q)[:, None], positions(r.shape[1], q)
    dependent = ((column == row) & ~independent[:, None]).any(0)
    return frame.columns, r + shift * ((row <= column) | dependent)
