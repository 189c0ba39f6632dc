"""Decompositions, solvers and `approximate` with SU(2), against the dense arrays."""

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from su2_cases import BOSONS, ELECTRONS, FERMIONS, SPINS, abelian, random_leg, random_tensor

import tnad
import tnad.numpy as tnp
from tnad import linalg
from tnad.symmetric import Leg, Symmetry, from_blocks, from_dense, from_operator, random

symmetries, dtypes = st.sampled_from(BOSONS + FERMIONS), st.sampled_from([float, complex])
generators = st.integers(0, 1 << 30).map(np.random.default_rng)
BOND = Leg(SPINS, {0: 3, 1: 2, 2: 2, 3: 1})
HALF = Leg(SPINS, [1])
EXCHANGE = np.eye(4)[[0, 2, 1, 3]] / 2 - np.eye(4) / 4


def falling(values):
    return -np.sort(-tnad.to_numpy(values).real)


def hermitian(leg, dtype=complex, seed=0):
    a = random([leg, leg.conj()], None, dtype, seed)
    return a @ from_dense(tnp.conj(a.to_dense()).T, a.legs)


@pytest.mark.slow_on_jax
@settings(max_examples=15)
@given(generators, symmetries, dtypes, st.integers(1, 20))
def test_split(backend, rng, symmetry, dtype, max_rank):
    x = random_tensor(rng, [random_leg(rng, symmetry) for _ in range(4)], dtype)
    if not len(x.data):
        return
    rows = sorted(rng.permutation(4)[: rng.integers(1, 4)].tolist())
    u, s, vh, info = linalg.split(x, rows, max_rank, absorb=None, return_info=True)
    every = tnad.to_numpy(linalg.split(abelian(x), rows, return_info=True)[-1].values)
    every, rank = np.pad(every, (0, 1)), s.shape[0]
    assert_close(np.trim_zeros(tnad.to_numpy(info.values)), every[: len(info.values)])
    assert_close(falling(tnp.diagonal(s)), every[:rank])
    assert_close(info.discarded_weight, (every[rank:] ** 2).sum() / (every**2).sum())
    assert info.rank == rank
    assert rank <= max_rank or len(s.legs[0].charges) == 1
    assert rank + np.isclose(every, every[rank]).sum() > max_rank or every[rank] < 1e-12

    kept = tnp.tensordot(tnp.tensordot(u, s, 1), vh, 1)
    whole = x.transpose([*rows, *(i for i in range(4) if i not in rows)])
    assert_close(tnp.linalg.norm(whole - kept), np.linalg.norm(every[rank:]))


def test_a_cut_stops_at_the_first_multiplet_that_does_not_fit():
    leg, values = Leg(SPINS, {0: 2, 2: 1}), [1.0, 0.1, 0.5, 0.5, 0.5]
    a = from_dense(np.diag(values), [leg, leg.conj()])
    for method in ("dense", "auto", "iterative"):
        ranks = [linalg.truncated_svd(a, n, method=method)[1].shape[0] for n in range(1, 7)]
        assert ranks == [1, 1, 1, 4, 5, 5]
    shares = 0.005, 0.006, 0.43, 0.44  # of 1.76, the last two multiplets have 0.01 and 0.75
    assert [linalg.truncated_svd(a, max_discarded=x)[1].shape[0] for x in shares] == [5, 4, 4, 1]
    assert linalg.truncated_svd(a, cutoff=0.4)[1].shape[0] == 4
    assert linalg.truncated_svd(a, Leg(SPINS, {2: 1}))[1].shape[0] == 3
    triplets = random([Leg(SPINS, {2: 3})] * 2, seed=0)
    assert [linalg.truncated_svd(triplets, n)[1].shape[0] for n in (1, 5, 6)] == [3, 3, 6]


@pytest.mark.parametrize("leg", [BOND, BOND.conj()])
@pytest.mark.slow_on_jax
def test_whole_decompositions(backend, leg):
    a, h = random([leg, Leg(SPINS, {1: 3, 2: 1, 0: 1})], None, complex, seed=1), hermitian(leg)
    dense, of_h = tnad.to_numpy(a), tnad.to_numpy(h)
    u, s, vh = map(tnad.to_numpy, linalg.svd(a))
    assert_close(u * s @ vh, dense)
    assert_close(u.conj().T @ u, np.eye(len(s)))
    assert_close(falling(linalg.svdvals(a)), np.linalg.svd(dense)[1][: len(s)])
    w, v = map(tnad.to_numpy, linalg.eigh(h))
    assert_close(v * w @ v.conj().T, of_h)
    for factors in (linalg.qr(a), linalg.qr(a, mode="complete"), linalg.polar(a)):
        assert_close(factors[0] @ factors[1], dense)
    assert_close(linalg.expm(h * -0.1), scipy.linalg.expm(of_h * -0.1))
    assert_close((root := linalg.matrix_power(h, 0.5)) @ root, of_h)
    assert_close(linalg.solve(h, a), np.linalg.solve(of_h, dense), 1e-9)
    w, v = linalg.truncated_eigh(h, 6)
    assert_close(falling(tnp.diagonal(w)), falling(np.linalg.eigvalsh(of_h))[: w.shape[0]])


def test_projectors_and_like():
    left, right = (random([BOND, BOND.conj()], None, complex, seed=i) for i in range(2))
    p, q = linalg.projectors(left, right, 9)
    u, s, vh = np.linalg.svd((left @ right).to_dense())
    k = q.shape[0]
    assert 5 < k <= 9
    assert_close(left @ p @ q @ right, u[:, :k] * s[:k] @ vh[:k])
    assert_close(linalg.projectors(left, right, 9, like=(-p, -q))[0], -p.to_dense())
    assert linalg.projectors(left, right)[1].shape[0] == BOND.dim


