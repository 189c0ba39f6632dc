"""`beliefs` on symmetric and fermionic tensors."""

import numpy as np
import pytest
from belief_cases import density_matrix, ring_edges, tree_edges, with_open_legs
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from lattices import labels_of
from su2_cases import ELECTRONS, SPINS, abelian

import tnad
import tnad.numpy as tnp
from tnad.symmetric import Leg, Symmetry, from_operator, random, twist

PARITY = Leg(Symmetry(2, parity=0), {0: 2, 1: 1})
FERMIONS = Leg(Symmetry(0, parity=0), {-1: 1, 0: 2, 1: 1})


def network(labels, leg, rng, dtype=float, charged=True):
    """With legs in random directions and orders, and tensors of random parity."""
    labels, waiting, tensors = [rng.permutation(row).tolist() for row in labels], {}, []
    for row in labels:
        legs = []
        for x in row:
            legs.append(waiting.pop(x, None) or (leg if rng.random() < 0.5 else leg.conj()))
            waiting[x] = legs[-1].conj()
        tensors.append(random(legs, int(rng.integers(2)) if charged else None, dtype, seed=rng))
    return tensors, labels


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([float, complex]))
def test_a_closed_tree_of_fermions_is_exact(seed, dtype):
    rng = np.random.default_rng(seed)
    tensors, labels = network(labels_of(tree_edges(6, rng)), PARITY, rng, dtype)
    found, exact = tnad.beliefs(tensors, labels), tnad.ncon(tensors, labels)
    assert found.value() == pytest.approx(exact, rel=1e-10)
    if exact:
        dense = tnad.ncon([x.to_dense() for x in tensors], labels, forder=[3], hyper=True)
        assert_close(found.marginal(3), dense / dense.sum(), 1e-9)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([PARITY, FERMIONS]))
def test_the_norm_of_a_tree_of_fermions_is_exact(seed, leg):
    rng = np.random.default_rng(seed)
    tensors, labels = network(with_open_legs(edges := tree_edges(4, rng)), leg, rng, complex)
    found, state = tnad.beliefs(tensors, labels, norm=True), tnad.ncon(tensors, labels)
    assert found.value() == pytest.approx(tnp.linalg.norm(state) ** 2, rel=1e-10)
    for message in found.messages.values():
        assert np.linalg.eigvalsh(message.to_dense()).min() > -1e-12
    for sites in ([1], list(edges[-1]), list(edges[0][::-1])):
        moved = state.transpose(sites + [i for i in range(4) if i not in sites])
        expected = from_operator(density_matrix(moved, range(len(sites))), moved.legs[: len(sites)])
        assert_close(found.marginal([-1 - i for i in sites]), expected, 1e-9)


def test_a_warm_start_follows_tiny_entries():
    leg = Leg(Symmetry(2), {0: 1, 1: 1})

    def chain(e):
        ends = [from_operator(np.diag(x), [leg]) for x in ([1, e], [e, 1])]
        middle = from_operator(np.eye(2), [leg])
        return [ends[0], middle, middle, ends[1]], [[-1, 1], [1, 2], [2, 3], [3, -2]]

    old = tnad.beliefs(*chain(1e-6), norm=True).messages
    assert tnad.beliefs(*chain(1e-7), norm=True, messages=old).value() * 1e14 == pytest.approx(2)


def test_a_density_matrix_gives_expectation_values():
    rng = np.random.default_rng(3)
    tensors, labels = network(with_open_legs([(0, 1), (1, 2)]), FERMIONS, rng, complex)
    state, rho = (
        tnad.ncon(tensors, labels),
        tnad.beliefs(tensors, labels, norm=True).marginal(-1, -2),
    )
    operator = random(rho.legs, dtype=complex, seed=0)
    applied = tnad.ncon([operator, state], [[-1, -2, 1, 2], [1, 2, -3]])
    found = tnad.ncon([operator, twist(rho, [0, 1])], [[1, 2, 3, 4], [3, 4, 1, 2]])
    assert found == pytest.approx(tnp.vdot(state, applied) / tnp.vdot(state, state))


