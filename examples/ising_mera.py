"""The critical Ising ring as a ternary MERA (Evenbly and Vidal, 2009).

One closed network is written down: the energy of a bond under one layer. Its environments are all
that the method needs. Leaving out the density matrix raises the Hamiltonian, leaving out the
Hamiltonian lowers the density matrix, and leaving out a tensor gives that tensor's update.
"""

import math

from chains import ONE, X, Z
from command_line import Parser, figure, integer, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigh, polar

# Positions in the network.
DISENTANGLER, LEFT_ISOMETRY, RIGHT_ISOMETRY, HAMILTONIAN, DENSITY = 0, 1, 2, 6, 7
# Subtracted from each bond, as the updates need a Hamiltonian with no positive eigenvalue.
SHIFT = math.sqrt(2)


def labels(bond):
    """Two isometries cover sites 0 to 5, and a disentangler 2 and 3. The bond is 1, 2 or 3."""
    ket = [1, 2, 3, 4, 5, 6]
    bra = [*ket[:bond], 7, 8, *ket[bond + 2 :]]
    return [
        *([ket[2], ket[3], 9, 10], [ket[0], ket[1], 9, 13], [10, ket[4], ket[5], 14]),
        *([bra[2], bra[3], 11, 12], [bra[0], bra[1], 11, 15], [12, bra[4], bra[5], 16]),
        [7, 8, ket[bond], ket[bond + 1]],
        [13, 14, 15, 16],
    ]


def environment(layer, hamiltonian, density, *left_out):
    """The sum of some tensors' environments, averaged over the three places of the bond."""
    u, w = layer
    tensors = [u, w, w, u, w, w, hamiltonian, density]
    wrt = left_out if len(left_out) > 1 else left_out[0]
    found = [tnad.environments(tensors, labels(bond), wrt) for bond in (1, 2, 3)]
    return sum(sum(part) if len(left_out) > 1 else part for part in found) / 3


def isometry(tensor, inputs):
    """The nearest isometry from the last axes to the first so many."""
    matrix = tensor.reshape(math.prod(tensor.shape[:inputs]), -1)
    return polar(matrix)[0].reshape(tensor.shape)


def top_state(hamiltonian):
    """The energy per site and the density matrix of the last ring, which has two sites."""
    size = len(hamiltonian) ** 2
    both_bonds = (hamiltonian + tnp.transpose(hamiltonian, (1, 0, 3, 2))) / 2
    energies, vectors = eigh(both_bonds.reshape(size, size))
    density = tnp.outer(vectors[:, 0], vectors[:, 0]).reshape(hamiltonian.shape)
    return energies[0], (density + tnp.transpose(density, (1, 0, 3, 2))) / 2


@tnad.jit
def update(layers, hamiltonian, top):
    """Lower the density matrix through the layers, then improve each on the way back up."""
    densities = [top]
    for layer in layers[:0:-1]:
        densities.append(environment(layer, None, densities[-1], HAMILTONIAN))
    improved = []
    for (u, w), density in zip(layers, densities[::-1], strict=True):
        u = isometry(-environment((u, w), hamiltonian, density, DISENTANGLER), 2)
        w = isometry(-environment((u, w), hamiltonian, density, LEFT_ISOMETRY, RIGHT_ISOMETRY), 3)
        hamiltonian = environment((u, w), hamiltonian, None, DENSITY)
        improved.append((u, w))
    return improved, *top_state(hamiltonian)


def optimise(depth, chi, updates, seed):
    """The energy per site after each update."""
    bond = -tnp.kron(Z, Z) - (tnp.kron(X, ONE) + tnp.kron(ONE, X)) / 2
    hamiltonian = (bond - SHIFT * tnp.eye(4)).reshape(2, 2, 2, 2)
    rng, layers, below = tnp.random.default_rng(seed), [], 2
    for _ in range(depth):
        above = min(chi, below**3)
        w = isometry(rng.uniform(size=(below, below, below, above)), 3)
        layers.append((tnp.eye(below**2).reshape((below,) * 4), w))
        below = above
    top = tnp.eye(below**2).reshape((below,) * 4) / below**2

    energies = []
    for done in range(1, updates + 1):
        layers, energy, top = update(layers, hamiltonian, top)
        energies.append(float(energy) + SHIFT)
        if done % math.ceil(updates / 6) == 0:
            print(f"  update {done}: energy per site {energies[-1]:.9f}", flush=True)
    return energies


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--layers", type=integer(1, 12), default=4, help="for 2 · 3^layers sites")
    parser.add_argument("--chi", type=integer(1, 16), default=4, help="the largest bond dimension")
    parser.add_argument("--updates", type=integer(1), default=300, help="passes over all layers")
    parser.add_argument("--seed", type=integer(0), default=0, help="for the first isometries")
    options = parser.parse_args(args)

    sites = 2 * 3**options.layers
    exact = -2 / (sites * math.sin(math.pi / (2 * sites)))
    title = f"Critical Ising ring of {sites} sites, χ = {options.chi}"
    print(title)
    energies = optimise(options.layers, options.chi, options.updates, options.seed)
    report("energy per site", energies[-1], exact)
    if options.plot:
        drawing, (axes,) = figure()
        axes.loglog(range(1, len(energies) + 1), [energy - exact for energy in energies])
        axes.set(title=title, xlabel="updates", ylabel="energy per site above the exact one")
        drawing.savefig(options.plot)


if __name__ == "__main__":
    main()
