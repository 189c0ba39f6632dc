import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp


def root(a, **options):
    """√a, by an iteration that converges only linearly."""
    return tnad.fixed_point(lambda x, a: x - 0.2 * (x * x - a), 1.0, a, tol=1e-13, **options)


def closed_root(a):
    return tnad.fixed_point(lambda x: x - 0.2 * (x * x - a), 1.0, tol=1e-13)


def forward(f):
    return lambda x: tnad.jvp(f, (x,), (1.0,))[1]


DERIVATIVES = {
    "value": (lambda f: f, 2.0),
    "grad": (tnad.grad, 1 / 4),
    "jvp": (forward, 1 / 4),
    "grad of grad": (lambda f: tnad.grad(tnad.grad(f)), -1 / 32),
    "jvp of grad": (lambda f: forward(tnad.grad(f)), -1 / 32),
    "grad of jvp": (lambda f: tnad.grad(forward(f)), -1 / 32),
    "jvp of jvp": (lambda f: forward(forward(f)), -1 / 32),
    "hessian": (tnad.hessian, -1 / 32),
    "third": (lambda f: tnad.grad(tnad.grad(tnad.grad(f))), 3 / 256),
    "jit of grad": (lambda f: tnad.jit(tnad.grad(f)), 1 / 4),
    "grad of jit": (lambda f: tnad.grad(tnad.jit(f)), 1 / 4),
    "hessian of jit": (lambda f: tnad.hessian(tnad.jit(f)), -1 / 32),
    "grad of checkpoint": (lambda f: tnad.grad(tnad.checkpoint(f)), 1 / 4),
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("backend", "name", "f"),
    [
        *product(["numpy", "torch"], DERIVATIVES, [root, closed_root]),
        *product(["jax"], DERIVATIVES, [closed_root]),  # the harder case: jax is slow to compile
    ],
    indirect=["backend"],
)
def test_derivatives_of_a_square_root(backend, name, f):
    transform, expected = DERIVATIVES[name]
    assert_close(transform(f)(tnad.asarray(4.0)), expected, 1e-10)


@pytest.mark.slow_on_jax
def test_each_entry_of_a_batch_converges(backend):
    a = np.array([1.0, 4.0, 9.0])
    assert_close(tnad.vmap(tnad.grad(root))(a), 0.5 / np.sqrt(a))
    assert_close(tnad.grad(lambda a: tnp.sum(tnad.vmap(root)(a)))(a), 0.5 / np.sqrt(a))


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_containers_of_real_and_complex_arrays(backend):
    rng = np.random.default_rng(0)
    m = 0.2 * (rng.normal(size=(3, 3)) + 1j * rng.normal(size=(3, 3)))

    def step(x, params, power):
        z = tnp.matmul(params["m"], tnp.conj(x["z"])) + params["b"] * tnp.cos(x["r"][0])
        return {"r": [0.3 * tnp.sin(tnp.sum(tnp.abs(z) ** power))], "z": z}

    def solution(m, b):
        start = {"z": np.zeros(3), "r": [0]}
        return tnad.fixed_point(step, start, {"m": m, "b": b}, 2, tol=1e-14)

    order = 1 if backend == "jax" else 2
    tnad.check_grads(solution, (m, 0.3 * rng.normal(size=3)), order, modes=("fwd", "rev"))


@pytest.mark.slow_on_jax
def test_a_slow_linear_iteration_needs_restarts(backend):
    rng = np.random.default_rng(1)
    m, b = 0.9 * np.linalg.qr(rng.normal(size=(80, 80)))[0], rng.normal(size=80)

    def loss(b):
        return tnp.sum(tnad.fixed_point(lambda x, m, b: m @ x + b, np.zeros(80), m, b))

    expected = np.linalg.solve(np.eye(80) - m.T, np.ones(80))
    assert_close(tnad.grad(loss)(b), expected, 1e-8)
    assert_close(tnad.jit(tnad.grad(loss))(b), expected, 1e-8)
    assert_close(tnad.grad(lambda b: 1e-200 * loss(b))(b) * 1e200, expected, 1e-8)


