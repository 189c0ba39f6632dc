"""Sites, Hamiltonians from terms, and what they refuse."""

import numpy as np
import pytest
from checks import assert_close
from mps_cases import embedded, heisenberg, hubbard, lattice, matrix_of, mean, vectors_of

import tnad
import tnad.numpy as tnp
from tnad import mps
from tnad.symmetric import Leg, Symmetry

SPIN, ELECTRON = mps.spin(0.5, "Sz"), mps.electron()


@pytest.mark.parametrize("s", [0.5, 1, 2.5])
def test_spins_have_their_algebra(s):
    site = mps.spin(s)
    assert_close(site.x @ site.y - site.y @ site.x, 1j * site.z)
    assert_close(np.diagonal(site.z), np.arange(s, -s - 1, -1))
    assert_close(site.exchange, sum(site.product(x, x) for x in "xyz"))


def test_products_have_the_signs_of_jordan_and_wigner():
    string, lower = np.diag([1, -1]), np.eye(2, k=1)
    up, down = np.kron(np.eye(2), lower), np.kron(lower, string)  # ↑ is the first mode
    parity, one = np.kron(string, string), np.eye(4)
    first, second = np.kron(down.T, one), np.kron(parity, up)
    assert_close(ELECTRON.product("down+", "up-"), first @ second)
    assert_close(ELECTRON.product("up+", "1", "up-"), np.kron(np.kron(up.T @ parity, parity), up))
    assert_close(ELECTRON.double, up.T @ up @ down.T @ down)


def test_a_site_of_the_users_own():
    """A t–J site has no double occupancy. With one hole on two sites the energy is −t."""
    leg = Leg(Symmetry([0, "SU2"], parity=0), [(0, 0), (1, 1)])
    site = mps.Site(leg, up=np.diag([1, 0], 1), down=np.diag([1], 2))
    site = mps.Site(leg, **site.operators, up_t=site.up.T, down_t=site.down.T)
    hop = site.product("up_t", "up") + site.product("down_t", "down")
    hamiltonian = mps.hamiltonian([site] * 2, [(-1, hop, (0, 1)), (-1, hop, (1, 0))])
    assert_close(mps.dmrg(hamiltonian, mps.random_state([site] * 2, (1, 1), seed=0), 4)[0], -1.0)


@pytest.mark.parametrize("conserve", ["Sz", "SU2"])
def test_terms_share_channels(conserve):
    spin, cylinder = mps.spin(0.5, conserve), lattice(3, 4, True)
    assert max(heisenberg(spin, lattice(6, 1))[1].bonds) == 5
    assert max(heisenberg(spin, cylinder)[1].bonds) == 14
    assert max(hubbard(mps.electron(conserve), cylinder)[1].bonds) == 18


def test_channels_are_shared_however_the_terms_are_written():
    matrices = [
        SPIN.exchange,
        SPIN.product("z", "z"),
        SPIN.product("+", "-"),
        SPIN.product("-", "+"),
    ]
    terms = [(1.0, x, (i + 1, i)) for i in range(5) for x in matrices]
    assert max(mps.hamiltonian([SPIN] * 6, terms).bonds) == 5


def test_unlike_sites_and_a_sum_that_is_hermitian_only_as_a_whole():
    sites = [mps.spin(1), mps.boson(3, None), mps.spin()]
    terms = [(1j, np.kron(sites[0].z, np.eye(2)), (0, 2)), (-1j, sites[0].z, (0,))]
    terms += [(0.5, np.kron(sites[2].x, sites[1].number), (2, 1))]
    state = mps.random_state(sites, seed=0)
    expected = mean(matrix_of(sites, terms), vectors_of(state))
    assert_close(mps.expectation(state, mps.hamiltonian(sites, terms)), expected)


@pytest.mark.slow_on_jax
def test_zero_coefficients_keep_their_slopes_under_jit(backend):
    sites = [mps.fermion()] * 3
    state, hop = mps.random_state(sites, 2, seed=0), sites[0].product("+", "-")

    def energy(c):
        terms = [(c, hop, (2, 0)), (tnp.conj(c), hop, (0, 2))]
        return mps.expectation(state, mps.hamiltonian(sites, terms))

    expected = 2 * mean(embedded(sites, hop, (2, 0)), vectors_of(state))
    assert_close(tnad.grad(energy)(0j), expected)
    assert_close(tnad.jit(energy)(0.5), expected / 2)


