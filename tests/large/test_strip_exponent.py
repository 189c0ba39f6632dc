from math import log

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from networks import random_case, seeds
from slicing_cases import cut_at_random, gradients_by_einsum, torus

import tnad
import tnad.numpy as tnp


def ring(count):
    return [[i + 1, (i + 1) % count + 1] for i in range(count)]


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("limit", [None, 300])
@pytest.mark.parametrize(("scale", "exponent"), [(10, 400), (0.1, -400), (1e300, 120_000)])
def test_a_ring_beyond_the_range_of_floats(backend, scale, exponent, limit):
    tensors = [scale * np.eye(2)] * 400
    limit = limit and limit * 100
    found = tnad.ncon(tensors, ring(400), strip_exponent=True, memory_limit=limit)
    assert float(found[1]) == exponent
    assert_close(found[0], 2)


@pytest.mark.parametrize("transform", [lambda f: f, tnad.jit], ids=["plain", "jit"])
def test_a_network_worth_zero(backend, transform):
    f = transform(lambda *xs: tnad.ncon(xs, ring(3), strip_exponent=True))
    for tensors in ([np.zeros((2, 2))] * 3, [np.array([[0, 1e200], [0, 0]])] * 3):
        assert [float(x) for x in f(*tensors)] == [0, 0]


@pytest.mark.parametrize("transform", [lambda f: f, tnad.jit], ids=["plain", "jit"])
def test_nan_is_not_lost_and_subnormal_numbers_are_safe(backend, transform):
    f = transform(lambda *xs: tnad.ncon(xs, [[1], [1]], strip_exponent=True))
    with np.errstate(invalid="ignore"):
        assert np.isnan(float(f(np.array([np.inf, 1]), np.zeros(2))[0]))
    mantissa, exponent = f(np.full(2, 1.5e308), np.full(2, 3e-308))
    assert_close(mantissa * 10**exponent, 9)


@pytest.mark.slow_on_jax
@given(seeds)
def test_value_and_gradients_with_any_cuts(backend, seed):
    case = random_case(seed, sizes=(2, 3, 5), dtypes=("float64", "complex128"))
    plan, count = cut_at_random(case, seed, strip_exponent=True), len(case.tensors)
    scaled = [np.asarray(x * 1e150) for x in case.tensors]
    (mantissa, exponent), pull_back = tnad.vjp(plan, *scaled)
    factor = 10.0 ** (float(exponent) - 150 * count)
    assert_close(mantissa * factor, case.expected())
    assert 1 <= np.abs(tnad.to_numpy(mantissa)).max() < 15
    cotangent = np.ones_like(case.expected())
    found = pull_back((cotangent, np.zeros(())))
    for x, expected in zip(found, gradients_by_einsum(case, cotangent), strict=True):
        assert_close(x * factor * 1e150, expected)


@pytest.mark.parametrize("transform", [lambda f: f, tnad.jit], ids=["plain", "jit"])
def test_slices_of_very_different_sizes(backend, transform):
    x = np.array([0, 1e-300, 1e250, 0, 3e250, 1e-10])
    schedule = tnad.plan("i,i,i->", [x] * 3)._schedule._replace(cuts=((0, 1),))
    plan = tnad.Plan(schedule, "float64", {"strip_exponent": True})
    mantissa, exponent = transform(lambda x: plan(x, x, x))(x)
    assert float(exponent) == 751
    assert_close(mantissa, 2.8)


@pytest.mark.slow_on_jax
@pytest.mark.not_on_toy
def test_the_logarithm_has_its_first_and_second_derivative(backend):
    def log_z(t):
        matrix = tnp.array([[tnp.exp(t), 1.0], [1.0, tnp.exp(t)]]) * 1e30
        mantissa, exponent = tnad.ncon([matrix] * 12, ring(12), strip_exponent=True)
        return tnp.log(mantissa) + exponent * log(10)

    def exact(t):
        return tnp.log((tnp.exp(t) + 1) ** 12 + (tnp.exp(t) - 1) ** 12) + 360 * log(10)

    for derivative in (lambda f: f, tnad.grad, tnad.hessian):
        assert_close(derivative(log_z)(tnad.asarray(0.7)), derivative(exact)(tnad.asarray(0.7)))


def test_the_mantissa_itself_is_differentiable(backend):
    tensors, labels = torus(1, 3, 2)
    tnad.check_grads(lambda *xs: tnad.ncon(xs, labels, strip_exponent=True)[0], tensors, order=2)


def test_single_precision_stays_and_integers_become_floats(backend):
    mantissa, exponent = tnad.ncon(
        [np.eye(2, dtype="float32") * 1e30] * 9, ring(9), strip_exponent=True
    )
    assert tnad.to_numpy(mantissa).dtype == tnad.to_numpy(exponent).dtype == "float32"
    assert_close(mantissa, 2, tol=1e-5)
    mantissa, exponent = tnad.ncon([10 * np.eye(2, dtype=int)] * 50, ring(50), strip_exponent=True)
    assert_close(mantissa, 2)
    assert float(exponent) == 50


def test_environments_share_an_exponent(backend):
    tensors = [1e200 * np.array([[1, 2], [3, 4]])] * 4
    for mantissa, exponent in tnad.environments(tensors, ring(4), strip_exponent=True):
        assert float(exponent) == 602
        assert_close(mantissa, [[0.37, 0.81], [0.54, 1.18]])
