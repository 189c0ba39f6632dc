"""The iterative method and the solve for its derivatives, against whole decompositions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tnad
from tnad.linalg._algorithms import iterative
from tnad.linalg._rules.remainder import Remainder

DECAYING = 0.8 ** np.arange(96)
SIGNED = DECAYING * (-1) ** np.arange(96)
TYPES = ["float64", "complex128", "float32", "complex64"]


def normal(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def planted(values, shape=(96, 96), dtype="float64", is_hermitian=False):
    wide = np.result_type(dtype, float).name
    u, v = (np.linalg.qr(normal((n, len(values)), wide, i))[0] for i, n in enumerate(shape))
    return ((u * values) @ (u if is_hermitian else v).conj().T).astype(dtype)


def search(a, count, which=None, is_forced=True):
    a = tnad.asarray(a)
    found = (
        iterative.eigh(a, count, is_forced, which) if which else iterative.svd(a, count, is_forced)
    )
    assert not found or all(type(x) is type(a) for x in found)
    return found and found._make(map(tnad.to_numpy, found))


def check(a, found, values, listed, scale=1.0):
    """That these are the first `listed` values of a / scale, with their vectors."""
    u, s, vh, following = found
    close = {"atol": 100 * np.finfo(a.dtype).eps * abs(values).max(), "rtol": 0}
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    a, s, following = a / scale, s / scale, following / scale
    np.testing.assert_allclose(s, values[:listed], **close)
    np.testing.assert_allclose(a @ vh.conj().T, u * s, **close)
    np.testing.assert_allclose(u.conj().T @ a, s[:, None] * vh, **close)
    for columns in u, vh.T:
        identity = columns.conj().T @ columns
        np.testing.assert_allclose(identity, np.eye(listed), atol=100 * np.finfo(a.dtype).eps)
    gap = abs(values[listed] - values[listed - 1])
    assert abs(following - values[listed]) <= gap / 2 + close["atol"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(96, 130), (130, 96)])
def test_singular_triples(backend, shape, dtype):
    a = planted(DECAYING, shape, dtype)
    check(a, search(a, 5), DECAYING, 5)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize(
    ("which", "values"),
    [("magnitude", SIGNED), ("smallest", 1 - DECAYING), ("largest", DECAYING - 3)],
)
def test_eigenpairs(backend, which, values, dtype):
    a = planted(values, dtype=dtype, is_hermitian=True)
    check(a, search(a, 4, which), values, 4)


@pytest.mark.parametrize("which", [None, "magnitude"])
@pytest.mark.parametrize(
    ("first", "listed"),
    [([3, 2, 2, 2, 2, 2], 6), ([3, 2.002, 2.001, 2, 1.99], 4), ([2] * 9, 9)],
    ids=["multiplet", "cluster", "nearly the whole block"],
)
def test_the_list_goes_on_to_a_gap(backend, which, first, listed):
    values = np.append(first, DECAYING)[:96]
    a = planted(values, is_hermitian=True)
    check(a, search(a, 2, which), values, listed)


def test_opposite_eigenvalues_are_not_parted(backend):
    values = np.append([2, -2], SIGNED)[:96]
    a = planted(values, is_hermitian=True)
    check(a, search(a, 1, "magnitude"), values, 2)


def test_a_shift_does_not_pass_for_a_multiplet():
    values = 1 - 0.02 * 0.5 ** np.arange(400)
    a = planted(values, (400, 400), is_hermitian=True)
    check(a, search(a, 2, "smallest"), values, 2)


def test_the_largest_magnitude_is_found_though_the_other_end_converges_first():
    values = np.concatenate([[-1.002, 1, 0.998], np.linspace(-0.99, 0, 397)])
    a = planted(values, (400, 400), is_hermitian=True)
    check(a, search(a, 1, "magnitude"), values, 1)


@pytest.mark.parametrize("which", [None, "magnitude"])
@pytest.mark.parametrize("rank", [1, 4, 5, 20])
@pytest.mark.parametrize("is_diagonal", [False, True])
def test_low_rank(backend, which, rank, is_diagonal):
    values = DECAYING * (np.arange(96) < rank)
    a = np.diag(values) if is_diagonal else planted(values, is_hermitian=True)
    check(a, search(a, 5, which), values, 5)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", 1e-280), ("float64", 1e280), ("float32", 1e-28), ("float32", 1e28)],
)
def test_scale(backend, dtype, scale):
    a = planted(DECAYING * scale, dtype=dtype)
    check(a, search(a, 5), DECAYING, 5, scale)


@pytest.mark.parametrize("which", [None, "magnitude", "smallest"])
@pytest.mark.parametrize(
    "a",
    [np.zeros((96, 96)), np.eye(96), np.diag(DECAYING * 1e-305), np.diag(DECAYING[:40])],
    ids=["zero", "a multiplet wider than the block", "near underflow", "small"],
)
def test_what_is_left_to_lapack(backend, which, a):
    assert search(a, 2, which) is None


def test_unless_forced_it_takes_on_only_large_matrices_whose_values_decay(monkeypatch):
    values, shape = 0.8 ** np.arange(500), (500, 500)
    a = planted(values, shape)
    check(a, search(a, 10, is_forced=False), values, 10)
    assert search(a, 20, is_forced=False) is None

    sizes, decomposed = [], iterative._decomposed
    monkeypatch.setattr(
        iterative, "_decomposed", lambda x, *rest: sizes.append(len(x)) or decomposed(x, *rest)
    )
    for count in 1, 10:
        assert search(normal(shape, "float64"), count, is_forced=False) is None
    assert sizes == [9, 18]  # one block each


def test_threads_get_the_same_result():
    a = planted(DECAYING)
    with ThreadPoolExecutor(2) as pool:
        first, *others = pool.map(lambda _: iterative.svd(a, 5, True), range(4))
    for other in others:
        np.testing.assert_array_equal(first.u, other.u)


def solved(a, vectors, values, b, is_solved):
    constants = a, vectors, values, is_solved, np.zeros((), values.dtype)
    return tnad.to_numpy(Remainder(*map(tnad.asarray, constants)).solve(tnad.asarray(b)))


SPECTRA = {
    "decaying": DECAYING,
    "flat": np.linspace(1, 0.9, 96),  # whose basis grows to the whole space
    "steep": 0.01 ** np.arange(96),
    "low rank": DECAYING * (np.arange(96) < 3),
}


@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e-200), ("complex128", 1e200)])
@pytest.mark.parametrize("values", SPECTRA.values(), ids=SPECTRA)
@pytest.mark.parametrize("shape", [(96, 110), (110, 96), None], ids=["wide", "tall", "Hermitian"])
@pytest.mark.slow_on_jax
def test_the_remainder_solves_its_equation(backend, shape, values, dtype, scale):
    a = whole = planted(values, shape or (96, 96), dtype, not shape)
    u, _, vh = np.linalg.svd(a)
    vectors, first = u[:, :5], values[:5]
    if shape:
        whole = np.block([[0 * u, a], [a.conj().T, 0 * vh]])
        vectors = np.block([[vectors, 0 * vectors], [0 * vh[:5].T, vh[:5].conj().T]])
    b = normal((len(whole), 5), dtype) * [1, 1e-30, 0, 1, 1]
    rest = np.linalg.qr(vectors, "complete")[0][:, vectors.shape[1] :]
    levels, basis = np.linalg.eigh(rest.conj().T @ whole @ rest)
    basis, gaps = rest @ basis, np.where(first > 0, first - levels[:, None], np.inf)
    expected = basis @ (basis.conj().T @ b / gaps)

    found = solved(a * scale, vectors, first * scale, b, first > 0) * scale
    # Rounding the matrix moves each gap by eps.
    allowed = 1e-13 * abs(expected).max(0) / abs(gaps).min(0)
    assert (abs(found - expected) <= allowed).all()


def test_the_remainder_passes_on_nan(backend):
    b = np.full((96, 1), np.nan)
    found = solved(np.diag(DECAYING), np.eye(96, 1), DECAYING[:1], b, np.array([True]))
    assert np.isnan(found).all()
