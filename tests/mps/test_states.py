"""Making, changing, evolving, measuring and saving states."""

from functools import reduce

import numpy as np
import pytest
from checks import assert_close, framework_gradient
from mps_cases import (
    SITES,
    embedded,
    heisenberg,
    hubbard,
    lattice,
    matrix_of,
    mean,
    random_matrix,
    vectors_of,
)
from scipy.linalg import expm

import tnad
import tnad.numpy as tnp
from tnad import mps

CHARGES = {"dense spin": None, "spin, SU2": 2, "electron, Sz": (3, 1), "electron, SU2": (3, 1)}


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("kind", CHARGES)
def test_measurements(backend, kind):
    sites, rng = [SITES[kind]] * 4, np.random.default_rng(0)
    state, other = (mps.random_state(sites, CHARGES[kind], seed) for seed in (0, 1))
    gate, matrix = random_matrix(sites[0], 2, rng), random_matrix(sites[0], 2, rng)
    vectors = embedded(sites, gate, (3, 1)) @ vectors_of(state)
    state = mps.apply(state, gate, (3, 1))
    assert_close(vectors_of(state), vectors)
    assert_close(mps.overlap(state, other), np.vdot(vectors, vectors_of(other)))
    one_way = [sites[0].product("up+", "up-")] if kind == "electron, Sz" else []
    for x in (matrix, sites[0].exchange, *one_way):
        pairs = [
            [i != j and mean(embedded(sites, x, (i, j)), vectors) for j in range(4)]
            for i in range(4)
        ]
        assert_close(mps.correlations(state, x), pairs)
    cuts = [vectors.reshape(state.tensors[0].shape[1] ** i, -1) for i in (1, 2, 3)]
    weights = [np.linalg.svdvals(x / np.linalg.norm(x)) ** 2 + 1e-300 for x in cuts]
    assert_close(mps.entropies(state), [-p @ np.log(p) for p in weights])


@pytest.mark.parametrize("conserve", ["N", "parity"])
def test_fermions_are_created_and_removed_with_their_signs(conserve):
    site = mps.fermion(conserve)
    sites, string = [site] * 4, np.diag([1, -1])
    state = start = mps.product_state(sites, [1, [0, 3, 4, 0], 0])
    vector = np.kron(np.kron([0, 1], [0, 0.6, 0.8, 0]), [1, 0])[:, None]
    assert_close(vectors_of(state), vector)
    for name, i in [("+", 3), ("-", 1), ("+", 2)]:
        state = mps.apply(state, site.product(name), (i,))
        vector = reduce(np.kron, [string] * i + [site.product(name), np.eye(2 ** (3 - i))]) @ vector
        assert_close(vectors_of(state), vector)
    odd = site.product("+", "-", "-")
    assert_close(
        vectors_of(mps.apply(state, odd, (1, 3, 0))), embedded(sites, odd, (1, 3, 0)) @ vector
    )
    assert mps.overlap(start, state) == 0


@pytest.mark.slow_on_jax
def test_one_site_is_measured_everywhere_and_samples_follow_the_weights(backend):
    site = mps.electron()
    state = mps.random_state([site] * 3, (3, 1), seed=0)
    vector = vectors_of(state)[:, 0]
    expected = [mean(embedded([site] * 3, site.double, (i,)), vector) for i in range(3)]
    assert_close(mps.expectation(state, site.double), expected)
    drawn = mps.sample(state, 20_000, seed=0) @ [16, 4, 1]
    assert_close(np.bincount(drawn, minlength=64) / len(drawn), vector**2, 0.01)
    assert mps.sample(state, seed=0).shape == (3,)


@pytest.mark.slow_on_jax
def test_a_differentiated_matrix_keeps_the_slopes_of_its_zeros(backend):
    site = mps.spin()
    state, xy = mps.random_state([site] * 3, seed=0), site.product("x", "z")

    def measured(x):
        matrix = tnp.asarray(site.product("z", "z")) + x * tnp.asarray(xy)
        return mps.correlations(state, matrix)[2, 0] + mps.overlap(
            state, mps.apply(state, matrix, (2, 0))
        )

    assert_close(
        tnad.grad(measured)(0.0),
        2 * mean(embedded([site] * 3, xy, (2, 0)), vectors_of(state)),
        1e-7,
    )


