"""The short scripts print the same on every backend."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from scipy.stats import norm

import tnad
import tnad.numpy as tnp

EXAMPLES = Path(__file__).parents[2] / "examples"

LINES = {
    "trace_gradient": [
        f"{notation}, then {trace}: error 0"
        for notation in ("ncon", "@tensor")
        for trace in ("trace", "sum of diag")
    ],
    "select_lowest": ["by_indices: [1. 0. 0. 1.]", "by_permutation_matrix: [1. 0. 0. 1.]"],
    "gather_scatter": ["first row: [0. 1. 4. 9.]", "its gradient: [0. 2. 4. 6.]"],
    "companion_vmap": ["[[0.0, 0.0, -0.25], [1.0, 0.0, -0.5], [0.0, 1.0, -0.75]]"] * 2,
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("name", LINES)
def test_output(backend, name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == LINES[name]


@pytest.mark.slow_on_jax
def test_one_custom_op_serves_every_rank(backend):
    script = runpy.run_path(str(EXAMPLES / "scipy_custom_op.py"), run_name="__main__")
    y, g, crossing = tnad.to_numpy(script["y"]), tnad.to_numpy(script["g"]), script["crossing"]
    expected = [np.interp(1, height, script["GRID"]) for height in (norm.ppf(y) - norm.ppf(g)).T]
    scalar, vector, mapped, _ = script["results"].values()
    assert_close(scalar, expected[0])
    assert_close(vector, expected)
    assert_close(mapped, expected)

    single = tnp.astype(y[:, 0], "float32")
    for wrap in (lambda f: f, tnad.jit):
        value, gradient = wrap(tnad.value_and_grad(crossing))(single, 0.4)
        assert tnad.to_numpy(value).dtype == tnad.to_numpy(gradient).dtype == np.float32
        assert_close(gradient, tnad.grad(crossing)(y[:, 0], 0.4), 1e-5)
