import gc
import multiprocessing
import os
import signal
import time
import weakref
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from networks import random_case, seeds
from slicing_cases import cut_at_random, torus

import tnad

TENSORS, LABELS = torus(3, 4, 5)


@pytest.fixture(scope="module")
def plan():
    made = tnad.plan(LABELS, TENSORS, memory_limit="150kB")
    assert made.slices >= 16
    return made


def process_pool():
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def processes():
    with process_pool() as pool:
        yield pool


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    how = {"host": "127.0.0.1", "dashboard_address": None}
    # With no dashboard the scheduler still serves its health, by default on a fixed port.
    how["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **how) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


class Watched(Executor):
    """Passes tasks on, counts them, and does something at one of them."""

    def __init__(self, inner, at=None, action=None):
        self.inner, self.at, self.action = inner, at, action
        self._max_workers = inner._max_workers
        self.futures, self.with_inputs, self.most_in_flight = [], 0, 0

    def submit(self, function, *arguments):
        if len(self.futures) == self.at:
            self.action()
        self.with_inputs += type(arguments[-1]).__name__ == "Work"
        self.futures.append(self.inner.submit(function, *arguments))
        self.most_in_flight = max(self.most_in_flight, sum(not x.done() for x in self.futures))
        return self.futures[-1]


@given(seeds)
def test_any_cuts_on_threads(seed):
    case = random_case(seed, sizes=(2, 3, 5), dtypes=("float64", "complex128"))
    with ThreadPoolExecutor(3) as pool:
        plan = cut_at_random(case, seed, executor=pool)
        assert_close(plan(*case.tensors), case.expected())
        mantissa, exponent = plan(*case.tensors, strip_exponent=True)
        assert_close(mantissa * 10**exponent, case.expected())


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("kind", ["processes", "client"])
def test_value_and_gradient(backend, plan, kind, request):
    executor = request.getfixturevalue(kind)
    value, gradients = tnad.value_and_grad(lambda xs: plan(*xs, executor=executor))(TENSORS)
    expected = tnad.value_and_grad(lambda xs: tnad.ncon(xs, LABELS))(TENSORS)
    for x, y in zip([value, *gradients], [expected[0], *expected[1]], strict=True):
        assert type(x) is type(y)
        assert_close(x, y)


def test_under_jax_jit(plan):
    with ThreadPoolExecutor(2) as pool, tnad.config(backend="jax"):
        watched = Watched(pool)
        gradient = tnad.jit(tnad.grad(lambda x: plan(x, *TENSORS[1:], executor=watched)))
        assert_close(gradient(TENSORS[0]), tnad.environments(TENSORS, LABELS, wrt=0))
    assert watched.futures


def test_every_executor_gives_the_same_bits(plan, processes, client):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(5) as five:
        assert len({plan(*TENSORS, executor=x) for x in (one, five, processes, client)}) == 1


def test_inputs_are_not_sent_with_each_task_and_few_tasks_are_in_flight(processes):
    watched = Watched(processes)
    with tnad.config(executor=watched, memory_limit="40kB"):
        assert_close(tnad.ncon(TENSORS, LABELS), tnad.ncon(TENSORS, LABELS, executor=None))
    assert len(watched.futures) >= 16
    assert watched.with_inputs <= len(watched.futures) // 2
    assert watched.most_in_flight <= 4


def test_a_dead_worker_of_a_plain_executor_is_an_error(plan):
    with process_pool() as pool:
        victim = pool.submit(os.getpid).result()
        watched = Watched(pool, at=4, action=lambda: os.kill(victim, signal.SIGKILL))
        with pytest.raises(BrokenExecutor, match=r"a worker died.* no result"):
            plan(*TENSORS, executor=watched)


@pytest.mark.slow
@pytest.mark.parametrize("victims", [1, 2])
def test_dead_dask_workers_change_nothing(plan, client, monkeypatch, victims):
    client.wait_for_workers(2)
    expected, submit, calls = plan(*TENSORS, executor=client), client.submit, []
    pids = list(client.run(os.getpid).values())

    def submit_and_kill(*arguments, **keywords):
        calls.append(submit(*arguments, **keywords))
        for pid in pids[:victims] if len(calls) == 10 else ():
            os.kill(pid, signal.SIGKILL)
        return calls[-1]

    monkeypatch.setattr(client, "submit", submit_and_kill)
    assert plan(*TENSORS, executor=client) == expected
    assert len(calls) > 10


@pytest.mark.slow
def test_ctrl_c_leaves_nothing_running(request):
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    tensors, labels = torus(4, 4, 6)
    plan = tnad.plan(labels, tensors, memory_limit="2MB")
    with ThreadPoolExecutor(2) as pool:
        watched = Watched(pool, at=4, action=lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            plan(*tensors, executor=watched, progress=True)
        assert all(future.done() for future in watched.futures)
        assert len(watched.futures) == 4


def test_ctrl_c_leaves_nothing_on_a_dask_cluster(plan, client, monkeypatch):
    submit, calls = client.submit, []

    def interrupted(*arguments, **keywords):
        if len(calls) == 5:
            raise KeyboardInterrupt
        calls.append(submit(*arguments, **keywords))
        return calls[-1]

    monkeypatch.setattr(client, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        plan(*TENSORS, executor=client)
    del calls[:]
    deadline = time.monotonic() + 20
    while client.cluster.scheduler.tasks and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.05)
    assert not client.cluster.scheduler.tasks


def test_an_executor_is_not_kept_alive(plan):
    with ThreadPoolExecutor(1) as pool:
        plan(*TENSORS, executor=pool)
    reference = weakref.ref(pool)
    del pool
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("executor", [4, "dask", ThreadPoolExecutor])
def test_what_is_not_an_executor(executor):
    with pytest.raises(TypeError, match="executor must be"):
        tnad.ncon([np.ones(2)], [[-1]], executor=executor)
