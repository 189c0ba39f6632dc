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
