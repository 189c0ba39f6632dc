"""The kernel as other compilers build it, and for Arm under emulation.

On Debian these need the packages clang, g++-aarch64-linux-gnu and qemu-user.
"""

import itertools
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from checks import assert_close
from kernel_cases import (
    PRODUCTS,
    TYPES,
    chain,
    check_value_and_gradients,
    contract,
    has_kernel,
    product,
    small_product,
)

import tnad
from tnad._kernel import requests as kernel
from tnad._network.network import SEMIRINGS
from tnad._planner import fusion

pytestmark = has_kernel

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-fno-exceptions", "-pthread", f"-I{HERE.parents[1] / 'tnad/_kernel'}"]
ARM, QEMU = "aarch64-linux-gnu", ["qemu-aarch64"]
# The compiler, what runs its programs, and the widths of vector that take turns.
BUILDS = {
    "gcc for Arm": ([f"{ARM}-g++", "-static"], QEMU, [16]),
    "clang for Arm, not Linux": (
        ["clang++", f"--target={ARM}", "-static", "-U__linux__"],
        QEMU,
        [16],
    ),
    "clang": (["clang++"], [], [kernel.VECTOR_BYTES, min(kernel.VECTOR_BYTES, 32)]),
}


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed")


@pytest.fixture(params=BUILDS)
def other_build(request, tmp_path, monkeypatch, fresh_runners):
    """Sends numpy's products to it, and lists them."""
    compiler, runner, widths = BUILDS[request.param]
    require(compiler[0], *runner, *[f"{ARM}-g++"] * bool(runner))
    source, program = HERE / "serve_requests.cpp", tmp_path / "kernel"
    subprocess.run([*compiler, *FLAGS, "-O2", source, "-o", program], check=True)
    served = []

    def multiply(described, team, *arrays):
        header = np.array([len(described), widths[len(served) % len(widths)]])
        server.stdin.writelines([header, described[8:], *(x.tobytes() for x in arrays[:-1])])
        server.stdin.flush()
        assert server.stdout.readinto(arrays[-1]) == arrays[-1].nbytes
        served.append(described)

    monkeypatch.setattr(kernel._compiled, "multiply", multiply)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*runner, program], **pipes) as server:
        yield served


@pytest.mark.slow
def test_values_and_gradients(other_build, monkeypatch):
    rng = np.random.default_rng(0)
    for _ in range(150):
        check_value_and_gradients(rng, small_product(rng))
    for i, groups in enumerate(PRODUCTS.values()):
        check_value_and_gradients(rng, product(rng, groups, TYPES[i % len(TYPES)]))
    monkeypatch.setattr(fusion, "_HANDING_OVER", 100)  # so that they are fused wherever they can be
    for dtypes in TYPES:
        case = chain(rng, dtypes)
        expected = case.expected(optimize=("greedy", 1e8))
        assert_close(contract(case), expected, 500 * np.finfo(dtypes[0]).eps)
    for name, semiring, spread in itertools.product(
        ("many rows", "long sum"), SEMIRINGS, (1, 400, 4000)
    ):
        tensors, labels, _ = product(rng, PRODUCTS[name])
        found = [
            tnad.ncon([spread * x.astype(dtype) for x in tensors], labels, semiring=semiring)
            for dtype in ("float32", "float64", "longdouble")  # the last has no kernel
        ]
        assert_close(found[0], found[2], 1e-6)
        assert_close(found[1], found[2], 1e-14)
    assert len(other_build) > 300


@pytest.mark.skipif(jax.__version_info__ < (0, 8), reason="its XLA has too old an interface")
def test_the_declarations_of_xlas_interface_agree_with_jaxlibs_header():
    require("c++")
    command = ["c++", *FLAGS, f"-I{jax.ffi.include_dir()}", "-fsyntax-only", "xla_layout.cpp"]
    subprocess.run(command, cwd=HERE, check=True)
