"""The derivatives of `approximate`: those of the number it returns, which near the exact ones."""

from functools import partial

import numpy as np
import pytest
from checks import assert_close, framework_gradient
from lattices import grid_edges, ising_log_z, labels_of, random_network

import tnad
import tnad.numpy as tnp

pytestmark = pytest.mark.usefixtures("always_cut")

SQUARE, CUBE = grid_edges(8, 8), grid_edges(3, 3, 4)


def couplings_of(edges, zeros=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=len(edges)) * (rng.random(len(edges)) >= zeros)


def log_z(edges, max_bond, **options):
    return partial(
        ising_log_z, edges=edges, contract=tnad.approximate, max_bond=max_bond, **options
    )


def exact_gradient(couplings, edges):
    with tnad.config(backend="numpy", device=None):
        return tnad.grad(ising_log_z)(couplings, edges)


def slope(f, x, direction, step=1e-5):
    with tnad.config(backend="numpy", device=None):
        return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def as_one_array(edges, dtype):
    """A function of all a network's entries, and those."""
    tensors, labels = random_network(edges, 2, dtype)
    ends = np.cumsum([x.size for x in tensors])

    def f(x):
        parts = [
            x[end - y.size : end].reshape(y.shape) for y, end in zip(tensors, ends, strict=True)
        ]
        z, info = tnad.approximate(parts, labels, 2, return_info=True)
        assert info.discarded_weight > 1e-7
        return tnp.log(tnp.abs(z + 0.3 * tnp.real(z)))

    return f, np.concatenate([x.ravel() for x in tensors])


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "edges", [pytest.param(grid_edges(6, 6), marks=pytest.mark.slow), CUBE], ids=["square", "cube"]
)
@pytest.mark.slow_on_torch
def test_they_are_those_of_the_truncated_number(backend, edges, dtype):
    f, x = as_one_array(edges, dtype)
    direction = np.random.default_rng(1).permutation(x - x.mean())
    expected = slope(f, x, direction, 1e-6)
    assert_close(np.vdot(tnad.to_numpy(tnad.grad(f)(x)), direction).real, expected, 1e-7)
    assert_close(tnad.jvp(f, (x,), (direction,))[1], expected, 1e-7)


@pytest.mark.slow
def test_rounding_does_not_grow_around_the_loops_of_a_large_cube():
    edges = grid_edges(6, 6, 6)
    couplings, direction, f = couplings_of(edges) / 2, couplings_of(edges, seed=1), log_z(edges, 2)
    assert_close(tnad.grad(f)(couplings) @ direction, slope(f, couplings, direction, 1e-6), 1e-6)


@pytest.mark.slow
def test_the_gradient_nears_the_exact_one_though_values_fall_to_rounding():
    edges = grid_edges(14, 14)
    couplings = couplings_of(edges)
    exact = exact_gradient(couplings, edges)
    for max_bond, error in ((4, 1e-2), (8, 1e-4), (16, 1e-10)):
        assert_close(tnad.grad(log_z(edges, max_bond))(couplings), exact, error)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("zeros", [0.4, 1.0])
def test_zero_couplings_have_their_correlations(backend, zeros):
    edges = grid_edges(10, 10)
    couplings, f = couplings_of(edges, zeros), log_z(edges, 4)
    exact = exact_gradient(couplings, edges)
    assert zeros == 1 or abs(exact[couplings == 0]).max() > 0.1
    assert_close(framework_gradient(backend, f, couplings), exact, 1e-7)


def test_zero_couplings_by_differences_and_in_forward_mode():
    couplings, f = couplings_of(SQUARE), log_z(SQUARE, 3)
    couplings[[20, 41, 42, 75]] = 0
    found = tnad.grad(f)(couplings)
    for bond in (20, 42, 75, 3):
        direction = np.eye(len(SQUARE))[bond]
        assert_close(found[bond], slope(f, couplings, direction), 1e-6)
        assert_close(tnad.jvp(f, (couplings,), (direction,))[1], found[bond], 1e-9)


@pytest.mark.parametrize(
    ("dtype", "cutoff", "error"), [("float64", 1e-10, 1e-7), ("float32", None, 1e-4)]
)
@pytest.mark.slow
def test_zero_couplings_as_zero_entries(dtype, cutoff, error):
    """In the expansion in tanh J, with a cutoff or in single precision."""
    edges = grid_edges(10, 10)
    labels, couplings = labels_of(edges), couplings_of(edges, 0.4)
    even = [(np.indices((2,) * len(row)).sum(0) % 2 == 0).astype(dtype) for row in labels]
    ends = [[2 * x - (edges[x - 1][0] == site) for x in row] for site, row in enumerate(labels)]
    ends += [[2 * x - 1, 2 * x] for x in range(1, len(edges) + 1)]

    def f(j):
        bonds = [tnp.diag(x) for x in tnp.stack([tnp.cosh(j), tnp.sinh(j)], 1)]
        mantissa, _ = tnad.approximate(even + bonds, ends, 4, cutoff, strip_exponent=True)
        return tnp.log(mantissa)

    found = tnad.grad(f)(couplings.astype(dtype))
    assert found.dtype == dtype
    assert_close(found, exact_gradient(couplings, edges), error)


@pytest.mark.slow
def test_a_cold_frustrated_lattice_keeps_its_tiny_weights():
    edges = grid_edges(10, 10)
    couplings = 10 * np.sign(couplings_of(edges, 0.45, seed=1))
    assert_close(tnad.grad(log_z(edges, 6))(couplings), exact_gradient(couplings, edges), 1e-4)


def test_a_zero_tensor_has_its_environment():
    tensors, labels = random_network(grid_edges(7, 7), 2, low=0.3)
    expected = tnad.environments(tensors, labels, 10)

    def f(x):
        return tnad.approximate([*tensors[:10], x, *tensors[11:]], labels, 4)

    assert_close(tnad.grad(f)(0 * tensors[10]), expected, 1e-4)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("max_bond", [pytest.param(2, marks=pytest.mark.slow), 4])
def test_the_specific_heat(backend, max_bond):
    couplings = couplings_of(SQUARE)

    def f(beta):
        return log_z(SQUARE, max_bond)(beta * tnad.asarray(couplings))

    assert_close(tnad.grad(tnad.grad(f))(0.7), slope(tnad.grad(f), 0.7, 1.0), 1e-7)


@pytest.mark.slow_on_jax
def test_under_jit_and_vmap(backend):
    edges = grid_edges(6, 7)
    f, batch = log_z(edges, 2), np.stack([couplings_of(edges, 0.3 * i, i) for i in range(2)])
    with tnad.config(backend="numpy", device=None):
        values, gradients = zip(*map(tnad.value_and_grad(f), batch), strict=True)
    found = tnad.jit(tnad.vmap(tnad.value_and_grad(f)))(batch)
    assert_close(found[0], np.array(values))
    assert_close(found[1], np.array(gradients), 1e-8)


@pytest.mark.slow_on_jax
def test_a_cut_through_many_ties_has_no_derivative(backend):
    ring, path = [[1, 2], [2, 3], [3, 4], [4, 1]], [(0, 1)] * 3

    def f(x):
        return tnad.approximate([x, *[np.eye(9)] * 3], ring, 4, optimize=path)

    with pytest.raises(tnad.DerivativeError, match="tied values"):
        tnad.grad(f)(np.eye(9))
