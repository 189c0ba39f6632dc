"""Random symmetric networks, and a judge of them that knows only dense arrays."""

from itertools import combinations

import numpy as np

import tnad
from tnad.symmetric import Leg, Symmetry, random

BOSONS = [Symmetry(x) for x in (0, 2, 3, [0, 0], [0, 3], [2, 0, 4], [0, 0, 0, 2])]
FERMIONS = [
    Symmetry(2, parity=0),
    Symmetry(0, parity=0),
    Symmetry([0, 0], parity=[0, 1]),
    Symmetry([3, 4], parity=1),
]


def random_charge(rng, symmetry):
    varies = rng.random(len(symmetry.moduli)) < 1.5 / len(symmetry.moduli)
    return tuple((rng.integers(-1, 2, len(varies)) * varies).tolist())


def random_leg(rng, symmetry, most=4):
    """Its states are in any order."""
    states = [random_charge(rng, symmetry) for _ in range(rng.integers(1, most + 1))]
    leg = Leg(symmetry, states, dual=bool(rng.integers(2)))
    STATES[leg] = STATES[leg.conj()] = np.array(states)
    return leg


STATES = {}


def states_of(leg):
    if leg in STATES:
        return STATES[leg]
    return np.array([q for q, size in leg.sectors.items() for _ in range(size)])


def parities(leg):
    return states_of(leg)[:, list(leg.symmetry.parity or ())].sum(1) % 2


def random_tensor(rng, legs, dtype=float):
    """Its charge is that of some entry, and now and then any."""
    charge = sum((-1 if x.dual else 1) * states_of(x)[rng.integers(x.dim)] for x in legs)
    charge = random_charge(rng, legs[0].symmetry) if rng.random() < 0.05 else tuple(charge)
    return random(legs, charge, dtype, seed=int(rng.integers(1 << 30)))


def random_network(rng, symmetry, dtype=float, count=None, is_closed=False):
    """Tensors, labels and `conj`. It may have traces and parts that no bond joins."""
    count = count or rng.integers(1, 5)
    ends = [[] for _ in range(count)]
    for label in range(1, rng.integers(0, count + 2) + 1):
        leg = random_leg(rng, symmetry)
        for end in (leg, leg.conj()):
            ends[rng.integers(count)].append((label, end))
    if is_closed:
        for i in range(count):
            leg = random_leg(rng, symmetry)
            ends[i].append((100 + i, leg))
            ends[i - 1].append((100 + i, leg.conj()))
    else:
        holders = [
            *(i for i in range(count) if not ends[i]),
            *rng.integers(count, size=rng.integers(4)),
        ]
        for label, i in enumerate(rng.permutation(holders).tolist(), 1):
            ends[i].append((-label, random_leg(rng, symmetry)))
    ends = [[row[i] for i in rng.permutation(len(row))] for row in ends]
    conj = (rng.random(count) < 0.3).tolist()
    # One state of each bond is allowed on both sides, so that the value is seldom zero.
    state = {label: rng.integers(leg.dim) for row in ends for label, leg in row}
    tensors = []
    for row, flips in zip(ends, conj, strict=True):
        legs = [leg.conj() if flips else leg for _, leg in row]
        flows = [
            (-1) ** x.dual * states_of(x)[state[k]] for x, (k, _) in zip(legs, row, strict=True)
        ]
        charge = random_charge(rng, symmetry) if rng.random() < 0.05 else tuple(sum(flows))
        kind = dtype if rng.random() < 0.8 else float
        tensors.append(random(legs, charge, kind, seed=int(rng.integers(1 << 30))))
    return tensors, [[label for label, _ in row] for row in ends], conj


def sign_matrix(first, second):
    return (-1.0) ** np.outer(parities(first), parities(second))


def judge(arrays, legs, labels, conj=None):
    """The network of dense arrays with these legs, by Mortier et al.'s rules."""
    operands, row = [], []
    for array, own, names, flips in zip(
        arrays, legs, labels, conj or [False] * len(arrays), strict=True
    ):
        operands += [_conj(array) if flips else array, list(names)]
        ends = [(name, leg.conj() if flips else leg) for name, leg in zip(names, own, strict=True)]
        operands += _signs(combinations(ends, 2) if flips else [])
        row += ends

    def place(end):
        return (0, end[0], not end[1].dual) if end[0] > 0 else (1, -end[0], False)

    operands += _signs((a, b) for a, b in combinations(row, 2) if place(a) > place(b))
    number = {name: i for i, name in enumerate(sorted({name for name, _ in row}))}
    operands[1::2] = [[number[name] for name in names] for names in operands[1::2]]
    output = [number[name] for name in sorted(number, reverse=True) if name < 0]
    einsum = np.einsum if all(type(x) is np.ndarray for x in operands[::2]) else tnad.einsum
    return einsum(
        *operands, output, optimize=("greedy", 1 << 30) if einsum is np.einsum else "greedy"
    )


def _conj(x):
    return x.conj() if type(x) is np.ndarray else tnad.numpy.conj(x)


def _signs(pairs):
    operands = []
    for (first, a), (second, b) in pairs:
        if ((signs := sign_matrix(a, b)) < 0).any():
            operands += [signs, [first, second]]
    return operands


def judged(tensors, labels, conj=None):
    return judge([tnad.to_numpy(x) for x in tensors], [x.legs for x in tensors], labels, conj)


def weighed(result, seed=0):
    """A real number that depends on every entry, and not linearly."""
    dense = result.to_dense() if isinstance(result, tnad.symmetric.Tensor) else result
    weights = np.random.default_rng(seed).normal(size=(2, *dense.shape))
    total = tnad.numpy.sum(tnad.numpy.multiply(dense, weights[0] + 1j * weights[1]))
    return tnad.numpy.real(total) + 0.1 * tnad.numpy.real(total * total)
