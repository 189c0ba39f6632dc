"""Losses that have a derivative where their factors have none, and losses that have none."""

import numpy as np
import pytest
from checks import assert_close, framework_gradient

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigh, expm, polar, qr, split, svd, svdvals, truncated_eigh, truncated_svd

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.array([[0.0, 1], [1, 0]])
TIED, RANK_ONE = np.diag([2.0, 2, 1]), np.eye(4, 2) * [1, 0]
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


def counting(shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def weighted(x):
    return tnp.sum(tnp.multiply(counting(x.shape), x))


def product_of(decompose):
    def loss(a):
        *others, product = decompose(a)
        for factor in reversed(others):
            product = (tnad.diag(factor) if factor.ndim == 1 else factor) @ product
        return weighted(product)

    return loss


def by_eigh(a):
    w, v = eigh(a)
    return v, w, v.T


def by_diagonal(a):
    u, s, vh = truncated_svd(a)
    return u, tnad.diag(s), vh


def gate_on_a_product_state(coupling):
    state = expm(-1j * coupling * tnp.kron(X, X))[:, 0].reshape(2, 2)
    left, right = split(state, [0], max_rank=2)
    return 2 * tnp.imag((left @ right)[1, 1])


def shifted_ground_state(x):
    a = tnp.array(np.diag([1e6, 1e6 + 1])) + x * tnp.array(X)
    return truncated_eigh(a, which="smallest")[1][1, 0]


CASES = {
    "gate": (gate_on_a_product_state, np.array(0.0), -2),
    "both": (product_of(lambda a: split(a, [0])), RANK_ONE, counting((4, 2))),
    "right": (product_of(lambda a: split(a, [0], absorb="right")), RANK_ONE, counting((4, 2))),
    "tall qr": (product_of(qr), RANK_ONE, counting((4, 2))),
    "svd": (product_of(svd), TIED, counting((3, 3))),
    "eigh": (product_of(by_eigh), TIED, (counting((3, 3)) + counting((3, 3)).T) / 2),
    "polar": (product_of(polar), RANK_ONE, counting((4, 2))),
    "diag(s)": (product_of(by_diagonal), TIED, counting((3, 3))),
}
# Here the factors carry the derivative.
CARRIED = {
    "left": (product_of(lambda a: split(a, [0], absorb="left")), RANK_ONE, counting((4, 2))),
    "wide": (product_of(lambda a: split(a, [0], absorb="right")), RANK_ONE.T, counting((2, 4))),
    "square": (product_of(truncated_svd), np.diag([2.0, 0, 0]), counting((3, 3))),
    "tiny column": (product_of(qr), np.array([[1e-17, 1], [2e-17, 3]]), counting((2, 2))),
    "shifted": (shifted_ground_state, np.array(0.0), -1),
    "values": (lambda a: tnp.sum(svdvals(a) ** 2), TIED, 2 * TIED),
}
NO_DERIVATIVE = {
    "cut tie": (product_of(lambda a: truncated_svd(a, 2)), np.diag([2.0, 1, 1])),
    "cut zeros": (product_of(lambda a: truncated_svd(a, 2)), np.diag([1.0, 0, 0, 0])),
    "largest": (lambda a: svdvals(a)[0], np.eye(2)),
    "crossing": (lambda x: svdvals(tnp.diag(tnp.array([1 + x, 1])))[0], np.array(0.0)),
    "one column": (lambda a: weighted(truncated_svd(a)[0][:, 0] ** 2), ROTATION @ TIED),
    "nuclear": (lambda a: tnp.sum(split(a, [0])[0] ** 2), np.diag([2.0, 1, 0])),
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("case", CASES | CARRIED)
def test_gradient(backend, case):
    f, x, expected = (CASES | CARRIED)[case]
    assert_close(tnad.grad(f)(x), expected, 1e-8)


@pytest.mark.parametrize("case", CASES)
def test_a_frameworks_own_transform_raises_where_factors_cannot_carry_it(backend, case):
    f, x, _ = CASES[case]
    with pytest.raises(tnad.DerivativeError, match=r"tnad\.grad"):
        framework_gradient(backend, f, x)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("case", CARRIED)
def test_a_frameworks_own_transform_is_exact_where_they_can(backend, case):
    f, x, expected = CARRIED[case]
    assert_close(framework_gradient(backend, f, x), expected, 1e-9)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("case", NO_DERIVATIVE)
@pytest.mark.slow_on_torch
def test_a_loss_with_no_derivative(backend, case):
    f, x = NO_DERIVATIVE[case]
    with pytest.raises(tnad.DerivativeError, match=r"no derivative here.*(svd|split)"):
        tnad.grad(f)(x)
    with pytest.raises(tnad.DerivativeError, match=r"svd|split"):
        framework_gradient(backend, f, x)


def by_jvp(f):
    return lambda x: tnad.jvp(f, (x,), (1.0,))[1]


TRANSFORMS = {
    "jvp": by_jvp,
    "vjp": lambda f: lambda x: tnad.vjp(f, x)[1](1.0)[0],
    "jit of grad": lambda f: tnad.jit(tnad.grad(f)),
    "grad of jit": lambda f: tnad.grad(tnad.jit(f)),
    "jit of grad of jit": lambda f: tnad.jit(tnad.grad(tnad.jit(f))),
    "checkpoint": lambda f: tnad.grad(tnad.checkpoint(f)),
    "vmap": lambda f: lambda x: tnad.vmap(tnad.grad(f))(np.array([x, 0.3]))[0],
}


def opening(x):
    """2x, by way of a product state."""
    left, right = split(tnp.diag(tnp.array([1, tnp.sin(x)])), [0])
    return 2 * (left @ right)[1, 1]


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_every_transform_takes_the_limit(backend, transform):
    slope = TRANSFORMS[transform](opening)
    for x in (0.0, 0.5, 1e-12, 0.0):
        assert_close(slope(x), 2 * np.cos(x), 1e-8)


@pytest.mark.slow_on_jax
def test_minimize_leaves_a_product_state(backend):
    assert_close(tnad.minimize(opening, 0.0).fun, -2, 1e-8)


def test_under_jit_the_error_comes_when_the_code_runs():
    import jax

    f, tied = NO_DERIVATIVE["cut tie"]
    with tnad.config(backend="jax"):
        for slope in (jax.jit(tnad.grad(f)), jax.jit(jax.grad(f))):
            tnad.to_numpy(slope(tnad.asarray(np.diag([3.0, 2, 1]))))
            with pytest.raises(RuntimeError, match="cuts through a multiplet"):
                tnad.to_numpy(slope(tied))


@pytest.mark.slow
def test_one_compiled_function_serves_tnad_and_jax():
    import jax

    def scanned(x):
        return jax.lax.scan(lambda total, _: (total + compiled(x), None), 0.0, length=2)[0]

    compiled = jax.jit(opening)
    with tnad.config(backend="jax"):
        assert_close(tnad.grad(compiled)(0.0), 2, 1e-8)
        assert_close(jax.jit(tnad.grad(scanned))(0.0), 4, 1e-8)
        with pytest.raises(RuntimeError, match="zero or tiny"):
            tnad.to_numpy(jax.grad(compiled)(0.0))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("values", [svdvals, lambda a: tnad.diag(truncated_svd(a)[1])])
@pytest.mark.slow_on_torch
def test_second_derivatives_of_tied_values(backend, values):
    def f(x):
        return tnp.sum(values(tnp.eye(2) + x * tnp.array(X)) ** 2)

    for second in (tnad.hessian(f), by_jvp(by_jvp(f))):
        assert_close(second(0.0), 4, 1e-6)
    if backend == "torch":
        import torch

        with pytest.raises(tnad.DerivativeError):
            torch.autograd.functional.hessian(f, tnad.asarray(0.0))
    elif backend == "jax":
        import jax

        with pytest.raises(tnad.DerivativeError):
            jax.grad(jax.grad(f))(0.0)


@pytest.mark.slow_on_jax
def test_a_mixed_derivative_whose_outer_variable_lifts_no_zero(backend):
    assert_close(tnad.grad(lambda h: tnad.grad(lambda x: h**2 * opening(x))(0.0))(3.0), 12, 1e-7)


def test_a_framework_cannot_differentiate_a_limit_further():
    import torch

    x = torch.zeros((), dtype=torch.float64, requires_grad=True)
    with pytest.raises(tnad.DerivativeError):
        tnad.grad(opening)(x).backward()


@pytest.mark.slow_on_jax
def test_a_cutoff_is_the_users_word_only_to_the_frameworks(backend):
    def f(x):
        left, right = split(tnp.diag(tnp.array([1, x])), [0], cutoff=1e-10)
        return (left @ right)[1, 1]

    assert_close(tnad.grad(f)(0.0), 1, 1e-8)
    assert_close(framework_gradient(backend, f, np.array(0.0)), 0)


@pytest.mark.parametrize("gap", [1e-6, 1e-8])
def test_one_column_of_a_close_pair(gap):
    def f(x):
        return truncated_svd(tnp.array([[1, x], [x, 1 - gap]]))[0][1, 0]

    assert_close(tnad.grad(f)(0.0) * gap, 1, 1e-6)


@pytest.mark.slow_on_jax
def test_functions_that_differ_from_their_slope_on_purpose_or_at_random(backend):
    rng, f = tnp.random.default_rng(0), product_of(truncated_svd)
    assert_close(
        tnad.grad(lambda a: f(a) * tnad.stop_gradient(a[0, 0]))(TIED), 2 * counting((3, 3))
    )
    drawn = tnad.grad(lambda x: opening(x) * rng.normal())(0.0)
    assert_close(drawn, 2 * np.random.default_rng(0).normal(), 1e-8)


def test_a_function_that_is_only_rounding():
    def f(a):
        return weighted(a - tnp.matmul(*split(a, [0], absorb="right")))

    assert_close(tnad.grad(f)(ROTATION @ TIED), np.zeros((3, 3)))


def test_the_function_runs_again_only_at_a_tie_or_a_zero(backend):
    calls = []
    slope = tnad.grad(lambda a: calls.append(1) or product_of(truncated_svd)(a))
    slope(np.diag([3.0, 2, 1]))
    assert len(calls) == 1
    slope(TIED)
    assert len(calls) == 1 + 10
    calls.clear()
    tnad.grad(lambda t: calls.append(1) or product_of(truncated_svd)(t * tnp.asarray(TIED)))(1.0)
    assert len(calls) == 1 + 3  # the tie stays shut


@pytest.mark.slow_on_jax
def test_single_precision(backend):
    f, x, expected = CASES["both"]
    found = tnad.grad(lambda a: tnp.astype(f(a), "float32"))(x.astype("float32"))
    assert "float32" in str(found.dtype)
    assert_close(found, expected, 1e-3)


@pytest.mark.parametrize("is_traced", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_values_that_are_only_close_keep_their_gradient(monkeypatch, is_traced):
    """Any step that is long enough for single precision crosses the gap at the cut."""
    if is_traced:  # as under jit, which goes straight to the nearby points
        monkeypatch.setattr("tnad._transforms.ties.limits._Check._are_only_close", lambda _: False)
    a, weights = np.random.default_rng(1).normal(size=(2, 266, 256))

    def loss(x):
        u, s, vh = tnad.linalg.truncated_svd(x, 128)
        return tnp.sum(u @ s @ vh * weights.astype(x.dtype))

    assert_close(tnad.grad(loss)(a.astype("float32")), tnad.grad(loss)(a), 1e-3)


@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32"])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_slope_that_is_not_linear_in_the_direction_is_refused(dtype, seed):
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(rng.normal(size=(n, 2)))[0] for n in (9, 7))
    weights = rng.normal(size=(9, 7)).astype(dtype)

    def loss(x):  # which two of the five zeros are kept depends on the direction
        u, s, vh = tnad.linalg.truncated_svd(x, 4)
        return tnp.sum(tnp.real(u @ s @ vh * weights) ** 2)

    with pytest.raises(tnad.DerivativeError):
        tnad.grad(loss)((u * [1, 0.5] @ v.T).astype(dtype))


def test_the_largest_eigenvalue_is_kept_near_underflow():
    a = np.diag([1, -1.05, 0.5]) * 1e-307
    assert_close(tnad.linalg.truncated_eigh(a, 1)[0] / 1e-307, np.array([[-1.05]]))
