"""The singular value decomposition, whole or truncated."""

from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms import spectra_of
from tnad.linalg._input import checked_matrix, for_each_matrix, public_linalg
from tnad.linalg._matrices import is_remote
from tnad.linalg._pipeline.factors import whole
from tnad.linalg._pipeline.sectors import sectors_of, small_sectors_on_numpy
from tnad.linalg._pipeline.truncate import truncated


@public_linalg
def svd(a: Any) -> tuple[Array, Array, Array]:
    """The reduced singular value decomposition of a matrix, or of each in a stack.

    Where values tie or vanish, tnad's transforms find a loss's derivative by running it again, and
    the frameworks' own may raise `DerivativeError`. `truncated_svd` needs neither at ties.

    Returns:
        `(u, s, vh)` with a = (u * s) @ vh, where `s` is a real vector in falling order.
    """
    return for_each_matrix(
        lambda a: whole("svd", a, spectra_of([a])[0]), checked_matrix(a, "svd", stack=True)
    )


@public_linalg
def svdvals(a: Any) -> Array:
    """The singular values of a matrix, or of each in a stack, in falling order.

    The gradient of a symmetric function of them is exact, even where they tie or vanish.
    """

    def values_of(a: Array) -> Array:
        xp = backend_owning(a)
        return (
            whole("svdvals", a, spectra_of([a])[0], only_values=True)[1]
            if xp.orders(a) or is_remote(a)
            else xp.svdvals(a)
        )

    return for_each_matrix(values_of, checked_matrix(a, "svdvals", stack=True))


@public_linalg
@small_sectors_on_numpy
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
        a: A matrix, real or complex, or a symmetric tensor with two legs.
        max_rank: The most values to keep. For a `Tensor`, a `Leg` fixes the new bond's sectors.
        cutoff: Drop values below this share of the largest.
        like: What this call returned in the step before. The new bond's phases and multiplets
            are turned to match it, and values within a factor 2 of `cutoff` do not change the
            rank. It gets no gradient.
        **how: The options below.

    Keyword Args:
        max_discarded (float): The most weight to drop, as Σ dropped s² / Σ s². `max_rank` and
            `cutoff` may drop more.
        keep_multiplets (bool): Lower the rank rather than cut through tied values.
        only_zeros (bool): The cutoff, of at most 1e-7, is only there to drop zeros. Rounding noise
            is dropped too, and a framework's own transform raises if anything is.
        multiplet_width (float): The relative gap up to which values count as tied, for the cut
            and for derivatives. The default is 1e-5, and 1e-3 in single precision.
        pad (bool): Return `max_rank` columns whatever the rank, with zeros for those dropped.
            Under `jit` or `vmap`, a rank that depends on the values needs it.
        return_info (bool): Also return a `TruncationInfo`.
        method (str): "auto" takes the quickest. "dense" decomposes the whole matrix, and
            "iterative" finds only the leading values. "qdwh" forces the algorithm that large
            matrices get on a GPU. The results agree to rounding.

    Returns:
        `(u, s, vh)`, with a ≈ u @ s @ vh, and then the info if it was asked for. `s` is a square
        matrix of `a`'s type. It is diagonal in value, but at ties its derivative is not.
    """
    return truncated(sectors_of(a, "truncated_svd"), max_rank, cutoff, how, like=like)
