"""TDVP and VUMPS: small on every backend, and at full size on numpy."""

import re
from functools import reduce

import chains
import numpy as np
import pytest
import tdvp
import vumps
from checks import assert_close
from scipy.linalg import expm

import tnad


def printed_errors(script, command, capsys):
    with tnad.config(backend="numpy", device=None):
        script.main(command.split())
    return np.abs([float(x) for x in re.findall(r"   error (\S+)", capsys.readouterr().out)])


def exact_quench(delta, sites, time):
    def on(operator, first):
        return reduce(
            np.kron, [np.eye(2**first), operator, np.eye(2**sites // len(operator) >> first)]
        )

    hop = np.kron(chains.RAISE, chains.RAISE.T)
    bond = (hop + hop.T) / 2 + delta * np.kron(chains.Z, chains.Z) / 4
    neel = reduce(np.kron, [chains.ONE[i % 2] for i in range(sites)])
    state = expm(-1j * time * sum(on(bond, i) for i in range(sites - 1))) @ neel
    return np.vdot(state, on(chains.Z / 2, (sites - 1) // 2) @ state).real


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_a_short_quench_and_its_gradient(backend, is_symmetric):
    def last(delta):
        return tdvp.quench(delta, 4, 4, 0.1, 4, is_symmetric)[-1]

    slope = (exact_quench(0.7001, 4, 0.4) - exact_quench(0.6999, 4, 0.4)) / 2e-4
    found = [float(x) for x in tnad.value_and_grad(last)(0.7)]
    assert_close(np.array(found), [exact_quench(0.7, 4, 0.4), slope], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["", "--symmetric"])
def test_the_quench_of_14_sites(command, capsys):
    errors = printed_errors(tdvp, command, capsys)
    assert len(errors) == 6 and errors.max() < 5e-5


@pytest.mark.slow_on_jax
def test_a_small_uniform_mps(backend):
    mpo = [tnad.asarray(x) for x in chains.ising_mpo(2.0)]
    state, energy = vumps.ground_state(mpo, 4, tol=1e-7)
    assert abs(energy - vumps.exact_energy(2.0)) < 1e-6
    (gap,) = vumps.dispersion(state, mpo, energy, [1.0])
    assert abs(gap - vumps.exact_dispersion(2.0, 1.0)) < 1e-4


@pytest.mark.slow
def test_the_ising_chain_near_its_critical_point(capsys):
    energy, slope, length, *excitations = printed_errors(vumps, "", capsys)
    assert abs(vumps.exact_energy(1.05) + 1.306856470271) < 1e-12
    assert energy < 1e-9 and slope < 1e-7 and length < 3
    assert len(excitations) == 7 and max(excitations) < 1e-6
