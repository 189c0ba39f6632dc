"""The singular value decomposition, whole or truncated."""

from typing import Any

from tnad._backends.decompositions import library_of, sees_values
from tnad._backends.protocol import Array
from tnad.linalg._input import checked_matrix, for_each_matrix
from tnad.linalg._iterative import leading_singular_triples
from tnad.linalg._matrices import adjoint, conj, diagonal_matrix, padded, positions, reciprocal
from tnad.linalg._remainder import Remainder
from tnad.linalg._subspace import Frame, lower_share, standard_phases
from tnad.linalg._ties import (
    any_tied,
    are_tied,
    narrow_width,
    noise_floor,
    warn_of_cut_multiplet,
    warn_of_tied_values,
)
from tnad.linalg._truncation import Truncation, TruncationInfo, discarded_weight


@sees_values
def svd(a: Any) -> tuple[Array, Array, Array]:
    """The reduced singular value decomposition of a matrix, or of each in a stack.

    The gradient is finite everywhere. It is exact for symmetric functions of the values, and
    wherever the vectors that are used have a derivative. Those of tied values have none: to
    multiply them back together, use `truncated_svd`.

    Returns:
        `(u, s, vh)` with a = (u * s) @ vh, where `s` is a real vector in falling order.
    """
    return for_each_matrix(_svd_of_one, checked_matrix(a, "svd", stack=True))


@sees_values
def svdvals(a: Any) -> Array:
    """The singular values of a matrix, or of each in a stack, in falling order.

    The gradient of a symmetric function of them is exact, even where they tie or vanish.
    """

    def values_of(a: Array) -> Array:
        xp = library_of(a)
        return _svd_of_one(a)[1] if xp.orders(a) else xp.svdvals(a)

    return for_each_matrix(values_of, checked_matrix(a, "svdvals", stack=True))


@sees_values
def truncated_svd(
    a: Any, max_rank: int | None = None, cutoff: float | None = None, **how: Any
) -> tuple[Any, ...]:
    """The largest singular values of a matrix, and their vectors.

    First and second derivatives are exact, at tied values and at zeros too. Differentiating a
    cut through tied values that are not zero gives a `RuntimeWarning`. One value is always kept.

    Args:
        a: A matrix, real or complex.
        max_rank: The most values to keep.
        cutoff: Drop values below this share of the largest.
        **how: The options below.

    Keyword Args:
        max_discarded (float): The most weight to drop, as Σ dropped s² / Σ s². `max_rank` and
            `cutoff` may drop more.
        keep_multiplets (bool): Lower the rank rather than cut through tied values.
        multiplet_width (float): The relative gap up to which values count as tied, for the cut
            and for derivatives. The default is 1e-5, and 1e-3 in single precision.
        pad (bool): Return `max_rank` columns whatever the rank, with zeros for those dropped.
            Under `jit` or `vmap`, a rank that depends on the values needs it.
        return_info (bool): Also return a `TruncationInfo`.
        method (str): "dense", or "iterative" to find only `max_rank` values of a large matrix.

    Returns:
        `(u, s, vh)`, with a ≈ u @ s @ vh, and then the info if it was asked for. `s` is a square
        matrix of `a`'s type. It is diagonal in value, but at ties its derivative is not.
    """
    truncation = Truncation.of(max_rank, cutoff, how)
    u, s, vh, info = truncate(checked_matrix(a, "truncated_svd"), truncation)
    return (u, s, vh, info) if truncation.return_info else (u, s, vh)


def truncate(
    a: Array, truncation: Truncation, root: bool = False
) -> tuple[Array, Array, Array, TruncationInfo | None]:
    """`truncated_svd` of a checked matrix. With `root`, it gives the square root of `s`."""
    xp = library_of(a)
    if found := leading_singular_triples(a, truncation):
        factors, cut, remainder = found
    else:
        factors, remainder = xp.svd(xp.stop_gradient(a)), None
        cut = truncation.cut(factors[1], max(a.shape))

    u, s, vh = xp.expand(
        svd_series,
        xp.on_derivative(a, 1, warn_of_cut_multiplet, cut.splits_multiplet),
        *factors,
        cut.rank if truncation.pad else None,
        remainder,
        count=min(cut.columns, len(factors[1])),
        width=truncation.width(a),
        root=root,
    )
    info = None
    if truncation.return_info:
        spectrum = _whole(a, factors, remainder)[1] if xp.orders(a) else factors[1]
        approximation = u @ (s @ s if root else s) @ vh
        info = TruncationInfo(spectrum, cut.rank, discarded_weight(a, approximation))
    s = padded(padded(s, 0, cut.columns), 1, cut.columns)
    return padded(u, 1, cut.columns), s, padded(vh, 0, cut.columns), info


