"""The spin glass example, against a sum over all states and against `ncon`."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close

import tnad


@pytest.fixture
def glass(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    with tnad.config(backend=tnad.get_backend()):
        yield importlib.import_module("spin_glass")


@pytest.mark.slow_on_jax
def test_a_small_cube_equals_the_sum_over_its_states(backend, glass):
    bonds = glass.lattice((2, 2, 3))
    couplings = np.random.default_rng(0).normal(size=20)
    spins = 1 - 2 * (np.arange(2**12)[:, None] >> np.arange(12) & 1)
    products = np.stack([spins[:, i - 1] * spins[:, j - 1] for i, j in bonds], 1)
    weights = np.exp(products @ couplings)
    value, correlations = glass.solve(couplings, bonds, 8)
    assert_close(value, np.log(weights.sum()))
    assert_close(correlations, weights @ products / weights.sum())
    energy, found = glass.ground_state(couplings, bonds)
    assert_close(energy, -np.max(products @ couplings))
    assert abs(found @ spins[np.argmax(weights)]) == 12


@pytest.mark.slow
def test_the_script_equals_ncon_and_plots(glass, capsys, tmp_path):
    glass.main(["--side=6", "--cube=3", "--chi=12", "--dilution=0.2", f"--plot={tmp_path}/a.png"])
    errors = [float(x.split()[-1]) for x in capsys.readouterr().out.splitlines() if "ncon" in x]
    assert_close(errors, [0, 0], 1e-7)
    assert (tmp_path / "a.png").stat().st_size > 10_000
