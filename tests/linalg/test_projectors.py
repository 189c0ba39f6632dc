import numpy as np
import pytest
from checks import assert_close, framework_gradient
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import projectors


def random(rng, shape, kind=float):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


def halves(values, kind=float, inner=None, seed=0):
    """Two matrices, in no special gauge, whose product has these singular values."""
    rng, count = np.random.default_rng(seed), len(values)
    inner = inner or count
    u, v = (np.linalg.qr(random(rng, (count + extra, count), kind))[0] for extra in (1, 2))
    gauge = np.eye(inner) + random(rng, (inner, inner), kind) / 4
    return u * values @ gauge[:count], np.linalg.inv(gauge)[:, :count] @ v.conj().T


def best_of_rank(a, rank):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u[:, :rank] * s[:rank] @ vh[:rank]


def loss(*limits, **how):
    """Of the projector p @ q, which no choice of the new bond's basis changes."""

    def of(left, right):
        p, q = projectors(left, right, *limits, **how)
        weights = np.cos(np.arange(len(p) ** 2)).reshape(len(p), -1)
        return tnp.real(tnp.sum(tnp.sin(p @ q) * tnad.asarray(weights)))

    return of


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.slow_on_jax
@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 6)] * 4), st.integers(0, 99))
def test_they_give_the_best_approximation_of_their_rank(backend, kind, sizes, seed):
    (rows, inner, columns, most), rng = sizes, np.random.default_rng(seed)
    left, right = random(rng, (rows, inner), kind), random(rng, (inner, columns), kind)
    p, q = map(tnad.to_numpy, projectors(left, right, most))
    assert_close(q @ p, np.eye(min(sizes)), 1e-9)
    assert_close(left @ p @ q @ right, best_of_rank(left @ right, most))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("how", "rank"),
    [
        ({}, 4),
        ({"max_rank": 5}, 4),
        ({"cutoff": 0}, 4),
        ({"cutoff": 0.1}, 3),
        ({"max_discarded": 1e-3}, 3),
        ({"max_rank": 2, "keep_multiplets": True}, 1),
    ],
)
def test_limits_are_those_of_truncated_svd_and_zeros_are_dropped(backend, how, rank):
    values = np.array([1, 0.5, 0.5, 0.01, 0, 0])
    left, right = halves(values)
    p, q, info = projectors(left, right, return_info=True, **how)
    assert_close(q @ p, np.eye(rank))
    assert info.rank == rank
    assert_close(info.values[:6], values)
    assert_close(info.discarded_weight, np.sum(values[rank:] ** 2) / np.sum(values**2))


def test_what_is_left_of_terms_that_cancel_is_a_zero(backend):
    rng = np.random.default_rng(0)
    gauge = np.linalg.qr(random(rng, (4, 4)))[0]
    left = random(rng, (4, 4)) * [1e-6, 1, 1, 0] @ gauge
    right = gauge.T * [1, 0, 0, 1] @ random(rng, (4, 4))
    p, q = projectors(left, right)
    assert_close(q @ p, np.eye(1), 1e-8)


@pytest.mark.slow_on_jax
def test_a_product_of_zero_leaves_an_empty_bond(backend):
    left, right = np.diag([1.0, 0]), np.diag([0, 1.0])
    p, q = like = projectors(left, right)
    assert (p.shape, q.shape) == ((2, 0), (0, 2))
    assert_close(projectors(left, right, 3, pad=True)[0], np.zeros((2, 3)))
    assert_close(projectors(left, left, cutoff=0.1, like=like)[0], np.eye(2, 1))


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float64", 1e-160), ("complex128", 1e160), ("complex64", 1e-20), ("float32", 1e20)],
)
@pytest.mark.slow_on_jax
def test_the_product_may_be_out_of_range(backend, dtype, size):
    left, right = halves([1, 0.5, 0.2, 0], complex if "complex" in dtype else float)
    like = projectors(left, right)
    far = [(x * size).astype(dtype) for x in (left, right)]
    for run in (projectors, tnad.jit(lambda *xs, like: projectors(*xs, 3, like=like))):
        p, q = map(tnad.to_numpy, run(*far, like=like))
        assert p.dtype == q.dtype == dtype
        assert_close(left @ p @ q @ right, left @ right, 1e-5)
        assert_close(p, like[0], 1e-4)
    assert_close(projectors(*far, 2, return_info=True)[2].discarded_weight, 0.04 / 1.29, 1e-5)


@pytest.mark.slow_on_jax
def test_the_values_are_those_of_the_product_as_given(backend):
    left, right = halves([1, 0.5, 0.2])
    values = projectors(left * 1e-90, right * 1e-60, return_info=True)[2].values
    assert_close(values[:3] * 1e150, [1, 0.5, 0.2])
    gauge = np.array([1e200, 1, 1e-200])
    assert projectors(left * gauge, right / gauge[:, None])[0].shape == (3, 3)


