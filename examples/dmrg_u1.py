"""The Heisenberg chain by two-site DMRG that conserves Sᶻ, on symmray's block-sparse arrays.

The networks are those of dmrg.py, and `ncon` and `split` take the arrays as they are. A charge is
2Sᶻ. Each bond is dual at one end, so that charge flows along the chain from left to right.
"""

from itertools import accumulate

import numpy as np
from chains import HEISENBERG_ENERGIES, heisenberg_mpo
from command_line import Parser, integer, report
from dmrg import effective_hamiltonian, plot
from symmray import U1Array

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, split

SPINS = [1, -1]
CHANNELS = [0, 2, -2, 0, 0]  # the charge that each of the operator's bond states carries


def symmetric(dense, charges, duals):
    return U1Array.from_dense(np.asarray(dense, float), charges, duals, invalid_sectors="raise")


def grow_left(left, site, operator):
    labels = [[1, 2, 4], [1, 3, -1], [2, -2, 5, 3], [4, 5, -3]]
    return tnad.ncon([left, site, operator, site], labels, conj=[False, False, False, True])


def grow_right(right, site, operator):
    labels = [[1, 2, 4], [-1, 3, 1], [-2, 2, 5, 3], [-3, 5, 4]]
    return tnad.ncon([right, site, operator, site], labels, conj=[False, False, False, True])


def to_vector(tensor):
    """All the entries that the charges allow."""
    tensor.fill_missing_blocks()
    return tnp.concatenate([tensor.blocks[sector].reshape(-1) for sector in sorted(tensor.blocks)])


def from_vector(vector, like):
    blocks, start = {}, 0
    for sector, block in sorted(like.blocks.items()):
        stop = start + int(np.prod(block.shape))
        blocks[sector], start = vector[start:stop].reshape(block.shape), stop
    return like.copy_with(blocks=blocks)


def optimise_pair(first, second, left, operator, right, chi):
    """The lowest energy on two sites, and their state as isometry, Schmidt values, isometry."""
    guess = tnad.ncon([first, second], [[-1, -2, 1], [1, -3, -4]])

    def apply(vector):
        return to_vector(effective_hamiltonian(from_vector(vector, guess), left, operator, right))

    energies, vectors = eigs(apply, to_vector(guess), which="smallest", hermitian=True, tol=1e-8)
    return energies[0], *split(from_vector(vectors[0], guess), [0, 1], max_rank=chi, absorb=None)


def entropy(schmidt):
    weights = np.diag(tnad.to_numpy(schmidt)) ** 2
    weights = weights[weights > 0] / weights.sum()
    return -float(weights @ np.log(weights))


class Chain:
    """A state, with the environments of its sites. It starts as ↑↓↑↓…, whose Sᶻ it keeps."""

    def __init__(self, sites):
        dense, left_end, right_end = heisenberg_mpo()
        self.operator = symmetric(dense, [CHANNELS, CHANNELS, SPINS, SPINS], [0, 1, 0, 1])
        bonds = [[q] for q in accumulate((SPINS[i % 2] for i in range(sites)), initial=0)]
        self.state = [
            symmetric(np.eye(2)[None, i % 2, :, None], [bonds[i], SPINS, bonds[i + 1]], [0, 0, 1])
            for i in range(sites)
        ]
        left = symmetric(left_end[None, :, None], [bonds[0], CHANNELS, bonds[0]], [1, 1, 0])
        right = symmetric(right_end[None, :, None], [bonds[-1], CHANNELS, bonds[-1]], [0, 0, 1])
        self.lefts, self.rights = {0: left}, {sites - 1: right}
        for i in range(sites - 1, 1, -1):
            self.rights[i - 1] = grow_right(self.rights[i], self.state[i], self.operator)
        self.entropies = [0.0] * (sites - 1)

    def around(self, i):
        """What it takes to optimise sites i and i + 1."""
        return self.state[i], self.state[i + 1], self.lefts[i], self.operator, self.rights[i + 1]

    def update(self, i, rightwards, chi):
        energy, a, s, b = optimise_pair(*self.around(i), chi)
        self.entropies[i] = entropy(s)
        if rightwards:
            self.state[i : i + 2] = a, tnad.ncon([s, b], [[-1, 1], [1, -2, -3]])
            self.lefts[i + 1] = grow_left(self.lefts[i], a, self.operator)
        else:
            self.state[i : i + 2] = tnad.ncon([a, s], [[-1, -2, 1], [1, -3]]), b
            self.rights[i] = grow_right(self.rights[i + 1], b, self.operator)
        return float(energy)

    def sweep(self, chi):
        last = len(self.state) - 2
        for i in range(last):
            self.update(i, True, chi)
        return [self.update(i, False, chi) for i in range(last, -1, -1)][-1]


def ground_state(sites, chi, sweeps):
    """The energy, and the entanglement entropy across each bond."""
    chain, previous = Chain(sites), float("inf")
    for sweep in range(1, sweeps + 1):
        energy = chain.sweep(chi)
        middle = chain.state[sites // 2].indices[0].chargemap
        print(f"  sweep {sweep}: energy {energy:.12f}, middle bond {middle}", flush=True)
        if abs(previous - energy) < 1e-11 * sites:
            break
        previous = energy
    else:
        print("  the energy was still changing at the last sweep; --sweeps allows more")
    return energy, chain.entropies


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--sites", type=integer(2), default=20, help="the chain's length")
    parser.add_argument("--chi", type=integer(1), default=96, help="the largest bond dimension")
    parser.add_argument("--sweeps", type=integer(1), default=12, help="the most sweeps to make")
    options = parser.parse_args(args)

    title = f"Heisenberg chain, {options.sites} sites"
    print(f"{title}, χ = {options.chi}")
    energy, entropies = ground_state(options.sites, options.chi, options.sweeps)
    report("energy", energy, HEISENBERG_ENERGIES.get(options.sites))
    if options.plot:
        plot({title: entropies}, options.plot)


if __name__ == "__main__":
    main()
