"""`approximate` on symmetric and fermionic tensors."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from lattices import grid_edges, labels_of
from networks import seeds
from symmetric_cases import BOSONS, FERMIONS, judged, random_network, weighed

import tnad
from tnad.symmetric import Leg, Symmetry, Tensor, from_dense, random

pytestmark = pytest.mark.usefixtures("always_cut")

U1, ELECTRONS = Symmetry(0), Symmetry(0, parity=0)


def lattice(symmetry, sides, dtype=float, sectors=(0, 0, 1, -1), seed=0):
    """Its bonds point any way, a few tensors are charged, and three have an open leg."""
    rng, labels = np.random.default_rng(seed), labels_of(edges := grid_edges(*sides))
    legs = [Leg(symmetry, sectors, dual=bool(rng.integers(2))) for _ in edges]
    charges, tensors = {1: 1, 2: -1, 5: 1, 8: 1, 9: -1}, []
    for site, row in enumerate(labels):
        own = [legs[x - 1] if edges[x - 1][0] == site else legs[x - 1].conj() for x in row]
        if site in (0, 5, 10):
            own.append(Leg(symmetry, [1, 0], dual=site == 10))
            row.append(-1 - site // 5)
        with tnad.config(backend="numpy", device=None):
            x = random(own, charges.get(site, 0), dtype, seed=seed + site)
        tensors.append(x._with(0.4 * x.data + 1))
    return tensors, labels


@pytest.mark.slow_on_jax
@given(seeds)
def test_any_small_network_equals_the_judge(backend, seed):
    """The least of cutoffs has each bond cut as soon as it grows."""
    rng = np.random.default_rng(seed)
    symmetry = rng.choice([*BOSONS[:4], *FERMIONS, *FERMIONS])
    count, is_closed = rng.integers(1, 7), rng.random() < 0.4
    with tnad.config(backend="numpy", device=None):
        tensors, labels, conj = random_network(rng, symmetry, complex, count, is_closed)
    found = tnad.approximate(tensors, labels, 1000, 1e-15, conj=conj, optimize="greedy")
    expected = tnad.ncon(tensors, labels, conj=conj, backend="numpy")
    if isinstance(expected, Tensor):
        assert (found.legs, found.charge) == (expected.legs, expected.charge)
    assert_close(found, judged(tensors, labels, conj))


@pytest.mark.parametrize("sides", [(4, 4), (2, 2, 3)])
def test_fermions_keep_their_signs_through_cuts(sides):
    tensors, labels = lattice(ELECTRONS, sides, complex, (0, 1, -1))
    found, info = tnad.approximate(tensors, labels, 100, 1e-14, return_info=True, optimize="greedy")
    assert info.bond > 3
    expected = tnad.ncon(tensors, labels).data
    assert abs(expected).max() > 1
    assert_close(found.data, expected)


@pytest.mark.slow_on_jax
def test_bosons_are_cut_as_their_dense_arrays_are(backend):
    tensors, labels = lattice(U1, (6, 6))
    found, info = tnad.approximate(tensors, labels, 6, return_info=True)
    dense = [tnad.to_numpy(x) for x in tensors]
    expected, expected_info = tnad.approximate(dense, labels, 6, return_info=True, backend="numpy")
    assert info.bond == 6
    assert info.discarded_weight == pytest.approx(expected_info.discarded_weight)
    assert info.discarded_weight > 1e-6
    assert_close(found, expected, 1e-9)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(("symmetry", "dtype"), [(U1, float), (ELECTRONS, complex)])
@pytest.mark.slow_on_torch
def test_derivatives_equal_differences(backend, symmetry, dtype):
    tensors, labels = lattice(symmetry, (6, 6), dtype, (0, 1, -1))
    scale = float(abs(tnad.ncon(tensors, labels, backend="numpy").data).max())

    def f(first, inner):
        given = [first, *tensors[1:6], inner, *tensors[7:]]
        found, info = tnad.approximate(given, labels, 4, return_info=True)
        assert info.discarded_weight > 1e-6
        return weighed(found / scale)

    tnad.check_grads(f, [tensors[0], tensors[6]], modes=("rev", "fwd"))


@pytest.mark.slow
def test_second_derivatives_equal_differences():
    tensors, labels = lattice(ELECTRONS, (6, 6), sectors=(0, 1, -1))
    scale = float(abs(tnad.ncon(tensors, labels).data).max())

    def f(x):
        return weighed(tnad.approximate([x, *tensors[1:]], labels, 4) / scale)

    tnad.check_grads(f, [tensors[0]], order=2, modes=("rev",))


def test_entries_of_a_wide_range():
    leg = Leg(U1, [0, 1])
    halves = [from_dense(np.diag(x), [leg, leg.conj()]) for x in ([1, 1e-120], [1e-120, 1])]
    ring = [[1 + i, 1 + (i + 1) % 4] for i in range(4)]
    found = tnad.approximate([x for x in halves for _ in range(2)], ring, 4, strip_exponent=True)
    assert np.log10(found[0]) + found[1] == pytest.approx(np.log10(2) - 240, abs=1e-9)


def test_legs_that_do_not_match_are_named():
    leg, other = Leg(U1, {0: 2, 1: 1}), Leg(U1, {0: 1, 1: 2})
    tensors = [random([leg, leg.conj()], seed=0), random([other, leg.conj()], seed=1)]
    with pytest.raises(tnad.NetworkError, match=r"label 7 .* charge 0 has size 2"):
        tnad.approximate(tensors, [[5, 7], [7, 5]], 2)
    with pytest.raises(TypeError, match="tensor 1 is a dense array"):
        tnad.approximate([tensors[0], np.eye(3)], [[5, 7], [7, 5]], 2)
