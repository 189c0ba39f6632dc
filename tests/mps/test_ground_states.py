"""DMRG: known energies, derivatives, convergence and refusals."""

import numpy as np
import pytest
from checks import assert_close, framework_gradient
from mps_cases import heisenberg, hubbard, lattice

import tnad
import tnad.numpy as tnp
from tnad import mps

SPIN = mps.spin()
# By exact diagonalisation: the lowest energies with the least total spin, one more and two more.
SPINS = {
    "10": (lattice(10, 1), [-4.258035207283, -3.930673589502, -2.951230033215]),
    "9": (lattice(9, 1), [-3.736321706379, -3.005780984544]),
    "12": (lattice(12, 1), [-5.142090632841]),
    "16": (lattice(16, 1), [-6.911737145575]),
    "20": (lattice(20, 1), [-8.682473334399]),
    "cylinder": (lattice(4, 4, True), [-10.264289620979, -9.688510998355, -8.650446748171]),
}
ELECTRONS = {
    "triangle": (lattice(1, 3, True), 4, [2.627718676731, 2.0]),
    "8": (lattice(8, 1), 8, [-4.235806999130, -3.916494198372, -2.972649140220]),
    "12": (lattice(12, 1), 12, [-6.526243384455]),
    "16": (lattice(16, 1), 16, [-8.818767454812]),
    "ladder": (lattice(4, 2), 8, [-5.012503152657, -4.688725869664]),
    "doped ladder": (lattice(4, 2), 7, [-5.972521253224, -5.511111636186]),
}


def all_but_first_slow(cases):
    first, *others = cases
    return [first, *(pytest.param(x, marks=pytest.mark.slow) for x in others)]


@pytest.mark.slow
@pytest.mark.parametrize("conserve", [None, "Sz", "SU2"])
@pytest.mark.parametrize("name", SPINS)
def test_heisenberg_energies(name, conserve):
    bonds, energies = SPINS[name]
    sites, hamiltonian = heisenberg(mps.spin(0.5, conserve), bonds)
    for more, energy in enumerate(energies if conserve else energies[:1]):
        start = mps.random_state(sites, len(sites) % 2 + 2 * more if conserve else None, seed=0)
        assert abs(mps.dmrg(hamiltonian, start, 600)[0] - energy) < 1e-9


@pytest.mark.parametrize("conserve", ["Sz", "SU2"])
@pytest.mark.parametrize("name", all_but_first_slow(ELECTRONS))
def test_hubbard_energies(name, conserve):
    bonds, count, energies = ELECTRONS[name]
    sites, hamiltonian = hubbard(mps.electron(conserve), bonds)
    for more in range(len(energies)):
        start = mps.random_state(sites, (count, count % 2 + 2 * more), seed=0)
        expected = energies[more] if conserve == "SU2" else min(energies[more:])
        assert abs(mps.dmrg(hamiltonian, start, 400)[0] - expected) < 1e-9


def two_spins(field, coupling=1.0):
    """−σᶻσᶻ − field (σˣ + σˣ), whose lowest energy is −√(1 + 4 field²)."""
    terms = [(-4 * coupling, SPIN.product("z", "z"), (0, 1))]
    terms += [(-2 * field, SPIN.x, (i,)) for i in (0, 1)]
    return mps.hamiltonian([SPIN] * 2, terms)


def ground(field, **options):
    return mps.dmrg(two_spins(field), mps.random_state([SPIN] * 2, seed=0), 2, **options)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_the_energy_has_its_slope_in_every_mode(backend):
    (energy, state), slope = tnad.value_and_grad(ground, has_aux=True)(1.0)
    forward = tnad.jvp(lambda x: ground(x)[0], (1.0,), (1.0,))[1]
    own = framework_gradient(backend, lambda x: ground(x)[0], np.array(1.0))
    assert_close(energy, -(5**0.5))
    assert_close([float(x) for x in (slope, forward, own)], [-4 / 5**0.5] * 3, 1e-9)
    assert_close(mps.overlap(state, state), 1.0)


