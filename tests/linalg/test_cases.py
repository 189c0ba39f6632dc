"""Matrices on which the frameworks' own derivatives are NaN or wrong."""

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigh, matrix_power, qr, split, svdvals, truncated_eigh, truncated_svd

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

W = np.arange(1.0, 10).reshape(3, 3)
W4 = np.arange(1.0, 17).reshape(4, 4) ** 2 / 50


def weighted(x, weights=W):
    return tnp.sum(tnp.multiply(weights, x))


def symmetric(a):
    return (a + a.T) / 2


@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
@pytest.mark.parametrize(
    ("values", "max_rank", "expected"),
    [
        ([2, 2, 1], None, W),
        ([2, 2, 1], 2, [[1, 2, 26 / 3], [4, 5, 40 / 3], [34 / 3, 44 / 3, 0]]),
        ([2, 1, 1], 1, [[1, 16 / 3, 26 / 3], [20 / 3, 0, 0], [34 / 3, 0, 0]]),
        ([2, 0, 0], None, W),
    ],
)
@pytest.mark.slow_on_jax
def test_gradient_of_the_approximation(backend, values, max_rank, expected, scale):
    def loss(a):
        u, s, vh = truncated_svd(a, max_rank)
        return weighted(u @ s @ vh)

    assert_close(tnad.grad(loss)(np.diag(values) * float(scale)), expected)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
@pytest.mark.parametrize("decompose", [eigh, lambda a: truncated_eigh(a, 1, which="smallest")])
def test_projector_on_a_ground_state_below_a_tie(backend, decompose, scale):
    def loss(a):
        v = decompose(symmetric(a))[1][:, 0]
        return weighted(tnp.outer(v, v))

    gradient = tnad.grad(loss)(np.diag([0.0, 1, 1]) * scale)
    assert_close(gradient * scale, [[0, -3, -5], [-3, 0, 0], [-5, 0, 0]])


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_roots_at_any_scale(backend, scale):
    def through_split(a):
        left, right = split(a, [0])
        return weighted(left @ right)

    def through_power(a):
        root = matrix_power(symmetric(a), 0.5)
        return weighted(root @ root)

    a = np.diag([2.0, 2, 1]) * scale
    assert_close(tnad.grad(through_split)(a), W)
    assert_close(tnad.grad(through_power)(a), symmetric(W))


RANK_TWO = np.array([[1.0, 2, 3], [0, 1, 1], [2, 0, 2]])


@pytest.mark.slow_on_jax
def test_qr_of_a_wide_matrix(backend):
    tnad.check_grads(qr, (RANK_TWO[:2],), order=2)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("a", [RANK_TWO, np.zeros((3, 3)), np.diag([0.0, 1, 2])])
def test_qr_of_a_deficient_matrix_multiplies_back(backend, a):
    assert_close(tnad.grad(lambda a: weighted(tnp.matmul(*qr(a))))(a), W)


@pytest.mark.slow_on_jax
def test_qr_of_a_deficient_matrix_before_its_dependent_column(backend):
    def leading(a):
        q, r = qr(a)
        return q[:, :2], r[:2]

    tnad.check_grads(leading, (RANK_TWO,), order=2)


def one_eigenvector(a):
    v = truncated_eigh(symmetric(a), 2)[1][:, 0]
    return weighted(tnp.outer(v, v), W4)


def entropy_of_kept_values(a):
    w = tnad.diag(truncated_eigh(symmetric(a), 2)[0])
    return -tnp.sum(w * tnp.log(w))


def one_singular_vector(a):
    u = truncated_svd(a, 2)[0][:, 0]
    return weighted(tnp.outer(u, u))


def inverse_root(a):
    w, v = truncated_eigh(symmetric(a), 3)
    return v @ matrix_power(w, -0.5) @ v.T


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("loss", "values"),
    [
        (one_eigenvector, [4, 3, 2, 1]),
        (entropy_of_kept_values, [4, 3, 2, 1]),
        (one_singular_vector, [3, 2, 1]),
        (inverse_root, [3, 3, 2, 1]),
    ],
)
@pytest.mark.slow_on_torch
def test_second_derivatives(backend, loss, values):
    tnad.check_grads(loss, (np.diag(values) * 1.0,), order=2)


@pytest.mark.slow_on_jax
def test_trg_on_a_tensor_with_no_symmetry(backend):
    @tnad.jit
    def step(t):
        (a, b), (c, d) = split(t, [0, 1], 3), split(t, [0, 3], 3)
        return tnad.ncon([b, c, a, d], [[-1, 1, 4], [1, 2, -2], [3, 2, -3], [-4, 4, 3]])

    def log_trace(t):
        return tnp.log(tnad.ncon([step(step(step(t)))], [[1, 2, 1, 2]]))

    tnad.check_grads(log_trace, (np.random.default_rng(0).random((3, 3, 3, 3)),), order=2)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("schmidt", [[1, 1, 0.5], [1, 1, 0], [1, 0, 0]])
def test_entropy_with_tied_or_zero_schmidt_values(backend, schmidt):
    def entropy(a):
        p = svdvals(a) ** 2
        return -tnp.sum(p * tnp.log(p + 1e-300))

    u, v = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 3, 3)))[0]
    s = np.array(schmidt, float)
    slopes = -2 * s * (np.log(s**2 + 1e-300) + 1)
    assert_close(tnad.grad(entropy)((u * s) @ v), (u * slopes) @ v)
