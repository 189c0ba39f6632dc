import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "circuit_amplitude.py"
SMALL = ["--rows", "3", "--columns", "4", "--depth", "10"]


def run(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("how", [["--backend", "torch"], ["--backend", "jax"], ["--workers", "2"]])
def test_the_sliced_amplitude_is_the_state_vectors(how):
    printed = run(*SMALL, "--memory-limit", "30kB", *how).stdout
    assert int(re.search(r"(\d+) slices", printed)[1]) > 1
    errors = [float(x) for x in re.findall(r"error (\S+)", printed)]
    assert len(errors) == 2
    assert max(map(abs, errors)) < 1e-10


def test_a_bad_limit_gets_a_message():
    finished = run(*SMALL, "--memory-limit", "plenty")
    assert finished.returncode == 2
    assert "'plenty' is not a size" in finished.stderr