FIELD = mps.hamiltonian([SPIN] * 2, [(1.0, SPIN.z, (0,)), (0.3, SPIN.z, (1,))])
USES = {
    "a measurement": lambda state: mps.expectation(state, SPIN.x, (0,)),
    "an entry": lambda state: state.tensors[1][0, 0, 0],
    "a quench": lambda state: mps.expectation(mps.evolve(two_spins(0.0), state, 1, 1, 2), SPIN.x)[
        0
    ],
    "a constraint": lambda state: mps.dmrg(FIELD, ground(0.1)[1], 2, [state])[0],
}


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_derivative_through_the_state_raises(backend, use):
    with pytest.raises(tnad.DerivativeError, match="none of its state"):
        tnad.grad(lambda x: use(ground(x)[1]))(1.0)
    with pytest.raises(tnad.DerivativeError, match="none of its state"):
        tnad.jvp(lambda x: use(ground(x)[1]), (1.0,), (1.0,))


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_a_second_derivative_raises(backend):
    with pytest.raises(NotImplementedError, match=r"dmrg.*first derivatives only"):
        tnad.grad(tnad.grad(lambda x: ground(x)[0]))(1.0)


@pytest.mark.parametrize("scale", [1e-100, pytest.param(1e100, marks=pytest.mark.slow)])
def test_terms_that_skip_sites_do_not_leave_a_long_chain_stuck(scale):
    sites = [mps.fermion()] * 10
    terms = [(scale * (i not in (1, 8)), sites[0].number, (i,)) for i in range(10)]
    hamiltonian = mps.hamiltonian(sites, [*terms, (scale, sites[0].hopping, (1, 8))])
    start = mps.product_state(sites, np.eye(10, dtype=int)[1])
    assert_close(mps.dmrg(hamiltonian, start, 2)[0] / scale, -1.0)


PARTICLES = {
    "fermion": (mps.fermion(), 1, 1),
    "boson": (mps.boson(2), 1, 1),
    "electron": (mps.electron(), 3, 2),
    "SU2": (mps.electron("SU2"), 3, 2),
}


@pytest.mark.parametrize("kind", all_but_first_slow(PARTICLES))
def test_charge_crosses_a_barrier_and_an_unlike_site(kind):
    site, filled, count = PARTICLES[kind]
    empty = mps.Site(tnad.symmetric.Leg(site.leg.symmetry, site.leg.charges[:1]))
    sites = [site, site, empty, site, site]
    terms = [(c, site.number, (i,)) for i, c in {0: -1, 1: 2, 3: 2, 4: -1.1}.items()]
    start = mps.product_state(sites, [filled, 0, 0, 0, 0])
    assert_close(mps.dmrg(mps.hamiltonian(sites, terms), start, 1)[0], -1.1 * count)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_a_magnet_turns_over(backend):
    terms = [(-4.0, SPIN.product("z", "z"), (i, i + 1)) for i in range(3)]
    hamiltonian = mps.hamiltonian([SPIN] * 4, [*terms, (0.1, SPIN.z, (0,))])
    assert_close(mps.dmrg(hamiltonian, mps.product_state([SPIN] * 4, [0] * 4), 1)[0], -3.05)


@pytest.mark.slow
def test_an_excitation_finds_the_weakest_bond():
    sites, couplings = [SPIN] * 6, [1.2, 1.5, 1.5, 1.0, 1.5]
    terms = [(-4 * c, SPIN.product("z", "z"), (i, i + 1)) for i, c in enumerate(couplings)]
    hamiltonian = mps.hamiltonian(sites, [*terms, *((0.02, SPIN.z, (i,)) for i in range(6))])
    up, down = (mps.product_state(sites, [i] * 6) for i in (0, 1))
    wall = mps.product_state(sites, [0, 1, 1, 1, 1, 1])
    assert_close(mps.dmrg(hamiltonian, wall, 2, [up, down])[0], -4.72)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "disorder", "seed"), [(48, 8, 1), (60, 5, 2)])
