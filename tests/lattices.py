"""Lattices and random graphs, for the tests of `approximate`."""

import itertools

import numpy as np

import tnad
import tnad.numpy as tnp


def grid_edges(*sides, periodic=False):
    """Pairs of sites, which are numbered from 0."""
    sites = np.arange(np.prod(sides)).reshape(sides)
    edges = []
    for site, axis in itertools.product(np.ndindex(*sides), range(len(sides))):
        other = (*site[:axis], (site[axis] + 1) % sides[axis], *site[axis + 1 :])
        if periodic or other[axis]:
            edges.append((int(sites[site]), int(sites[other])))
    return edges


def labels_of(edges):
    labels = [[] for _ in range(1 + max(map(max, edges)))]
    for label, edge in enumerate(edges, 1):
        for site in edge:
            labels[site].append(label)
    return labels


def random_network(edges, size, dtype=float, low=-0.3, seed=0):
    """With entries from `low` to 1: the higher that is, the easier it is to compress."""
    rng, labels = np.random.default_rng(seed), labels_of(edges)
    tensors = [rng.uniform(low, 1, (size,) * len(row)) for row in labels]
    if np.dtype(dtype).kind == "c":
        tensors = [x + 0.3j * rng.normal(size=x.shape) for x in tensors]
    return [x.astype(dtype) for x in tensors], labels


def ising_log_z(couplings, edges, contract=tnad.ncon, **options):
    """Each spin is a label, which its bonds' weights share."""
    weights = tnp.exp(couplings[:, None, None] * tnp.array([[1.0, -1.0], [-1.0, 1.0]]))
    labels = [[i + 1, j + 1] for i, j in edges]
    tensors = tnp.unstack(weights)
    mantissa, exponent = contract(tensors, labels, hyper=True, strip_exponent=True, **options)
    return tnp.log(mantissa) + exponent * np.log(10)
