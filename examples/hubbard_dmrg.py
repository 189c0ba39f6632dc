"""The Hubbard model, −Σ (c†c + h.c.) + U Σ n↑ n↓, at half filling on an open chain or ladder.

The DMRG is that of dmrg.py, on fermionic tensors that conserve (N, 2 Sᶻ). There is no Jordan–Wigner
string and no swap gate. The double occupancy is the energy's derivative in U.
"""

from itertools import product

import numpy as np
from chains import ONE, RAISE, Z
from command_line import Parser, figure, integer, real, report
from dmrg import ground_state, grow_left, symmetric_chain

import tnad
import tnad.numpy as tnp
from tnad.symmetric import Leg, Symmetry, from_dense

ELECTRONS = Symmetry([0, 0], parity=0)
SITE = Leg(ELECTRONS, [(0, 0), (1, -1), (1, 1), (2, 0)])  # empty, ↓, ↑, ↑↓
DOWN, UP = 1, 2
C_UP, C_DOWN = np.kron(RAISE, ONE), np.kron(Z, RAISE)
DOUBLE = np.diag([0.0, 0.0, 0.0, 1.0])
# Each hop is a first operator, its charge, and a second one. For i < j, c†ⱼ cᵢ = −cᵢ c†ⱼ.
HOPS = [
    *[(-C_UP.T, (1, 1), C_UP), (-C_DOWN.T, (1, -1), C_DOWN)],
    *[(C_UP, (-1, -1), C_UP.T), (C_DOWN, (-1, 1), C_DOWN.T)],
]

# By (length, width) at U = 4: the energy, and the total double occupancy.
EXACT = {
    (8, 1): (-4.235806999130, None),
    (12, 1): (-6.526243384455, None),
    (16, 1): (-8.818767454812, None),
    (4, 2): (-5.012503152657, 0.788103451),
}


def hamiltonian(interactions, width):
    """A matrix product operator with a U for each site. Sites are numbered rung by rung."""
    # Between the first channel and the last, each holds a hop that began so many sites ago.
    hops = list(product(HOPS, range(1, width + 1)))
    channels = Leg(ELECTRONS, [(0, 0), *(charge for (_, charge, _), _ in hops), (0, 0)])
    operators = []
    for i, interaction in enumerate(interactions):
        free, on_site = np.zeros((2, channels.dim, 4, 4, channels.dim))
        free[0, :, :, 0] = free[-1, :, :, -1] = np.eye(4)
        on_site[0, :, :, -1] = DOUBLE
        for k, ((first, _, second), distance) in enumerate(hops, 1):
            if distance == 1:
                free[0, :, :, k] = first
            else:
                free[k - 1, :, :, k] = np.eye(4)
            if distance == width or (distance == 1 and i % width):
                free[k, :, :, -1] = second
        # With its legs in the order in which they stand on paper, the tensor needs no signs.
        array = tnp.asarray(free) + interaction * tnp.asarray(on_site)
        operator = from_dense(array, [channels, SITE, SITE.conj(), channels.conj()])
        operators.append(operator.transpose(0, 3, 1, 2))
    return operators


def half_filled_chain(length, width, u):
    neel = [DOWN if (x + y) % 2 else UP for x in range(length) for y in range(width)]
    return symmetric_chain(hamiltonian([u] * len(neel), width), SITE, neel)


def double_occupancies(chain, width, u):
    """Each site's ⟨n↑ n↓⟩. By Hellmann and Feynman, a ground state stays fixed in dE/dU."""
    state, _, left_end, right_end = chain

    def energy(interactions):
        left = left_end
        for site, operator in zip(state, hamiltonian(interactions, width), strict=True):
            left = grow_left(left, site, operator)
        return tnad.ncon([left, right_end], [[1, 2, 3], [1, 2, 3]])

    gradient = tnad.grad(energy)(tnp.full(len(state), u))
    return tnad.to_numpy(gradient) / float(tnp.linalg.norm(state[0])) ** 2


def plot(occupancies, entropies, file):
    drawing, (left, right) = figure(2)
    left.plot(range(1, len(occupancies) + 1), occupancies, "o-", markersize=4)
    left.set(xlabel="site", ylabel="double occupancy")
    right.plot(range(1, len(entropies) + 1), entropies, "o-", markersize=4)
    right.set(xlabel="sites left of the cut", ylabel="entanglement entropy")
    for axes in (left, right):
        axes.locator_params("x", integer=True)
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--length", type=integer(2), default=4, help="sites along each leg")
    parser.add_argument("--width", type=integer(1, 4), default=2, help="legs: 1 is a chain")
    parser.add_argument("-U", type=real(), default=4.0, help="the repulsion on a site")
    parser.add_argument("--chi", type=integer(2), default=256, help="the largest bond dimension")
    parser.add_argument("--sweeps", type=integer(1), default=12, help="the most sweeps to make")
    options = parser.parse_args(args)
    length, width, u = options.length, options.width, options.U

    print(f"Hubbard model, {width} × {length} sites, U = {u:g}, χ = {options.chi}")
    chain = half_filled_chain(length, width, u)
    energy, entropies = ground_state(chain, options.chi, options.sweeps)
    occupancies = double_occupancies(chain, width, u)
    exact = EXACT.get((length, width) if u == 4 else None, (None, None))
    report("energy", energy, exact[0])
    report("double occupancy", occupancies.sum(), exact[1])
    if options.plot:
        plot(occupancies, entropies, options.plot)


if __name__ == "__main__":
    main()
