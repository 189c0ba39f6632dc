"""`semiring="log"` and `"max-plus"`, against a sum over all configurations."""

import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from checks import assert_close, compiled_by_torch, framework_gradient
from hypothesis import given, settings
from kernel_cases import PRODUCTS, chain, has_kernel, product, threads
from networks import random_case, seeds
from scipy.special import logsumexp
from slicing_cases import cut_at_random, torus

import tnad
import tnad.numpy as tnp
from tnad._kernel import requests as kernel
from tnad._planner import fusion
from tnad._schedule.plan_file import checksum

SLOW = pytest.mark.slow
SUMS = {"log": logsumexp, "max-plus": np.max}
RING, RNG = "ab,bc,cd,da->", np.random.default_rng(0)
A, B = RNG.normal(size=(2, 5, 5))


@pytest.fixture(params=SUMS)
def semiring(request):
    return request.param


@pytest.fixture
def without_kernel(monkeypatch, fresh_runners):
    for name in ("numpy.backend._CPU", "torch.backend._CPU", "jax.backend._DEVICE"):
        module, attribute = f"tnad._backends.{name}".rsplit(".", 1)
        device = getattr(pytest.importorskip(module), attribute)
        monkeypatch.setattr(f"{module}.{attribute}", device.without_kernel())


def scores(case, tensors=None):
    """Of all configurations: the open labels, and then one axis for all the others."""
    tensors = case.tensors if tensors is None else tensors
    pairs = zip(case.labels, tensors, strict=True)
    sizes = {label: n for row, x in pairs for label, n in zip(row, x.shape, strict=True)}
    order = sorted(sizes, key=lambda label: (label > 0, abs(label)))
    grids = dict(zip(order, np.indices([sizes[x] for x in order], sparse=True), strict=True))
    terms = [x[tuple(map(grids.get, row))] for x, row in zip(tensors, case.labels, strict=True)]
    return np.reshape(sum(terms), [sizes[x] for x in order if x < 0] + [-1])


def assert_same(actual, expected, tol=1e-11):
    actual, is_finite = tnad.to_numpy(actual), np.isfinite(expected)
    np.testing.assert_array_equal(np.where(is_finite, 0, actual), np.where(is_finite, 0, expected))
    assert_close(np.where(is_finite, actual, 0), np.where(is_finite, expected, 0), tol)


def hard_case(seed):
    """Whole numbers, so that there are many ties, and some entries that are forbidden."""
    case, rng = random_case(seed), np.random.default_rng(seed)
    scale, share = rng.choice([1, 1, 1000]), rng.choice([0, 0.1, 0.4])
    for x in case.tensors:
        x[...] = np.where(rng.random(x.shape) < share, -np.inf, scale * np.round(x))
    return case


def probabilities(case):
    every = scores(case)
    total = logsumexp(every, -1, keepdims=True)
    return np.exp(every - np.where(total > -np.inf, total, 0))


def check_any_network(semiring, count, transform=lambda f: f):
    @settings(max_examples=count)
    @given(seeds)
    def check(seed):
        case, rng = hard_case(seed), np.random.default_rng(seed)
        expected = SUMS[semiring](scores(case), -1)
        contract = cut_at_random(case, seed, semiring=semiring)
        if seed % 2:
            contract = tnad.plan(case.labels, case.tensors, hyper=True, semiring=semiring)
        assert_same(transform(contract)(*case.tensors), expected)
        pull_back = transform(lambda xs, g: tnad.vjp(contract, *xs)[1](g))
        cotangent = rng.normal(size=expected.shape)
        gradients = list(map(tnad.to_numpy, pull_back(case.tensors, tnad.asarray(cotangent))))
        steps = [rng.normal(size=x.shape) for x in case.tensors]
        slope = sum(map(np.vdot, gradients, steps))
        pushed = transform(partial(tnad.jvp, contract))(tuple(case.tensors), tuple(steps))[1]
        assert_close(np.vdot(tnad.to_numpy(pushed), cotangent), slope, 1e-9)
        changes = scores(case, steps)
        if semiring == "log":
            assert_close(pushed, (probabilities(case) * changes).sum(-1), 1e-9)
            return
        # The steps are random, so only one whole best configuration gives such a change.
        is_marked = abs(changes - tnad.to_numpy(pushed)[..., None]) < 1e-11
        is_best = (is_marked & (scores(case) == expected[..., None])).any(-1)
        assert np.where(expected > -np.inf, is_best, tnad.to_numpy(pushed) == 0).all()

    check()