@pytest.mark.slow_on_jax
def test_a_derivative_by_a_terms_matrix_raises(backend):
    def energy(h):
        hamiltonian = mps.hamiltonian([SPIN], [(1.0, h * tnp.asarray(SPIN.z), (0,))])
        return mps.expectation(mps.product_state([SPIN], [0]), hamiltonian)

    assert_close(energy(3.0), 1.5)
    with pytest.raises(tnad.DerivativeError, match=r"term 0 .* vary its coefficient"):
        tnad.grad(energy)(3.0)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ((1.0, SPIN.z, (4,)), "term 1: position 4 is out of range"),
        ((1.0, SPIN.z, (-1,)), "term 1: position -1 is out of range"),
        ((1.0, SPIN.exchange, (2, 2)), "term 1: position 2 is repeated"),
        ((1.0, SPIN.z, 2), "term 1: positions must be a tuple"),
        ((SPIN.z, (2,)), "term 1: a term is a tuple"),
        ((1.0, SPIN.z, (0, 1)), r"term 1, on sites \(0, 1\): .* 4 × 4 matrix"),
        ((1.0, "z", (0,)), r"term 1, on sites \(0,\): "),
        ((1.0, SPIN.x, (3,)), r"term 1, on sites \(3,\): .*symmetry forbids"),
        ((0.0, SPIN.product("+"), (3,)), r"term 1, on sites \(3,\): .*breaks the symmetry"),
        ((np.nan, SPIN.z, (3,)), "term 1, .*one finite number"),
        ((SPIN.z, SPIN.z, (3,)), "term 1, .*one finite number"),
        ((1.0, SPIN.z * np.nan, (3,)), "term 1, .*not finite"),
        ((1e-4, SPIN.product("+", "-"), (0, 2)), r"not Hermitian: of the terms \[1\]"),
        ((1j, SPIN.z, (3,)), r"not Hermitian: of the terms \[1\]"),
    ],
)
def test_a_bad_term_is_named(term, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mps.hamiltonian([SPIN] * 4, [(1e6, SPIN.exchange, (0, 1)), term])


SINGLETS = mps.product_state([mps.spin(0.5, "SU2")] * 2, [[0, 1, -1, 0]])
UP = mps.product_state([SPIN] * 2, [0, 0])
DIMER = heisenberg(SPIN, [(0, 1)])[1]
REFUSED = {
    "a spin is one of": lambda: mps.spin(0.3),
    "conserve must be 'Sz' or 'SU2'": lambda: mps.electron(None),
    "no operator 'double'": lambda: SPIN.double,
    "'exchange' is not one": lambda: SPIN.product("exchange"),
    "site 1 has the symmetry": lambda: mps.random_state([SPIN, ELECTRON]),
    "at least one term": lambda: mps.hamiltonian([SPIN], []),
    r"cannot reach the charge \(1,\)": lambda: mps.random_state([SPIN] * 4, 1),
    r"cannot reach the charge \(6, 4\)": lambda: mps.random_state(
        [mps.electron("SU2")] * 4, (6, 4)
    ),
    "give the state's charge": lambda: mps.random_state([ELECTRON] * 2),
    "conserve nothing": lambda: mps.random_state([mps.spin()] * 2, 0),
    "site 1: there is no state 2": lambda: mps.product_state([SPIN] * 2, [0, 2]),
    "only 1 of the 2 sites": lambda: mps.product_state([SPIN] * 2, [0]),
    "more than the 2 sites": lambda: mps.product_state([SPIN] * 2, [0, 0, 0]),
    "site 0: a vector of 3 entries": lambda: mps.product_state([SPIN] * 2, [[1, 0, 0]]),
    "site 0: .*symmetry forbids": lambda: mps.product_state([SPIN], [[1, 1]]),
    "site 0: .*not invariant": lambda: mps.product_state([mps.spin(0.5, "SU2")] * 2, [0, 1]),
    r"sites \(0,\): .*not invariant": lambda: mps.expectation(SINGLETS, SPIN.z, (0,)),
    "breaks SU": lambda: mps.sample(SINGLETS),
    "the state is zero": lambda: mps.expectation(mps.apply(UP, SPIN.product("+"), (0,)), DIMER),
    "site 0 is .* in the state, but": lambda: mps.dmrg(DIMER, SINGLETS, 2),
    "Hamiltonian first": lambda: mps.dmrg(UP, DIMER, 2),
    "max_bond must be": lambda: mps.dmrg(DIMER, UP, 0),
    "steps must be": lambda: mps.evolve(DIMER, UP, 1.0, 0.1, 2),
}


@pytest.mark.parametrize("message", REFUSED)
def test_other_refusals(message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        REFUSED[message]()