def test_a_closure_that_is_rebound_later_keeps_its_meaning(backend):
    def total(a):
        roots = []
        for scale in (1.0, 4.0):
            step = lambda x: x - 0.1 * (scale * x * x - a)  # noqa: B023, E731
            roots.append(tnad.fixed_point(step, 1.0, tol=1e-13))
        return roots[0] + roots[1]

    assert_close(tnad.grad(total)(4.0), 1 / 4 + 1 / 8)


@pytest.mark.slow_on_jax
def test_a_closure_costs_no_order_of_a_decomposition(backend):
    def size(t):
        matrix = t * tnp.diag(tnp.array([2.0, 1.0]))

        def step(m):
            w, v = tnad.linalg.truncated_eigh(matrix + m / 8, 1)
            return v @ w @ v.T

        return tnp.sum(tnad.fixed_point(step, np.zeros((2, 2)), tol=1e-13) ** 2)

    assert_close(tnad.grad(tnad.grad(size))(1.0), 2 * (16 / 7) ** 2, 1e-10)


def test_an_iteration_in_another_thread_has_its_gradient():
    with ThreadPoolExecutor(1) as pool:
        for name in ("numpy", "torch"):
            with tnad.config(backend=name):
                assert_close(tnad.grad(lambda a: pool.submit(root, a).result())(4.0), 1 / 4)


def test_the_start_gets_no_gradient(backend):
    assert_close(tnad.grad(lambda x0: tnad.fixed_point(tnp.cos, x0))(0.5), 0.0)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
def test_shapes_may_grow(backend, wrap):
    def step(x, a):
        return tnp.concatenate([a[None], 0.5 * x])[:4]

    def total(a):
        return tnp.sum(tnad.fixed_point(step, np.zeros(1), a))

    assert_close(wrap(tnad.grad(total))(tnad.asarray(2.0)), 1.875)


def test_the_result_is_the_x_whose_change_was_measured(backend):
    def halve():
        return tnad.fixed_point(lambda x: x / 2, 1.0, tol=0.125, return_info=True)

    for x, info in [halve(), tnad.jit(halve)()]:
        assert_close(x, 0.25)
        assert info == (3, 0.125, True)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
def test_failures_raise_with_their_residuals(backend, wrap):
    with pytest.raises(RuntimeError, match=r"after 7 steps the residual .* is 2,"):
        float(wrap(lambda x: tnad.fixed_point(lambda x: -x, x, max_steps=7))(1.0))
    with pytest.raises(RuntimeError, match="step 1 gave values that are not finite"):
        float(wrap(lambda x: tnad.fixed_point(lambda x: x * np.nan, x))(1.0))
    with pytest.raises(RuntimeError, match=r"linear solve .* relative residual is 1,"):
        float(wrap(tnad.grad(lambda p: tnad.fixed_point(lambda x, p: x + p, 1.0, p)))(0.0))


def test_on_fail_warn_returns_the_last_x(backend):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        x, info = tnad.fixed_point(
            lambda x: x + 1, 0.0, max_steps=3, on_fail="warn", return_info=True
        )
    assert_close(x, 3.0)
    assert not info.converged


@pytest.mark.slow_on_jax
def test_float32_stays_float32(backend):
    def root32(a):
        return tnad.fixed_point(lambda x, a: (x + a / x) / 2, tnp.ones_like(a), a, tol=1e-6)

    value, gradient = tnad.value_and_grad(root32)(np.float32(4))
    assert tnad.to_numpy(value).dtype == tnad.to_numpy(gradient).dtype == np.float32
    assert_close(gradient, 0.25, 1e-6)


