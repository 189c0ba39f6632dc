"""First and second derivatives on planted spectra, against finite differences in 100 digits."""

from functools import cache

import mpmath
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import funm, matrix_power, polar, split, truncated_eigh, truncated_svd

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.slow_on_jax]

mp = mpmath.mp.clone()
mp.dps = 100
KEPT = 4

near_ties = st.integers(4, 14).map(lambda n: (2, 1 + 10.0**-n, 1, 0.5, 0.25))
DECAY = (1, 1e-3, 1e-6, 1e-9, 1e-12)
spectra = near_ties | st.sampled_from([(2, 1, 1, 1, 0.5), (2, 1, 1, 0.5, 0), DECAY])


def random(rng, shape, kind):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


def planted(spectrum, shape, kind, seed, hermitian=False):
    """A matrix with these values, a direction to move it in, and weights for a loss."""
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(random(rng, (n, len(spectrum)), kind))[0] for n in shape)
    a = (u * spectrum) @ (u if hermitian else v).conj().T
    direction = random(rng, shape, kind)
    if hermitian:
        a, direction = a + a.conj().T, direction + direction.conj().T
    return a, direction, random(rng, (8, 8), kind)


def adjoint(x):
    return tnp.conj(x).T


def svd_losses(a):
    u, s, vh = truncated_svd(a, KEPT)
    left, right = split(a, [0], KEPT)
    return [u @ s @ vh, u[:, :1] @ vh[:1], left @ adjoint(left), adjoint(right) @ right]


def exact_svd_losses(a):
    u, s, vh = mp.svd(a)
    u, s, vh = u[:, :KEPT], mp.diag(s[:KEPT]), vh[:KEPT, :]
    return [u * s * vh, u[:, 0] * vh[0, :], u * s * u.H, vh.H * s * vh]


def eigh_losses(a):
    w, v = truncated_eigh(a, KEPT)
    inverse_root = v @ matrix_power(w, -0.5) @ adjoint(v)
    return [v @ w @ adjoint(v), v[:, :1] @ adjoint(v[:, :1]), inverse_root]


def exact_eigh_losses(a):
    w, v = mp.eigh(a)
    w, v = list(w)[-KEPT:], v[:, len(w) - KEPT :]
    inverse_root = v * mp.diag([x**-0.5 for x in w]) * v.H
    return [v * mp.diag(w) * v.H, v[:, KEPT - 1] * v[:, KEPT - 1].H, inverse_root]


def functions(a):
    return [funm(a, tnp.exp), funm(a, lambda x: tnp.exp(3j * x)), matrix_power(a, 3)]


def exact_functions(a):
    return [mp.expm(a), mp.expm(3j * a), a**3]


def exact_polar(a):
    u, s, vh = mp.svd(a)
    return [u * vh, vh.H * mp.diag(s) * vh]


@cache
def differentiated(losses):
    """For each weighted loss, its derivatives along a direction: forward, then forward twice."""

    def derivatives(a, direction, weights):
        def f(a):
            parts = [tnp.multiply(weights[: len(x), : x.shape[1]], x) for x in losses(a)]
            return tnp.stack([tnp.real(tnp.sum(x)) for x in parts])

        def slope(a):
            return tnad.jvp(f, (a,), (direction,))[1]

        return tnad.jvp(slope, (a,), (direction,))

    return tnad.jit(derivatives)


@cache
def exact_derivatives(exact, *problem):
    a, direction, weights = planted(*problem)
    h = mp.mpf(10) ** -35

    def f(t):
        results = exact(mp.matrix(a.tolist()) + t * mp.matrix(direction.tolist()))
        products = [np.array(x.tolist()) * weights[: x.rows, : x.cols] for x in results]
        return np.array([x.sum().real for x in products])

    below, at, above = f(-h), f(0), f(h)
    return np.array([(above - below) / (2 * h), (above - 2 * at + below) / h**2], float)


