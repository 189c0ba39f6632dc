"""torch and jax count their devices once, so tests on simulated ones need a new process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("which", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["on_an_accelerator.py", "on_four_devices.py"])
def test_in_a_new_process(name, which):
    file = Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", which, file]
    variables = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("device", "backend"), [("", "numpy"), ("simulated", "torch")])
def test_spectra_ties_and_derivatives_with_the_algorithms_of_a_gpu(device, backend):
    tests = Path(__file__).parents[1]
    names = ["planted", "limits"]
    if not device:  # where they are much quicker
        names += ["chained", "factors", "truncation", "projectors", "like"]
    files = [tests / "linalg" / f"test_{name}.py" for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "as_on_a_gpu"]
    path = os.pathsep.join(filter(None, [str(tests), os.getenv("PYTHONPATH")]))
    variables = os.environ | {"TNAD_TEST_DEVICE": device, "PYTHONPATH": path}
    done = subprocess.run(
        [*command, "-m", "not slow", "-k", backend, *files],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
