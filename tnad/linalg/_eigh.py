"""The eigendecomposition of a Hermitian matrix, whole or truncated."""

from typing import Any

from tnad._backends.decompositions import library_of, sees_values
from tnad._backends.protocol import Array
from tnad.linalg._input import checked_hermitian, for_each_matrix
from tnad.linalg._iterative import leading_eigenpairs
from tnad.linalg._matrices import adjoint, conj, diagonal_matrix, padded, positions, reciprocal
from tnad.linalg._remainder import Remainder
from tnad.linalg._subspace import Frame, standard_phases
from tnad.linalg._ties import (
    any_tied,
    are_tied,
    narrow_width,
    noise_floor,
    ranking,
    warn_of_cut_multiplet,
    warn_of_tied_values,
)
from tnad.linalg._truncation import Truncation, TruncationInfo, discarded_weight


@sees_values
def eigh(a: Any) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a Hermitian matrix, or of each in a stack.

    The gradient is finite everywhere. It is exact for symmetric functions of the values, and
    wherever the vectors that are used have a derivative. Those of tied values have none: to
    multiply them back together, use `truncated_eigh` or `funm`.

    Returns:
        `(w, v)`: the real values in rising order, and the vectors as columns.
    """

    def decompose(a: Array) -> tuple[Array, Array]:
        xp = library_of(a)
        return _whole(a, *xp.eigh(xp.stop_gradient(a)))

    return for_each_matrix(decompose, checked_hermitian(a, "eigh", stack=True))


@sees_values
def truncated_eigh(
    a: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    which: str = "magnitude",
    **how: Any,
) -> tuple[Any, ...]:
    """The most wanted eigenvalues and eigenvectors of a Hermitian matrix.

    First and second derivatives are exact, at tied values and at zeros too.

    Args:
        a: A Hermitian matrix, real or complex.
        max_rank: The most values to keep.
        cutoff: Drop magnitudes below this share of the largest.
        which: Which values are wanted: the greatest in "magnitude", the "smallest" or the
            "largest".
        **how: The further options of `truncated_svd`.

    Returns:
        `(w, v)`, with a ≈ v @ w @ vᴴ, and then a `TruncationInfo` if it was asked for. `w` is a
        square matrix of `a`'s type. It is diagonal in value, but at ties its derivative is not.
    """
    truncation = Truncation.of(max_rank, cutoff, how)
    if which not in ("magnitude", "smallest", "largest"):
        raise ValueError(f"which must be 'magnitude', 'smallest' or 'largest', not {which!r}")
    a = checked_hermitian(a, "truncated_eigh")
    xp = library_of(a)
    if found := leading_eigenpairs(a, which, truncation):
        values, basis, cut, remainder = found
    else:
        values, basis = xp.compiled(_ranked_eigenpairs)(
            xp.stop_gradient(a), which=which, cutoff=truncation.cutoff
        )
        cut = truncation.cut(abs(values) if which == "magnitude" else values, len(a))
        remainder = None

    count = min(cut.columns, len(values))
    w, v = xp.expand(
        _series,
        xp.on_derivative(a, 1, warn_of_cut_multiplet, cut.splits_multiplet),
        values,
        basis,
        cut.rank if truncation.pad else None,
        remainder,
        count=count,
        width=truncation.width(a),
    )
    w, v = padded(padded(w, 0, cut.columns), 1, cut.columns), padded(v, 1, cut.columns)
    if not truncation.return_info:
        return w, v
    spectrum = _whole(a, values, basis, remainder)[0] if xp.orders(a) else values
    return w, v, TruncationInfo(spectrum, cut.rank, discarded_weight(a, v @ w @ adjoint(v)))


def _ranked_eigenpairs(a: Array, *, which: str, cutoff: float | None) -> tuple[Array, Array]:
    xp = library_of(a)
    values, basis = xp.eigh(a)
    order = xp.argsort(ranking(values, which, len(a)), 0)
    if cutoff is not None and which != "magnitude":
        order = order[xp.argsort((abs(values[order]) < cutoff * abs(values).max()) * 1, 0)]
    return values[order], basis[:, order]


def _whole(
    a: Array, values: Array, basis: Array, remainder: Remainder | None = None
) -> tuple[Array, Array]:
    xp = library_of(a)
    w, v = xp.expand(
        _series, a, values, basis, None, remainder, count=len(values), width=narrow_width(a)
    )
    if not xp.orders(a):
        return values, v
    tied = xp.compiled(any_tied)(values[xp.argsort(values, 0)], size=len(a))
    return xp.on_derivative(xp.real(xp.diag(w)), 2, warn_of_tied_values, tied), v


def _series(
    change: Array,
    order: int,
    values: Array,
    basis: Array,
    rank: Any,
    remainder: Remainder | None,
    *,
    count: int,
    width: float,
) -> tuple[Array, Array]:
    """The first `count` eigenpairs of a + change, to this order. Those past `rank` are zeroed.

    Each pass of the loop solves (a + change) v = v w to one more order. A column turns towards
    another only if their values stand apart; between tied ones, the change stays in w.
    """
    frame = Frame(basis, count)
    kept = None if rank is None else positions(count, basis) < rank
    shift = None
    if order:
        gaps = values[:count] - values[:, None]
        floor = remainder.floor if remainder else noise_floor(values, len(basis))
        tied = are_tied(values[:count], values[:, None], width, floor)
        below = positions(len(values), basis)[:, None] > positions(count, basis)
        inverse_gaps = reciprocal(gaps, below & ~tied)
        multiplets = tied[:count] if kept is None else tied[:count] & kept & kept[:, None]
    for _ in range(order):
        residual = frame.residual(change @ frame.columns, shift)
        coupling = adjoint(basis) @ residual
        outside = remainder and remainder.solve(residual - basis @ coupling)
        frame.turn(inverse_gaps * coupling, outside)
        shift = multiplets * (coupling[:count] - gaps[:count] * frame.mixing)

    columns = frame.columns
    phases = standard_phases(columns)
    w = diagonal_matrix(values[:count] if kept is None else values[:count] * kept, basis)
    if order:
        w = w + shift * (conj(phases)[:, None] * phases)
    return w, columns * (phases if kept is None else phases * kept)
