"""The surface code's decoders, against what a code of its distance must correct."""

import importlib
from itertools import combinations

import numpy as np
import pytest

import tnad


@pytest.fixture
def code():
    with tnad.config(backend=tnad.get_backend()):
        yield importlib.import_module("surface_code")


@pytest.mark.slow_on_jax
def test_distance_5_corrects_any_two_flips_but_not_three_in_a_column(backend, code):
    flips = [*combinations(range(25), 2), (0, 5, 10)]
    errors = np.array([np.isin(range(25), x) for x in flips])
    for semiring in code.DECODERS:
        assert code.failures(errors, 0.01, 5, semiring).tolist() == [0] * 300 + [1]
    syndrome = code.syndromes_of(errors, 5)[-1]
    guess = code.likeliest_error(syndrome, 0.01, 5)
    assert guess.sum() == 2
    assert np.array_equal(code.syndromes_of(guess[None], 5)[0], syndrome)


@pytest.mark.slow
def test_the_script_equals_the_list_of_all_errors_and_plots(code, capsys, tmp_path):
    code.main(["--distance=5", "--shots=100", f"--plot={tmp_path}/a.png"])
    lines = capsys.readouterr().out.splitlines()
    assert abs(float(lines[0].split()[-1])) < 1e-14
    assert "leave 0 checks odd" in lines[-1]
    assert (tmp_path / "a.png").stat().st_size > 10_000
