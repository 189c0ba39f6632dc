"""Products and checks for the tests of the compiled kernel."""

import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from checks import assert_close
from networks import Case, random_array
from threadpoolctl import threadpool_limits

import tnad
from tnad._kernel import requests as kernel

has_kernel = pytest.mark.skipif(
    sys.platform not in ("linux", "darwin")
    or platform.machine() not in ("x86_64", "aarch64", "arm64")
    or os.getenv("TNAD_KERNEL") == "0"
    or (kernel._compiled and not kernel._compiled.vector_bytes()),
    reason="the kernel does not run here",
)

TYPES = [
    ("float64", "float64"),
    ("float32", "float32"),
    ("complex128", "complex128"),
    ("complex64", "complex64"),
    ("float64", "complex128"),
    ("complex64", "float32"),
]
# Sizes of the batch, row, column and summed axes, each past one of the kernel's limits.
PRODUCTS = {
    "many rows": ([], [41, 39], [7], [3, 5]),
    "many columns": ([], [13], [37, 31], [9]),
    "long sum": ([], [5], [7], [101, 97]),
    "batch of long sums": ([2], [3], [4], [6007]),
    "several pieces": ([], [50], [15, 9], [23, 29]),
    "long runs in the sum": ([], [19], [23, 14], [3, 307]),
    "too much to copy": ([], [2, 110], [2, 115], [41, 37]),
    "long batch": ([19, 17], [7], [9], [11]),
    "tiny products": ([41, 29], [2], [23], [3]),
    "tiny products in runs": ([311], [], [3, 21], [2, 2]),
    "powers of two": ([], [1024], [67], [8, 8]),
    "beyond the caches": ([], [6], [47, 53], [21, 22]),
}


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def product(rng, groups, dtypes=TYPES[0]):
    """Two tensors with these batch, row, column and summed axes, in random orders."""
    kept = [(kind, size) for kind, group in enumerate(groups[:3]) for size in group]
    axes = [(-1 - int(i), *axis) for i, axis in zip(rng.permutation(len(kept)), kept, strict=True)]
    axes += [(label, 3, size) for label, size in enumerate(groups[3], 1)]
    tensors, labels = [], []
    for lacked, dtype in zip((2, 1), dtypes, strict=True):
        own = [axes[i] for i in rng.permutation(len(axes)) if axes[i][1] != lacked]
        tensors.append(random_array(rng, [size for *_, size in own], dtype))
        labels.append([label for label, *_ in own])
    return Case(tensors, labels, [bool(flag) for flag in rng.integers(2, size=2)])


def small_product(rng):
    groups = [rng.integers(2, 10, rng.integers(most + 1)).tolist() for most in (1, 2, 3, 2)]
    return product(rng, groups, TYPES[rng.integers(len(TYPES))])


def chain(rng, dtypes):
    """Small tensors that act one after another on a large one, all with axes in random orders."""
    sizes = dict(enumerate(rng.choice([5, 6, 7, 8, 9], 6).tolist(), 1))
    alive = list(sizes)
    rows = [alive.copy()]
    for _ in range(rng.integers(2, 5)):
        summed = [alive.pop(rng.integers(len(alive))) for _ in range(rng.integers(1, 3))]
        made = [len(sizes) + 1 + i for i in range(len(summed))]
        sizes |= {label: int(rng.integers(5, 10)) for label in made}
        rows.append(summed + made + alive[: rng.integers(4) // 3])  # at times with a batch label
        alive += made
    rows = [rng.permutation(row).tolist() for row in rows]
    opened = dict(zip(alive, (-1 - rng.permutation(len(alive))).tolist(), strict=True))
    tensors = [random_array(rng, [sizes[x] for x in row], rng.choice(dtypes)) for row in rows]
    labels = [[opened.get(x, x) for x in row] for row in rows]
    return Case(tensors, labels, [bool(flag) for flag in rng.integers(2, size=len(rows))])


def contract(case, *tensors):
    return tnad.ncon(list(tensors or case.tensors), case.labels, conj=case.conj, hyper=True)


def check_value_and_gradients(rng, case):
    exact = [x.astype(np.promote_types(x.dtype, "float64")) for x in case.tensors]
    tolerance = 500 * np.finfo(case.tensors[0].dtype).eps
    expected = case.expected(exact, optimize=True)
    assert_close(contract(case), expected, tolerance)
    value, pull_back = tnad.vjp(lambda *tensors: contract(case, *tensors), *case.tensors)
    assert_close(value, expected, tolerance)
    seed = random_array(rng, value.shape, tnad.to_numpy(value).dtype.name)
    for i, gradient in enumerate(map(tnad.to_numpy, pull_back(tnad.asarray(seed)))):
        step = random_array(rng, exact[i].shape, exact[i].dtype.name)
        change = case.expected([step if j == i else x for j, x in enumerate(exact)], optimize=True)
        error = np.vdot(gradient, step).real - np.vdot(seed, change).real
        assert abs(error) <= tolerance * (np.linalg.norm(change) + np.linalg.norm(gradient))


def in_fresh_process(script, before="", **variables):
    preamble = """
import numpy as np, tnad
a, b = np.random.default_rng(0).normal(size=(2, 40, 3000))
def is_right(): return np.allclose(tnad.ncon([a, b], [[-1, 1], [-2, 1]]), a @ b.T)
"""
    command = [sys.executable, "-c", before + preamble + script]
    unlimited = {name: x for name, x in os.environ.items() if not name.endswith("_THREADS")}
    return subprocess.check_output(command, env=unlimited | variables, text=True, timeout=120)
