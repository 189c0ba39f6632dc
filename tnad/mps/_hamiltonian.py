"""From a list of terms to a matrix product operator.

The channels on a bond are an orthonormal basis for the left parts of all terms that cross it or
are yet to begin, and one more for the sum of those that have ended. A term gets its coefficient
where it ends. So the channels depend on the matrices alone, and a zero keeps its derivative.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigh, split
from tnad.mps._chain import ZERO, Array, Hamiltonian, Space, legs_of, one, times
from tnad.mps._checks import without_derivative
from tnad.mps._operators import (
    adjoint,
    checked_positions,
    factors,
    is_constant,
    is_hermitian,
    naming,
    passing,
)
from tnad.mps._sites import Site, legs_of_sites
from tnad.symmetric import add_leg, resize, twist

Term = tuple[Array, Array, Sequence[int]]


class _String(NamedTuple):
    """A term's matrix, or its adjoint, as factors on rising positions."""

    term: int
    positions: tuple[int, ...]
    factors: list[Array]  # one list serves all equal matrices
    shares: tuple[float, float]  # of the coefficient and its conjugate, in the Hermitian part


@tnad.uncompiled
def hamiltonian(sites: Iterable[Site], terms: Iterable[Term]) -> Hamiltonian:
    """The sum of the terms. It can be differentiated by their coefficients.

    Args:
        sites: One for each position on the chain.
        terms: Each is `(coefficient, matrix, positions)`. The matrix is in the basis that
            `numpy.kron` gives to those sites in the order given, which may be any.

    Raises:
        ValueError: If a term breaks the symmetry, or the sum is not Hermitian.
    """
    legs = legs_of_sites(sites)
    coefficients, sizes, strings = _read(legs, terms)
    with tnad.config(backend="numpy", device=None):
        channels, ends = _channels(legs, strings)
    # Channels of like size, whatever the unit of energy, can be truncated side by side.
    weights = tnp.abs(tnp.multiply(coefficients, sizes))
    unit = tnp.linalg.norm(weights + tnp.all(weights == 0)) / len(sizes) ** 0.5

    def columns(values: Array) -> list[Array]:
        """On each site, the sum of the Hermitian parts of the terms that end there."""
        real, own = tnp.unstack(tnp.real(values)), tnp.unstack(values / 2)
        found = [times(0 * end[0], tnp.ones_like(real[0])) for end in ends]
        for number, (term, positions, _, shares) in enumerate(strings, 1):
            weight = real[term] if all(shares) else own[term] if shares[0] else tnp.conj(own[term])
            i = positions[-1]
            found[i] = found[i] + times(ends[i][number], weight)
        return found

    is_one_way = np.isin(range(len(sizes)), [x.term for x in strings if not all(x.shares)])
    if tnp.iscomplexobj(coefficients) or is_one_way.any():
        fixed = tnad.stop_gradient(coefficients / unit)
        doubtful = tnp.multiply(tnp.where(is_one_way, fixed, tnp.imag(fixed)), sizes)
        skew = columns(1j * fixed / (tnp.linalg.norm(doubtful) + 1e-6))
        _check_hermitian(channels, skew, strings)
    *tensors, last = assembled(channels, columns(coefficients / unit))
    reach = max(x.positions[-1] - x.positions[0] for x in strings)
    return Hamiltonian([*tensors, last * unit], reach)


def root_mean_square(tensors: Sequence[Array]) -> Array:
    """Of the eigenvalues of a Hermitian matrix product operator."""
    *others, last = tensors
    gram, unit = tnp.transpose(one(legs_of(tensors[0])[0])), tnp.linalg.norm(last)
    for x in [*others, last / (unit + (unit == 0))]:
        labels = [[1, 2], [1, 3, 4, -1], [2, 3, 4, -2]]
        gram = tnad.ncon([gram, x, tnp.conj(twist(x, 2))], labels) / x.shape[1]
    return unit * tnp.linalg.norm(gram) ** 0.5