def errors(losses, exact, *problem):
    """Relative errors, by order and loss."""
    found = [tnad.to_numpy(x) for x in differentiated(losses)(*planted(*problem))]
    expected = exact_derivatives(exact, *problem)
    return abs(found - expected) / np.maximum(abs(expected), 1)


def assert_accurate(found, spectrum):
    # Rounding the matrix itself changes a value of 1e-9 in its seventh digit.
    allowed = [1e-5, 1e-4] if spectrum == DECAY else [1e-10, 1e-6]
    assert (found.max(axis=1) < allowed).all(), found


def affordable(backend, shape, kind):
    if backend == "jax" and (kind is complex) == (shape[0] > shape[1]):
        pytest.skip("jax compiles each shape and type for seconds; the other two cover both")


@pytest.mark.slow_on_torch
@pytest.mark.parametrize("kind", [pytest.param(float, marks=pytest.mark.slow), complex])
@pytest.mark.parametrize("shape", [(7, 5), pytest.param((5, 7), marks=pytest.mark.slow)])
@settings(max_examples=5)
@given(spectrum=spectra, seed=st.integers(0, 99))
@example(spectrum=DECAY, seed=0)
@example(spectrum=(2, 1, 1, 0.5, 0), seed=0)
def test_truncated_svd_and_split(backend, shape, kind, spectrum, seed):
    affordable(backend, shape, kind)
    assert_accurate(errors(svd_losses, exact_svd_losses, spectrum, shape, kind, seed), spectrum)


@pytest.mark.slow_on_torch
@pytest.mark.parametrize("kind", [pytest.param(float, marks=pytest.mark.slow), complex])
@settings(max_examples=12)
@given(spectrum=spectra, seed=st.integers(0, 99))
@example(spectrum=DECAY, seed=0)
def test_truncated_eigh(backend, kind, spectrum, seed):
    found = errors(eigh_losses, exact_eigh_losses, spectrum, (6, 6), kind, seed, True)
    assert_accurate(found, spectrum)


@pytest.mark.slow
@settings(max_examples=8)
@given(spectrum=spectra, seed=st.integers(0, 99))
@example(spectrum=DECAY, seed=0)
@example(spectrum=(1, 0, 0, 0, 0), seed=0)
@example(spectrum=(3e-10, 2e-10, 1e-10, 0, 0), seed=0)
def test_functions_of_a_matrix(backend, spectrum, seed):
    found = errors(functions, exact_functions, spectrum, (5, 5), complex, seed, True)
    assert_accurate(found, None)


@settings(max_examples=6)
@given(spectrum=near_ties | st.just((1, 1, 1, 1, 1)), seed=st.integers(0, 99))
def test_polar(backend, spectrum, seed):
    assert errors(polar, exact_polar, spectrum, (7, 5), complex, seed).max() < 1e-12


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.slow_on_torch
def test_reverse_mode_agrees_with_forward_at_ties_and_zeros(backend, kind):
    affordable(backend, (7, 5), kind)
    problem = (2, 1, 1, 0.5, 0), (7, 5), kind, 0
    a, direction, weights = planted(*problem)

    def f(a):
        parts = [tnp.multiply(weights[: len(x), : x.shape[1]], x) for x in svd_losses(a)]
        return sum(tnp.real(tnp.sum(x)) for x in parts)

    def slope(f):
        return lambda a: tnp.real(tnp.vdot(direction, tnad.grad(f)(a)))

    found = [float(slope(f)(a)), float(slope(slope(f))(a))]
    np.testing.assert_allclose(found, exact_derivatives(exact_svd_losses, *problem).sum(1), 1e-10)


@pytest.mark.parametrize("absorb", ["both", "left"])
def test_kept_zeros_are_exact_for_changes_that_keep_the_rank(backend, absorb):
    def product(x, y):
        left, right = split(x @ y, [0], 4, absorb=absorb)
        return left @ right

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(7, 2)), rng.normal(size=(2, 5))
    tnad.check_grads(product, (x, y), order=2, modes=("fwd",))
