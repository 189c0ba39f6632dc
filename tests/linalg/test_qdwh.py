"""The decompositions that are meant for a GPU, against LAPACK's."""

import numpy as np
import pytest
from as_on_a_gpu import use_gpu_algorithms
from hypothesis import given
from hypothesis import strategies as st
from linalg import test_planted
from linalg.test_algorithms import TYPES, normal, planted

import tnad
from tnad._backends.selection import backend_named, backend_owning
from tnad.linalg import truncated_eigh, truncated_svd
from tnad.linalg._algorithms import qdwh

SIZE = 120
GRADES = np.logspace(0, -18, SIZE)
HALF = planted(GRADES[::2], (SIZE // 2,) * 2)
MATRICES = {
    "flat": normal((SIZE, SIZE), "float64"),
    "decaying": planted(GRADES, (SIZE, SIZE)),
    "tall, with ties": planted(np.repeat([2.0, 1.0, 0.0], 20), (SIZE, 70)),
    "graded": normal((SIZE, SIZE), "float64") * GRADES[::-1] * GRADES[:, None],
    "ones": np.ones((SIZE, SIZE)),
    "zero": np.zeros((SIZE, SIZE)),
    # A QR with no pivots loses many digits on these two.
    "repeated columns": np.kron(HALF, np.ones((2, 2))),
    "triangular": np.triu(normal((SIZE, SIZE), "float64")),
}


def check_svd(a, u, values, vh, scale=1.0):
    u, values, vh = map(tnad.to_numpy, (u, values, vh))
    assert (u.dtype, values.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    a, values, eps = a / scale, values / scale, np.finfo(a.dtype).eps
    expected = np.linalg.svd(a.astype(complex), compute_uv=False)
    assert (values >= 0).all() and (np.diff(values) <= 0).all()
    assert abs(values - expected).max() <= 20 * eps * expected[0]
    assert abs((u * values) @ vh - a).max() <= 20 * eps * expected[0]
    for columns in u, vh.T:
        assert abs(columns.conj().T @ columns - np.eye(len(values))).max() < 30 * eps


def check_without_fallback(a, scale=1.0):
    placed = tnad.asarray(a)
    *found, is_right = backend_owning(placed).compiled(qdwh._svd)(placed)
    assert is_right
    check_svd(a, *found, scale)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("name", MATRICES)
def test_it_is_as_accurate_as_lapack(name, dtype):
    check_without_fallback(MATRICES[name].astype(dtype))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.sampled_from(TYPES))
def test_any_shape_and_rank(rows, columns, rank, dtype):
    check_without_fallback(normal((rows, rank), dtype) @ normal((rank, columns), dtype, 1))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("scale", [1e-290, 1.0, 1e290])
def test_each_backend_at_any_scale(backend, scale):
    check_without_fallback(planted(GRADES[::6], (20, 30), "complex128") * scale, scale)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("fault", ["nan", "inexact", "not orthogonal"])
def test_a_failure_of_eigh_is_caught(backend, monkeypatch, fault):
    xp, values = backend_named(backend), np.array([3.0, -2, 1, 1, 0])
    size = 6 + len(fault)  # which jax has not compiled

    def eigh(a, eigh=xp.eigh):
        w, v = eigh(a)
        return {"nan": (w * np.nan, v), "inexact": (w + 1e-12, v)}.get(fault, (w, v * (1 + 1e-12)))

    def products(a):
        (u, s, vh), (w, v) = (f(a, 4, method="qdwh") for f in (truncated_svd, truncated_eigh))
        return tnad.numpy.stack([u @ s @ vh, v @ w @ v.T])

    monkeypatch.setattr(xp, "eigh", eigh)
    a = planted(values, (size, size), is_hermitian=True)
    for found in products(tnad.asarray(a)), tnad.jit(tnad.vmap(products))(np.stack([a, a])):
        assert abs(tnad.to_numpy(found) - a).max() < 2e-14


def test_derivatives_on_planted_spectra(monkeypatch):
    use_gpu_algorithms(monkeypatch)
    spectrum = 2, 1, 1, 0.5, 0
    losses = test_planted.svd_losses, test_planted.exact_svd_losses
    found = test_planted.errors(*losses, spectrum, (7, 5), complex, 0)
    test_planted.assert_accurate(found, spectrum)