def test_a_charge_far_from_even_filling_is_reached():
    sites = [mps.boson(3)] * 20 + [
        mps.Site(tnad.symmetric.Leg(mps.boson(1).leg.symmetry, [0]))
    ] * 60
    assert (mps.sample(mps.random_state(sites, 60, seed=0))[:20] == 3).all()


@pytest.mark.parametrize("conserve", ["Sz", "SU2"])
def test_cooling_keeps_the_norm_and_the_signs(conserve):
    site = mps.electron(conserve)
    sites, hamiltonian = hubbard(site, [(0, 1), (1, 3), (0, 2), (2, 3)])
    terms = [(-1, site.hopping, x) for x in [(0, 1), (1, 3), (0, 2), (2, 3)]]
    matrix = matrix_of(sites, terms + [(4, site.double, (i,)) for i in range(4)])
    start = mps.random_state(sites, (3, 1), seed=0)
    cooled = mps.evolve(hamiltonian, start, -0.5j, 1, 64)
    assert_close(vectors_of(cooled), expm(-0.5 * matrix) @ vectors_of(start))
    assert cooled.tensors[0].dtype == float


@pytest.mark.parametrize("steps", [1, 20])
def test_a_norm_beyond_the_range_of_floats(steps):
    sites, hamiltonian = heisenberg(mps.spin(), lattice(2, 1))
    cooled = mps.evolve(hamiltonian, mps.product_state(sites, [0, 1]), -2000j, steps, 2)
    assert_close(mps.expectation(cooled, hamiltonian), -0.75)
    assert_close(cooled.log_norm, 1500 - np.log(2) / 2)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_a_particle_hops_over_sites_in_a_long_chain(backend):
    """Bonds of 3 states are too small for complete bases, and no term joins two neighbours."""
    site, length = mps.fermion(), 8
    hops = np.diag(np.linspace(1, 2, length - 3), 3) + np.diag([0.7], 7)
    terms = [(c, site.hopping, pair) for pair, c in np.ndenumerate(hops) if c]
    start = mps.product_state([site] * length, np.eye(length, dtype=int)[4])
    state = mps.evolve(mps.hamiltonian([site] * length, terms), start, 1.0, 2, 3)
    assert_close(
        mps.expectation(state, site.number), abs(expm(-1j * (hops + hops.T))[4]) ** 2, 3e-4
    )
    assert max(state.bonds) <= 3


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_a_truncated_evolution_has_all_its_derivatives(backend):
    """The coefficients of a term and of its adjoint are separate arguments."""
    site = mps.spin()
    sites, flip = [site] * 4, site.product("+", "z")

    def measured(c, conjugate, time, angle):
        terms = [(1.0, site.exchange, (i, i + 1)) for i in range(3)]
        terms += [(c, flip, (3, 0)), (conjugate, flip.T, (3, 0))]
        start = mps.product_state(sites, [0, 1, tnp.asarray([1.0, angle]), 1])
        return mps.expectation(
            mps.evolve(mps.hamiltonian(sites, terms), start, time, 1, 3), site.z
        )[1]

    point, direction = np.array([0.0, 0.0, 0.5, 0.3]), np.array([1.0, 1.0, 0.4, -0.6])
    gradient = tnad.to_numpy(tnad.grad(lambda x: measured(*x))(point))
    up, down = (measured(*(point + x * direction)) for x in (1e-4, -1e-4))
    assert_close(gradient @ direction, (up - down) / 2e-4, 1e-6)


@pytest.mark.slow_on_jax
def test_containers_are_saved_and_transformed(backend, tmp_path):
    sites, hamiltonian = hubbard(mps.electron("SU2"), lattice(2, 1))
    state = mps.evolve(hamiltonian, mps.random_state(sites, (2, 0), seed=0), -0.1j, 1, 4)
    tnad.save(tmp_path / "run.npz", (state, hamiltonian))
    loaded = tnad.load(tmp_path / "run.npz")
    assert loaded[0].tensors == state.tensors and loaded[1] == hamiltonian
    assert_close(tnad.jit(mps.expectation)(*loaded), mps.expectation(state, hamiltonian))
    gradient = tnad.grad(lambda x: mps.overlap(x, x))(state)
    assert_close(gradient.log_norm, 2 * mps.overlap(state, state))


