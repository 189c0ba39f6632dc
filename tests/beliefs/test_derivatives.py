"""Derivatives of `beliefs`, and its other transforms."""

import numpy as np
import pytest
from belief_cases import SIGNS, filled, ising, log_value, ring_edges, with_open_legs
from checks import assert_close, framework_gradient
from lattices import grid_edges, labels_of

import tnad
import tnad.numpy as tnp

EDGES = [*ring_edges(4), (0, 2)]


def magnet(x):
    return tnad.beliefs(*ising(EDGES, x[0], [x[1]] * 4), hyper=True)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize(
    "f",
    [
        lambda x: magnet(x).value(),
        lambda x: magnet(x).value(3),
        lambda x: magnet(x).marginal(1)[0],
    ],
    ids=["value", "clusters", "marginal"],
)
def test_two_orders_equal_finite_differences(backend, f):
    x, nudge = np.array([0.3, 0.2]), 1e-4 * np.eye(2)
    with tnad.config(backend="numpy"):
        slopes = [(f(x + d) - f(x - d)) / 2e-4 for d in nudge]
        curvature = [(tnad.grad(f)(x + d) - tnad.grad(f)(x - d)) / 2e-4 for d in nudge]
    assert_close(framework_gradient(backend, f, x), slopes, 1e-5)
    assert_close(tnad.jvp(f, (x,), (np.array([0.0, 1.0]),))[1], slopes[1], 1e-5)
    assert_close(tnad.hessian(f)(x), curvature, 1e-5)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("norm", [False, True])
def test_complex_tensors_with_uneven_bonds(backend, norm):
    labels = with_open_legs(EDGES) if norm else labels_of(EDGES)
    first, *others = filled(labels, np.random.default_rng(1), complex, low=0)

    def loss(x):
        found = tnad.beliefs([x, *others], labels, norm=norm, tol=1e-13)
        marginal = found.marginal([-1, -2] if norm else 1).reshape(-1)[1]
        return tnp.real(
            (1 + 2j) * (tnp.log(found.value(3)) + marginal + found.messages[1, 1].sum())
        )

    tnad.check_grads(loss, (first,))


@pytest.mark.parametrize("norm", [False, True])
def test_a_cluster_that_holds_every_loop_has_exact_slopes_by_tiny_entries(norm):
    labels = [[1], [1, 3], [1, 3], [1, 2], [1], [2, 1]]
    labels = [[-1 if x == 1 and norm else x for x in row] for row in labels]
    rng = np.random.default_rng(0)
    tensors = [np.exp(15 / (1 + norm) * rng.normal(size=[3] * len(row))) for row in labels]
    found = tnad.grad(lambda xs: tnad.beliefs(xs, labels, True, norm).value(30))(tensors)
    exact = tnad.grad(lambda xs: (tnad.ncon(xs, labels, hyper=True) ** (1 + norm)).sum())(tensors)
    for a, b in zip(found, exact, strict=True):
        assert_close(a / b, np.ones(a.shape), 1e-9)


def test_a_marginal_has_its_slopes_where_tiny_entries_matter():
    def cold(x):
        return ising(ring_edges(8)[:-1], x[0], [x[1], x[2], *[0.0] * 5, -x[3]])

    def exact(x):
        weights = tnad.ncon(*cold(x), forder=[5], hyper=True)
        return weights[0] / weights.sum()

    x = np.array([30.0, 30.2, 0.3, 29.9])
    found = tnad.grad(lambda x: tnad.beliefs(*cold(x), hyper=True).marginal(5)[0])(x)
    assert_close(found, tnad.grad(exact)(x), 1e-8)


def test_messages_with_zeros_have_two_derivatives():
    labels = [[1, 2], [2, 3], [3, 1], [1]]

    def loss(x):
        return tnad.beliefs([np.exp(0.5 * SIGNS)] * 3 + [x], labels, hyper=True).marginal(2)[0]

    x, nudge = np.array([1.0, 0.0]), np.array([0, 1e-4])
    expected = (loss(x + nudge) - 2 * loss(x) + loss(x - nudge)) / 1e-8
    assert tnad.hessian(loss)(x)[1, 1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow_on_jax
def test_the_plain_value_needs_no_isolated_fixed_point(backend):
    """Every message is a fixed point of a ring of identities, so no adjoint could be solved for."""

    def value(x):
        return tnad.beliefs([x * tnp.eye(2)] * 3, [[1, 2], [2, 3], [3, 1]]).value()

    assert_close(framework_gradient(backend, value, np.array(2.0)), 12.0)


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
def test_a_gradient_compiles(backend):
    def log_z(coupling):
        return log_value(*ising(ring_edges(3), coupling), hyper=True)

    assert_close(tnad.jit(tnad.grad(log_z))(0.3), 3 * np.tanh(0.3), 1e-8)


@pytest.mark.slow
def test_under_jit_and_vmap(backend):
    def both(coupling):
        found = tnad.beliefs(*ising(grid_edges(3, 3), coupling, [0.1] * 9), hyper=True)
        return tnp.log(found.value(4)) + found.marginal(5)[0]

    couplings = np.array([0.1, 0.3])
    values, slopes = tnad.jit(tnad.vmap(tnad.value_and_grad(both)))(couplings)
    with tnad.config(backend="numpy"):
        assert_close(values, [both(x) for x in couplings], 1e-9)
        assert_close(slopes, [(both(x + 1e-4) - both(x - 1e-4)) / 2e-4 for x in couplings], 1e-5)
