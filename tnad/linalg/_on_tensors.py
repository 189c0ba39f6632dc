"""The whole decompositions and matrix functions of symmetric tensors, sector by sector."""

from collections.abc import Callable
from functools import partial
from operator import mul
from typing import Any

from tnad._backends.operation import Array, Arrays
from tnad._backends.overloads import overloads
from tnad._blocks.charges import as_codes
from tnad._blocks.leg import new_leg
from tnad._flags import Severity, flag
from tnad.linalg._eigh import eigh
from tnad.linalg._expm import expm
from tnad.linalg._functions import function_of_sectors, funm, matrix_power
from tnad.linalg._matrices import identity, padded
from tnad.linalg._pipeline.sectors import (
    hermitian_matrices_of,
    matrices_of,
    small_sectors_on_numpy,
    square_matrices_of,
)
from tnad.linalg._polar import polar
from tnad.linalg._qr import qr
from tnad.linalg._svd import svd, svdvals
from tnad.linalg._ties.openings import as_zero, watched
from tnad.linalg._ties.resolution import resolution
from tnad.symmetric._matrices import SectorMatrices
from tnad.symmetric._tensor import Tensor


def for_tensors(public: Callable) -> Callable[[Callable], Callable]:
    return lambda f: overloads(public)(small_sectors_on_numpy(f))


def _each(
    f: Callable[[Array], Any],
    found: SectorMatrices,
    count: int,
    is_grave: Callable = lambda _: True,
) -> list[Arrays]:
    """The factors of each matrix, factor by factor.

    A sector that is all but zero beside the others looks sound on its own, so it gets a flag here.
    """
    xp, results = found.xp, []
    for a in found.matrices:
        if xp.orders(a):
            size, largest = (abs(xp.stop_gradient(x)).max() for x in (a, found.data))
            severity = Severity.GRAVE if is_grave(a) else Severity.MILD
            code = flag(
                severity, "a sector of a decomposed Tensor is all but zero", "drop it with a cutoff"
            )
            share = size / (largest + (largest == 0))
            code = ((size > 0) & (share < resolution(a).lost)) * code
            a = watched(a, code, partial(mul, as_zero(share)), largest=largest)
        results.append(f(a))
    return [[x[i] for x in results] for i in range(count)]


@for_tensors(svd)
def _svd(a: Tensor) -> tuple[Tensor, Array, Tensor]:
    u, s, vh = _each(svd, found := matrices_of(a, "svd"), 3)
    bond = found.bond([len(x) for x in s])
    return found.left(u, bond), found.vector(s), found.right(vh, bond)


@for_tensors(svdvals)
def _svdvals(a: Tensor) -> Array:
    found = matrices_of(a, "svdvals")
    return found.vector([svdvals(x) for x in found.matrices])


@for_tensors(eigh)
def _eigh(a: Tensor) -> tuple[Array, Tensor]:
    w, v = _each(eigh, found := hermitian_matrices_of(a, "eigh"), 2, lambda _: False)
    return found.vector(w), found.left(v, found.bond([len(x) for x in w]))


@for_tensors(qr)
def _qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    how = {} if mode == "reduced" else {"mode": mode}
    q, r = _each(
        lambda x: qr(x, **how), found := matrices_of(a, "qr"), 2, lambda x: len(x) > x.shape[1]
    )
    if not how:
        bond = found.bond([len(x) for x in r])
        return found.left(q, bond), found.right(r, bond)
    # The sectors of the rows that no column reaches are null space too.
    symmetry, leg = found.symmetry, a.legs[0]
    row_codes = as_codes(symmetry, leg._flows)
    reached = dict(zip(found.row_codes.tolist(), q, strict=True))
    q = [
        reached[c] if c in reached else identity(n, found.data)
        for c, n in zip(leg._flows, leg._sizes, strict=True)
    ]
    bond = new_leg(symmetry, symmetry._subtract(row_codes, found.code), leg._sizes, False)
    return found.tensor([leg], [bond.conj()], found.code, row_codes, q), found.right(r, bond)


@for_tensors(polar)
def _polar(a: Tensor, side: str = "right") -> tuple[Tensor, Tensor]:
    u, p = _each(lambda x: polar(x, side), found := matrices_of(a, "polar"), 2)
    leg, codes = (
        (a.legs[1].conj(), found.bond_codes) if side == "right" else (a.legs[0], found.row_codes)
    )
    return found.alike(u), found.tensor([leg], [leg.conj()], 0, codes, p)


@for_tensors(expm)
def _expm(a: Tensor) -> Tensor:
    found = square_matrices_of(a, "expm")
    return found.alike([expm(x) for x in found.matrices])


@overloads(funm)  # the user's `f` may need the backend
def _funm(a: Tensor, f: Callable[[Array], Array]) -> Tensor:
    found = hermitian_matrices_of(a, "funm")
    return found.alike(found.matrices and function_of_sectors(found.matrices, found.repeats, f))


@for_tensors(matrix_power)
def _matrix_power(a: Tensor, p: Any, cutoff: float | None = None) -> Tensor:
    found = hermitian_matrices_of(a, "matrix_power")
    if not found.matrices:
        return a
    xp = found.xp
    largest = found.vector([svdvals(xp.stop_gradient(x)) for x in found.matrices]).max()

    def power(x: Array) -> Array:
        """The largest value of all stands beside the sector's own, to set what is dropped."""
        size = len(x) + 1
        last = identity(size, x)[-1]
        beside = padded(padded(x, 0, size), 1, size) + largest * last[:, None] * last
        return matrix_power(beside, p, cutoff)[:-1, :-1]

    return found.alike([power(x) for x in found.matrices])
