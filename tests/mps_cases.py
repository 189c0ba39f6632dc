"""Exact diagonalisation, with Jordan–Wigner signs counted by hand."""

import numpy as np

import tnad
from tnad import mps


def parities(site):
    """1 for each odd basis state."""
    is_fermionic = getattr(getattr(site.leg, "symmetry", None), "parity", None)
    return np.diagonal(site.number).astype(int) % 2 if is_fermionic else np.zeros(size(site), int)


def size(site):
    return len(site.product("1"))


def embedded(sites, matrix, positions):
    """The matrix on the whole chain: its sites are brought to the front, with their signs."""
    order = [*positions, *(i for i in range(len(sites)) if i not in positions)]
    sizes = [size(site) for site in sites]
    states = np.indices(sizes).reshape(len(sites), -1)
    odd = [parities(site)[row] for site, row in zip(sites, states, strict=True)]
    swaps = sum(odd[i] * odd[j] for k, i in enumerate(order) for j in order[k + 1 :] if j < i)
    signs = np.ones(states.shape[1]) * (-1.0) ** swaps
    places = np.ravel_multi_index(states[order], [sizes[i] for i in order])
    whole = np.kron(matrix, np.eye(len(places) // len(matrix)))
    return whole[np.ix_(places, places)] * np.outer(signs, signs)


def matrix_of(sites, terms):
    return sum(c * embedded(sites, matrix, positions) for c, matrix, positions in terms)


def vectors_of(state):
    """A column for each state of the last bond."""
    found = np.ones((1, 1))
    for tensor in map(tnad.to_numpy, state.tensors):
        found = np.tensordot(found, tensor, 1).reshape(-1, tensor.shape[2])
    return found * np.exp(tnad.to_numpy(state.log_norm))


def mean(matrix, vectors):
    return np.vdot(vectors, matrix @ vectors) / np.vdot(vectors, vectors)


def lattice(length, width, is_round=False):
    """The bonds of a strip or a cylinder, whose sites are numbered rung by rung."""
    sites = range(length * width)
    along = [(i, i + width) for i in sites[:-width]]
    across = [(i, i + 1) for i in sites if (i + 1) % width]
    return along + across + [(i + width - 1, i) for i in sites[::width]] * is_round


def heisenberg(site, bonds):
    sites = [site] * (np.max(bonds) + 1)
    return sites, mps.hamiltonian(sites, [(1.0, site.exchange, bond) for bond in bonds])


def hubbard(site, bonds, u=4.0):
    sites = [site] * (np.max(bonds) + 1)
    terms = [(-1.0, site.hopping, bond) for bond in bonds]
    return sites, mps.hamiltonian(
        sites, terms + [(u, site.double, (i,)) for i in range(len(sites))]
    )


SITES = {
    "dense spin": mps.spin(),
    "spin, Sz": mps.spin(0.5, "Sz"),
    "spin, SU2": mps.spin(0.5, "SU2"),
    "electron, Sz": mps.electron("Sz"),
    "electron, SU2": mps.electron("SU2"),
    "fermion, N": mps.fermion("N"),
    "fermion, parity": mps.fermion("parity"),
    "boson": mps.boson(2),
}


def random_matrix(site, count, rng):
    """Of norm 1, complex, and as general as the symmetry allows."""
    side = size(site) ** count
    if isinstance(site.leg, int):
        matrix = rng.normal(size=(side, side)) + 1j * rng.normal(size=(side, side))
    else:
        legs = [site.leg] * count + [site.leg.conj()] * count
        tensor = tnad.symmetric.random(legs, dtype=complex, seed=int(rng.integers(2**31)))
        matrix = tnad.to_numpy(tensor).reshape(side, side)
    return matrix / np.linalg.norm(matrix, 2)


def random_terms(sites, rng, count=4):
    """A function of x that gives Hermitian terms. At x = 0, about a third of them vanish."""
    drawn = []
    for _ in range(count):
        positions = tuple(rng.permutation(len(sites))[: rng.integers(1, 5)])
        at_zero, slope = rng.normal(size=(2, 2)) @ [1, 1j]
        matrix = random_matrix(sites[0], len(positions), rng)
        drawn.append((at_zero * (rng.random() > 0.3), slope, matrix, positions))

    def terms(x):
        own = [(c + x * slope, matrix, positions) for c, slope, matrix, positions in drawn]
        return own + [(tnad.numpy.conj(c), m.conj().T, positions) for c, m, positions in own]

    return terms


def sector_of(state, sites):
    """An orthonormal basis of all states with this one's particle number, parity and spin."""
    site, vector = sites[0], vectors_of(state)[:, 0]
    moduli = getattr(getattr(site.leg, "symmetry", None), "moduli", ())

    def total(name):
        return sum(embedded(sites, site.product(name), (i,)) for i in range(len(sites)))

    conserved = [total(name) for name in ("number", "z") if moduli and name in site.operators]
    if moduli == (2,):
        conserved = [np.diag(np.diagonal(conserved[0]) % 2)]
    if "SU2" in moduli:
        conserved.append(total("-") @ total("+"))
    one = np.eye(len(vector))
    shifted = [x - mean(x, vector).real * one for x in conserved]
    values, vectors = np.linalg.eigh(sum((x @ x for x in shifted), 0 * one))
    return vectors[:, values < 1e-6]
