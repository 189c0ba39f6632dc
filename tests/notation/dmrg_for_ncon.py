"""Two-site DMRG for the Heisenberg chain, written for the `ncon` package and nothing else."""

import numpy as np
from ncon import ncon
from scipy.sparse.linalg import LinearOperator, eigsh

SITES, CHI = 10, 32

spin = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]) / 2
mpo = np.zeros((5, 5, 2, 2), complex)
mpo[0, 0] = mpo[4, 4] = np.eye(2)
mpo[0, 1:4] = mpo[1:4, 4] = spin


def lowest(left, pair, right):
    def apply(x):
        tensors = (left, x.reshape(pair.shape), mpo, mpo, right)
        labels = ([1, 2, -1], [1, 3, 5, 6], [2, 4, -2, 3], [4, 7, -3, 5], [6, 7, -4])
        return ncon(tensors, labels, order=[1, 2, 3, 4, 5, 6, 7], check_indices=False).ravel()

    operator = LinearOperator((pair.size, pair.size), apply, dtype=complex)
    values, vectors = eigsh(operator, k=1, which="SA", v0=pair.ravel())
    return values[0], vectors.reshape(pair.shape)


def grow(environment, site, operator):
    labels = [["k", "w", "b"], ["k", "s", "K"], ["w", "W", "t", "s"], ["b", "t", "B"]]
    tensors = [environment, site, operator, site.conj()]
    return ncon(L=tensors, v=labels, order=list("kwsbt"), forder=list("KWB"))


def mirrored(site):
    return ncon(site, [-3, -2, -1])


rng = np.random.default_rng(0)
state = [x.reshape(1, 2, 1) / np.linalg.norm(x) for x in rng.normal(size=(SITES, 2))]
reverse = ncon([mpo], [[-1, -2, -3, -4]], forder=[-2, -1, -3, -4])
lefts, rights = {0: np.eye(5)[None, 0, :, None]}, {SITES - 1: np.eye(5)[None, 4, :, None]}
for i in range(SITES - 1, 0, -1):
    rights[i - 1] = grow(rights[i], mirrored(state[i]), reverse)

energies = []
there_and_back = [(i, True) for i in range(SITES - 1)] + [(i, False) for i in range(SITES - 1)][
    ::-1
]
for i, rightwards in there_and_back * 3:
    pair = ncon(state[i : i + 2], [[-1, -2, 1], [1, -3, -4]])
    energy, pair = lowest(lefts[i], pair, rights[i + 1])
    energies.append(energy)
    u, s, vh = np.linalg.svd(pair.reshape(2 * len(pair), -1), full_matrices=False)
    rank = min(CHI, np.sum(s > 1e-7))
    a, s, b = u[:, :rank].reshape(-1, 2, rank), np.diag(s[:rank]), vh[:rank].reshape(rank, 2, -1)
    if rightwards:
        state[i : i + 2] = a, ncon([s, b], [[-1, 1], [1, -2, -3]])
        lefts[i + 1] = grow(lefts[i], a, mpo)
    else:
        state[i : i + 2] = ncon([a, s], [[-1, -2, 1], [1, -3]]), b
        rights[i] = grow(rights[i + 1], mirrored(b), reverse)

norm = ncon([state[0], state[0].conj()], [[1, 2, 3], [1, 2, 3]])