@pytest.mark.parametrize(
    "scales", [(1e-120, 1e-120), (1e150, 1e-150), (1e120, 1e120), (1e-160, 1e-160), (1e160, 1e160)]
)
@pytest.mark.slow_on_jax
def test_the_projector_and_its_gradient_do_not_depend_on_scale(backend, scales):
    left, right = halves([1, 0.5, 0.2])
    scaled = tnad.grad(lambda x: loss(2)(x * scales[0], right * scales[1]))(left)
    assert_close(scaled, tnad.grad(loss(2))(left, right))


@pytest.mark.slow_on_jax
def test_single_precision_stays_single(backend):
    left, right = (x.astype("float32") for x in halves([1, 0.5, 0.5, 0]))
    p, q = projectors(left, right, like=projectors(*halves([1, 0.5, 0.5, 0])))
    assert tnad.to_numpy(p).dtype == tnad.to_numpy(q).dtype == "float32"
    assert_close(q @ p, np.eye(3), 1e-5)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("values", [[1, 0.6, 0.3, 0.1], [1, 0.5, 0.5, 0.1], [1, 1, 1, 0]])
@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_two_orders_of_derivative(backend, kind, values):
    tnad.check_grads(loss(3), halves(values, kind, inner=5), order=2)


@pytest.mark.parametrize("how", [{}, {"max_rank": 6, "cutoff": 0.05, "pad": True}])
@pytest.mark.slow_on_jax
def test_the_frameworks_own_gradient_is_right_at_ties(backend, how):
    left, right = halves([1, 0.5, 0.5, 0.01], complex)

    def f(x):
        p, q = projectors(x, tnad.asarray(right), **how)
        return tnp.real(tnp.sum((x @ p @ q @ tnad.asarray(right)) ** 3))

    def dense(x):
        return np.sum(best_of_rank(x @ right, 3 if how else 4) ** 3).real

    direction = 1e-6 * random(np.random.default_rng(1), left.shape, complex)
    slope = (dense(left + direction) - dense(left - direction)) / 2
    assert np.vdot(framework_gradient(backend, f, left), direction).real == pytest.approx(slope)


@pytest.mark.slow_on_jax
def test_zeros_that_a_change_would_lift_have_their_derivative_or_raise(backend):
    def f(left):
        p, q = projectors(left, tnp.eye(2))
        return (left @ p @ q)[1, 1]

    assert_close(tnad.grad(f)(np.diag([1.0, 0])), np.diag([0, 1.0]), 1e-7)
    with pytest.raises(tnad.DerivativeError, match="projectors keeps, or cuts among"):
        framework_gradient(backend, f, np.diag([1.0, 0]))


@pytest.mark.slow_on_jax
def test_a_cut_through_a_multiplet_has_no_derivative(backend):
    with pytest.raises(tnad.DerivativeError, match="projectors cuts through a multiplet"):
        tnad.grad(loss(2))(*halves([1, 0.5, 0.5]))


@pytest.mark.parametrize("how", [{"max_rank": 2}, {"max_rank": 5, "cutoff": 0.1, "pad": True}])
@pytest.mark.slow_on_jax
def test_under_jit_and_vmap(backend, how):
    pairs = [halves([1, 0.5, 0.01]), halves([1, 1, 0.3], seed=1)]
    stacks = [np.stack(side) for side in zip(*pairs, strict=True)]
    found = tnad.jit(tnad.vmap(tnad.grad(loss(**how))))(*stacks)
    assert_close(found, np.stack([tnad.to_numpy(tnad.grad(loss(**how))(*x)) for x in pairs]), 1e-9)


def test_a_traced_zero_needs_padding():
    left, right = halves([1, 0.5, 0])
    with tnad.config(backend="jax"):
        p, q = tnad.jit(lambda x: projectors(x, right, pad=True))(left)
        assert_close(q @ p, np.diag([1, 1, 0]))
        with pytest.raises(Exception, match="pass pad=True, or a lower max_rank"):
            tnad.to_numpy(tnad.jit(lambda x: projectors(x, right))(left)[0])


@pytest.mark.parametrize(
    ("arguments", "how", "error", "message"),
    [
        ((np.eye(2), np.eye(3)), {}, ValueError, r"shapes are \(2, 2\) and \(3, 3\)"),
        ((np.ones(2), np.eye(2)), {}, ValueError, "projectors needs a matrix"),
        ((np.eye(2), np.full((2, 2), np.nan)), {}, ValueError, "NaN or inf"),
        ((np.eye(2), np.eye(2), 0), {}, ValueError, "max_rank must be at least 1"),
        ((np.eye(2), np.eye(2)), {"old_rank": 1}, TypeError, "unknown option 'old_rank'"),
    ],
)
def test_bad_input_is_refused(backend, arguments, how, error, message):
    with pytest.raises(error, match=message):
        projectors(*arguments, **how)
