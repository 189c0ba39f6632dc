"""The kernel's threads: borrowed or its own, few or many, limited, forked and interrupted."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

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
    in_fresh_process,
    product,
    threads,
)
from slicing_cases import torus

import tnad
from tnad._backends.numpy import backend as on_numpy
from tnad._backends.numpy import instructions
from tnad._kernel import requests as kernel
from tnad._kernel import teams
from tnad._planner import fusion, programs
from tnad._program.products import Fusion, Product
from tnad._schedule.limits import usable_cores

pytestmark = has_kernel
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks at Linux's threads")
has_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="there is one core")

WITH_OWN_POOL = """
from tnad._backends.numpy import instructions
instructions.TEAM = instructions.TEAM._replace(pool=0)
"""


@pytest.fixture
def own_pool(monkeypatch, fresh_runners):
    """Gives numpy's products so many threads of tnad's own."""
    return lambda count: monkeypatch.setattr(instructions, "TEAM", teams.Team(0, 0, lambda: count))


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_on_64_threads(own_pool, name):
    own_pool(64)
    rng = np.random.default_rng(len(name))
    check_value_and_gradients(rng, product(rng, PRODUCTS[name], TYPES[len(name) % len(TYPES)]))


def test_many_callers_share_the_pool(own_pool, monkeypatch):
    own_pool(64)
    monkeypatch.setattr(programs, "fused", lambda program, _: fusion.fused(program, 64))
    rng = np.random.default_rng(0)
    cases = [product(rng, PRODUCTS["long sum"]), chain(rng, TYPES[0]), chain(rng, TYPES[2])]
    expected = list(map(contract, cases))
    for case, found in zip(cases, expected, strict=True):
        assert_close(found, case.expected(optimize=("greedy", 1e8)))
    with ThreadPoolExecutor(3) as callers:
        for i, found in enumerate(callers.map(contract, cases * 10)):
            assert np.array_equal(found, expected[i % 3])


@pytest.mark.parametrize("limit", [None, "3MB"])
def test_a_plan_takes_the_same_memory_on_any_number_of_cores(monkeypatch, fresh_runners, limit):
    tensors, labels = torus(3, 3, 7)
    device, found = on_numpy.BACKEND.device(), set()
    for count in (1, 2, 64):
        wider = device._replace(threads=count)
        monkeypatch.setattr(on_numpy.BACKEND, "device", lambda place=None, x=wider: x)
        plan = tnad.plan(labels, tensors, memory_limit=limit)
        found.add((plan.peak_bytes, plan.slices))
    assert len(found) == 1


@has_two_cores
def test_threadpoolctl_limits_the_kernel():
    for count in (1, 2):
        with threads(count):
            assert instructions.TEAM.count_threads() == count or sys.platform == "darwin"


@pytest.mark.parametrize(("given", "count"), [("3", 3), ("5,2", 5), ("0", None), ("many", None)])
def test_beside_a_blas_that_cannot_be_asked(monkeypatch, given, count):
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    team = teams.team_of(np.random.bit_generator.__file__)
    assert (team.pool, team.count_threads()) == (0, count or usable_cores())


@has_two_cores
@pytest.mark.parametrize("count", [1, 2])
def test_the_pool_starts_no_more_threads_than_allowed(count):
    script = """
import psutil
a @ b.T
before = psutil.Process().num_threads()
print(is_right(), psutil.Process().num_threads() - before)
"""
    found = in_fresh_process(script, WITH_OWN_POOL, OMP_NUM_THREADS=str(count))
    assert found.split() == ["True", str(count - 1)]


@pytest.mark.parametrize("before", ["", WITH_OWN_POOL], ids=["the usual pool", "its own"])
def test_a_forked_process_has_threads_of_its_own(before):
    script = """
import multiprocessing
print(is_right())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(is_right), is_right())
"""
    assert in_fresh_process(script, before, OMP_NUM_THREADS="2").split() == ["True"] * 3


@pytest.mark.parametrize("count", [1, 3])
def test_ctrl_c_stops_a_product_half_way(count):
    matmul = Product(((0, 2), (1, 2), (0, 1)), (200, 200, 50), (False, False))
    words = np.frombuffer(kernel.request(Fusion((matmul,)), [False] * 2, "float64"), int).copy()
    words[-16] = 10**10  # the size of a batch axis that has no strides, so that it would take days
    arrays = np.ones((200, 50)), np.ones((200, 50)), np.zeros((200, 200))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            kernel._compiled.multiply(words.tobytes(), teams.Team(0, 0, lambda: count), *arrays)
    finally:
        signal.signal(signal.SIGALRM, before)


@on_linux
@has_two_cores
@pytest.mark.slow
def test_a_main_thread_that_openmp_has_pinned_does_not_hide_the_cores():
    script = """
import os
from tnad._schedule.limits import usable_cores
print(is_right(), len(os.sched_getaffinity(0)), usable_cores())
"""
    before = "import torch; torch.ones(10**6).exp()"
    found = in_fresh_process(script, before, OMP_PROC_BIND="true", OMP_PLACES="threads")
    assert found.split() == ["True", "1", str(len(os.sched_getaffinity(0)))]