def test_memory_does_not_grow_with_the_steps():
    def peak(rate):
        def loss(b):
            return tnp.sum(tnad.fixed_point(lambda x, b: rate * x + tnp.sin(b), 0 * b, b))

        tracemalloc.start()
        tnad.grad(loss)(np.ones(10_000))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(0.1)
    assert peak(0.95) < 1.1 * peak(0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tol": -1}, "tol"), ({"max_steps": 0}, "max_steps"), ({"on_fail": "ignore"}, "on_fail")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        tnad.fixed_point(tnp.cos, 1.0, **options)


def test_a_step_that_changes_the_structure_is_named(backend):
    with pytest.raises(ValueError, match="result of step has a tuple of length 1 where a tuple of"):
        tnad.fixed_point(lambda x: x[:1], (1.0, 2.0))


def test_torchs_own_backward_is_right_to_second_order_and_then_raises():
    import torch

    a = torch.tensor(4.0, dtype=torch.float64, requires_grad=True)
    root(a).backward()
    assert_close(a.grad, 1 / 4)
    (first,) = torch.autograd.grad(root(a) ** 3, a, create_graph=True)
    (second,) = torch.autograd.grad(first, a, create_graph=True)
    assert_close(second, 3 / 8)
    with pytest.raises(NotImplementedError, match="prepared 2 orders"):
        torch.autograd.grad(second, a)
    with pytest.raises(NotImplementedError, match=r"use tnad\.grad"):
        torch.func.grad(root)(a)


def test_jaxs_own_transforms():
    import jax

    with tnad.config(backend="jax"):
        a = tnad.asarray(4.0)
    assert_close(jax.hessian(root)(a), -1 / 32)
    assert_close(jax.jit(jax.vjp(root, a)[1])(a / 4)[0], 1 / 4)


@pytest.mark.slow
def test_jax_keeps_nothing_of_a_finished_gradient():
    import jax

    counts = []
    with tnad.config(backend="jax"):
        for _ in range(2):
            tnad.grad(root)(4.0)
            gc.collect()
            counts.append(len(jax.live_arrays()))
    assert counts[1] <= counts[0]


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
def test_the_default_tolerance_follows_the_scale(backend, wrap):
    halved = wrap(lambda c: tnad.fixed_point(lambda x: x / 2 + c, 0 * c))
    root = wrap(lambda a: tnad.fixed_point(lambda x: (x + a / x) / 2, 1.0))
    for found, expected in [(halved(1e-11), 2e-11), (halved(1e11), 2e11), (root(1e-24), 1e-12)]:
        assert abs(float(found) / expected - 1) < 1e-9
    assert abs(float(halved(np.array(0.3, "float32"))) - 0.6) < 1e-5
    assert abs(wrap(lambda m: tnad.fixed_point(lambda m: tnp.tanh(0.8 * m), m))(0.5)) < 1e-20


def test_each_array_converges_at_its_own_scale_or_to_noise():
    def step(x):
        return x[0] / 100 + 1, x[1] * 0.9 + 1e-20, -1e-17 * np.sign(x[2])

    (_, small, _), info = tnad.fixed_point(step, (0.0, 0.0, 1.0), return_info=True)
    assert abs(small / 1e-19 - 1) < 1e-8
    assert info.converged
    assert info.steps < 400


@pytest.mark.slow_on_jax
def test_a_gradient_that_does_not_read_the_fixed_point_still_checks_it(backend):
    slope = tnad.jit(tnad.grad(lambda c: tnad.fixed_point(lambda x: 2 * x + c, 1.0, max_steps=9)))
    with pytest.raises(RuntimeError, match="did not converge"):
        tnad.to_numpy(slope(1.0))


@pytest.mark.slow_on_jax
def test_a_none_may_be_filled_in_on_the_way(backend):
    def solved(c):
        def step(x):
            return {"now": x["now"] / 2 + c, "before": (x["now"],)}

        return tnad.fixed_point(step, {"now": 0.0, "before": None})["before"][0]

    assert tnad.jit(tnad.value_and_grad(solved))(1.5) == pytest.approx((3, 2))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("unit", [np.float64(1e-12), np.float64(1e12), np.float32(1e-6)])
def test_arrays_in_very_different_units_each_get_their_derivative(backend, unit):
    zero, one, scale = unit * 0, unit / unit, float(unit)

    def f(t):
        x = tnad.fixed_point(lambda x: (0.5 * x[0] + t, 0.9 * x[1] + scale * t), (zero, zero))
        return x[0] + x[1] / scale

    for slope in (tnad.jit(tnad.grad(f))(one), tnad.jvp(f, (one,), (one,))[1]):
        assert_close(slope, 12, 1e-8 if unit.dtype == float else 1e-3)