@pytest.mark.slow_on_jax
@pytest.mark.not_on_toy
def test_any_network_with_ties_and_forbidden_entries(backend, semiring):
    check_any_network(semiring, {"numpy": 30, "torch": 8, "jax": 4}[backend])


@pytest.mark.slow_on_jax
@pytest.mark.not_on_toy
@pytest.mark.cpu_only
def test_any_network_without_the_kernel(backend, semiring, without_kernel):
    check_any_network(semiring, {"numpy": 12, "torch": 6, "jax": 3}[backend])


@pytest.mark.slow
@pytest.mark.parametrize("has_kernel", [True, False])
def test_any_network_under_jit(request, semiring, has_kernel):
    if not has_kernel:
        request.getfixturevalue("without_kernel")
    with tnad.config(backend="jax"):
        check_any_network(semiring, 4, tnad.jit)


def test_diagonals_lone_sums_and_slices(backend, semiring):
    total, x = SUMS[semiring], RNG.normal(size=(4, 4, 3))
    expected = np.where(np.eye(4), total(np.einsum("iij->ij", x), 1), -np.inf)
    assert_same(tnad.einsum("iij->ii", x, semiring=semiring), expected)
    a = RNG.normal(size=(7, 7))
    limited = tnad.plan("ab,bc,cd->ad", [a] * 3, semiring=semiring, memory_limit=750)
    assert limited.slices > 1
    assert_close(limited(a, a, a), total(a[:, :, None, None] + a[..., None] + a, (1, 2)))


@has_kernel
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("spread", [1, 40, 400, 4000])
@pytest.mark.parametrize(
    "name",
    [
        x if i in (0, 2) else pytest.param(x, marks=SLOW)
        for i, x in enumerate(PRODUCTS)
        if x != "too much to copy"
    ],
)
def test_the_kernel_past_each_of_its_limits(
    monkeypatch, fresh_runners, semiring, name, spread, dtype
):
    case = product(np.random.default_rng(0), PRODUCTS[name], (dtype, dtype))
    for x in case.tensors:
        x[...] = np.where(x < -1, -np.inf, spread * x)
    expected = SUMS[semiring](scores(case, [x.astype(float) for x in case.tensors]), -1)
    for width, count in ((min(kernel.VECTOR_BYTES, 32), 1), (kernel.VECTOR_BYTES, 3)):
        monkeypatch.setattr(kernel, "VECTOR_BYTES", width)
        contract = tnad.plan(case.labels, case.tensors, hyper=True, semiring=semiring)
        with threads(count):
            assert_same(contract(*case.tensors), expected, 10 * np.finfo(dtype).eps)


@has_kernel
@pytest.mark.parametrize(
    "spread", [pytest.param(1, marks=SLOW), 300, pytest.param(3000, marks=SLOW)]
)
def test_products_that_are_fused_in_slices(monkeypatch, fresh_runners, semiring, spread):
    monkeypatch.setattr(fusion, "_HANDING_OVER", 100)  # so that they are fused wherever they can be
    requests, describe = [], kernel.request
    monkeypatch.setattr(kernel, "request", lambda *xs: requests.append(xs[0]) or describe(*xs))
    case = chain(np.random.default_rng(1), ["float64"])
    tensors = [spread * x for x in case.tensors]
    contract = partial(tnad.ncon, indices=case.labels, hyper=True, semiring=semiring)
    assert_close(contract(tensors), contract([x.astype(np.longdouble) for x in tensors]), 1e-13)
    assert any(x.cuts for x in requests)


@pytest.mark.parametrize("size", [2, 30])
@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e300, -1e300])
def test_odd_entries_reach_just_their_own_results(backend, semiring, size, odd):
    a, b = np.random.default_rng(0).normal(size=(2, size, size))
    a[1, 0] = odd
    expected = SUMS[semiring](a[:, :, None] + b, 1)
    found = tnad.to_numpy(tnad.einsum("ij,jk->ik", a, b, semiring=semiring))
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.slow_on_jax
@pytest.mark.not_on_toy
@pytest.mark.parametrize("limit", [None, pytest.param(2500, marks=SLOW)])
def test_higher_derivatives_are_cumulants(backend, limit):
    def log_z(beta):
        a, b = beta * tnad.asarray(A), beta * tnad.asarray(B)
        return tnad.einsum(RING, a, b, a, b, semiring="log", memory_limit=limit)

    energies = (A[:, :, None, None] + B[:, :, None] + A + B.T[:, None, None]).ravel()
    weights = np.exp(0.7 * energies - logsumexp(0.7 * energies))
    centred = energies - weights @ energies
    assert_close(tnad.hessian(log_z)(0.7), weights @ centred**2)
    assert_close(tnad.grad(tnad.grad(tnad.grad(log_z)))(0.7), weights @ centred**3)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.not_on_toy
