"""`split` against LAPACK's whole SVD, on matrices from runs of the examples and on a flat spectrum.

The two sides alternate, and each figure is a ratio of their best times.

    python benchmarks/decompositions.py
    python benchmarks/decompositions.py --trg 12
"""

import argparse
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
from timing import interleaved, print_row

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import ctmrg
import dmrg
import heisenberg_ipeps
import ising
import ising_trg
import tebd

import tnad
from tnad import mps
from tnad.linalg import split

BETA = float(ising.CRITICAL_BETA)


def last_matrix(example, function, run):
    """Of the matrices that a run hands to this function, the last with the most nonzero entries."""
    decompose, found = getattr(example, function), np.zeros(0)

    def record(tensor, *args, **options):
        nonlocal found
        if np.count_nonzero(tensor) >= np.count_nonzero(found):
            found = tensor
        return decompose(tensor, *args, **options)

    with mock.patch.object(example, function, record):
        run()
    return found.reshape(np.prod(found.shape[: found.ndim // 2]), -1)


def trg_matrix(chi, steps):
    return last_matrix(ising_trg, "split", lambda: ising_trg.log_z(BETA, chi, steps))


def ctmrg_matrix(chi):
    state = np.load(Path(__file__).parent / "networks" / "ipeps_d3.npy")
    site = np.trace(heisenberg_ipeps.double_layer(state))
    environment = heisenberg_ipeps.first_environment(state, chi)
    for _ in range(12):
        environment = ctmrg.step(environment, site)
    return ctmrg.enlarged_corner(*environment, site)


def tebd_matrix(chi):
    return last_matrix(tebd, "split", lambda: tebd.evolve(tebd.Chain("xxz", 16, 2), 1, chi, 3, 3))


def dmrg_matrix(chi):
    hamiltonian, _ = dmrg.heisenberg_chain(20)
    bonds, rng = [min(chi, 2**i, 2 ** (20 - i)) for i in range(21)], np.random.default_rng(0)
    start = mps.State([rng.normal(size=(a, 2, b)) for a, b in pairwise(bonds)])
    return last_matrix(mps._dmrg, "split", lambda: mps.dmrg(hamiltonian, start, chi, noise=0))


def flat_matrix(_):
    return np.random.default_rng(0).normal(size=(1024, 1024))


CASES = [
    ("TRG, step 3", partial(trg_matrix, steps=3), 32),
    ("TRG, step 7", partial(trg_matrix, steps=7), 32),
    ("TRG, step 16", partial(trg_matrix, steps=16), 32),
    ("CTMRG", ctmrg_matrix, 80),
    ("TEBD", tebd_matrix, 128),
    ("DMRG", dmrg_matrix, 200),
    ("Flat", flat_matrix, 32),
]


def time_matrices(rounds):
    widths = -12, 6, 6, 10, 10, 10, 8
    print_row(["Matrix", "Side", "Kept", "Last kept", "split, ms", "SVD, ms", "Speed-up"], widths)
    for name, matrix, rank in CASES:
        a = matrix(rank)
        calls = {
            "split": partial(split, a, [0], rank),
            "svd": partial(np.linalg.svd, a, full_matrices=False),
        }
        values, (left, right) = np.linalg.svdvals(a), calls["split"]()
        errors = np.linalg.norm(a - left @ right), np.linalg.norm(values[rank:])
        np.testing.assert_allclose(*errors, rtol=1e-12, atol=1e-13 * values[0])
        ours, theirs = interleaved(calls, rounds).values()
        times = f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{theirs / ours:.2f}"
        print_row([name, len(a), rank, f"{values[rank - 1] / values[0]:.0e}", *times], widths)


def time_trg(steps, rounds):
    def log_z(beta, **how):
        with mock.patch.object(ising_trg, "split", partial(split, **how)):
            return ising_trg.log_z(beta, 32, steps)

    widths = -22, 10, 10, 8
    print_row([f"TRG, χ = 32, {steps} steps", "Default, s", "Dense, s", "Speed-up"], widths)
    for name, transform in [("Value", lambda f: f), ("Value and gradient", tnad.value_and_grad)]:
        runs = {"default": log_z, "dense": partial(log_z, method="dense")}
        calls = {method: partial(transform(run), BETA) for method, run in runs.items()}
        ours, dense = interleaved(calls, rounds).values()
        print_row([name, f"{ours:.2f}", f"{dense:.2f}", f"{dense / ours:.2f}"], widths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, help="by default 5, or 1 with --trg")
    parser.add_argument(
        "--trg", type=int, metavar="STEPS", help="time a whole TRG run against method='dense'"
    )
    options = parser.parse_args()
    if options.trg:
        time_trg(options.trg, options.rounds or 1)
    else:
        time_matrices(options.rounds or 5)


if __name__ == "__main__":
    main()
