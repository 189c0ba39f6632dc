"""Measured peaks under a memory limit, and the time against cotengra's at the same peak.

    python benchmarks/memory_limit.py [--networks NAME...] [--factors 16 256]

The limits are 16 and 256 times below the unsliced peak. Peaks are tracemalloc's, on numpy.
cotengra bounds only its largest tensor, so that target is halved until its measured peak is within
the limit. It searches with slicing and reordering together, under two objectives, and the faster
tree counts. Times are CPU times on one thread, the better of two turns each, without planning.
"""

import argparse
import sys
import time
import tracemalloc
import warnings
from functools import partial

import cotengra
import large_networks
import numpy as np
from threadpoolctl import threadpool_limits

import tnad

NETWORKS = {
    "torus_4x4_d7": large_networks.lattice((4, 4), 7, periodic=True),
    "cubic_4x5x6": large_networks.lattice((4, 5, 6), 2),
    "regular3_180": large_networks.regular(180, 3, seed=1),
    "circuit_5x5_d14": large_networks.circuit(5, 5, 14),
}
PEER_SECONDS = 4


def traced(call):
    """The result and the peak, with no workspace left over from an earlier call."""
    tnad.release_workspaces()
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def cpu_seconds(call):
    began = time.process_time()
    call()
    return time.process_time() - began


def peer_tree(network, arrays, limit, objective):
    """An estimate of its time, and the tree with the loosest target that is within the limit."""
    inputs, sizes = large_networks.in_symbols(*network)
    target = limit // 8 // 2
    optimizer = cotengra.HyperOptimizer(
        minimize=objective,
        max_time=PEER_SECONDS,
        max_repeats=10**9,
        parallel=False,
        simulated_annealing_opts={},
        slicing_reconf_opts={"target_size": target},
    )
    tree = optimizer.search(inputs, (), sizes)
    while True:
        one_slice = partial(tree.contract_slice, arrays, 0)
        one_slice()
        if traced(one_slice)[1] <= limit:
            return min(cpu_seconds(one_slice) for _ in range(3)) * tree.nslices, tree
        tree = tree.slice_and_reconfigure(tree.max_size() - 1, minimize=objective)


def gradients_of(plan, arrays):
    return tnad.grad(lambda xs: plan(*xs))(arrays)


def relative_error(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(np.abs(x - y).max() / np.abs(y).max() for x, y in pairs)


def compare(name, network, factors):
    """Print a row for each limit, and return whether the targets are met."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in network[1]]
    whole = tnad.plan(*network)
    value, unsliced_peak = traced(lambda: whole(*arrays))
    gradients = gradients_of(whole, arrays)
    met = True
    for factor in factors:
        limit = unsliced_peak // factor
        plan = tnad.plan(*network, memory_limit=limit)
        gradient = partial(gradients_of, plan, arrays)
        trees = [peer_tree(network, arrays, limit, x) for x in ("flops", "combo")]
        tree = min(trees, key=lambda timed: timed[0])[1]
        calls = {"tnad": partial(plan, *arrays), "cotengra": partial(tree.contract, arrays)}
        turns = [{side: cpu_seconds(call) for side, call in calls.items()} for _ in range(2)]
        seconds = {side: min(turn[side] for turn in turns) for side in calls}
        sliced_value, peak = traced(calls["tnad"])
        gradient()  # which plans it
        sliced_gradients, gradient_peak = traced(gradient)
        error = relative_error([sliced_value, *sliced_gradients], [value, *gradients])
        speed_up = seconds["cotengra"] / seconds["tnad"]
        print(
            f"{name:16} {factor:4}x {limit / 1e6:7.2f} MB {peak / limit:6.2f} "
            f"{gradient_peak / limit:9.2f} {error:8.0e} {seconds['tnad']:7.2f} s "
            f"{seconds['cotengra']:7.2f} s {speed_up:7.1f}x",
            flush=True,
        )
        met &= max(peak, gradient_peak) <= limit and error < 1e-9 and speed_up > 1
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--factors", nargs="+", type=int, default=[16, 256])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    print(f"{'':22}      limit  value  gradient    error      tnad  cotengra speed-up")
    met = [compare(name, NETWORKS[name], arguments.factors) for name in arguments.networks]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
