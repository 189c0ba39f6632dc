"""Matrices, and maps made of them, for the tests of the matrix-free solvers."""

import numpy as np

import tnad.numpy as tnp


def random(shape, is_complex=False, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if is_complex else real


def with_spectrum(values, is_complex=False):
    q = np.linalg.qr(random((len(values),) * 2, is_complex))[0]
    return (q * values) @ q.conj().T


def times(v, a):
    return tnp.matmul(a, v)


def hermitian_part(a):
    return tnp.add(a, tnp.conj(a.T)) / 2


X, Z = np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1])
SWAP = np.eye(4)[[0, 2, 1, 3]]


def on_every_site(operator, sites):
    """The sum of an operator on one or two spins, along an open chain."""
    last = sites - len(operator) // 2
    terms = (
        np.kron(np.kron(np.eye(2**i), operator), np.eye(2 ** (last - i))) for i in range(last + 1)
    )
    return sum(terms)


def heisenberg(sites, field=0.0):
    return on_every_site(SWAP / 2 - np.eye(4) / 4, sites) + field * on_every_site(Z / 2, sites)


def neel(sites):
    return np.eye(2**sites)[int(("01" * sites)[:sites], 2)]


def rate_matrix(size, seed=0):
    rates = np.random.default_rng(seed).random((size, size))
    return rates - np.diag(rates.sum(0))


def lindbladian(size, seed=0):
    """On density matrices that have been flattened."""
    h, jump, one = *random((2, size, size), True, seed), np.eye(size)
    drift = -1j * (h + h.conj().T) - jump.conj().T @ jump / 2
    return np.kron(drift, one) + np.kron(one, drift.conj()) + np.kron(jump, jump.conj())
