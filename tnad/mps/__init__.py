"""Matrix product states on finite chains: from a list of terms to ground states and dynamics.

This package uses only tnad's public names, so it also shows how to write such algorithms.
"""

from tnad.mps._chain import Hamiltonian, State
from tnad.mps._dmrg import dmrg
from tnad.mps._hamiltonian import hamiltonian
from tnad.mps._measurements import correlations, entropies, expectation, overlap, sample
from tnad.mps._sites import Site, boson, electron, fermion, spin
from tnad.mps._states import apply, product_state, random_state
from tnad.mps._tdvp import evolve

__all__ = [
    "Hamiltonian",
    "Site",
    "State",
    "apply",
    "boson",
    "correlations",
    "dmrg",
    "electron",
    "entropies",
    "evolve",
    "expectation",
    "fermion",
    "hamiltonian",
    "overlap",
    "product_state",
    "random_state",
    "sample",
    "spin",
]
