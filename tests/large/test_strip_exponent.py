from concurrent.futures import ThreadPoolExecutor
from math import log, log10
from unittest import mock

import numpy as np
import pytest
import torch
from checks import assert_close
from hypothesis import given
from networks import random_case, seeds
from slicing_cases import cut_at_random, gradients_by_einsum, torus

import tnad
import tnad.numpy as tnp
from tnad._run.stripping import StrippedContraction

TRANSFORMS = pytest.mark.parametrize("transform", [lambda f: f, tnad.jit], ids=["plain", "jit"])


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


@TRANSFORMS
def test_a_network_worth_zero(backend, transform):
    f = transform(lambda *xs: tnad.ncon(xs, ring(3), strip_exponent=True))
    for tensors in ([np.zeros((2, 2))] * 3, [np.array([[0, 1e200], [0, 0]])] * 3):
        assert [float(x) for x in f(*tensors)] == [0, 0]


@TRANSFORMS
def test_nan_is_not_lost_and_subnormal_numbers_are_safe(backend, transform):
    f = transform(lambda *xs: tnad.ncon(xs, [[1], [1]], strip_exponent=True))
    with np.errstate(invalid="ignore"):
        assert np.isnan(float(f(np.array([np.inf, 1]), np.zeros(2))[0]))
    mantissa, exponent = f(np.full(2, 1.5e308), np.full(2, 3e-308))
    assert_close(mantissa * 10**exponent, 9)


@pytest.mark.slow_on_jax
@given(seeds)
@pytest.mark.slow_on_torch
def test_value_and_gradients_with_any_cuts(backend, seed):
    check_with_any_cuts(seed)


@given(seeds)
def test_value_and_gradients_in_wide_numbers(seed):
    with mock.patch.object(StrippedContraction, "_attempt", lambda *_: ([], np.array(np.nan))):
        check_with_any_cuts(seed)


def check_with_any_cuts(seed):
    case = random_case(seed, sizes=(2, 3, 5), dtypes=("float64", "complex128"))
    plan, count = cut_at_random(case, seed, strip_exponent=True), len(case.tensors)
    scaled = [np.asarray(x * 1e150) for x in case.tensors]
    (mantissa, exponent), pull_back = tnad.vjp(plan, *scaled)
    mantissa, exponent = tnad.to_numpy(mantissa), tnad.to_numpy(exponent)
    factor = 10.0 ** np.where(exponent == 0, 0, exponent - 150 * count)  # off a diagonal it is 0
    assert_close(mantissa * factor, case.expected())
    assert 1 <= np.abs(mantissa).max() < 15
    cotangent = np.ones_like(case.expected())
    found = pull_back((cotangent * factor * (exponent != 0), np.zeros(exponent.shape)))
    for x, expected in zip(found, gradients_by_einsum(case, cotangent), strict=True):
        assert_close(x * 1e150, expected)


@TRANSFORMS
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


def logarithm(pair):
    mantissa, exponent = (tnad.to_numpy(x).astype(float) for x in pair)
    return np.log10(abs(mantissa)) + exponent


@pytest.mark.parametrize(
    ("dtype", "small"), [("float32", 0.9), ("float32", 0.5), ("float32", 1e-9), ("float64", 1e-9)]
)
@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_each_entry_of_a_batch_has_its_exponent(backend, dtype, small):
    x = np.array([1, small, 0], dtype)
    mantissa, exponent = tnad.ncon([x] * 196, [[-1]] * 196, hyper=True, strip_exponent=True)
    power = 196 * log10(x[1])
    assert tnad.to_numpy(mantissa).dtype == tnad.to_numpy(exponent).dtype == dtype
    assert exponent.tolist() == [0, power // 1, 0]
    assert_close(mantissa, [1, 10 ** (power % 1), 0], tol=1e-5)


@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [("ai,ij->aj", ()), ("ab,bc->abc", (1, 2, 1)), ("ab,ab->ba", (2, 2)), ("aa,bc->ab", ())],
)
def test_the_exponent_has_the_axes_of_open_hyper_labels(backend, subscripts, shape):
    x = np.array([[1, 2e10], [3e-30, 4]])
    mantissa, exponent = tnad.einsum(subscripts, x, x, strip_exponent=True)
    assert tuple(exponent.shape) == shape
    found = tnad.to_numpy(mantissa * 10**exponent)
    np.testing.assert_allclose(found, np.einsum(subscripts, x, x), rtol=1e-13)


def chains(x, matrix, **options):
    """The logarithm of sum(x[b] @ (matrix * x[b])**3), for each row b."""
    labels = "bi,ij,bj,jk,bk,kl,bl->b"
    mantissa, exponent = tnad.einsum(labels, x, *[matrix, x] * 3, strip_exponent=True, **options)
    return tnp.log(mantissa) + exponent * log(10)


