"""Whole decompositions from the steps that a GPU is quick at: products, QR, Cholesky and `eigh`.

The SVD comes from the polar decomposition a = w h and the eigenpairs of h, as in Nakatsukasa and
Higham, SIAM J. Sci. Comput. 35, A1325 (2013). Nothing is squared, so it keeps LAPACK's digits.
Each result is checked against the matrix, and if it misses, the library's slow SVD takes over.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms.lanczos import lengths
from tnad.linalg._algorithms.lapack import ranked
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import adjoint, identity, is_remote, precision
from tnad.linalg._ties.resolution import noise_floor

Found = tuple[Array, ...]

_BY_CHOLESKY = 100  # the largest condition number that a step's Cholesky factor may have to bear


def svd(a: Array, count: int, is_forced: bool) -> Spectrum | None:
    if not (is_forced or is_remote(a)):
        return None
    return Spectrum(*_verified(a, _svd, backend_owning(a).svd))


def eigh(a: Array, count: int, is_forced: bool, which: str) -> Spectrum | None:
    if not (is_forced or is_remote(a)):
        return None
    values, basis = _verified(a, _eigh, _eigh_by_svd)
    return Spectrum(*backend_owning(a).compiled(ranked)(values, basis, which=which))


def _verified(a: Array, quick: Callable[[Array], Found], slow: Callable[[Array], Found]) -> Found:
    """`quick` ends its results with whether they are right."""
    xp = backend_owning(a)
    *found, is_right = xp.compiled(quick)(a)
    if (known := xp.known_value(is_right, whole_batch=True)) is not None:
        return tuple(found if known.all() else slow(a))
    if not xp.compiler():
        return slow(a)
    # A loop of one turn or none.
    start = is_right, *found
    return xp.tracing.while_loop(lambda x: ~x[0], lambda x: (~x[0], *slow(a)), start)[1:]


def _svd(a: Array) -> Found:
    if len(a) < a.shape[1]:
        v, values, uh, is_right = _svd(adjoint(a))
        return adjoint(uh), values, adjoint(v), is_right
    xp, unit = backend_owning(a), _unit(a)
    a = a / unit
    q, square = xp.qr(a) if len(a) > a.shape[1] else (None, a)
    w = _polar_factor(square)
    h = adjoint(w) @ square
    values, v = xp.eigh((h + adjoint(h)) * -0.5)
    values = abs(xp.clip(values, None, 0))
    # Where a value is as small as rounding, w is not yet unitary.
    u, r = xp.qr(w @ v)
    u = xp.where(xp.real(xp.diag(r)) < 0, -u, u)
    u = u if q is None else q @ u
    return u, values * unit, adjoint(v), _is_right(a, u, values, v)


def _polar_factor(a: Array) -> Array:
    """By the dynamically weighted Halley iteration, for a square matrix with entries up to 1."""
    xp, size = backend_owning(a), len(a)
    x, one = a / xp.clip(xp.function("linalg.norm")(a), 1, None), identity(len(a), a)
    mixer = _mixer(a)
    for of_y, of_x, c in _halley_weights(float(precision(a).eps)):
        if c > _BY_CHOLESKY:
            q = xp.qr(xp.concatenate([x @ mixer * c**0.5, mixer], 0))[0]
            y = q[:size] @ adjoint(q[size:]) / c**0.5
        else:
            y = adjoint(xp.solve_positive(one + c * (adjoint(x) @ x), adjoint(x)))
        x = of_x * x + of_y * y  # where y = x / (1 + c xᴴx)
    return x


def _halley_weights(eps: float) -> Iterator[tuple[float, float, float]]:
    """Of the few steps that take each singular value between eps / 4 and 1 to 1."""
    least = eps / 4
    while 1 - least > 4 * eps:
        d = (4 * (1 - least**2) / least**4) ** (1 / 3)
        root = math.sqrt(1 + d)
        a = root + math.sqrt(2 - d + 2 * (2 - least**2) / (least**2 * root))
        b = (a - 1) ** 2 / 4
        c = a + b - 1
        yield a - b / c, b / c, c
        least *= (a + b * least**2) / (1 + c * least**2)


def _mixer(like: Array) -> Array:
    """A scrambled cosine transform. It stands in for pivoting, which a GPU's QR lacks.

    It changes only the basis of the space that the QR finds, so need not be quite orthogonal.
    """
    xp, size, rng = backend_owning(like), len(like), np.random.default_rng(0)
    flips = 2 * size * rng.integers(2, size=size)  # of the rows' signs
    places = np.stack([rng.permutation(size) + flips, rng.permutation(size)]) + 0.5
    rows, columns = xp.constant(places.astype(precision(like).dtype), like)
    cosines = xp.function("cos")(rows[:, None] * (columns * (math.pi / size)))
    return xp.astype(cosines * math.sqrt(2 / size), like.dtype)


def _eigh(a: Array) -> Found:
    unit = _unit(a)
    values, basis = backend_owning(a).eigh(a := a / unit)
    return values * unit, basis, _is_right(a, basis, values, basis)


def _eigh_by_svd(a: Array) -> Found:
    """Once a shift has made them positive, eigenvalues are singular values."""
    xp = backend_owning(a)
    shift = 1.25 * xp.svd(a)[1][0]
    basis, values, _ = xp.svd(a + shift * identity(len(a), a))
    return values - shift, basis


def _is_right(a: Array, u: Array, values: Array, v: Array) -> Array:
    """To the level of noise that the rules for ties assume. u comes from a QR, or else is v."""
    eps, floor = float(precision(a).eps), noise_floor(values, len(a) + 16)
    is_unitary = abs(adjoint(v) @ v - identity(len(v), v)).max() <= 4 * math.sqrt(len(v) + 64) * eps
    return (lengths(a @ v - u * values).max() <= floor) & is_unitary


def _unit(a: Array) -> Array:
    return backend_owning(a).clip(abs(a).max(), float(precision(a).tiny), None)
