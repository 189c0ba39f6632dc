"""Ways to find the values and vectors of a constant matrix.

An algorithm is a module with `svd(a, count, is_forced)`, and `eigh(a, count, is_forced,
which)`. Each returns a `Spectrum` of at least `count` values, or None to leave the matrix to the
next algorithm. It knows nothing of cuts, derivatives or charges.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms import host, iterative, lapack, qdwh
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import is_remote

# By the name that `method` takes, in the order in which "auto" tries them.
ALGORITHMS: dict[str, Any] = {
    "iterative": iterative,
    "qdwh": qdwh,
    "dense": lapack,
}


def spectra_of(
    matrices: Arrays, counts: Sequence[int] = (), method: str = "auto", which: str | None = None
) -> list[Spectrum]:
    """So many singular values of each matrix, or all; with `which`, eigenvalues in that order."""
    xp, (name, *ranked) = backend_owning(matrices[0]), ("eigh", which) if which else ("svd",)
    # Only the named algorithm is forced. Those after it serve where it declines.
    tried = [x for x in ALGORITHMS if method in ("auto", x) or x != "iterative"]
    functions = [(getattr(ALGORITHMS[x], name), x == method) for x in tried]
    plain = [xp.stop_gradient(a) for a in matrices]
    wanted = dict(zip(map(id, plain), counts, strict=False))

    def count(a: Array) -> int:
        return min(wanted.get(id(a), len(a)), *a.shape)

    def spectrum(a: Array) -> Spectrum:
        return next(filter(None, (f(a, count(a), forced, *ranked) for f, forced in functions)))

    small = [a for a in plain if method != "qdwh" and host.suits(a)]
    if small:
        on_numpy = partial(spectra_of, counts=[*map(count, small)], method=method, which=which)
        found = dict(zip(map(id, small), host.spectra(small, on_numpy), strict=False))
        return [found.get(id(a)) or spectrum(a) for a in plain]
    return xp.each(spectrum, plain) if len(plain) > 1 else [spectrum(plain[0])]


def svd_of(a: Array) -> tuple[Array, Array, Array]:
    """`(u, s, vh)` of a constant matrix, by the algorithm that suits its device."""
    return spectra_of([a])[0][:3] if is_remote(a) else backend_owning(a).svd(a)


def eigh_of(a: Array) -> tuple[Array, Array]:
    """Likewise, the values in rising order and their vectors."""
    if not is_remote(a):
        return backend_owning(a).eigh(a)
    (found,) = spectra_of([a], method="dense", which="smallest")
    return found.values, found.u