@pytest.mark.not_on_toy
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("limit", [None, 1000])
@pytest.mark.parametrize(("dtype", "power"), [("float32", 2), ("float32", 20), ("float64", 100)])
@pytest.mark.slow_on_torch
def test_derivatives_of_a_batch_are_those_of_its_entries(backend, dtype, power, limit):
    rng, scales = np.random.default_rng(0), 10.0 ** (power * np.array([[1], [0], [-1]]))
    x, matrix, weights = rng.random((3, 7)) + 0.5, rng.random((7, 7)), rng.random(3)
    tol = 1e-4 if dtype == "float32" else 1e-11

    def expected(x, matrix):
        return tnp.log(tnp.sum((((x @ matrix) * x @ matrix) * x @ matrix) * x, 1))

    def found(x, matrix):
        return chains(x * tnad.asarray(scales, dtype), matrix, memory_limit=limit)

    results = []
    for f, precision in ((found, dtype), (expected, "float64")):
        xs = tuple(tnad.asarray(y, precision) for y in (x, matrix))
        value, pull_back = tnad.vjp(f, *xs)
        results.append([*pull_back(tnad.asarray(weights, precision)), tnad.jvp(f, xs, xs)[1]])
    for a, b in zip(*results, strict=True):
        assert_close(a, b, tol=tol)
    xs = (tnad.asarray(y, dtype) for y in (x, matrix))
    assert_close(found(*xs), tnad.to_numpy(value) + 4 * np.log(scales[:, 0]), tol=tol)


@pytest.mark.not_on_toy
def test_a_batch_under_jit_and_vmap_and_two_derivatives(backend):
    rng = np.random.default_rng(0)
    x, matrix = rng.random((3, 2)) + 0.5, tnad.asarray(rng.random((2, 2)))
    scales = 10.0 ** np.array([[1, 2, 3], [100, 0, -100]])[..., None]  # only the second underflows

    def loss(matrix, x):
        return tnp.sum(chains(x, matrix))

    def plain(matrix):
        return tnp.sum(tnp.log(tnad.einsum("bi,ij,bj,jk,bk,kl,bl->b", x, *[matrix, x] * 3)))

    found = tnad.jit(tnad.vmap(lambda x: tnad.grad(loss)(matrix, x)))(tnad.asarray(x * scales))
    assert_close(found, [tnad.to_numpy(tnad.grad(plain)(matrix))] * 2, tol=1e-11)
    if backend != "jax":  # which takes long to compile it
        found = tnad.hessian(loss)(matrix, tnad.asarray(x * scales[1]))
        assert_close(found, tnad.hessian(plain)(matrix), tol=1e-11)


@TRANSFORMS
@pytest.mark.parametrize(
    ("dtype", "ratio", "count"),
    [
        pytest.param("float32", 2, 500, marks=pytest.mark.slow),
        ("float32", 2.0**40, 5),
        pytest.param("complex64", 2.0**40, 5, marks=pytest.mark.slow_on_jax),
        ("float64", 2.0**300, 5),
        ("float16", 64, 5),
    ],
)
def test_an_entry_that_underflows_and_matters_later(backend, transform, dtype, ratio, count):
    def contract(a, b):
        order = range(2, 2 * count + 1)
        tensors, labels = [a] * count + [b] * count, ring(2 * count)
        return tnad.ncon(tensors, labels, [*order, 1], strip_exponent=True)

    pair = (tnad.asarray(np.diag(x).astype(dtype)) for x in ([ratio, 1], [1, ratio]))
    mantissa, exponent = transform(contract)(*pair)
    power = log10(2) + count * log10(ratio)
    assert float(exponent) == power // 1
    assert_close(mantissa, 10 ** (power % 1), tol=1e-3 if dtype == "float16" else 1e-6)


def glass(side, beta):
    """Its weights and their labels, and ln Z by a transfer of logarithms."""
    sites = np.arange(side * side).reshape(side, side)
    bonds = [(i, i + 1) for i in sites[:, :-1].flat] + [(i, i + side) for i in sites[:-1].flat]
    couplings = np.clip(np.random.default_rng(0).normal(size=len(bonds)), -2.5, 2.5)
    logs = dict(zip(bonds, beta * couplings[:, None, None] * [[1, -1], [-1, 1]], strict=True))
    front, none = np.full((2,) * side, -side * log(2)), np.zeros((2, 2))
    for i in sites.flat:  # the oldest spin is on the first axis, and the new one goes last
        above = logs.get((i - side, i), none).reshape(2, *[1] * (side - 1), 2)
        front = np.logaddexp.reduce(front[..., None] + above) + logs.get((i - 1, i), none)
    labels = [[int(i) + 1, int(j) + 1] for i, j in bonds]
    return [np.exp(x) for x in logs.values()], labels, np.logaddexp.reduce(front, None)


