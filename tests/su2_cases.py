"""Random tensors with SU(2), and the same tensors with only their Sᶻ conserved."""

from itertools import product

import numpy as np

import tnad
from tnad.symmetric import Leg, Symmetry, Tensor, from_dense, random

SPINS, ELECTRONS = Symmetry("SU2"), Symmetry([0, "SU2"], parity=0)
BOSONS = [SPINS, Symmetry([3, "SU2"]), Symmetry(["SU2", 0, "SU2"])]
FERMIONS = [ELECTRONS, Symmetry("SU2", parity=0), Symmetry(["SU2", 2], parity=1)]


def random_leg(rng, symmetry, most=3):
    """Its multiplets are in any order."""
    highest = 3 if len(symmetry.moduli) == 1 else 2 if len(symmetry.moduli) == 2 else 1

    def charge():
        return [rng.integers(highest + 1) if n == "SU2" else rng.random() < 0.3 for n in moduli]

    moduli = symmetry.moduli
    charges = [tuple(map(int, charge())) for _ in range(rng.integers(1, most + 1))]
    return Leg(symmetry, charges, dual=bool(rng.integers(2)))


def random_tensor(rng, legs, dtype=float):
    """The fullest of a few charges, so that it is seldom empty."""
    moduli, seed = legs[0].symmetry.moduli, int(rng.integers(1 << 30))
    charges = product(*[[0] if n == "SU2" else rng.permutation([-1, 0, 1]) for n in moduli])
    return max((random(legs, q, dtype, seed) for q in charges), key=lambda x: len(x.data))


def random_network(rng, symmetry, dtype=float, is_closed=False):
    """Tensors, labels and `conj`. Most have traces or loops, and now and then one is empty."""
    while True:
        ends = [[] for _ in range(rng.integers(1, 5))]
        for label in range(1, rng.integers(len(ends), 2 * len(ends) + 1) + 1):
            for end in (leg := random_leg(rng, symmetry), leg.conj()):
                ends[rng.integers(len(ends))].append((label, end))
        for label in range(1, 1 if is_closed else rng.integers(1, 5)):
            ends[rng.integers(len(ends))].append((-label, random_leg(rng, symmetry)))
        if not all(0 < len(row) <= 6 and np.prod([x.dim for _, x in row]) < 2e4 for row in ends):
            continue
        ends = [[row[i] for i in rng.permutation(len(row))] for row in ends]
        conj = (rng.random(len(ends)) < 0.3).tolist()
        legs = [[x.conj() if c else x for _, x in row] for row, c in zip(ends, conj, strict=True)]
        tensors = [random_tensor(rng, own, dtype) for own in legs]
        if all(len(x.data) for x in tensors) or rng.random() < 0.05:
            return tensors, [[label for label, _ in row] for row in ends], conj


def abelian_leg(leg):
    moduli = leg.symmetry.moduli
    symmetry = Symmetry([0 if n == "SU2" else n for n in moduli], leg.symmetry.parity)

    def states(charge):
        pairs = zip(charge, moduli, strict=True)
        return product(*[range(q, -q - 1, -2) if n == "SU2" else [q] for q, n in pairs])

    return Leg(symmetry, [state for charge in leg.charges for state in states(charge)], leg.dual)


def abelian(x):
    if not isinstance(x, Tensor):
        return x
    return from_dense(x.to_dense(), [abelian_leg(leg) for leg in x.legs], x.charge)


def reference(tensors, labels, conj):
    """By numpy for bosons, and for fermions with U(1) in place of each SU(2)."""
    if tensors[0].legs[0].symmetry.parity:
        return tnad.to_numpy(tnad.ncon([*map(abelian, tensors)], labels, conj=conj))
    number = {x: i for i, x in enumerate(sorted({x for row in labels for x in row}))}
    operands = []
    for x, row, is_conj in zip(map(tnad.to_numpy, tensors), labels, conj, strict=True):
        operands += [x.conj() if is_conj else x, [number[label] for label in row]]
    output = [number[x] for x in sorted(number, reverse=True) if x < 0]
    return np.einsum(*operands, output, optimize=("greedy", 1 << 30))


def spin_matrices(leg):
    """Sᶻ and S⁺ on a leg whose last component is a spin."""
    ms = np.concatenate([np.arange(q[-1], -q[-1] - 1, -2) / 2 for q in leg.charges])
    js = np.concatenate([[q[-1] / 2] * (q[-1] + 1) for q in leg.charges])
    return np.diag(ms), np.diag(np.sqrt(js * (js + 1) - ms * (ms + 1))[1:], 1)
