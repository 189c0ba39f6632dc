"""The backend's own decomposition of the whole matrix."""

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import adjoint
from tnad.linalg._ties.resolution import ranking


def svd(a: Array, count: int, is_forced: bool) -> Spectrum:
    return Spectrum(*backend_owning(a).svd(a))


def eigh(a: Array, count: int, is_forced: bool, which: str) -> Spectrum:
    return Spectrum(*backend_owning(a).compiled(_ranked)(a, which=which))


def _ranked(a: Array, *, which: str) -> tuple[Array, Array, Array]:
    return ranked(*backend_owning(a).eigh(a), which=which)


def ranked(values: Array, basis: Array, *, which: str) -> tuple[Array, Array, Array]:
    order = backend_owning(basis).argsort(ranking(values, which, len(basis)), 0)
    basis = basis[:, order]
    return basis, values[order], adjoint(basis)