@pytest.mark.slow
@pytest.mark.parametrize("at", [0.0, 1e-6])
def test_a_term_that_entangles_a_product_state_has_its_slope(at, monkeypatch):
    monkeypatch.setattr("tnad.mps._tdvp.SMALL", 2)
    site = mps.spin()
    sites, xx = [site] * 8, site.product("x", "x")
    terms = [(-1.0, site.exchange, (i, i + 1)) for i in range(7)]
    terms += [(1.0, site.z, (i,)) for i in range(8)]

    def measured(c):
        hamiltonian = mps.hamiltonian(sites, [*terms, (c, xx, (3, 4))])
        later = mps.evolve(hamiltonian, mps.product_state(sites, [0] * 8), 2.0, 2, 64)
        return mps.expectation(later, xx, (2, 5))

    def exact(c):
        later = expm(-2j * matrix_of(sites, [*terms, (c, xx, (3, 4))]))[:, 0]
        return np.vdot(later, embedded(sites, xx, (2, 5)) @ later).real

    assert abs(tnad.grad(measured)(at) - (exact(1e-4) - exact(-1e-4)) / 2e-4) < 3e-4


def entangled_by(way, x):
    """2⟨SˣSˣ⟩ on the middle of four spins, in ↑↑↑↑ + x ↑↓↓↑ + O(x²). Its slope at 0 is 1."""
    site, up = mps.spin(), np.eye(4)[0]
    sites, flip = [site] * 4, np.real(-4j * site.product("y", "x"))
    if way == "product_state":
        state = mps.product_state(sites, [0, tnp.asarray(up) + x * tnp.asarray(flip @ up), 0])
    elif way == "apply":
        gate = tnp.eye(4) + x * tnp.asarray(flip)
        state = mps.apply(mps.product_state(sites, [0] * 4), gate, (1, 2))
    else:
        hamiltonian = mps.hamiltonian(sites, [(x, 1j * flip, (1, 2))])
        state = mps.evolve(hamiltonian, mps.product_state(sites, [0] * 4), 1.0, 1, 2)
    return 2 * tnp.real(mps.expectation(state, site.product("x", "x"), (1, 2)))


@pytest.mark.slow_on_torch
@pytest.mark.parametrize("way", ["product_state", "apply", "evolve"])
def test_the_slope_of_a_dropped_zero_is_found_or_refused(backend, way):
    assert_close(tnad.grad(lambda x: entangled_by(way, x))(0.0), 1.0, 1e-6)
    with pytest.raises(tnad.DerivativeError, match="framework's own transform"):
        framework_gradient(backend, lambda x: entangled_by(way, x), np.array(0.0))


@pytest.mark.slow
@pytest.mark.parametrize(("length", "link", "time"), [(16, 0.0, 0.5), (24, 1.0, 1.6)])
def test_slopes_on_chains_that_are_cut(length, link, time):
    site, middle = mps.spin(0.5, "Sz"), (length // 2 - 1, length // 2)

    def measured(c):
        terms = [(c if x == middle else 1.0, site.exchange, x) for x in lattice(length, 1)]
        neel = mps.product_state([site] * length, [0, 1] * (length // 2))
        later = mps.evolve(mps.hamiltonian([site] * length, terms), neel, time, 4, 32)
        return tnp.imag(mps.expectation(later, site.product("+", "-"), middle))

    expected = (measured(link + 1e-3) - measured(link - 1e-3)) / 2e-3
    assert_close(tnad.grad(measured)(link), expected, 1e-5)


def test_a_long_imaginary_step_keeps_the_norm_through_the_backward_steps(monkeypatch):
    monkeypatch.setattr("tnad.mps._tdvp.SMALL", 1)
    sites, hamiltonian = heisenberg(site := mps.spin(), lattice(6, 1))
    levels, vectors = np.linalg.eigh(
        matrix_of(sites, [(1, site.exchange, x) for x in lattice(6, 1)])
    )
    start = mps.random_state(sites, seed=0)
    cooled = mps.evolve(hamiltonian, start, -200j, 1, 8)
    expected = np.log(abs(vectors[:, 0] @ vectors_of(start)).item()) - 200 * levels[0]
    assert abs(cooled.log_norm - expected) < 0.1