@pytest.mark.parametrize("dtype", [float, complex])
def test_fix_gauge(dtype):
    values = linalg.truncated_eigh(hermitian(BOND, float))[0]
    bond, side = values.legs[0], Leg(SPINS, [0, 1, 2])
    old, rng = random([bond, side, side, bond.conj()], None, dtype, 0), np.random.default_rng(0)
    phases = {
        (q, q): (-1 + 0j) ** rng.integers(4, size=n)
        * (1j if dtype is complex else 1) ** rng.integers(4, size=n)
        for q, n in bond.sectors.items()
    }
    blocks = {key: np.diag(x)[..., None] * (key[0][0] + 1) ** 0.5 for key, x in phases.items()}
    turn = from_blocks(
        {key: x if dtype is complex else x.real for key, x in blocks.items()}, values.legs
    )
    new = tnad.ncon([turn, old, turn.conj()], [[-1, 1], [1, -2, -3, 2], [-4, 2]])
    found = linalg.fix_gauge(values, new, old)
    assert_close(found[0], values.to_dense())
    assert_close(found[1], old.to_dense(), 1e-9)


@pytest.mark.slow_on_jax
def test_derivatives_of_a_truncation(backend):
    bond, site = Leg(ELECTRONS, {(0, 0): 2, (1, 1): 2, (2, 2): 1}), Leg(ELECTRONS, [(0, 0), (1, 1)])
    x, y = (random([bond, site, site.conj(), bond.conj()], None, complex, seed=i) for i in range(2))

    def loss(x):
        left, right, info = linalg.split(x, [0, 2], 9, return_info=True)
        kept = tnad.ncon([left, right], [[-1, -3, 1], [1, -2, -4]])
        return tnp.real(tnp.vdot(y, kept)) + info.discarded_weight + tnp.sum(info.values**3)

    tnad.check_grads(loss, (x,))


def chain_of(count):
    gate = from_operator(EXCHANGE, [HALF, HALF])

    def apply(psi, strength=1.0):
        open_labels, total = [-i - 1 for i in range(psi.ndim)], 0
        for i in range(count - 1):
            labels = [*open_labels[:i], 1, 2, *open_labels[i + 2 :]]
            term = tnad.ncon([gate, psi], [[-i - 1, -i - 2, 1, 2], labels])
            total += term * strength if i % 2 else term
        return total

    return apply


@pytest.mark.parametrize(("spin", "energy"), [(0, -4.258035207283), (4, -2.951230033215)])
def test_eigs_by_total_spin(spin, energy):
    start = random([HALF] * 10 + [Leg(SPINS, [spin], dual=True)], seed=0)
    assert_close(linalg.eigs(chain_of(10), start, which="smallest", hermitian=True)[0][0], energy)


def test_approximate():
    leg = Leg(SPINS, [0, 1])
    labels = [
        [1 + 4 * i + j, 1 + 4 * i + (j + 1) % 4, 17 + 4 * i + j, 17 + 4 * ((i + 1) % 4) + j]
        for i, j in np.ndindex(4, 4)
    ]
    legs = [leg, leg.conj(), leg, leg.conj()]
    one = from_dense(np.eye(81)[0].reshape([3] * 4), legs)
    tensors = [one + 0.15 * random(legs, seed=i) for i in range(16)]
    exact = tnad.ncon(tensors, labels)
    errors = []
    for bond in (5, 81):
        found, info = tnad.approximate(tensors, labels, bond, optimize="greedy", return_info=True)
        errors.append(abs(found / exact - 1))
        assert info.bond <= bond
    assert errors[1] < 1e-11 < errors[0] < 1e-2

    def loss(x):
        return tnad.approximate([x, *tensors[1:]], labels, 9, optimize="greedy")

    tnad.check_grads(loss, (tensors[0],), order=1)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("leg", [Leg(SPINS, {0: 2, 2: 1}), Leg(Symmetry(0), [0, 0, 2, 0, -2])])
@pytest.mark.slow_on_torch
def test_zeros_of_different_sectors_compete_for_the_bond(backend, leg):
    def diagonal(*values):
        return from_operator(np.diag(np.array(values, float)), [leg])

    def second_entry(x, which, rate):
        a = diagonal(1, 0, 0, 0, 0) + x * diagonal(0, 1, rate, rate, rate)
        w, v = linalg.truncated_eigh(a, 2, which=which)
        return tnp.vdot(diagonal(0, 1, 0, 0, 0), v @ w @ v.conj().T)

    slopes = [tnad.grad(second_entry)(0.0, "magnitude", rate) for rate in (0.5, 0)]
    assert_close(slopes, np.ones(2), 1e-7)
    if leg.symmetry == SPINS:  # the triplet comes first, and does not fit
        assert_close(tnad.grad(second_entry)(0.0, "magnitude", 2), 0.0, 1e-7)
    with pytest.raises(tnad.DerivativeError):
        tnad.grad(second_entry)(0.0, "largest", 2)


def test_funm_sees_all_eigenvalues_at_once(backend):
    h = hermitian(Leg(SPINS, {0: 2, 2: 1}))
    weights = scipy.linalg.expm(-tnad.to_numpy(h))

    def thermal(h):
        return linalg.funm(h, lambda w: tnp.exp(-w) / tnp.sum(tnp.exp(-w)))

    assert_close(thermal(h), weights / np.trace(weights))
    with pytest.raises(tnad.DerivativeError, match="each eigenvalue alone"):
        tnad.grad(lambda x: tnp.linalg.norm(thermal(h * x)))(1.0)
