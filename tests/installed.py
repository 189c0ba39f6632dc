"""Checks an installed tnad, without pytest: its compiled parts, and the README's example."""

import re
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tnad._run._keys

import tnad

root = Path(__file__).resolve().parents[1]
assert root / "tnad" not in Path(tnad.__file__).parents, "this is the checkout's tnad"

tnad.show_config()
kernels = tnad.show_config("dicts")["kernel"]
assert sys.platform == "win32" or kernels["numpy"]["used"]

example = re.findall(r"```python\n(.*?)```", (root / "README.md").read_text("utf-8"), re.S)[0]
x = np.arange(36.0)
for backend in kernels:
    with TemporaryDirectory() as folder:
        script = Path(folder, "example.py")
        script.write_text(example.replace('("torch")', f'("{backend}")'), "utf-8")
        overlap = runpy.run_path(str(script))["overlap"]
    assert tnad.get_backend() == backend
    assert np.array_equal(tnad.to_numpy(tnad.grad(overlap)(x)), np.roll(x, 18))
