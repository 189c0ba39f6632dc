"""Overlaps, expectation values, entanglement and samples. None assumes a canonical form."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import split
from tnad.mps._chain import (
    Array,
    Hamiltonian,
    Space,
    State,
    checked_norm,
    closed,
    ends,
    grown,
    joined,
    left_canonical,
    mirrored,
    normalised,
    sandwich,
    site_legs,
    total_charge,
)
from tnad.mps._checks import check_counts
from tnad.mps._operators import (
    adjoint,
    checked_positions,
    factors,
    is_constant,
    is_hermitian,
    naming,
)
from tnad.symmetric import Leg, from_operator


@tnad.uncompiled
def overlap(bra: State, ket: State) -> Array:
    """⟨bra|ket⟩, with their norms."""
    site_legs(bra, ket)
    if total_charge(bra) != total_charge(ket):
        return tnp.zeros((), ket.tensors[0].dtype)
    return sandwich(bra.tensors, ket.tensors) * tnp.exp(bra.log_norm + ket.log_norm)


@tnad.uncompiled
def expectation(state: State, matrix: Any, positions: Iterable[int] | None = None) -> Array:
    """⟨ψ|O|ψ⟩ / ⟨ψ|ψ⟩. It is real for a Hamiltonian, and for a Hermitian numpy matrix.

    Args:
        state: ψ.
        matrix: A matrix on the sites at `positions`, or a `Hamiltonian`.
        positions: By default a matrix on one site is measured on each, and gives a vector.
    """
    legs, tensors = site_legs(state), state.tensors
    if isinstance(matrix, Hamiltonian):
        if positions is not None:
            raise TypeError("a Hamiltonian acts on all sites, so it takes no positions")
        site_legs(state, matrix)
        norm = checked_norm(tnp.real(sandwich(tensors, tensors)))
        return tnp.real(sandwich(tensors, tensors, matrix.tensors)) / norm
    every = [(i,) for i in range(len(legs))]
    places = every if positions is None else [checked_positions(positions, len(legs))]
    (lefts, rights, norm), values = _environments(tensors), []
    for place in places:
        with naming(f"the operator on sites {place}"):
            own = dict(zip(sorted(place), factors(matrix, legs, place), strict=True))
        left = lefts[min(place)]
        for i in range(min(place), max(place) + 1):
            left = grown(left, tensors[i], own.get(i))
        values.append(closed(left, rights[max(place)]))
    found = tnp.stack(values) if positions is None else values[0]
    return _real_if_hermitian(found, matrix) / norm


@tnad.uncompiled
def correlations(state: State, matrix: Any) -> Array:
    """The expectation values of a two-site matrix on all pairs (i, j). The diagonal is zero."""
    legs, tensors = site_legs(state), state.tensors
    for i, leg in enumerate(legs):
        if leg != legs[0]:
            raise ValueError(f"correlations needs equal sites, but site {i} is unlike site 0")
    with naming("the operator on two sites"):
        forward, backward = (factors(matrix, legs[:1] * 2, x) for x in ((0, 1), (1, 0)))
    lefts, rights, norm = _environments(tensors)

    def above_diagonal(first: Array, second: Array) -> Array:
        (second,), rows = mirrored([second]), []
        closing = [grown(*x, second) for x in zip(rights, mirrored(tensors)[::-1], strict=True)]
        for i in range(len(legs)):
            opened = grown(lefts[i], tensors[i], first)
            carried = accumulate(tensors[i + 1 : -1], grown, initial=opened)
            rows.append([0 * norm] * (i + 1) + [*map(closed, carried, closing[i + 1 :])])
        return tnp.asarray(rows)

    upper = above_diagonal(*forward)
    if _swaps_to(matrix, legs[0], is_adjoint=False):
        lower = upper
    elif _swaps_to(matrix, legs[0], is_adjoint=True):
        lower = tnp.conj(upper)
    else:
        lower = above_diagonal(*backward)
    return _real_if_hermitian(upper + tnp.transpose(lower), matrix) / norm


@tnad.uncompiled
def entropies(state: State) -> Array:
    """The entanglement entropy −Σ p ln p across each bond."""
    site_legs(state)
    (*others, center), found = normalised(left_canonical(state.tensors)), list[Array]()
    for tensor in others[::-1]:
        rest, values, _ = split(center, [0], absorb=None)
        center, p = joined(tensor, joined(rest, values)), tnp.abs(tnp.diagonal(values)) ** 2
        found.append(-tnp.sum(p * tnp.log(tnp.where(p > 0, p, 1.0))))
    return tnp.asarray(found[::-1])


def sample(state: State, count: int | None = None, seed: Any = None) -> np.ndarray:
    """Each site's basis state, drawn with probability |ψ|². With `count`, so many rows of them."""
    check_counts(count=1 if count is None else count)
    if any(isinstance(x, Leg) and "SU2" in x.symmetry.moduli for x in site_legs(state)):
        raise ValueError('a sample of single spins breaks SU(2); use conserve="Sz"')
    rng, rows = np.random.default_rng(seed), np.arange(count or 1)
    right, found = np.ones((len(rows), 1)), []
    for tensor in normalised(left_canonical(tnad.stop_gradient(state.tensors)))[::-1]:
        branches = np.tensordot(right, tnad.to_numpy(tensor).T, 1)
        weights = (abs(branches) ** 2).sum(2)
        sums = weights.cumsum(1)
        found.append((sums > rng.random((len(rows), 1)) * sums[:, -1:]).argmax(1))
        right = branches[rows, found[-1]] / weights[rows, found[-1], None] ** 0.5
    return np.stack(found[::-1], 1)[0 if count is None else rows]


def _environments(tensors: Sequence[Array]) -> tuple[list[Array], list[Array], Array]:
    """Those left and right of each site, with no operator, and the squared norm."""
    left, right = ends(tensors)
    lefts = [*accumulate(tensors, grown, initial=left)]
    rights = [*accumulate(mirrored(tensors[1:]), grown, initial=right)][::-1]
    return lefts, rights, checked_norm(tnp.real(closed(lefts[-1], rights[-1])))


def _real_if_hermitian(values: Array, matrix: Any) -> Array:
    return tnp.real(values) if is_constant(matrix) and is_hermitian(matrix) else values


def _swaps_to(matrix: Any, leg: Space, is_adjoint: bool) -> bool:
    """Whether exchanging its two sites gives the matrix itself, or else its adjoint."""
    if not is_constant(matrix):
        return False
    other = adjoint(matrix) if is_adjoint else matrix
    with tnad.config(backend="numpy", device=None):
        swapped = tnp.transpose(from_operator(matrix, [leg, leg]), [1, 0, 3, 2])
        return bool(tnp.allclose(swapped, from_operator(other, [leg, leg]), rtol=1e-15, atol=0))
