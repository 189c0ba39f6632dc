"""The singular value decomposition, whole or truncated."""

from functools import reduce
from operator import matmul
from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._backends.torch.compiling import never_compiled
from tnad.linalg._algorithms.iterative import leading_singular_triples
from tnad.linalg._input import checked_matrix, for_each_matrix
from tnad.linalg._matrices import padded
from tnad.linalg._pipeline.cut import Truncation, TruncationInfo, discarded_weight
from tnad.linalg._pipeline.like import continued, old_columns, remembering
from tnad.linalg._rules.remainder import Remainder
from tnad.linalg._rules.svd_series import svd_series
from tnad.linalg._ties.bond import Bond, Form
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import resolution

ROLES = Role.COLUMNS, Role.MATRIX, Role.ROWS


@never_compiled
@in_full_precision
def svd(a: Any) -> tuple[Array, Array, Array]:
    """The reduced singular value decomposition of a matrix, or of each in a stack.

    Where values tie or vanish, tnad's transforms find a loss's derivative by running it again, and
    the frameworks' own may raise `DerivativeError`. `truncated_svd` needs neither at ties.

    Returns:
        `(u, s, vh)` with a = (u * s) @ vh, where `s` is a real vector in falling order.
    """
    return for_each_matrix(lambda a: _whole("svd", a), checked_matrix(a, "svd", stack=True))


@never_compiled
@in_full_precision
def svdvals(a: Any) -> Array:
    """The singular values of a matrix, or of each in a stack, in falling order.

    The gradient of a symmetric function of them is exact, even where they tie or vanish.
    """

    def values_of(a: Array) -> Array:
        xp = backend_owning(a)
        return _whole("svdvals", a)[1] if xp.orders(a) else xp.svdvals(a)

    return for_each_matrix(values_of, checked_matrix(a, "svdvals", stack=True))


@never_compiled
@in_full_precision
def truncated_svd(
    a: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    *,
    like: Any = None,
    **how: Any,
) -> tuple[Any, ...]:
    """The largest singular values of a matrix, and their vectors.

    The factors have first and second derivatives where kept values tie. A cut through tied values
    has none, and differentiating it raises `DerivativeError`. One value is always kept.

    Args:
        a: A matrix, real or complex.
        max_rank: The most values to keep.
        cutoff: Drop values below this share of the largest.
        like: What this call returned in the step before. The new bond's phases and multiplets
            are turned to match it, and values within a factor 2 of `cutoff` do not change the
            rank. It gets no gradient.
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
    a = checked_matrix(a, "truncated_svd")
    old = old_columns(like, ROLES, a, "truncated_svd")
    factors, info = truncate("truncated_svd", a, remembering(truncation, old))
    u, s, vh = continued(factors, ROLES, old, truncation.width(a))
    return (u, s, vh, info) if truncation.return_info else (u, s, vh)


def truncate(
    name: str, a: Array, truncation: Truncation, absorb: str | None = None
) -> tuple[list[Array], TruncationInfo | None]:
    """`truncated_svd` of a checked matrix: `[u, s, vh]`, or two factors if any absorbs `s`."""
    xp, (rows, columns) = backend_owning(a), a.shape
    if found := leading_singular_triples(a, truncation):
        triples, cut, remainder = found
    else:
        triples, remainder = xp.svd(xp.stop_gradient(a)), None
        cut = truncation.cut(triples[1], max(a.shape))
    count, how = min(cut.columns, len(triples[1])), truncation.resolution(a)
    rank = cut.rank if truncation.pad and truncation.depends_on_values else None
    carries = rank is None and count == {"right": rows, "left": columns}.get(absorb or "")

    bond = None
    if xp.orders(a):
        most, cutoff = truncation.max_rank or len(triples[1]), truncation.lowest_kept
        is_exact_at_zeros = (
            absorb is None and rows == columns == count and truncation.zero_level is None
        )
        form = Form(name, max(a.shape), how, most, cutoff, False, is_exact_at_zeros, carries)
        bond = Bond(form, triples[1], cut.rank, cut.splits_tie)
    options = {"count": count, "absorb": absorb, "carries": carries}
    watched = bond.watched(a, triples[0], triples[2]) if bond else a
    factors = list(xp.expand(svd_series, watched, *triples, how, rank, remainder, **options))
    if bond:
        factors = bond.guarded(factors, (Role.COLUMNS, *[Role.MATRIX] * (not absorb), Role.ROWS))

    info = None
    if truncation.return_info:
        spectrum = _whole(name, a, triples, remainder)[1] if bond else triples[1]
        info = TruncationInfo(spectrum, cut.rank, discarded_weight(a, reduce(matmul, factors)))
    factors[:-1] = [padded(x, 1, cut.columns) for x in factors[:-1]]
    factors[1:] = [padded(x, 0, cut.columns) for x in factors[1:]]
    return factors, info


def _whole(
    name: str, a: Array, triples: tuple[Array, ...] = (), remainder: Remainder | None = None
) -> tuple[Array, ...]:
    xp, how = backend_owning(a), resolution(a)
    triples = triples or xp.svd(xp.stop_gradient(a))
    values = triples[1]
    constants = *triples, how._replace(multiplet=how.tie), None, remainder
    if not xp.orders(a):
        u, _, vh = xp.expand(svd_series, a, *constants, count=len(values))
        return u, values, vh
    bond = Bond(Form(name, max(a.shape), how), values)
    u, s, vh = xp.expand(
        svd_series, bond.watched(a, triples[0], triples[2]), *constants, count=len(values)
    )
    s = xp.real(xp.diag(s))
    if name != "svd":
        return u, *bond.guarded([s], (Role.VECTOR,)), vh
    return tuple(bond.guarded([u, s, vh], (Role.COLUMNS, Role.VECTOR, Role.ROWS)))
