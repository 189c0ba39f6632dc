"""The eigenpairs of a Hermitian matrix as a power series in a change of it."""

from typing import Any

from tnad._backends.operation import Array
from tnad.linalg._matrices import adjoint, conj, diagonal_matrix, positions, reciprocal
from tnad.linalg._rules.frame import Frame, standard_phases
from tnad.linalg._rules.remainder import Remainder
from tnad.linalg._ties.resolution import Resolution, are_tied, noise_floor, within_spread


def eigh_series(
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
