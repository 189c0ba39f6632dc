"""Networks for the tests of `beliefs`, and their exact answers."""

import numpy as np
from lattices import labels_of

import tnad
import tnad.numpy as tnp

SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])


def tree_edges(count, rng):
    return [(int(rng.integers(site)), site) for site in range(1, count)]


def ring_edges(count):
    return [(site, (site + 1) % count) for site in range(count)]


def with_open_legs(edges):
    return [[*row, -1 - site] for site, row in enumerate(labels_of(edges))]


def filled(labels, rng, dtype=float, low=None, most=3):
    """Tensors on bonds of uneven sizes. Their entries are normal, or else from `low` to 1."""
    sizes = {x: int(rng.integers(1 if low is None else 2, most + 1)) for row in labels for x in row}

    def draw(shape):
        return rng.normal(size=shape) if low is None else rng.uniform(low, 1, shape)

    shapes = [[sizes[x] for x in row] for row in labels]
    return [draw(x) + 0.5j * draw(x) if dtype is complex else draw(x) for x in shapes]


def ising(edges, coupling, fields=None):
    """Each spin is a hyper-label."""
    tensors = [tnp.exp(j * tnp.asarray(SIGNS)) for j in [coupling] * len(edges)]
    labels = [[i + 1, j + 1] for i, j in edges]
    for spin, field in enumerate([] if fields is None else fields, 1):
        tensors.append(tnp.exp(field * tnp.asarray(SIGNS[0])))
        labels.append([spin])
    return tensors, labels


def log_of(mantissa, exponent):
    return tnp.log(abs(mantissa)) + exponent * np.log(10)


def log_value(*network, loops=0, **options):
    return log_of(*tnad.beliefs(*network, **options).value(loops, strip_exponent=True))


def exact_marginal(tensors, labels, wanted):
    weights = tnad.to_numpy(tnad.ncon(tensors, labels, forder=wanted, hyper=True))
    return weights / weights.sum()


def density_matrix(state, axes):
    """Of a dense state, with the axes of the ket and then those of the bra."""
    state = np.moveaxis(tnad.to_numpy(state), axes, range(len(axes)))
    shape = state.shape[: len(axes)]
    matrix = state.reshape(np.prod(shape), -1) / np.linalg.norm(state)
    return (matrix @ matrix.conj().T).reshape(shape * 2)
