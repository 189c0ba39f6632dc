"""The examples that contract a whole lattice exactly."""

import importlib
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close

import tnad

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with tnad.config(backend=tnad.get_backend()):  # so that --backend lasts for one test
        yield importlib.import_module


@pytest.mark.parametrize(("side", "beta"), [(3, 0.4), (3, 0.0), (3, 1000.0)])
def test_ising_agrees_with_brute_force(backend, example, side, beta):
    ising = example("ising_exact")
    assert_close(ising.by_network(beta, side), ising.by_brute_force(beta, side))


def test_ising_on_one_plaquette(example):
    z = 2 * np.exp(4 * 0.3) + 12 + 2 * np.exp(-4 * 0.3)
    expected = np.log(z) / 4, -4 * np.sinh(4 * 0.3) / z
    assert_close(example("ising_exact").by_network(0.3, 2), expected)


def test_ising_runs_alone_without_the_extras(tmp_path):
    shutil.copy(ROOT / "examples" / "ising_exact.py", tmp_path)
    for name in ("torch", "jax", "matplotlib"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    done = subprocess.run(
        [sys.executable, tmp_path / "ising_exact.py", "--side", "6"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=True,
    )
    energy = next(line for line in done.stdout.splitlines() if "energy" in line)
    assert float(energy.split()[-1]) < 1e-13
    assert "6 × 6" in done.stdout


def test_independent_sets_need_all_64_bits(example):
    count = example("independent_sets").count
    assert [count(1), count(9), count(10)] == [2, 770548397261707, 2030049051145980050]


@pytest.mark.slow_on_jax
def test_independent_sets_agree_with_a_list_of_them(backend, example):
    sets = example("independent_sets")
    grids = np.array(list(product([0, 1], repeat=9))).reshape(-1, 3, 3)
    clash = (grids[:, 1:] * grids[:, :-1]).any((1, 2))
    clash |= (grids[:, :, 1:] * grids[:, :, :-1]).any((1, 2))
    allowed = grids[~clash]
    expected = np.average(allowed, axis=0, weights=2.5 ** allowed.sum((1, 2)))
    assert sets.count(3) == len(allowed) == 63
    assert_close(sets.occupations(3, 2.5), expected)
    assert_close(sets.mean_occupation_by_rows(3, 2.5), expected.mean())


def test_a_run_prints_and_plots(example, capsys, tmp_path):
    example("independent_sets").main(["--side", "3", "--plot", str(tmp_path / "plot.png")])
    assert "63                    63       0" in capsys.readouterr().out
    assert (tmp_path / "plot.png").stat().st_size > 5000


@pytest.mark.parametrize(
    "command",
    [
        "ising_exact --beta nan",
        "ising_exact --side 1",
        "independent_sets --side 11",
        "independent_sets --fugacity 0",
    ],
)
def test_senseless_values_are_refused(example, capsys, command):
    name, option, value = command.split()
    with pytest.raises(SystemExit):
        example(name).main([option, value])
    assert option in capsys.readouterr().err.splitlines()[-1]
