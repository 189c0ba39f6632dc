"""A DMRG sweep on numpy, whose products alternate with LAPACK's, with the kernel and without."""

import argparse
import os
import subprocess
import sys
import time
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
from timing import geometric_mean, print_row

import tnad
from tnad import mps

WIDTHS = (5, 12, 12, 6)


def seconds_of_a_sweep(chi: int) -> float:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from dmrg import heisenberg_chain

    hamiltonian, _ = heisenberg_chain(24)
    bonds, rng = [min(chi, 2**i, 2 ** (24 - i)) for i in range(25)], np.random.default_rng(0)
    state = mps.State([rng.normal(size=(a, 2, b)) for a, b in pairwise(bonds)])
    warnings.simplefilter("ignore", RuntimeWarning)
    for _ in range(2):  # the first plans
        start = time.perf_counter()
        mps.dmrg(hamiltonian, state, chi, max_sweeps=1, noise=0, on_fail="warn")
    return time.perf_counter() - start


def in_new_process(chi: int, has_kernel: bool) -> float:
    variables = os.environ | {"TNAD_KERNEL": str(int(has_kernel))}
    return float(
        subprocess.check_output([sys.executable, __file__, "--one", str(chi)], env=variables)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chi", type=int, nargs="+", default=[32, 64, 128, 256])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(seconds_of_a_sweep(options.one))
    tnad.show_config()
    print_row(("χ", "with kernel", "without", "ratio"), WIDTHS)
    ratios = []
    for chi in options.chi:
        turns = [[in_new_process(chi, x) for x in (True, False)] for _ in range(options.rounds)]
        ours, plain = map(min, zip(*turns, strict=True))
        ratios.append(plain / ours)
        print_row((chi, f"{ours:.2f} s", f"{plain:.2f} s", f"{ratios[-1]:.2f}"), WIDTHS)
    print(f"geometric mean {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