def test_second_derivatives_of_a_batch_equal_finite_differences(backend, semiring):
    forbidding = np.where(np.eye(5), -np.inf, B)

    def loss(a):
        return tnp.sum(tnp.sin(tnad.einsum("ab,bc,ac->a", a, forbidding, a, semiring=semiring)))

    ahead, behind = (tnad.grad(loss)(A + step * B) for step in (1e-6, -1e-6))
    assert_close(tnad.jvp(tnad.grad(loss), (A,), (B,))[1], (ahead - behind) / 2e-6, 1e-7)
    slope = tnad.grad(lambda a: tnp.sum(tnad.grad(loss)(a) * tnad.asarray(B)))
    assert_close(slope(A), (ahead - behind) / 2e-6, 1e-7)


@pytest.mark.not_on_toy
@pytest.mark.parametrize("limit", [None, pytest.param(2500, marks=pytest.mark.slow_on_jax)])
def test_under_jit_and_vmap(backend, semiring, limit):
    def f(a):
        return tnad.einsum(RING, a, B, a, B, semiring=semiring, memory_limit=limit)

    with tnad.config(backend="numpy"):
        expected = [tnad.value_and_grad(f)(x) for x in (A, B)]
    found = tnad.jit(tnad.vmap(tnad.value_and_grad(f)))(np.stack([A, B]))
    for actual, wanted in zip(found, zip(*expected, strict=True), strict=True):
        assert_close(actual, np.stack(wanted))
    if backend != "jax":
        assert_close(framework_gradient(backend, f, A), expected[0][1])


@pytest.mark.slow
def test_torch_compiles_it_and_jax_exports_it(semiring):
    import jax
    import torch

    def f(a):
        return tnad.einsum(RING, a, a, a, a, semiring=semiring)

    value, gradient = tnad.value_and_grad(f)(A)
    assert_close(framework_gradient("torch", compiled_by_torch(f), A), gradient)
    assert_close(torch.func.hessian(f)(torch.tensor(A)), tnad.hessian(f)(A))
    with tnad.config(backend="jax"):
        a = tnad.asarray(A)
        assert_close(jax.export.export(jax.jit(f))(a).call(a), value)


@pytest.mark.parametrize(("dtype", "beta"), [("f4", 1e6), ("f4", 1e8), ("f8", 1e17)])
@pytest.mark.parametrize("shift", [0, -1 / 3])
def test_ties_that_rounding_decides_are_refused(dtype, beta, shift):
    bond = (beta * (np.array([[-1, 1], [1, -1]]) + shift)).astype(dtype)
    with pytest.raises(FloatingPointError, match="rounds away"):
        tnad.grad(lambda x: tnad.einsum("ab,bc,ca->", x, x, x, semiring="log"))(bond)


@pytest.mark.slow_on_jax
def test_a_masked_row_that_is_not_used_does_not_stop_the_gradient(backend):
    rows = np.array([[0, 1.0], [-1e30, -1e30]])
    slopes = tnad.grad(lambda xs: tnad.einsum("bi,i->b", *xs, semiring="log")[0])(
        [rows, rows[0] * 0]
    )
    assert_close(slopes[1], expected := np.exp([0, 1]) / (1 + np.e))
    assert_close(slopes[0], [expected, [0, 0]])


@pytest.mark.parametrize("option", [{"semiring": "log"}, {"strip_exponent": True}])
def test_tensor_points_to_the_calls_that_take_an_option(option):
    with pytest.raises(TypeError, match="use ncon or einsum"):
        tnad.tensor("c[i,k] := a[i,j] * a[j,k]", a=A, **option)


