"""A DMRG sweep on numpy, whose products alternate with LAPACK's, with the kernel and without."""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import time
from pathlib import Path

from timing import geometric_mean, print_row

import tnad

WIDTHS = (5, 12, 12, 6)


def seconds_of_a_sweep(chi: int) -> float:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from dmrg import dense_chain, ground_state, heisenberg_mpo

    with contextlib.redirect_stdout(io.StringIO()):
        ground_state(dense_chain(heisenberg_mpo(), 24, chi), chi, 1)  # which plans
        start = time.perf_counter()
        ground_state(dense_chain(heisenberg_mpo(), 24, chi), chi, 1)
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
