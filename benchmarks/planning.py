"""How good the default orders are, how long planning takes, and whether it pays from the start."""

import json
import subprocess
import sys
import time
from functools import partial

import numpy as np
from ncon import ncon
from timing import interleaved, print_row
from workloads import load

import tnad
from tnad._backends.numpy.backend import BACKEND
from tnad._planner.programs import Programs

WIDTHS = (-22, -6, 9, 8, 16)
MATVECS = 10  # of Lanczos, at each site
SWEEPS = 9  # of each contender; a short one can fall wholly within a slow spell of a shared machine


def in_fresh_process(*arguments: object) -> float:
    command = [sys.executable, __file__, *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def warm_up() -> None:
    """Pays for imports and BLAS's threads, on a network unlike any that is timed."""
    for contract in (tnad.ncon, ncon):
        contract([np.ones((300, 300))] * 3, [[1, 2], [2, 3], [3, 1]])


def cold_planning(index: int) -> float:
    """Everything that a first call does before its arithmetic: order, layout and compilation."""
    workload = load()[index]
    count = len(workload.labels)
    start = time.perf_counter()
    schedule = tnad.plan(workload.labels, workload.shapes)._schedule
    BACKEND.runner(Programs(schedule.network, ("float64",) * count, "float64"), False)
    return time.perf_counter() - start


def sweep(contender: str, largest: int) -> float:
    """The contractions of one two-site DMRG sweep of 100 sites, no two alike in shape."""
    contract, rng = tnad.ncon if contender == "tnad" else ncon, np.random.default_rng(0)
    bonds = [
        min(2**i, 2 ** (100 - i), int(rng.integers(largest // 2, largest))) for i in range(101)
    ]
    w, left, elapsed = rng.normal(size=(5, 5, 2, 2)), np.ones((1, 5, 1)), 0.0
    for a, b, c in zip(bonds, bonds[1:], bonds[2:], strict=False):
        psi, right, site = (rng.normal(size=s) for s in [(a, 2, 2, c), (c, 5, c), (a, 2, b)])
        start = time.perf_counter()
        for _ in range(MATVECS):
            labels = [[1, 2, -1], [1, 3, 5, 6], [2, 4, -2, 3], [4, 7, -3, 5], [6, 7, -4]]
            contract([left, psi, w, w, right], labels)
        left = contract([left, site, w, site], [[1, 2, 4], [1, 3, -1], [2, -2, 5, 3], [4, 5, -3]])
        elapsed += time.perf_counter() - start
        left = left / np.abs(left).max()
    return elapsed


def main() -> None:
    print_row(("network", "size", "cost / dp", "cold ms", "dp's time / ours"), WIDTHS)
    for index, workload in enumerate(load()):
        ours = tnad.plan(workload.labels, workload.shapes)
        dp = tnad.plan(workload.labels, workload.shapes, optimize=workload.dp_path())
        cells = [*workload[:2], f"{ours.cost / dp.cost:.2f}"]
        cells.append(f"{in_fresh_process('cold', index) * 1e3:.0f}")
        if ours.cost > 1.1 * dp.cost:
            x = workload.arrays("float64")
            times = interleaved({"ours": partial(ours, *x), "dp": partial(dp, *x)}, rounds=20)
            cells.append(f"{times['dp'] / times['ours']:.2f}")
        print_row(cells, WIDTHS)
    print(f"\nFirst DMRG sweep in a fresh process, best of {SWEEPS}")
    for largest in (16, 64, 200):
        runs = [[in_fresh_process(x, largest) for x in ("tnad", "ncon")] for _ in range(SWEEPS)]
        ours, theirs = np.min(runs, axis=0)
        print(
            f"bonds up to {largest}: tnad {ours:.3f} s, ncon {theirs:.3f} s, {theirs / ours:.2f}×"
        )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        warm_up()
        task, number = sys.argv[1], int(sys.argv[2])
        print(cold_planning(number) if task == "cold" else sweep(task, number))
