"""Time and memory of `semiring="log"` and `"max-plus"` on numpy, over the ordinary contraction's.

The logarithms of the weights are uniform in ±30. All three contractions have the same order.
Memory is the peak that tracemalloc sees in a call that finds no workspace.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import geometric_mean, interleaved, print_row
from workloads import SIZES, Workload, load

import tnad

WIDTHS = (-22, -9, 12, 6, 9, 9, 6, 9)
SEMIRINGS = (None, "log", "max-plus")


def spins(name: str, bonds: list[tuple[int, int]], states: int) -> Workload:
    """A graphical model: each spin is a label, which the tables of its bonds share."""
    labels = [[int(i) + 1, int(j) + 1] for i, j in bonds]
    return Workload(name, "graphical", labels, [(states, states)] * len(labels))


def grid(*shape: int) -> list[tuple[int, int]]:
    sites = np.arange(np.prod(shape)).reshape(shape)
    lines = [np.moveaxis(sites, axis, 0) for axis in range(len(shape))]
    return [pair for x in lines for pair in zip(x[:-1].flat, x[1:].flat, strict=True)]


def graphical_models() -> list[Workload]:
    """The random graph is a ring, and a random pairing of its spins."""
    pairs = np.random.default_rng(0).permutation(120).reshape(-1, 2).tolist()
    chain = [[-1, i, i + 1] for i in range(1, 101)]
    return [
        spins("ising_18x18", grid(18, 18), 2),
        spins("ising_4x4x6", grid(4, 4, 6), 2),
        spins("potts_9x9", grid(9, 9), 4),
        spins("random_graph_120", [(i, (i + 1) % 120) for i in range(120)] + pairs, 2),
        Workload("markov_chain_batch", "graphical", chain, [(64, 32, 32)] * 100),
    ]


def peak_bytes(call: Callable[[], object]) -> int:
    tnad.release_workspaces()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measured(workload: Workload, dtype: str, spread: float) -> tuple[list[float], list[int]]:
    rng = np.random.default_rng(0)
    logs = [rng.uniform(-spread, spread, shape).astype(dtype) for shape in workload.shapes]
    plan = tnad.plan(workload.labels, workload.shapes, hyper=True, dtype=dtype)
    # The ordinary contraction gets weights near 1: these would overflow, and that may be slow.
    weights = [rng.uniform(0.1, 1, shape).astype(dtype) for shape in workload.shapes]
    calls = {
        str(x): partial(
            tnad.ncon,
            logs if x else weights,
            workload.labels,
            hyper=True,
            optimize=plan.path,
            **({"semiring": x} if x else {}),
        )
        for x in SEMIRINGS
    }
    return list(interleaved(calls, rounds=3).values()), list(map(peak_bytes, calls.values()))


def main() -> None:
    groups = (*SIZES, "graphical")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=groups, choices=groups)
    parser.add_argument("--dtype", default="float64", choices=["float64", "float32"])
    parser.add_argument("--spread", type=float, default=30, help="in place of 30")
    options, ratios = parser.parse_args(), {}
    print_row(
        ("network", "size", "ordinary ms", "log", "max-plus", "MB", "log", "max-plus"), WIDTHS
    )
    for workload in [x for x in load() + graphical_models() if x.size in options.networks]:
        (time, *times), (peak, *peaks) = measured(workload, options.dtype, options.spread)
        row = [x / time for x in times] + [x / peak for x in peaks]
        for group in (workload.size, "all"):
            ratios.setdefault(group, []).append(row)
        cells = [f"{x:.2f}" for x in (*row[:2], peak / 1e6, *row[2:])]
        print_row((workload.name, workload.size, f"{time * 1e3:.3f}", *cells), WIDTHS)
    for group in (*options.networks, "all"):
        cells = [f"{geometric_mean(x):.2f}" for x in zip(*ratios[group], strict=True)]
        print_row(("geometric mean", group, "", *cells[:2], "", *cells[2:]), WIDTHS)


if __name__ == "__main__":
    main()