@pytest.mark.parametrize(("dtype", "beta"), [("float64", 280), ("float32", 30)])
def test_a_cold_glass(backend, dtype, beta):
    weights, labels, expected = glass(8, beta)
    weights = [x.astype(dtype) for x in weights]
    found = tnad.ncon(weights, labels, hyper=True, strip_exponent=True)
    assert logarithm(found) * log(10) == pytest.approx(expected, abs=1e-5)


def test_a_cold_glass_in_slices_on_an_executor():
    weights, labels, expected = glass(6, 280)
    schedule = tnad.plan(labels, weights, hyper=True)._schedule._replace(cuts=((14, 1), (21, 1)))
    plan = tnad.Plan(schedule, "float64", {"strip_exponent": True})
    with ThreadPoolExecutor(2) as executor:
        for options in ({}, {"executor": executor}):
            assert logarithm(plan(*weights, **options)) * log(10) == pytest.approx(expected, 1e-13)


def test_environments_and_operators_lose_nothing_to_underflow(backend):
    tensors = [np.diag([1e200, 1])] * 3 + [np.diag([1, 1e200])] * 3 + [np.eye(2)]
    mantissa, exponent = tnad.environments(tensors, ring(7), wrt=6, strip_exponent=True)
    assert_close(mantissa * 10 ** (exponent - 600), np.eye(2))
    apply = tnad.operator(tensors, ring(7), wrt=6, strip_exponent=True)
    assert logarithm(apply(np.eye(2))) == pytest.approx(600 + log10(2), abs=1e-12)


def test_nothing_runs_again_unless_it_underflows(backend, monkeypatch):
    monkeypatch.setattr(StrippedContraction, "_again", lambda *_: pytest.fail("it ran again"))
    matrix = np.array([[3e20, 1e20, 0], [1e20, -2e20, 0], [0, 0, 3e20]], "float32")
    found = tnad.ncon([matrix] * 300, ring(300), strip_exponent=True)
    expected = log10(np.sum(np.linalg.eigvalsh(matrix.astype(float) / 1e20) ** 300)) + 6000
    assert logarithm(found) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(("dtype", "bond"), [("float32", 6), ("float64", 140)])
def test_a_batch_through_a_chain_and_its_gradient(backend, monkeypatch, dtype, bond):
    """The features are strided, and the wider bond mixes the kernel's steps with matmuls."""
    monkeypatch.setattr(StrippedContraction, "_again", lambda *_: pytest.fail("it ran again"))
    rng, count = np.random.default_rng(0), 14
    cores, x = rng.uniform(1, 2, (count, bond, 2, bond)), rng.uniform(1, 2, (40, count, 2))
    scales = 10.0 ** rng.integers(-5, 25, (count, 1, 1, 1))
    labels = [[1 + i, 100 + i, 2 + i] for i in range(count)] + [[-1, 100 + i] for i in range(count)]

    def found(cores):
        tensors = [*tnp.unstack(cores), *tnp.unstack(tnp.asarray(x, dtype), axis=1)]
        mantissa, exponent = tnad.ncon(tensors, labels, hyper=True, strip_exponent=True)
        return tnp.sum(tnp.log(mantissa) + exponent * log(10))

    def expected(cores):
        vectors = tnp.ones((40, 1, bond))
        for i, core in enumerate(tnp.unstack(cores)):
            wide = tnp.reshape(vectors @ tnp.reshape(core, (bond, -1)), (40, 2, bond))
            vectors = tnp.asarray(x[:, i, None]) @ wide
        return tnp.sum(tnp.log(tnp.sum(vectors, axis=2)))

    value, gradient = tnad.value_and_grad(found)((cores * scales).astype(dtype))
    wanted = tnad.value_and_grad(expected)(cores)
    tolerance = 100 * np.finfo(dtype).eps
    assert_close(value, float(wanted[0]) + 40 * np.log(scales).sum(), tolerance)
    assert_close(tnad.to_numpy(gradient) * scales, wanted[1], tolerance)


def test_a_tensor_that_shrinks_before_the_backward_pass_is_not_read_past_its_end():
    tensors = [torch.ones(9, 9, requires_grad=True) for _ in range(3)]
    mantissa, _ = tnad.ncon(tensors, ring(3), strip_exponent=True)
    tensors[0].data = torch.ones(2, 2)
    with pytest.raises(RuntimeError):
        mantissa.backward()
