"""The time of a sliced contraction for each multiplication, over that of the unsliced one."""

import argparse
from functools import partial
from math import prod

from timing import interleaved, print_row
from workloads import load

import tnad

WIDTHS = (-6, -20, 7, 6, 9, 10, 6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", nargs="+", default=["numpy", "torch"])
    parser.add_argument("--only", nargs="+", default=["ctmrg_corner_double", "peps_rdm_2x1"])
    parser.add_argument("--share", type=int, default=8, help="how far the memory is cut")
    options = parser.parse_args()
    print_row(("", "network", "slices", "cost", "whole ms", "sliced ms", "ratio"), WIDTHS)
    for backend in options.backend:
        tnad.set_backend(backend)
        for workload in load(sizes=("large",)):
            if not any(part in workload.name for part in options.only):
                continue
            arrays = [tnad.asarray(x) for x in workload.arrays("float64")]
            whole = tnad.plan(workload.labels, arrays)
            result = 8 * prod(workload.result_shape)  # which no slicing makes smaller
            limit = result + (whole.peak_bytes - result) // options.share
            sliced = tnad.plan(workload.labels, arrays, memory_limit=limit)
            calls = {"whole": partial(whole, *arrays), "sliced": partial(sliced, *arrays)}
            times, more = interleaved(calls, rounds=12), sliced.cost / whole.cost
            cells = [f"{1e3 * time:.0f}" for time in times.values()]
            ratio = f"{times['sliced'] / times['whole'] / more:.2f}"
            print_row((backend, workload.name, sliced.slices, f"{more:.2f}", *cells, ratio), WIDTHS)


if __name__ == "__main__":
    main()
