"""Peak memory on the large networks beside opt_einsum's. Ratios above 1 favour tnad.

Each figure is the growth of peak resident memory over two calls, in a fresh process (Linux only).
Workspaces count in full.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from contenders import contenders
from timing import geometric_mean, print_row
from workloads import Workload, load

WIDTHS = (-22, -8, 8, 14, 6)
MODES = ("value", "gradient")


def resident_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def growth(workload: Workload, backend: str, mode: str, contender: str) -> float:
    # BLAS allocates its own buffers on first use, for either side.
    square = Workload("square", "", [[-1, 1], [1, -2]], [(1500, 1500)] * 2)
    contenders(square, backend, mode, "float64")[contender]()
    call = contenders(workload, backend, mode, "float64")[contender]
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    call()
    call()
    return resident_megabytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy", choices=["numpy", "torch", "jax"])
    parser.add_argument("--mode", nargs="+", default=MODES, choices=MODES)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options, workloads = parser.parse_args(), load(sizes=("large",))
    if options.one:
        index, mode, contender = options.one
        print(growth(workloads[int(index)], options.backend, mode, contender))
        return
    print_row(("network", "mode", "tnad MB", "opt_einsum MB", "ratio"), WIDTHS)
    # With a fixed threshold, glibc returns every large array to the system when it is freed.
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
    for mode in options.mode:
        ratios = []
        for index, workload in enumerate(workloads):
            command = [sys.executable, __file__, "--backend", options.backend, "--one", str(index)]
            ours, theirs = (
                float(subprocess.check_output([*command, mode, contender], env=env))
                for contender in ("tnad", "opt_einsum")
            )
            ratios.append(theirs / ours)
            cells = workload.name, mode, f"{ours:.0f}", f"{theirs:.0f}", f"{ratios[-1]:.2f}"
            print_row(cells, WIDTHS)
        print(f"{mode}: geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
