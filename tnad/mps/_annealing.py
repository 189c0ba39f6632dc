"""A weak random term between all pairs of like sites, which takes DMRG out of local minima."""

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import split
from tnad.mps._chain import Array, Hamiltonian, Space, joined, legs_of, like, one
from tnad.mps._hamiltonian import assembled
from tnad.mps._operators import factors, passing
from tnad.symmetric import Leg, direct_sum, random, resize

_CHANNELS = 16  # all that a pair of electron sites has


def perturbed(hamiltonian: Hamiltonian, size: float, rng: np.random.Generator) -> Hamiltonian:
    """With a term whose eigenvalues have about this size. It moves charge any distance."""
    tensors, legs = hamiltonian.tensors, [legs_of(x)[1] for x in hamiltonian.tensors]
    for kind in dict.fromkeys(legs):
        with tnad.config(backend="numpy", device=None):
            *others, last = _all_pairs(legs, kind, rng)
        more = [like(x, tensors[0]) for x in (*others, last * (size / len(legs)))]
        axes = [[3], *[[0, 3]] * (len(legs) - 2), [0]]
        tensors = [direct_sum(both, a) for *both, a in zip(tensors, more, axes, strict=True)]
    return Hamiltonian(tensors, len(legs) - 1)


def _all_pairs(legs: list[Space], kind: Space, rng: np.random.Generator) -> list[Array]:
    """Σ rᵢ rⱼ Mᵢⱼ over the sites of this kind, for random signs r and one random matrix M."""
    if isinstance(kind, Leg):
        matrix = tnad.to_numpy(random([kind, kind, kind.conj(), kind.conj()], seed=rng))
    else:
        matrix = rng.normal(size=[kind] * 4)
    matrix = matrix.reshape(len(matrix) ** 2, -1)
    matrix = (matrix + matrix.T) * len(matrix) ** 0.5 / np.linalg.norm(matrix + matrix.T)
    pair = joined(*factors(matrix, [kind, kind], (0, 1)))
    # A channel and its adjoint are tied, and the term is Hermitian only with both.
    first, second = split(pair, [0, 1, 2], _CHANNELS, 1e-10, keep_multiplets=True)
    channels, columns, signs = [], [], rng.choice([-1.0, 1.0], len(legs)).tolist()
    for i, (leg, r) in enumerate(zip(legs, signs, strict=True)):
        idle, waiting = (passing(one(legs_of(x)[0]), leg) for x in (first, second))
        block = direct_sum([idle, waiting], [0, 3])
        begins, column = 0 * block, resize(0 * idle, 0, legs_of(block)[0])
        if leg == kind:
            begins = resize(tnp.concatenate([0 * idle, r * first], 3), 0, legs_of(block)[0])
            column = tnp.concatenate([0 * idle, r * second], 0)
        channels.append(block + begins)
        columns.append(column if i else 0 * idle)
    return assembled(channels, columns)
