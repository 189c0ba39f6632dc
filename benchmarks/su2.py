"""Contracts the same tensors with SU(2) and with U(1), on numpy. Ratios above 1 favour SU(2).

    python benchmarks/su2.py [--size large small] [--only electrons]

A bond's multiplets fall off with spin and charge as in a ground state.
"""

import argparse
from functools import partial
from math import exp

import numpy as np
from timing import geometric_mean, interleaved, print_row

import tnad
import tnad.numpy as tnp
from tnad.symmetric import Leg, Symmetry, from_dense, random

SPINS, ELECTRONS = Symmetry("SU2"), Symmetry([0, "SU2"], parity=0)
WIDTHS = (-24, 6, 10, 10, 7, 17)
SIZES = {"large": 2000, "small": 200}

# Each tensor's legs, in capitals if they are dual, and its labels.
HAMILTONIAN = {
    "xWX": [-1, 2, 1],
    "xssX": [1, 3, 5, 6],
    "wsSW": [2, -2, 3, 4],
    "wsSW ": [4, -3, 5, 7],
    "xwX": [6, 7, -4],
}
ENVIRONMENT = {"xWX": [4, 2, 1], "xsY": [1, 3, -3], "wsSW": [2, 5, 3, -2], "XSy": [4, 5, -1]}
CORNER = {
    "xX": [1, 2],
    "xdDX": [-1, 3, 5, 1],
    "xdDX ": [2, 4, 6, -4],
    "sDDdd": [7, 3, 4, -2, -5],
    "SddDD": [7, 5, 6, -3, -6],
}


def bond(states: int, symmetry: Symmetry, spins: range) -> Leg:
    """With Sᶻ and N normally distributed, as widely as in the large networks of symmetric.json."""
    width = 2.9 if symmetry == SPINS else 2.3
    numbers = [()] if symmetry == SPINS else [(n,) for n in range(-6, 7)]

    def weight(number: tuple, m: int) -> float:
        return exp(-((m / width) ** 2 + (sum(number) / 1.6) ** 2) / 2)

    shares = {
        (*number, spin): weight(number, spin) - weight(number, spin + 2)
        for number in numbers
        for spin in spins
        if not number or (number[0] + spin) % 2 == 0
    }
    scale = states / sum(share * (q[-1] + 1) for q, share in shares.items())
    return Leg(symmetry, {q: round(share * scale) for q, share in shares.items()})


def networks(states: int) -> dict[str, tuple[dict, dict]]:
    spins = {
        "x": bond(states, SPINS, range(0, 20, 2)),
        "y": bond(states, SPINS, range(1, 20, 2)),
        "s": Leg(SPINS, [1]),
        "w": Leg(SPINS, [0, 2, 0]),
    }
    electrons = dict.fromkeys("xy", bond(states, ELECTRONS, range(20))) | {
        "s": Leg(ELECTRONS, [(0, 0), (1, 1), (2, 0)]),
        "w": Leg(ELECTRONS, [(0, 0), (-1, 1), (1, 1), (0, 0)]),
    }
    peps = {"x": bond(states // 10, SPINS, range(20)), "d": Leg(SPINS, {0: 3, 1: 2})}
    return {
        "spins, Hamiltonian": (HAMILTONIAN, spins),
        "spins, environment": (ENVIRONMENT, spins),
        "electrons, Hamiltonian": (HAMILTONIAN, electrons),
        "electrons, environment": (ENVIRONMENT, electrons),
        "corner, D = 7": (CORNER, spins | peps),
    }


def with_u1(tensor: tnad.symmetric.Tensor) -> tnad.symmetric.Tensor:
    old = tensor.legs[0].symmetry
    symmetry = Symmetry([0] * len(old.moduli), old.parity)
    bases = [
        [(*q, m) for *q, j in leg.charges for m in range(j, -j - 1, -2)] for leg in tensor.legs
    ]
    legs = [Leg(symmetry, x, leg.dual) for x, leg in zip(bases, tensor.legs, strict=True)]
    return from_dense(tensor.to_dense(), legs)


def measure(network: dict, legs: dict) -> tuple[int, dict[str, float]]:
    labels = list(network.values())
    ends = [
        [legs[x] if x in legs else legs[x.lower()].conj() for x in row.strip()] for row in network
    ]
    tensors = [random(row, seed=seed) for seed, row in enumerate(ends)]
    ours, theirs = (partial(tnad.ncon, x, labels) for x in (tensors, [*map(with_u1, tensors)]))
    np.testing.assert_allclose(tnp.linalg.norm(result := ours()), tnp.linalg.norm(theirs()))

    def gradient() -> tuple:
        return tnad.vjp(lambda xs: tnad.ncon(xs, labels), tensors)[1](result)

    return legs["x"].dim, interleaved({"SU(2)": ours, "U(1)": theirs, "gradient": gradient})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs="+", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--only", default="", help="a part of networks' names")
    options = parser.parse_args()
    tnad.show_config()
    for size in options.size:
        print_row([size, "χ", "SU(2) µs", "U(1) µs", "ratio", "gradient / value"], WIDTHS)
        ratios = []
        for name, (network, legs) in networks(SIZES[size]).items():
            if options.only in name:
                states, times = measure(network, legs)
                ratios.append([times[x] / times["SU(2)"] for x in ("U(1)", "gradient")])
                micro = [f"{times[x] * 1e6:.0f}" for x in ("SU(2)", "U(1)")]
                print_row([name, states, *micro, *(f"{x:.2f}" for x in ratios[-1])], WIDTHS)
        means = [f"{geometric_mean(x):.2f}" for x in zip(*ratios, strict=True)]
        print_row(["geometric mean", "", "", "", *means], WIDTHS)


if __name__ == "__main__":
    main()
