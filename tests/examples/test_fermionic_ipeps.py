"""CTMRG and iPEPS for fermions."""

from itertools import product

import fermionic_ipeps as ipeps
import numpy as np
import pytest
from fermionic_ipeps import C1, C2, MODE

import tnad
import tnad.numpy as tnp
from tnad.symmetric import from_dense, from_operator, random

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def pfaffian(a):
    rests = [np.delete(np.delete(a, [0, i], 0), [0, i], 1) for i in range(1, len(a))]
    terms = [(-1) ** i * a[0, i + 1] * pfaffian(rest) for i, rest in enumerate(rests)]
    return sum(terms) if len(a) else 1.0


def test_a_gaussian_state_has_the_energy_of_its_bands():
    # The tensor is exp(Σ pairs[a, b] θa θb), a < b. Integrating out the bonds leaves a BCS state.
    pairs = np.triu(np.random.default_rng(0).uniform(-0.4, 0.4, (5, 5)), 1)
    pairs -= pairs.T
    entries = [pfaffian(pairs[np.ix_(x, x)]) for x in product([False, True], repeat=5)]
    state = from_dense(np.reshape(entries, [2] * 5), [MODE] * 3 + [MODE.conj()] * 2)

    k = np.indices((32, 32)).reshape(2, -1).T * np.pi / 16
    bonds = np.zeros((len(k), 4, 4), complex)
    bonds[:, [2, 3], [0, 1]] = np.exp(1j * k)  # each dual leg, and then its partner
    inner = pairs[1:, 1:] + bonds - bonds.conj().transpose(0, 2, 1)
    amplitudes = pairs[0, 1:] @ np.linalg.inv(inner) @ pairs[0, 1:]
    filling = abs(amplitudes) ** 2 / (1 + abs(amplitudes) ** 2)
    expected = np.mean(2 * np.cos(k).sum(1) * filling)

    hopping = from_operator(C1.T @ C2 + C2.T @ C1, [MODE, MODE])
    found = ipeps.expectation(hopping, state, ipeps.boundary(state), 8)[0]
    assert found == pytest.approx(expected, rel=3e-5)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_the_gradient_is_that_of_finite_differences(backend):
    state, bond = 2 * ipeps.first_state(2, 0) - ipeps.first_state(2, 1), ipeps.hamiltonian(6.0)
    environment = ipeps.expectation(bond, state, ipeps.boundary(state), 4)[1]

    def energy(state):
        return ipeps.expectation(bond, state, environment, 4, tol=1e-11)[0]

    change = 1e-5 * random(state.legs, state.charge, seed=2)
    expected = (energy(state + change) - energy(state - change)) / 2
    found = tnp.vdot(tnad.grad(energy)(state), change)
    assert float(found) == pytest.approx(float(expected), rel=1e-6)


@pytest.mark.parametrize(
    ("options", "error"),
    [("--chi 2 --iterations 1", 0.02), pytest.param("", 1e-4, marks=pytest.mark.slow)],
)
def test_script(capsys, tmp_path, options, error):
    with tnad.config(backend="auto"):
        ipeps.main([*options.split(), "--backend", "numpy", "--plot", str(tmp_path / "a.png")])
    found, _, exact = capsys.readouterr().out.split()[-5:-2]
    assert float(exact) == pytest.approx(-6.170521774, abs=1e-9)
    assert 0 < 1 - float(found) / float(exact) < error
    assert (tmp_path / "a.png").stat().st_size
