"""The speed-up of two single-threaded workers over one, on Dask and on a process pool.

python benchmarks/two_workers.py [BOND]
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import large_networks
import numpy as np
from distributed import Client, LocalCluster
from timing import interleaved

import tnad


def dask_client(stack, workers):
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
    labels, shapes = large_networks.lattice(
        (4, 4), int(sys.argv[1]) if sys.argv[1:] else 7, periodic=True
    )
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    plan = tnad.plan(labels, shapes, memory_limit="12MB")
    print(f"{plan.slices} slices, {plan.cost:.1e} multiplications")
    speed_ups = []
    for make in (dask_client, process_pool):
        with ExitStack() as stack:
            calls = {n: partial(plan, *arrays, executor=make(stack, n)) for n in (1, 2)}
            assert calls[1]() == calls[2]()
            seconds = interleaved(calls, rounds=3)
        speed_ups.append(seconds[1] / seconds[2])
        print(
            f"{make.__name__:13} one worker {seconds[1]:.2f} s, two {seconds[2]:.2f} s: "
            f"{speed_ups[-1]:.2f}x (target: 1.6 at least)"
        )
    sys.exit(min(speed_ups) < 1.6)


if __name__ == "__main__":
    main()