def _svd_of_one(a: Array) -> tuple[Array, Array, Array]:
    xp = library_of(a)
    return _whole(a, xp.svd(xp.stop_gradient(a)))


def _whole(
    a: Array, factors: tuple[Array, ...], remainder: Remainder | None = None
) -> tuple[Array, Array, Array]:
    xp, values = library_of(a), factors[1]
    u, s, vh = xp.expand(
        svd_series, a, *factors, None, remainder, count=len(values), width=narrow_width(a)
    )
    if not xp.orders(a):
        return u, values, vh
    # A zero is tied with its own negative.
    tied = xp.compiled(any_tied)(xp.concatenate([values, -values[-1:]], 0), size=max(a.shape))
    return u, xp.on_derivative(xp.real(xp.diag(s)), 2, warn_of_tied_values, tied), vh


def svd_series(
    change: Array,
    order: int,
    u: Array,
    values: Array,
    vh: Array,
    rank: Any = None,
    remainder: Remainder | None = None,
    *,
    count: int,
    width: float,
    root: bool = False,
) -> tuple[Array, Array, Array]:
    """The first `count` singular triples of a + change, to this order. Past `rank` they are zero.

    Each pass of the loop solves (a + change) v = u s and (a + change)ᴴ u = v sᴴ to one more order.
    The two sides turn together only between values that stand apart. They always turn against
    each other, which keeps s Hermitian.
    """
    xp = library_of(u)
    v = adjoint(vh if order else vh[:count])
    left, right = Frame(u, count), Frame(v, count)
    first, every = values[:count], values[:, None]
    kept = None if rank is None else positions(count, u) < rank
    shift: Any = None
    if order:
        floor = remainder.floor if remainder else noise_floor(values, max(len(u), len(v)))
        tied = are_tied(first, every, width, floor)
        share = lower_share(len(values), count, values) / 2
        inverse_gaps = share * reciprocal(first - every, ~tied)
        inverse_sums = share * reciprocal(first + every, (first > floor) | (every > floor))
        inverse_values = reciprocal(first, first > floor)
        multiplets = tied[:count] if kept is None else tied[:count] & kept & kept[:, None]
    for _ in range(order):
        on_left = left.residual(change @ right.columns, shift)
        on_right = right.residual(
            adjoint(adjoint(left.columns) @ change), None if shift is None else adjoint(shift)
        )
        y, z = adjoint(u) @ on_left, vh @ on_right
        together, against = inverse_gaps * (y + z), inverse_sums * (y - z)
        if remainder:
            outside = remainder.solve(xp.concatenate([on_left - u @ y, on_right - v @ z], 0))
            beyond_u, beyond_v = outside[: len(u)], outside[len(u) :]
        else:
            beyond_u = (on_left - u @ y) * inverse_values if len(u) > len(v) else None
            beyond_v = (on_right - v @ z) * inverse_values if len(v) > len(u) else None
        left.turn(together + against, beyond_u)
        right.turn(together - against, beyond_v)
        shift = multiplets * (y[:count] + every[:count] * right.mixing - left.mixing * first)

    middle = xp.sqrt(first) if root else first
    s = diagonal_matrix(middle if kept is None else middle * kept, u)
    columns = left.columns
    phases = standard_phases(columns)
    if order:
        if root:
            shift = _shift_of_root(shift, order, middle, first > floor)
        s = s + shift * (conj(phases)[:, None] * phases)
    phases = phases if kept is None else phases * kept
    return columns * phases, s, adjoint(right.columns * phases)


def _shift_of_root(shift: Array, order: int, roots: Array, nonzero: Array) -> Array:
    """The x with (diag(roots) + x)² = diag(roots²) + shift. Between zeros there is none."""
    inverse_sums = reciprocal(roots[:, None] + roots, nonzero[:, None] | nonzero)
    x = inverse_sums * shift
    for _ in range(order - 1):
        x = inverse_sums * (shift - x @ x)
    return x
