"""Errors and warnings, and the frameworks' own transforms."""

import warnings

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp
from tnad import linalg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

APART, TIED, W = np.diag([3.0, 2, 1]), np.diag([2.0, 2, 1]), np.arange(1.0, 10).reshape(3, 3)
# The gradient of `approximation` at TIED, keeping 2.
GRADIENT = np.array([[1, 2, 26 / 3], [4, 5, 40 / 3], [34 / 3, 44 / 3, 0]])
EVERY_FUNCTION = [
    *(getattr(linalg, name) for name in ["svd", "svdvals", "eigh", "qr", "polar", "expm"]),
    linalg.truncated_svd,
    linalg.truncated_eigh,
    lambda a: linalg.split(a, [0]),
    lambda a: linalg.matrix_power(a, 2),
    lambda a: linalg.funm(a, tnp.exp),
]


def approximation(a, max_rank=2):
    u, s, vh = linalg.truncated_svd(a, max_rank)
    return tnp.sum(tnp.multiply(W, u @ s @ vh))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_entries_that_are_not_finite(backend, bad):
    for f in EVERY_FUNCTION:
        with pytest.raises(ValueError, match=r"NaN or inf.*\(1, 0\)"):
            f(np.array([[1, 0], [bad, 1]]))
    with pytest.raises(ValueError, match="NaN or inf"):
        tnad.grad(approximation)(np.full((3, 3), bad))