def test_very_cold_marginals_are_the_best_configuration_or_are_refused():
    def f(a, semiring, text=RING):
        return tnad.einsum(text, a, 1e200 * B, a, 1e200 * A, semiring=semiring).sum()

    cold = 1e200 * RNG.normal(size=(5, 5))
    assert_close(tnad.grad(f)(cold, "log"), tnad.grad(f)(cold, "max-plus"))
    assert_close(
        tnad.grad(f)(cold, "log", "ab,bc,ac,cd->a"),
        tnad.grad(f)(cold, "max-plus", "ab,bc,ac,cd->a"),
    )
    with pytest.raises(FloatingPointError, match="rounds away"):
        tnad.grad(f)(cold, "log", RING + "a")


@pytest.mark.parametrize("has_kernel", [True, pytest.param(False, marks=SLOW)])
def test_values_and_gradients_stay_under_a_limit(request, semiring, has_kernel):
    if not has_kernel:
        request.getfixturevalue("without_kernel")
    tensors, labels = torus(3, 3, 5)
    whole = tnad.plan(labels, tensors, semiring=semiring)
    limit = 300_000
    assert whole.peak_bytes > 2 * limit
    both = tnad.value_and_grad(lambda xs, **options: whole(*xs, **options))
    value, gradients = both(tensors, memory_limit=limit)
    tracemalloc.start()
    both(tensors, memory_limit=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= limit
    assert_close(np.stack(gradients), np.stack(both(tensors)[1]))
    assert_close(value, whole(*tensors))


def test_an_executor_marks_the_same_configuration(semiring):
    tensors = [np.round(x) for x in (A, B, A, B)]
    f = tnad.grad(
        lambda xs, **how: tnad.einsum(RING, *xs, semiring=semiring, memory_limit=2500, **how)
    )
    with ThreadPoolExecutor(2) as executor:
        assert_close(np.stack(f(tensors, executor=executor)), np.stack(f(tensors)))


def test_types_numbers_and_empty_sums(backend, semiring):
    total, whole = SUMS[semiring], np.arange(6).reshape(2, 3)
    assert_close(tnad.einsum("ij,->i", whole, 2, semiring=semiring), total(whole + 2.0, 1))
    half = tnad.einsum("ij,jk", A.astype("float16"), B.astype("float16"), semiring=semiring)
    assert tnad.to_numpy(half).dtype == "float16"
    assert_close(half, total(A[:, :, None] + B, 1), 2e-3)
    assert_same(tnad.einsum("ij,j", A[:, :0], B[0, :0], semiring=semiring), np.full(5, -np.inf))


def test_a_plan_keeps_its_semiring_in_a_file_that_older_releases_refuse(semiring):
    file = io.StringIO()
    tnad.plan("ij,jk", [A, B], semiring=semiring).save(file)
    fields = json.loads(file.getvalue())
    assert fields["version"] == 2
    loaded = tnad.Plan.load(io.StringIO(file.getvalue()))
    assert_close(loaded(A, B), SUMS[semiring](A[:, :, None] + B, 1))
    assert_close(loaded(A, B, semiring=None), A @ B)
    fields["semiring"] = "min-plus"
    with pytest.raises(tnad.NetworkError, match='"semiring" must be'):
        tnad.Plan.load(io.StringIO(json.dumps(fields | {"checksum": checksum(fields)})))


def test_an_operator_keeps_its_semiring(semiring):
    apply = tnad.operator([A, B, None], [[-1, 1], [1, 2], [2]], 2, semiring=semiring)
    assert_close(apply(A[0]), SUMS[semiring](A[:, :, None] + B + A[0], (1, 2)))


def test_what_is_refused():
    leg = tnad.symmetric.Leg(tnad.symmetric.Symmetry(0), {0: 1, 1: 2})
    symmetric = tnad.symmetric.random([leg, leg.conj()], seed=0)
    for call, error, message in (
        (partial(tnad.einsum, "ii", A, semiring="tropical"), ValueError, '"log", "max-plus"'),
        (partial(tnad.einsum, "ii", 1j * A, semiring="log"), TypeError, "real floats"),
        (partial(tnad.einsum, "ii", symmetric, semiring="log"), TypeError, "dense arrays"),
        (partial(tnad.plan, "ii", [symmetric], semiring="log"), TypeError, "dense arrays"),
        (partial(tnad.einsum, "ii", A, semiring="log", strip_exponent=True), TypeError, "exponent"),
        (partial(tnad.environments, [A], [[1, 1]], semiring="log"), ValueError, "gradient"),
        (partial(tnad.einsum, "i", [1], out=np.ones(1, int), semiring="log"), TypeError, "cast"),
    ):
        with pytest.raises(error, match=message):
            call()
