"""The speed-up of two single-threaded workers over one, on Dask and on a process pool.

python benchmarks/two_workers.py
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import dask
import large_networks
import numpy as np
from distributed import Client, LocalCluster
from timing import interleaved

import tnad


def dask_client(stack, workers):
    # Dask's sampling profiler, and its scheduler, compete with the workers for the same cores.
    stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def process_pool(stack, workers):
    return stack.enter_context(ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")))


def main():
    labels, shapes = large_networks.lattice((4, 4), 7, periodic=True)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    plan = tnad.plan(labels, shapes, memory_limit="12MB")
    print(f"{plan.slices} slices, {plan.cost:.1e} multiplications")
    speed_ups = []
    for make in (dask_client, process_pool):
        seconds, values = {}, set()
        for workers in (1, 2):  # one cluster at a time, as even an idle one takes CPU time
            with ExitStack() as stack:
                call = partial(plan, *arrays, executor=make(stack, workers))
                values.add(call())
                seconds |= interleaved({workers: call}, rounds=3)
        assert len(values) == 1
        speed_ups.append(seconds[1] / seconds[2])
        print(
            f"{make.__name__:13} one worker {seconds[1]:.2f} s, two {seconds[2]:.2f} s: "
            f"{speed_ups[-1]:.2f}x (target: 1.6 at least)"
        )
    sys.exit(min(speed_ups) < 1.6)


if __name__ == "__main__":
    main()
