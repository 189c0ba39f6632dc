"""Open spin chains: their Hamiltonians as matrix product operators, and their exact energies."""

import numpy as np

import tnad
from tnad.symmetric import Leg, Symmetry, from_dense

ONE, X, Z = np.eye(2), np.array([[0.0, 1.0], [1.0, 0.0]]), np.diag([1.0, -1.0])
RAISE = np.array([[0.0, 1.0], [0.0, 0.0]])

U1 = Symmetry(0)  # its charge is twice Sᶻ
SPIN = Leg(U1, [1, -1])

# By exact diagonalisation, for each number of sites.
HEISENBERG_ENERGIES = {
    10: -4.258035207283,
    12: -5.142090632841,
    16: -6.911737145575,
    20: -8.682473334399,
}


def tensor_maker(is_symmetric):
    """A function of an array and its legs. Dense tensors have no use for the legs."""
    return lambda array, *legs: from_dense(array, legs) if is_symmetric else tnad.asarray(array)


def mpo(bond_terms, site_term):
    """The tensor [left, right, bra, ket] of Σ a⊗b + Σ site_term, and its two end vectors."""
    size = len(bond_terms) + 2
    tensor = np.zeros((size, size, 2, 2))
    tensor[0, 0] = tensor[-1, -1] = ONE
    tensor[0, -1] = site_term
    for channel, (a, b) in enumerate(bond_terms, 1):
        tensor[0, channel], tensor[channel, -1] = a, b
    return tensor, np.eye(size)[0], np.eye(size)[-1]


def ising_mpo(field):
    """−Σ σᶻσᶻ − field Σ σˣ."""
    return mpo([(-Z, Z)], -field * X)


def ising_energy(sites, field):
    """The ground state's energy, from the chain's free fermions."""
    return -np.linalg.svdvals(field * np.eye(sites) + np.eye(sites, k=1)).sum()