def test_localised_fermions_fill_the_lowest_levels(length, disorder, seed):
    site, half = mps.fermion(), length // 2
    potentials = np.random.default_rng(seed).uniform(-disorder, disorder, length)
    terms = [(-1.0, site.hopping, (i, i + 1)) for i in range(length - 1)]
    terms += [(c, site.number, (i,)) for i, c in enumerate(potentials)]
    start = mps.random_state([site] * length, half, seed=0)
    levels = np.linalg.eigvalsh(np.diag(potentials) - np.eye(length, k=-1))
    assert_close(
        mps.dmrg(mps.hamiltonian([site] * length, terms), start, 64)[0], levels[:half].sum()
    )


def test_a_constraint_that_is_no_eigenstate_holds():
    avoided = mps.product_state([SPIN] * 2, [0, 0])
    energy, state = ground(1.0, orthogonal_to=[avoided])
    assert_close(energy, np.linalg.eigvalsh([[1, -(2**0.5)], [-(2**0.5), -1]])[0])
    assert abs(mps.overlap(avoided, state)) < 1e-12


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_single_precision_stays_single(backend):
    def single(x):
        return x._replace(tensors=[tnp.astype(t, "float32") for t in x.tensors])

    start = single(mps.random_state([SPIN] * 2, seed=0))
    energy, state = mps.dmrg(single(two_spins(1.0)), start, 2)
    assert_close(energy, -(5**0.5), 1e-5)
    assert {tnad.to_numpy(x).dtype.name for x in (energy, *state.tensors)} == {"float32"}


@pytest.mark.slow
@pytest.mark.parametrize("conserve", [None, "SU2"])
def test_a_coefficient_of_torch_chooses_the_backend(conserve):
    import torch

    site, c = mps.spin(0.5, conserve), torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    with tnad.config(backend="auto"):
        terms = [(c, site.exchange, (0, 2)), (1j, site.exchange, (1, 3))]
        hamiltonian = mps.hamiltonian([site] * 4, [*terms, (1 - 1j, site.exchange, (3, 1))])
        start = mps.product_state([site] * 4, [[0, 1, -1, 0]] * 2)
        energy, state = mps.dmrg(hamiltonian, start, 4)
        later = mps.evolve(hamiltonian, start, 0.1, 1, 4)
        (energy + mps.expectation(later, hamiltonian)).backward()
        assert_close(mps.correlations(state, site.exchange)[0], [0, 0, -0.75, 0])
    assert_close(c.grad, -0.75)
    assert {type(x.data) for x in state.tensors + later.tensors} == {torch.Tensor}


def test_a_run_reports_each_sweep_and_changes_no_argument(capsys):
    sites, hamiltonian = heisenberg(SPIN, lattice(8, 1))
    start, seen = mps.random_state(sites, seed=0), []
    before = [x.copy() for x in start.tensors]
    energy, state = mps.dmrg(
        hamiltonian, start, 4, callback=lambda *x: seen.append(x), progress=True
    )
    assert "DMRG" in capsys.readouterr().err and max(state.bonds) == 4
    assert_close([x for x, _ in seen], [mps.expectation(x, hamiltonian) for _, x in seen])
    assert_close(energy, seen[-1][0])
    assert all(map(np.array_equal, start.tensors, before))


def test_too_few_sweeps_raise_or_warn():
    with pytest.raises(RuntimeError, match="did not converge"):
        ground(1.0, max_sweeps=1)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert_close(ground(1.0, max_sweeps=1, on_fail="warn")[0], -(5**0.5))


def test_a_sector_with_no_further_state_raises():
    sites, hamiltonian = heisenberg(mps.spin(0.5, "Sz"), lattice(3, 1))
    polarised = mps.product_state(sites, [0, 0, 0])
    with pytest.raises(ValueError, match="orthogonal to state 0"):
        mps.dmrg(hamiltonian, polarised, 4, [polarised])
