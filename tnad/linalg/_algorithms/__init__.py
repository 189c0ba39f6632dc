"""Ways to find the values and vectors of a constant matrix.

An algorithm is a module with `svd(a, count, is_forced)`, and perhaps `eigh(a, count, is_forced,
which)`. Each returns a `Spectrum` of at least `count` values, or None to leave the matrix to the
next algorithm. It knows nothing of cuts, derivatives or charges.
"""

from collections.abc import Sequence
from typing import Any

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms import iterative, lapack
from tnad.linalg._algorithms.spectrum import Spectrum

# By the name that `method` takes, in the order in which "auto" tries them.
ALGORITHMS: dict[str, Any] = {
    "iterative": iterative,
    "dense": lapack,
}


def spectra_of(
    matrices: Arrays, counts: Sequence[int] = (), method: str = "auto", which: str | None = None
) -> list[Spectrum]:
    """So many singular values of each matrix, or all; with `which`, eigenvalues in that order."""
    xp, (name, *ranked) = backend_owning(matrices[0]), ("eigh", which) if which else ("svd",)
    tried = ALGORITHMS.values() if method == "auto" else (ALGORITHMS[method], lapack)
    functions = [getattr(x, name) for x in tried if hasattr(x, name)]
    plain = [xp.stop_gradient(a) for a in matrices]
    wanted = dict(zip(map(id, plain), counts, strict=False))

    def spectrum(a: Array) -> Spectrum:
        count = min(wanted.get(id(a), len(a)), *a.shape)
        return next(filter(None, (f(a, count, method != "auto", *ranked) for f in functions)))

    return xp.each(spectrum, plain) if len(plain) > 1 else [spectrum(plain[0])]
