"""The values of the whole decompositions, and their derivatives on ordinary matrices."""

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad import linalg


def random(*shape, kind=float, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if kind is complex else real


def hermitian(a):
    return (a + tnp.conj(a).T) / 2


def on_host(results):
    return [tnad.to_numpy(x) for x in results]


def assert_standard_phases(columns):
    for column in columns.T:
        leading = column[abs(column) >= 0.99 * abs(column).max()][0]
        assert leading == pytest.approx(abs(leading))


@pytest.mark.slow_on_jax
@settings(max_examples=4)
@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from([float, complex]))
def test_factors_are_numpys_with_standard_phases(backend, rows, columns, kind):
    a = random(rows, columns, kind=kind)
    u, s, vh = on_host(linalg.svd(a))
    assert_close((u * s) @ vh, a)
    assert_close(abs(u), abs(np.linalg.svd(a, full_matrices=False)[0]))
    assert_close(linalg.svdvals(a), np.linalg.svdvals(a))
    assert_standard_phases(u)

    q, r = on_host(linalg.qr(a))
    assert_close(q @ r, a)
    assert_close(abs(r), abs(np.linalg.qr(a)[1]))
    assert_close(np.diag(r), abs(np.diag(r)))

    square = random(rows, rows, kind=kind)
    square = square + square.conj().T
    w, v = on_host(linalg.eigh(square))
    assert_close(w, np.linalg.eigvalsh(square))
    assert_close((v * w) @ v.conj().T, square)
    assert_standard_phases(v)


def test_equally_large_entries_do_not_let_rounding_choose_a_sign(backend):
    for nudge in (-1e-9, 1e-9):
        v = linalg.eigh(np.array([[nudge, 1], [1, 0]]))[1]
        assert_close(v, np.array([[1, 1], [-1, 1]]) / np.sqrt(2), 1e-8)


DECOMPOSITIONS = {
    "svd": (linalg.svd, (4, 3)),
    "wide truncated_svd": (lambda a: linalg.truncated_svd(a, 2), (3, 4)),
    "eigh": (lambda a: linalg.eigh(hermitian(a)), (3, 3)),
    "tall qr": (linalg.qr, (4, 3)),
    "left polar": (lambda a: linalg.polar(a, "left"), (3, 4)),
    "expm": (linalg.expm, (3, 3)),
}


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_every_factor_with_its_phase_has_two_derivatives(backend, name):
    f, shape = DECOMPOSITIONS[name]
    modes = ("fwd",) if backend == "jax" else ("fwd", "rev")
    tnad.check_grads(f, (random(*shape, kind=complex),), order=2, modes=modes)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_single_precision_stays_single(backend, dtype):
    if (backend, dtype) == ("jax", "float32"):
        pytest.skip("jax compiles each type for seconds")
    a = random(3, 3, kind=complex if dtype == "complex64" else float)

    def loss(a):
        square = a @ tnp.conj(a).T
        parts = [
            *linalg.split(a, [0], 4, 0.1, pad=True),
            *linalg.qr(a),
            linalg.truncated_eigh(square, 2)[1],
            linalg.matrix_power(square, 0.5),
            linalg.expm(a),
        ]
        assert {str(x.dtype).removeprefix("torch.") for x in parts} == {
            tnad.to_numpy(like).dtype.name
        }
        return sum(tnp.real(tnp.sum(x)) for x in parts)

    like = a.astype(dtype)
    single = tnad.grad(loss)(like)
    assert tnad.to_numpy(single).dtype == dtype
    like = a
    with tnad.config(backend="numpy", device=None):
        double = tnad.grad(loss)(a)
    assert_close(single, double, 1e-3)


def test_integers_and_lists_are_double_precision(backend):
    assert_close(linalg.svdvals([[3, 0], [4, 5]]), np.sqrt([45, 5]), 1e-15)


@pytest.mark.slow_on_jax
def test_stacks_of_matrices(backend):
    a = random(2, 1, 3, 3)
    u, s, vh = on_host(linalg.svd(a))
    assert_close((u * s[..., None, :]) @ vh, a)
    assert_close(linalg.eigh(a + a.mT)[0], np.linalg.eigvalsh(a + a.mT))
    assert_close(linalg.expm(a * [[[[0.1]]], [[[5]]]]), scipy.linalg.expm(a * [[[[0.1]]], [[[5]]]]))
    assert_close(tnad.grad(lambda a: tnp.sum(linalg.svdvals(a)))(a), u @ vh)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("shape", [(4, 2), (2, 4)])