@pytest.mark.slow_on_jax
def test_a_ring_of_fermions_is_exact_with_its_cluster(backend):
    tensors, labels = network(with_open_legs(ring_edges(3)), PARITY, np.random.default_rng(2))
    found = tnad.beliefs(tensors, labels, norm=True)
    assert_close(found.value(3), tnp.linalg.norm(tnad.ncon(tensors, labels)) ** 2, 1e-9)
    assert tnad.beliefs(tensors, labels, norm=True, messages=found.messages).info.steps == 1


def test_bosons_have_the_beliefs_of_their_dense_tensors():
    leg, edges = Leg(Symmetry(2), {0: 2, 1: 1}), [*ring_edges(4), (0, 2)]
    tensors, labels = network(with_open_legs(edges), leg, np.random.default_rng(0))
    found, dense = (
        tnad.beliefs(x, labels, norm=True) for x in (tensors, map(tnad.to_numpy, tensors))
    )
    assert found.value(4) == pytest.approx(dense.value(4), rel=1e-8)
    assert_close(found.marginal(-1, -2), dense.marginal(-1, -2), 1e-8)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_derivatives_of_fermions(backend):
    rng = np.random.default_rng(2)
    (first, *others), labels = network(with_open_legs(ring_edges(3)), PARITY, rng, complex)

    def loss(x):
        found = tnad.beliefs([x, *others], labels, norm=True)
        return tnp.log(found.value()) + tnp.linalg.norm(found.marginal(-2))

    direction = random(first.legs, first.charge, complex, seed=1)
    slope = (loss(first + 1e-4 * direction) - loss(first - 1e-4 * direction)) / 2e-4
    assert_close(tnp.real(tnp.vdot(tnad.grad(loss)(first), direction)), slope, 1e-5)


@pytest.mark.parametrize("symmetry", [SPINS, ELECTRONS])
def test_su2_has_the_beliefs_of_its_abelian_subgroup(symmetry):
    charges = [0, 1, 0] if symmetry is SPINS else [(0, 0), (1, 1), (-1, 1), (0, 0)]
    leg, rng = Leg(symmetry, charges), np.random.default_rng(0)
    tensors, labels = network(with_open_legs(ring_edges(3)), leg, rng, charged=False)
    found, plain = (tnad.beliefs(x, labels, norm=True) for x in (tensors, map(abelian, tensors)))
    assert found.value() == pytest.approx(plain.value(), rel=1e-8)
    assert found.value(3) == pytest.approx(tnp.linalg.norm(tnad.ncon(tensors, labels)) ** 2)
    assert_close(found.marginal(-1, -2), plain.marginal(-1, -2), 1e-8)

    tensors, labels = network(labels_of([(0, 1), (1, 2), (1, 3)]), leg, rng, charged=False)
    found, plain = (tnad.beliefs(x, labels) for x in (tensors, map(abelian, tensors)))
    assert_close(found.marginal(1, 2), plain.marginal(1, 2))


def test_a_trace_and_a_scalar_may_join_a_ket():
    labels = [[1, 2, 2, -1], [1, -2], [3, 3]]
    tensors, labels = network(labels, PARITY, np.random.default_rng(1), charged=False)
    whole = [*tensors, 2.0], [*labels, []]
    expected = tnp.linalg.norm(tnad.ncon(*whole)) ** 2
    assert tnad.beliefs(*whole, norm=True).value() == pytest.approx(expected)


def test_a_plain_loop_is_refused():
    ring = network(labels_of(ring_edges(3)), PARITY, np.random.default_rng(0))
    with pytest.raises(tnad.NetworkError, match=r"needs norm=True.*only one charge"):
        tnad.beliefs(*ring)
