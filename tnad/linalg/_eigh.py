"""The eigendecomposition of a Hermitian matrix, whole or truncated."""

from typing import Any

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms import eigh_of
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._input import checked_hermitian, for_each_matrix, public_linalg
from tnad.linalg._matrices import adjoint
from tnad.linalg._pipeline.factors import whole
from tnad.linalg._pipeline.sectors import sectors_of, small_sectors_on_numpy
from tnad.linalg._pipeline.truncate import truncated


@public_linalg
def eigh(a: Any) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a Hermitian matrix, or of each in a stack.

    Where values tie, tnad's transforms find a loss's derivative by running it again, and the
    frameworks' own may raise `DerivativeError`. `truncated_eigh` and `funm` need neither.

    Returns:
        `(w, v)`: the real values in rising order, and the vectors as columns.
    """

    def decompose(a: Array) -> tuple[Array, Array]:
        values, basis = eigh_of(backend_owning(a).stop_gradient(a))
        v, w = whole("eigh", a, Spectrum(basis, values, adjoint(basis)), is_signed=True)
        return w, v

    return for_each_matrix(decompose, checked_hermitian(a, "eigh", stack=True))


@public_linalg
@small_sectors_on_numpy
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
    if which not in ("magnitude", "smallest", "largest"):
        raise ValueError(f"which must be 'magnitude', 'smallest' or 'largest', not {which!r}")
    sectors = sectors_of(a, "truncated_eigh", is_hermitian=True)
    v, w, *info = truncated(sectors, max_rank, cutoff, how, which=which, like=like)
    return w, v, *info