def test_entries_whose_sum_overflows_are_finite(backend):
    assert_close(linalg.svdvals(np.diag([1.5e308, 1e308])) / 1e300, [1.5e8, 1e8])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.eigh(W), ValueError, "Hermitian"),
        (lambda: linalg.eigh([[1000, 0, 0], [0, 0, 4], [0, -4, 0]]), ValueError, "Hermitian"),
        (lambda: linalg.eigh(APART + 1e-7 * W), ValueError, "Hermitian"),
        (lambda: linalg.matrix_power([[1e3, 0, 0], [0, 1, 9], [0, 0, 1]], -1), ValueError, "Herm"),
        (lambda: linalg.eigh(W * 1e-170), ValueError, "Hermitian"),
        (lambda: linalg.truncated_eigh(1j * APART), ValueError, "Hermitian"),
        (lambda: linalg.funm(W, tnp.exp), ValueError, "Hermitian"),
        (lambda: linalg.funm(APART, tnp.sum), ValueError, "each eigenvalue"),
        (lambda: linalg.matrix_power(-APART, 0.5), ValueError, "positive semidefinite"),
        (lambda: linalg.matrix_power(APART, 1j), TypeError, "one real number"),
        (lambda: linalg.matrix_power(APART, np.nan), ValueError, "finite"),
        (lambda: linalg.expm(W[:2]), ValueError, r"square.*\(2, 3\)"),
        (lambda: linalg.svd(W[0]), ValueError, r"needs a matrix.*\(3,\)"),
        (lambda: linalg.qr(W[:0]), ValueError, "empty"),
        (lambda: linalg.polar(W, "up"), ValueError, "side"),
        (lambda: linalg.truncated_svd(W[None]), ValueError, "use split"),
        (lambda: linalg.truncated_svd(W, 0), ValueError, "max_rank must be at least 1"),
        (lambda: linalg.truncated_svd(W, 1e-8), TypeError, "max_rank must be an integer"),
        (lambda: linalg.truncated_svd(W, cutoff=-1), ValueError, "cutoff"),
        (lambda: linalg.truncated_svd(W, max_discarded=np.nan), ValueError, "max_discarded"),
        (lambda: linalg.truncated_svd(W, chi=2), TypeError, "unknown option 'chi'"),
        (lambda: linalg.truncated_svd(W, method="iterative"), ValueError, "needs max_rank"),
        (lambda: linalg.truncated_eigh(APART, which="LM"), ValueError, "which"),
        (lambda: linalg.split(W, [2]), ValueError, "axis 2.*2 axes"),
        (lambda: linalg.split(W[None], [0, -3]), ValueError, "twice"),
        (lambda: linalg.split(W, [0, 1]), ValueError, "leave some"),
        (lambda: linalg.split(W, [0.5]), TypeError, "integers"),
        (lambda: linalg.split(W, [0], absorb="middle"), ValueError, "absorb"),
        (lambda: linalg.fix_gauge(APART, W[:2], W[:2]), ValueError, "first and last axes"),
    ],
)
def test_bad_arguments(backend, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_matrix_that_is_not_hermitian_is_refused_under_jit_and_vmap(backend):
    lowest = tnad.jit(lambda a: linalg.eigh(a)[0][0])
    assert_close(lowest(APART + 1e-10 * W), 1, 1e-8)
    for f, a in [(lowest, W), (tnad.vmap(lowest), np.stack([APART, W]))]:
        with pytest.raises(Exception, match="needs a Hermitian matrix"):
            tnad.to_numpy(f(a))
    tnad.check_grads(lowest, (APART,))  # whose probes are not Hermitian


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
@pytest.mark.slow_on_torch
def test_a_cut_through_a_multiplet_raises_only_when_differentiated(backend, wrap):
    loss = wrap(lambda a: approximation(a, 1))
    loss(TIED)
    tnad.grad(loss)(APART)
    with pytest.raises(tnad.DerivativeError, match=r"truncated_svd cuts through.*keep_multiplets"):
        tnad.grad(loss)(TIED)
    with pytest.raises(tnad.DerivativeError, match="multiplet"):
        tnad.jvp(loss, (TIED,), (W,))


@pytest.mark.slow_on_jax
def test_a_cut_among_zeros_has_no_derivative_unless_they_stay_zero(backend):
    def loss(a):
        return tnp.sum(linalg.truncated_eigh(a, 2, which="largest")[0] ** 2)

    assert_close(tnad.grad(loss)(np.diag([1.0, 0, 0, 0])), np.diag([2, 0, 0, 0]))
    with pytest.raises(tnad.DerivativeError, match="truncated_eigh"):
        tnad.grad(lambda a: tnad.trace(linalg.truncated_eigh(a, 2)[0]))(np.diag([1.0, 0, 0, 0]))


@pytest.mark.slow_on_jax
def test_the_second_derivative_of_a_value_below_a_tie(backend):
    def lowest(t):
        return linalg.eigh(tnad.asarray(TIED) + t * tnad.asarray(W + W.T))[0][0]

    assert_close(tnad.grad(tnad.grad(lowest))(0.0), -2 * (10**2 + 14**2))


def forward(f):
    return lambda t: tnad.jvp(f, (t,), (1.0,))[1]


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("modes", ["rrr", "fff", "ffr", "rff", "frr", "rfr"])
@pytest.mark.parametrize("f", [approximation, lambda a: tnp.sum(linalg.funm(a + a.T, tnp.exp))])
def test_a_third_derivative_raises(backend, f, modes):
    if backend == "jax" and modes not in ("rrr", "fff"):
        pytest.skip("jax takes every derivative by the same rule")

    def derivative(t):
        return f(tnad.asarray(APART) + t * tnad.asarray(W))

    for mode in modes:
        derivative = tnad.grad(derivative) if mode == "r" else forward(derivative)
    with pytest.raises(NotImplementedError, match="no third"):
        derivative(0.0)


@pytest.mark.slow_on_jax
def test_hessian_and_vmap(backend):
    with tnad.config(backend="numpy", device=None):
        slope = tnad.grad(approximation)
        expected = (slope(TIED + 1e-6 * W) - slope(TIED - 1e-6 * W)) / 2e-6
    assert_close(tnp.tensordot(tnad.hessian(approximation)(TIED), W), expected, 1e-6)
    gradients = tnad.vmap(tnad.grad(approximation))(np.stack([TIED, 3 * TIED]))
    assert_close(gradients, np.stack([GRADIENT] * 2))


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_traced_rank_needs_padding(name):
    with tnad.config(backend=name):
        batch = np.stack([APART, np.diag([3, 1, 1])])
        with pytest.raises(ValueError, match="pad=True"):
            tnad.vmap(lambda a: linalg.truncated_svd(a, cutoff=0.5))(batch)
        _, s, _, info = tnad.vmap(
            lambda a: linalg.truncated_svd(a, 2, 0.5, pad=True, return_info=True)
        )(batch)
    assert_close(s, np.stack([np.diag([3, 2]), np.diag([3, 0])]))
    assert_close(info.rank, [2, 1])


def test_torchs_own_transforms():
    import torch

    a = torch.tensor(TIED, requires_grad=True)
    approximation(a).backward()
    assert_close(a.grad, GRADIENT)
    assert_close(torch.func.grad(approximation)(a), GRADIENT)
    assert torch.autograd.gradcheck(
        approximation, a, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(approximation, a, check_fwd_over_rev=True)
    by_func = torch.func.hessian(approximation)(a)
    assert_close(by_func, torch.autograd.functional.hessian(approximation, a, vectorize=True))
    assert_close(by_func, torch.func.jacfwd(torch.func.jacfwd(approximation))(a))
    with torch.no_grad():
        assert not approximation(a).requires_grad


def test_torch_compile():
    import torch

    a = torch.tensor(TIED, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        torch.compile(lambda a: linalg.truncated_svd(a, cutoff=0.6)[1].sum(), backend="aot_eager")(
            a
        )
        torch.compile(approximation, backend="aot_eager")(a).backward()
    assert_close(a.grad, GRADIENT)


@pytest.mark.slow
def test_jaxs_own_transforms_see_two_orders_through_a_scan():
    import jax

    def scanned(t):
        def body(total, scale):
            return total + approximation(scale * TIED + t * W), None

        return jax.lax.scan(body, 0.0, np.ones(2))[0]

    with tnad.config(backend="numpy", device=None):
        expected = 2 * tnad.grad(tnad.grad(lambda t: approximation(TIED + t * W)))(0.0)
    with tnad.config(backend="jax"):
        assert_close(jax.grad(jax.jit(approximation))(tnad.asarray(TIED)), GRADIENT)
        assert_close(jax.grad(jax.grad(scanned))(0.0), expected)
        with pytest.raises(NotImplementedError, match="no third"):
            jax.grad(jax.grad(jax.grad(scanned)))(0.0)


def test_gesvd_takes_over_when_gesdd_fails(backend, monkeypatch):
    import jax
    import torch

    failures = []

    def raises(error):
        def fail(*args, **kwargs):
            failures.append(error)
            raise error("SVD did not converge")

        return fail

    def gives_nan(a, algorithm, svd=jax.lax.linalg.svd, **options):
        failures.append(algorithm)
        return [x * (1 if algorithm else np.nan) for x in svd(a, algorithm=algorithm, **options)]

    a = np.random.default_rng(0).normal(size=(11, 2))  # a shape that jax has not compiled
    monkeypatch.setattr(np.linalg, "svd", raises(np.linalg.LinAlgError))
    monkeypatch.setattr(torch.linalg, "svd", raises(torch.linalg.LinAlgError))
    monkeypatch.setattr(jax.lax.linalg, "svd", gives_nan)
    u, s, vh = linalg.truncated_svd(a)
    assert failures
    assert_close(u @ s @ vh, a)
