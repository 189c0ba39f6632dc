"""The manual builds without a warning, and its reference is complete."""

import re
import subprocess
import sys
from pathlib import Path

import tnad

ROOT = Path(__file__).parent.parent


def test_the_manual_builds_strictly_and_covers_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    reference = (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
    names = [
        f"tnad.{name}"
        for name in tnad.__all__
        if name not in ("linalg", "mps", "numpy", "symmetric")
    ]
    names += [
        f"{x.__name__}.{name}"
        for x in (tnad.linalg, tnad.mps, tnad.symmetric)
        for name in x.__all__
    ]
    assert [name for name in names if f'id="{name}"' not in reference] == []


def test_the_reference_lists_what_tnad_numpy_has():
    section = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").partition("## tnad.numpy")[2]
    modules = {"linalg": tnad.numpy.linalg, "random": tnad.numpy.random}
    names = set(tnad.numpy.__all__) - set(modules)
    names |= {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    assert set(re.findall(r"`([\w.]+)`", section)) == names
