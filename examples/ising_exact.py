"""The Ising model on a finite square lattice, exactly: Z is one network, the energy its gradient.

Needs only tnad. Lattices of up to 4 × 4 spins are checked by summing over every configuration.
"""

import argparse

import numpy as np

import tnad
import tnad.numpy as tnp

LARGEST_BRUTE_FORCE = 4
LARGEST_SIDE = 20  # the time and the memory double with each further row


def bonds(side):
    """The pairs of neighbouring spins, which are numbered from 1. The edges are open."""
    spins = np.arange(1, side * side + 1).reshape(side, side)
    across = zip(spins[:, :-1].flat, spins[:, 1:].flat, strict=True)
    down = zip(spins[:-1].flat, spins[1:].flat, strict=True)
    return [[int(i), int(j)] for i, j in [*across, *down]]


def log_z(beta, side):
    """ln Z per site. Each bond is a matrix of weights, and each spin a label that bonds share."""
    labels = bonds(side)
    # exp(β s s′), less a factor exp(β) that could overflow.
    weights = tnp.exp(beta * tnp.array([[0.0, -2.0], [-2.0, 0.0]]))
    z = tnad.ncon([weights] * len(labels), labels, hyper=True)
    return (tnp.log(z) + beta * len(labels)) / side**2


def by_network(beta, side):
    """ln Z and the energy, −d ln Z / dβ, per site."""
    value, slope = tnad.value_and_grad(log_z)(beta, side)
    return float(value), -float(slope)


def by_brute_force(beta, side):
    spins = 1 - 2 * (np.arange(2**side**2)[:, None] >> np.arange(side**2) & 1)
    energies = -sum(spins[:, i - 1] * spins[:, j - 1] for i, j in bonds(side))
    weights = np.exp(-beta * (energies - energies.min()))
    value = np.log(weights.sum()) - beta * energies.min()
    return value / side**2, np.average(energies, weights=weights) / side**2


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beta", type=float, default=0.4, help="inverse temperature (0.4)")
    parser.add_argument("--side", type=int, default=12, help="spins along each edge (12)")
    parser.add_argument("--backend", choices=["numpy", "torch", "jax"], help="array library")
    parser.add_argument("--device", help="such as cuda; the backend is then torch by default")
    args = parser.parse_args(argv)
    if not 0 <= args.beta < np.inf:
        parser.error("--beta must be a finite number, and not negative")
    if not 2 <= args.side <= LARGEST_SIDE:
        parser.error(f"--side must be from 2 to {LARGEST_SIDE}")
    if args.device and args.backend == "numpy":
        parser.error("--device needs --backend torch or jax")
    if args.backend or args.device:
        try:
            tnad.set_backend(args.backend or "torch")
        except ImportError as error:
            parser.error(str(error))

    print(f"Ising model at β = {args.beta}, per site")
    print(f"{'lattice':9}{'':8}{'network':>16}{'brute force':>18}{'error':>10}")
    for side in sorted({min(args.side, LARGEST_BRUTE_FORCE), args.side}):
        with tnad.config(device=args.device):
            found = by_network(args.beta, side)
        exact = by_brute_force(args.beta, side) if side <= LARGEST_BRUTE_FORCE else None
        for k, name in enumerate(["ln Z", "energy"]):
            check = f"{exact[k]:18.12f}{abs(found[k] - exact[k]):10.1e}" if exact else ""
            print(f"{f'{side} × {side}':9}{name:8}{found[k]:16.12f}{check}")


if __name__ == "__main__":
    main()