def test_polar_is_scipys(backend, shape, side):
    a = random(*shape, kind=complex)
    for found, expected in zip(linalg.polar(a, side), scipy.linalg.polar(a, side), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((2, 2)),
        random(2, 2) * 1e-9,
        random(2, 2) * 30,
        np.array([[0, 300.0], [-300, 0]]),
        np.array([[1, 1e8], [0, -1]]),
        np.array([[-200.0, 1], [0, -201]]),
    ],
)
def test_expm_is_scipys(backend, a):
    np.testing.assert_allclose(tnad.to_numpy(linalg.expm(a)), scipy.linalg.expm(a), 1e-11)


@pytest.mark.slow_on_jax
def test_exponentials_of_the_heisenberg_bond_with_its_triplet(backend):
    bond = np.eye(4)[[0, 2, 1, 3]] / 2 - np.eye(4) / 4
    direction = random(4, 4) + random(4, 4).T
    expected = scipy.linalg.expm_frechet(bond, direction)[1]
    for exponential in (linalg.expm, lambda a: linalg.funm(a, tnp.exp)):
        assert_close(tnad.jvp(exponential, (bond,), (direction,))[1], expected)


@pytest.mark.slow_on_jax
def test_funm_differentiates_what_f_closes_over(backend):
    def evolution(a, t):
        return linalg.funm(hermitian(a), lambda w: tnp.exp(-1j * t * w))

    tnad.check_grads(evolution, (np.diag([1.0, 1, 2]), 0.7), order=2)


@pytest.mark.slow_on_jax
def test_funm_of_a_function_that_rounds_badly_near_zero(backend):
    def f(a):
        return linalg.funm(a, lambda w: tnp.exp(w) - 1)

    ones = np.ones((3, 3))
    assert_close(tnad.jvp(f, (np.diag([1e-12, 2e-12, 0]),), (ones,))[1], ones, 1e-9)


@pytest.mark.slow_on_jax
def test_matrix_power_differentiates_its_exponent(backend):
    tnad.check_grads(lambda a, p: linalg.matrix_power(hermitian(a), p), (np.diag([1.0, 1, 2]), 0.7))


@pytest.mark.parametrize(
    ("values", "p", "cutoff", "expected"),
    [
        ([4, 1, 0], -0.5, None, [0.5, 1, 0]),
        ([4, 1, -1e-16], 0.5, None, [2, 1, 0]),
        ([4, 1, 1e-6], -1, 1e-3, [0.25, 1, 0]),
        ([1, 1, 1e-20], -0.5, 0, [1, 1, 1e10]),
        ([4, -2, 0], -1, None, [0.25, -0.5, 0]),
        ([4, -2, 0], 0, None, [1, 1, 1]),
        ([0, 0, 0], -0.5, None, [0, 0, 0]),
    ],
)
@pytest.mark.slow_on_jax
def test_matrix_power_at_zeros(backend, values, p, cutoff, expected):
    def power(scale):
        return linalg.matrix_power(scale * tnad.asarray(np.diag(values) * 1.0), p, cutoff)

    value, slope = tnad.jvp(power, (1.0,), (1.0,))
    assert_close(value, np.diag(expected))
    assert_close(slope, p * np.diag(expected))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("corner", [1e3, 1e16, 1e30])
def test_expm_beside_a_huge_entry(backend, corner):
    found = tnad.to_numpy(linalg.expm([[1, corner], [0, -40]]))
    expected = [[np.e, corner * (np.e - np.exp(-40)) / 41], [0, np.exp(-40)]]
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    slope = tnad.grad(lambda x: linalg.expm(tnp.array([[x, corner], [0, -2]]))[0, 0])(1.0)
    assert_close(slope, np.e, 1e-12)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
def test_funm_refuses_the_derivative_of_a_function_that_mixes_values(backend, wrap):
    def share(x):
        a = tnp.diag(tnp.array([1 + x, 2]))
        return linalg.funm(a, lambda w: tnp.exp(w) / tnp.sum(tnp.exp(w)))[0, 0]

    with pytest.raises(RuntimeError, match="each eigenvalue alone"):
        tnad.to_numpy(wrap(tnad.grad(share))(0.0))


@pytest.mark.slow_on_jax
def test_a_root_at_zero_is_not_given_a_slope_of_zero(backend):
    for root in [lambda a: linalg.matrix_power(a, 0.5), lambda a: linalg.funm(a, tnp.sqrt)]:
        with pytest.raises(tnad.DerivativeError), np.errstate(all="ignore"):
            tnad.grad(lambda x, root=root: root(tnp.diag(tnp.array([1, x])))[1, 1])(0.0)
