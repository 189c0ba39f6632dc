"""The eigendecomposition of a Hermitian matrix, whole or truncated."""

from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._backends.torch.compiling import never_compiled
from tnad.linalg._algorithms.iterative import leading_eigenpairs
from tnad.linalg._input import checked_hermitian, for_each_matrix
from tnad.linalg._matrices import adjoint, conj, diagonal_matrix, padded, positions, reciprocal
from tnad.linalg._pipeline.cut import Truncation, TruncationInfo, discarded_weight
from tnad.linalg._pipeline.like import continued, old_columns, remembering
from tnad.linalg._rules.frame import Frame, standard_phases
from tnad.linalg._rules.remainder import Remainder
from tnad.linalg._ties.bond import Bond, Form
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import (
    Resolution,
    are_tied,
    noise_floor,
    ranking,
    resolution,
    within_spread,
)

ROLES = Role.MATRIX, Role.COLUMNS


@never_compiled
@in_full_precision
def eigh(a: Any) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a Hermitian matrix, or of each in a stack.

    Where values tie, tnad's transforms find a loss's derivative by running it again, and the
    frameworks' own may raise `DerivativeError`. `truncated_eigh` and `funm` need neither.

    Returns:
        `(w, v)`: the real values in rising order, and the vectors as columns.
    """

    def decompose(a: Array) -> tuple[Array, Array]:
        xp = backend_owning(a)
        return _whole("eigh", a, *xp.eigh(xp.stop_gradient(a)))

    return for_each_matrix(decompose, checked_hermitian(a, "eigh", stack=True))


@never_compiled
@in_full_precision
def truncated_eigh(
    a: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    which: str = "magnitude",
    *,
    like: Any = None,
    **how: Any,
) -> tuple[Any, ...]:
    """The most wanted eigenvalues and eigenvectors of a Hermitian matrix.

    The factors have first and second derivatives where kept values tie, zeros included.

    Args:
        a: A Hermitian matrix, real or complex.
        max_rank: The most values to keep.
        cutoff: Drop magnitudes below this share of the largest.
        which: Which values are wanted: the greatest in "magnitude", the "smallest" or the
            "largest".
        like: What this call returned in the step before, as in `truncated_svd`.
        **how: The further options of `truncated_svd`.

    Returns:
        `(w, v)`, with a ≈ v @ w @ vᴴ, and then a `TruncationInfo` if it was asked for. `w` is a
        square matrix of `a`'s type. It is diagonal in value, but at ties its derivative is not.
    """
    truncation = Truncation.of(max_rank, cutoff, how)
    if which not in ("magnitude", "smallest", "largest"):
        raise ValueError(f"which must be 'magnitude', 'smallest' or 'largest', not {which!r}")
    a = checked_hermitian(a, "truncated_eigh")
    xp = backend_owning(a)
    old = old_columns(like, ROLES, a, "truncated_eigh")
    truncation = remembering(truncation, old)
    if found := leading_eigenpairs(a, which, truncation):
        values, basis, cut, remainder = found
    else:
        values, basis = xp.compiled(_ranked_eigenpairs)(xp.stop_gradient(a), which=which)
        if truncation.cutoff is not None and which != "magnitude":
            dropped_last = xp.argsort((abs(values) < truncation.threshold(abs(values))) * 1, 0)
            values, basis = values[dropped_last], basis[:, dropped_last]
        cut = truncation.cut(abs(values) if which == "magnitude" else values, len(a))
        remainder = None

    count, widths = min(cut.columns, len(values)), truncation.resolution(a)
    bond = None
    if xp.orders(a):
        most, cutoff = truncation.max_rank or len(a), truncation.lowest_kept
        form = Form("truncated_eigh", len(a), widths, most, cutoff, True, remainder is None)
        bond = Bond(form, values, cut.rank, cut.splits_tie)
    watched = bond.watched(a, basis, adjoint(basis)) if bond else a
    rank = cut.rank if truncation.pad else None
    w, v = xp.expand(_series, watched, values, basis, widths, rank, remainder, count=count)
    if bond:
        w, v = bond.guarded([w, v], ROLES)
    w, v = padded(padded(w, 0, cut.columns), 1, cut.columns), padded(v, 1, cut.columns)
    w, v = continued([w, v], ROLES, old, truncation.width(a))
    if not truncation.return_info:
        return w, v
    spectrum = _whole("truncated_eigh", a, values, basis, remainder)[0] if bond else values
    return w, v, TruncationInfo(spectrum, cut.rank, discarded_weight(a, v @ w @ adjoint(v)))


def _ranked_eigenpairs(a: Array, *, which: str) -> tuple[Array, Array]:
    xp = backend_owning(a)
    values, basis = xp.eigh(a)
    order = xp.argsort(ranking(values, which, len(a)), 0)
    return values[order], basis[:, order]


def _whole(
    name: str, a: Array, values: Array, basis: Array, remainder: Remainder | None = None
) -> tuple[Array, Array]:
    xp, how = backend_owning(a), resolution(a)
    constants = values, basis, how._replace(multiplet=0.0), None, remainder
    if not xp.orders(a):
        return values, xp.expand(_series, a, *constants, count=len(values))[1]
    bond = Bond(Form(name, len(a), how, is_signed=True), values)
    w, v = xp.expand(_series, bond.watched(a, basis, adjoint(basis)), *constants, count=len(values))
    w, v = bond.guarded([xp.real(xp.diag(w)), v], (Role.VECTOR, Role.COLUMNS))
    return w, v


def _series(
    change: Array,
    order: int,
    values: Array,
    basis: Array,
    how: Resolution,
    rank: Any,
    remainder: Remainder | None,
    *,
    count: int,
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
        tied = are_tied(values[:count], values[:, None], how.tie, floor)
        close = are_tied(values[:count], values[:, None], within_spread(values, how), floor)
        tied = tied | (
            close & (positions(len(values), basis) < (count if rank is None else rank))[:, None]
        )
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
