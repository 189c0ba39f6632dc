"""The kicked Ising example, against the exact light cone."""

import kicked_ising
import pytest

import tnad


@pytest.mark.slow_on_torch
@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_three_steps_equal_the_light_cone(backend):
    assert (len(kicked_ising.PLACES), len(kicked_ising.PAIRS)) == (127, 144)
    assert {(61, 62), (62, 63), (62, 72)} <= set(kicked_ising.PAIRS)
    *_, found = kicked_ising.evolve(0.8, 3, None)
    assert kicked_ising.spin(found, 62) == pytest.approx(kicked_ising.light_cone(0.8, 3), abs=1e-12)


@pytest.mark.slow
def test_the_script_gives_the_known_value_and_plots(capsys, tmp_path):
    with tnad.config(backend="numpy"):
        kicked_ising.main(["--steps=5", "--chi=8", f"--plot={tmp_path}/a.png"])
    lines = [x.split() for x in capsys.readouterr().out.splitlines() if x.startswith("step 5")]
    whole, truncated = (float(line[2]) for line in lines)
    assert whole == pytest.approx(0.498164855, abs=1e-9)
    assert 0 < abs(truncated - whole) < 0.015
    assert (tmp_path / "a.png").stat().st_size > 10_000
