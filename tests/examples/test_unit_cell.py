"""CTMRG and iPEPS on a unit cell, with no lattice symmetry."""

import heisenberg_ipeps as c4v
import numpy as np
import pytest
import unit_cell_ipeps as ipeps

import tnad

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def random_state(seed, kind=float, cell=(2, 2)):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *cell, 2, 2, 2, 2, 2))
    return real + 1j * imaginary if kind is complex else real


def converged(state, chi):
    """By `fixed_point`'s defaults."""
    cell, open_sites = state.shape[:2], ipeps.double_layer(state)
    sites = tnad.einsum("nssuldr->nuldr", open_sites)
    environment = tnad.fixed_point(ipeps.step, ipeps.boundary(state, chi), sites, cell)
    return environment, sites, ipeps.bond_densities(*environment[:2], open_sites, cell)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("seed", range(1, 21))
def test_random_states_converge_element_by_element(seed, kind):
    environment, sites, _ = converged(random_state(seed, kind), 16)
    for new, old in zip(ipeps.step(environment, sites, (2, 2))[:2], environment, strict=False):
        np.testing.assert_allclose(new, old, atol=1e-9)


def test_the_aklt_state_converges_and_keeps_its_symmetry():
    # Four spins ½ on each site make a spin 2, and each bond is a singlet.
    ups, singlet = np.indices((2,) * 4).sum(0), np.array([[0, 1], [-1, 0]])
    spin_two = np.stack([(ups == n) / np.sum(ups == n) ** 0.5 for n in range(5)])
    site = np.einsum("suldr,dD,rR->sulDR", spin_two, singlet, singlet)
    _, _, densities = converged(np.tile(site, (2, 2, 1, 1, 1, 1, 1)), 16)
    # Two neighbours never have spin 4, and the states of each other spin weigh the same.
    for weights in np.linalg.eigvalsh(densities.reshape(-1, 25, 25)):
        levels, counts = np.unique(weights.round(7), return_counts=True)
        assert (levels[0], counts.tolist()) == (0, [9, 7, 5, 3, 1])


def test_a_c4v_state_has_its_energy_in_any_gauge_of_each_bond():
    rng = np.random.default_rng(0)
    site = c4v.symmetrised(rng.random((2, 2, 2, 2, 2)) - 0.3)
    expected = c4v.energy(site, c4v.first_environment(site, 16))[0]
    down, right = np.linalg.qr(rng.normal(size=(2, 2, 3, 2, 2, 2)) @ [1, 1j])[0]
    up, left = np.roll(down, 1, 0).conj(), np.roll(right, 1, 1).conj()
    state = tnad.einsum("suldr,yxuU,yxlL,yxdD,yxrR->yxsULDR", site, up, left, down, right)
    found = ipeps.energy(state, ipeps.boundary(state, 16), c4v.BOND)[0]
    assert found == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow_on_torch
@pytest.mark.parametrize("kind", [float, pytest.param(complex, marks=pytest.mark.slow)])
@pytest.mark.slow_on_jax
def test_the_gradient_is_that_of_finite_differences(backend, kind):
    # Far enough from a product state for the discarded spectrum to matter.
    state = tnad.asarray(random_state(0, kind, (1, 2)) + 0.6)
    environment = ipeps.energy(state, ipeps.boundary(state, 4))[1]

    def energy(state):
        return ipeps.energy(state, environment, tol=1e-11)[0]

    direction = 1e-4 * random_state(1, kind, (1, 2))
    ahead, behind = (energy(state + tnad.asarray(x)) for x in (direction, -direction))
    found = np.vdot(tnad.to_numpy(tnad.grad(energy)(state)), direction).real
    assert found == pytest.approx(float(ahead - behind) / 2, rel=1e-5)


def test_script(capsys, tmp_path):
    command = f"--cell 1 2 --chi 4 --iterations 3 --backend numpy --plot {tmp_path / 'cell.png'}"
    with tnad.config(backend="auto"):
        ipeps.main(command.split())
    energies = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[:3]]
    assert 0.5 > energies[0] > energies[1] > energies[2] > ipeps.MONTE_CARLO
    assert (tmp_path / "cell.png").stat().st_size
