"""The cost of tnad's orders against cotengra's, at equal search time on one core.

    python benchmarks/order_search.py --seconds 2 --networks listed others

cotengra runs once with each of several settings, for the full time each, and its best result
counts, or the cost recorded for it in large.json if that is lower. Both sides' clocks are set to
the process's CPU time, so that other work on the machine favours neither. cotengra prices both
sides' orders.
"""

import argparse
import sys
import time
import warnings
from math import inf, log10
from statistics import geometric_mean
from types import SimpleNamespace

import cotengra
import large_networks

import tnad
from tnad._schedule.search import effort

PEER_SETTINGS = {
    "default": {},
    "cmaes": {"optlib": "cmaes", "reconf_opts": {}},
    "anneal": {"optlib": "cmaes", "simulated_annealing_opts": {}, "reconf_opts": {}},
    "greedy": {"optlib": "cmaes", "methods": ["random-greedy", "kahypar"], "reconf_opts": {}},
}


def peer_path(inputs, sizes, seconds, settings):
    optimizer = cotengra.HyperOptimizer(
        minimize="flops", max_time=seconds, max_repeats=10**9, parallel=False, **settings
    )
    return optimizer.search(inputs, (), sizes).get_path()


def our_path(inputs, sizes, seconds):
    return tnad.OrderSearch(seconds)(inputs, (), sizes)


def cost_and_time(search, inputs, sizes, *arguments):
    began = time.process_time()
    path = search(inputs, sizes, *arguments)
    spent = time.process_time() - began
    tree = cotengra.ContractionTree.from_path(inputs, (), sizes, path=path)
    return tree.contraction_cost(), spent


def recorded_cost(name, seconds):
    digits = large_networks.recorded_costs().get(name, {}).get(f"cotengra_{seconds:g}s", inf)
    return 10**digits


def compare(networks, seconds, settings):
    """Print a row for each network, and return whether the targets are met."""
    print(f"\n{'log10 cost (CPU s)':20}", *(f"{x:>13}" for x in ["tnad", *settings]), " ratio")
    ratios = []
    for name, network in networks.items():
        inputs, sizes = large_networks.in_symbols(*network)
        ours = cost_and_time(our_path, inputs, sizes, seconds)
        peers = [
            cost_and_time(peer_path, inputs, sizes, seconds, PEER_SETTINGS[x]) for x in settings
        ]
        ratios.append(ours[0] / min(min(peers)[0], recorded_cost(name, seconds)))
        cells = (f"{log10(cost):6.2f} ({spent:4.1f})" for cost, spent in [ours, *peers])
        print(f"{name:20}", *cells, f"{ratios[-1]:6.2f}", flush=True)
    mean, worst = geometric_mean(ratios), max(ratios)
    print(f"geometric mean {mean:.2f} (target: 1 at most), worst {worst:.2f} (target: 2 at most)")
    return mean <= 1 and worst <= 2


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--networks", nargs="+", choices=["listed", "others"], default=["listed"])
    parser.add_argument("--peers", nargs="+", choices=PEER_SETTINGS, default=list(PEER_SETTINGS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    effort.perf_counter = time.process_time
    cotengra.hyperoptimizers.hyper.time = SimpleNamespace(time=time.process_time, sleep=time.sleep)
    warm_up = large_networks.in_symbols(*large_networks.lattice((6, 6), 2))
    for name in arguments.peers:  # imports must not count as search time
        peer_path(*warm_up, 0.2, PEER_SETTINGS[name])
    met = [
        compare(getattr(large_networks, group)(), arguments.seconds, arguments.peers)
        for group in arguments.networks
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