def _read(legs: list[Space], terms: Iterable[Term]) -> tuple[Array, np.ndarray, list[_String]]:
    """The coefficients, each matrix's largest entry, and the strings."""
    coefficients, sizes, strings, known = [], [], [], {}
    for number, term in enumerate(terms):
        with naming(f"term {number}"):
            if not isinstance(term, tuple | list) or len(term) != 3:
                raise TypeError("a term is a tuple (coefficient, matrix, positions)")
            c, given, positions = term[0], term[1], checked_positions(term[2], len(legs))
        with naming(f"term {number}, on sites {positions}"):
            if not (
                np.isfinite(c)
                if isinstance(c, int | float | complex)
                else getattr(c, "shape", 0) == ()
            ):
                raise ValueError(f"the coefficient must be one finite number, not {c!r}")
            if not is_constant(given):
                advice = f"term {number} has no derivative by its matrix; vary its coefficient"
                c = c * without_derivative(tnp.sum(tnp.asarray(given)), advice)
            matrix = tnad.to_numpy(given).astype(complex)
            matrix = matrix if matrix.imag.any() else matrix.real
            key = (
                *np.argsort(positions),
                *(legs[i] for i in positions),
                matrix.shape,
                matrix.tobytes(),
            )
            if key not in known:
                with tnad.config(backend="numpy", device=None):
                    known[key] = _with_adjoint(matrix, legs, positions)
        coefficients.append(c)
        sizes.append(abs(matrix).max())
        strings += [_String(number, tuple(sorted(positions)), *x) for x in known[key]]
    if not strings:
        raise ValueError("a Hamiltonian needs at least one term")
    return tnp.asarray(coefficients) * 1.0, np.array(sizes), strings


def _with_adjoint(matrix: np.ndarray, legs: list[Space], positions: Sequence[int]) -> list[tuple]:
    own = factors(matrix, legs, positions)
    if is_hermitian(matrix):
        return [(own, (0.5, 0.5))]
    return [(own, (0.5, 0)), (factors(adjoint(matrix), legs, positions), (0, 0.5))]


def _channels(legs: list[Space], strings: list[_String]) -> tuple[list[Array], list[dict]]:
    """On each site: the open channels' tensor, and the last factor of each string that ends there.

    Strings are numbered from 1, and 0 is the identity.
    """
    acting: list[list[tuple[int, int]]] = [[] for _ in legs]
    for number, string in enumerate(strings, 1):
        for k, i in enumerate(string.positions):
            acting[i].append((number, k))
    # The left parts in the basis of the channels. Strings that begin alike share one.
    start = one(legs_of(strings[0].factors[0])[0])
    parts: dict[tuple, Array] = {(): start}
    waiting: dict[int, tuple] = {0: ()}
    channels, ends = [], []
    for i, leg in enumerate(legs):
        grown, ending = {}, {}
        for number, k in acting[i]:
            string, key = strings[number - 1], waiting.pop(number, ())
            new = id(string.factors), *string.positions[: k + 1]
            if new not in grown:
                grown[new] = tnp.tensordot(parts[key], string.factors[k], 1)
            if k + 1 < len(string.positions):
                waiting[number] = new
            else:
                ending[number] = grown[new]
        grown = {
            key: grown[key] if key in grown else passing(parts[key], leg)
            for key in dict.fromkeys(waiting.values())
        }
        ends.append({0: grown[()], **ending})
        every, root = tnp.concatenate([*grown.values()], 3), grown[()].shape[1] ** 0.5
        basis = split(every, [0, 1, 2], cutoff=10 * ZERO, absorb="right")[0]
        dual = tnp.conj(twist(basis, 2)) / root
        labels = [[1, 2, 3, -1], [1, 2, 3, -2]]
        parts = {key: tnad.ncon([dual, x], labels) for key, x in grown.items()}
        channels.append(basis * root)
    return channels, ends


def assembled(channels: list[Array], columns: list[Array]) -> list[Array]:
    """Each tensor is [[channels, column], [0, 1]], less the last row at first and the first
    column at last."""
    tensors = []
    for i, (block, column) in enumerate(zip(channels, columns, strict=True)):
        if i:
            unit = add_leg(add_leg(one(legs_of(block)[1]), 0), 3, dual=True)
            column = tnp.concatenate([column, unit], 0)
        block = resize(block, 0, legs_of(column)[0])
        tensors.append(tnp.concatenate([block, column], 3) if i + 1 < len(columns) else column)
    return tensors


def _check_hermitian(channels: list[Array], skew: list[Array], strings: list[_String]) -> None:
    """`skew` are the columns of the anti-Hermitian part, in units of the terms that add to it."""
    error = root_mean_square(assembled(channels, skew))
    try:  # `eigh` also checks under `jit`, and spares the points at which a transform probes
        eigh(tnp.asarray([[10.0, error], [0.0, 10.0]]))
    except ValueError:
        site = int(np.argmax([tnad.to_numpy(tnp.linalg.norm(x)) for x in skew]))
        terms = sorted({x.term for x in strings if x.positions[-1] == site})
        raise ValueError(
            f"the Hamiltonian is not Hermitian: of the terms {terms}, which end on site {site}, "
            "one lacks its adjoint or has the wrong coefficient"
        ) from None
