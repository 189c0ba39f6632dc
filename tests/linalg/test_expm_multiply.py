import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close, framework_gradient
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_maps import hermitian_part, random, times

import tnad
import tnad.numpy as tnp
from tnad.linalg import expm, expm_multiply

N = 40
KINDS = list(product([True, False], [False, True]))  # (hermitian, complex)


def matrix(hermitian, is_complex, size=N, seed=0):
    a = random((size, size), is_complex, seed) / size**0.5
    return a + a.conj().T if hermitian else a


def by_krylov(a, v, t, hermitian=False):
    return expm_multiply(times, v, hermitian_part(a) if hermitian else a, t=t, hermitian=hermitian)


def by_dense(a, v, t, hermitian=False):
    return tnp.matmul(expm(t * (hermitian_part(a) if hermitian else a)), v)


def check_derivatives(primals, hermitian, tol=1e-9):
    """Both modes, against the derivatives of the dense exponential."""
    rng = np.random.default_rng(5)
    tangents = [random(np.shape(x), np.iscomplexobj(x), rng.integers(99)) for x in primals]
    with tnad.config(backend="numpy", device=None):
        dense = partial(by_dense, hermitian=hermitian)
        value, pushed = tnad.jvp(dense, primals, tangents)
        seed = random(value.shape, np.iscomplexobj(value), 7)
        pulled = tnad.vjp(dense, *primals)[1](seed)
    krylov = partial(by_krylov, hermitian=hermitian)
    found = *tnad.jvp(krylov, primals, tangents), *tnad.vjp(krylov, *primals)[1](seed)
    for ours, expected in zip(found, [value, pushed, *pulled], strict=True):
        assert_close(ours, expected, tol)


@settings(max_examples=12)
@given(
    size=st.integers(1, 60),
    kind=st.sampled_from(KINDS),
    t=st.sampled_from([0.0, 1e-9, 0.3, -2.0, 1j, -25j, 0.5 - 3j, 12.0]),
    seed=st.integers(0, 1000),
)
def test_random_maps(backend, size, kind, t, seed):
    size = size if backend != "jax" else N  # which compiles for each shape
    a, v = matrix(*kind, size, seed), random((size,), False, seed + 1)
    found = expm_multiply(times, v, a, t=t, hermitian=kind[0])
    assert_close(found, scipy.linalg.expm(t * a) @ v, 1e-10)
    assert tnp.iscomplexobj(found) == (kind[1] or isinstance(t, complex))


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize(("hermitian", "is_complex"), KINDS)
@pytest.mark.parametrize("t", [0.7, -0.2 - 9j])
def test_derivatives_by_the_map_the_vector_and_t(backend, hermitian, is_complex, t):
    check_derivatives((matrix(False, is_complex), random((N,), is_complex), t), hermitian)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("hermitian", [True, False])
@pytest.mark.parametrize("start", ["eigenvector", "zero", "t = 0", "zero map"])
def test_derivatives_leave_a_space_that_closes(backend, hermitian, start):
    a, v = np.diag(np.linspace(-9, 9, N)) * (start != "zero map"), np.eye(N)[1] * (start != "zero")
    check_derivatives((a, v, -2j * (start != "t = 0")), hermitian)


def test_a_start_and_a_cotangent_that_are_both_eigenvectors():
    a, one = np.diag(np.linspace(-50, 50, N)), np.eye(N)

    def loss(evolve, a):
        return tnp.real(evolve(a, one[0], 1j, hermitian=True)[-1])

    assert_close(*(tnad.grad(partial(loss, f))(a) for f in (by_krylov, by_dense)))


@pytest.mark.parametrize("t", [-30.0, pytest.param(400j, marks=pytest.mark.slow)])
def test_derivatives_over_many_substeps(t):
    a = matrix(True, False)
    check_derivatives((a - np.linalg.eigvalsh(a)[0] * np.eye(N), random((N,)), t), True, 1e-8)


def test_a_map_that_is_far_from_normal():
    check_derivatives((np.eye(N, k=1) * 5 - np.eye(N), np.eye(N)[-1], 3.0), False)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_any_scale(scale):
    a, v, change = matrix(False, False), np.eye(N)[0], matrix(False, False, seed=1)
    a[1:, 0] = 0
    expected = tnad.jvp(lambda a: by_dense(a, v, 1.0), (a,), (change,))
    found = tnad.jvp(lambda a: by_krylov(a, v / scale, 1 / scale), (a * scale,), (change,))
    assert_close(found[0] * scale, expected[0])
    assert_close(found[1] * scale * scale, expected[1])


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("hermitian", [True, False])
def test_second_derivatives_agree_with_finite_differences(backend, hermitian):
    primals = matrix(False, True, 6), random((6,), True), 0.3 - 0.5j
    tnad.check_grads(partial(by_krylov, hermitian=hermitian), primals, 2, modes=("fwd", "rev"))


def quench(evolve, field, time):
    """Its map closes over arrays that are rebound later, and over others made from them."""
    state, hopping = tnp.eye(N, dtype=complex)[0], tnp.asarray(matrix(True, False))
    for step in range(2):
        potential = field * tnp.linspace(step, 2, N)
        squared = potential**2

        def matvec(v):
            return tnad.ncon([hopping, v], [[-1, 1], [1]]) + (potential + squared) * v  # noqa: B023

        state = evolve(matvec, state, t=-1j * time)
    return tnp.abs(state[0]) ** 2


def densely(matvec, v, t):
    return expm(t * tnp.stack([matvec(x) for x in tnp.eye(N, dtype=complex)], 1)) @ v


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("argnums", [0, 1])
@pytest.mark.parametrize(
    "wrapped", [lambda f: f, pytest.param(tnad.jit, id="jit", marks=pytest.mark.slow)]
)
def test_closures(backend, argnums, wrapped):
    with tnad.config(backend="numpy", device=None):
        expected = tnad.grad(partial(quench, densely), argnums)(0.4, 0.9)
    loss = partial(quench, partial(expm_multiply, hermitian=True))
    assert_close(wrapped(tnad.grad(loss, argnums))(0.4, 0.9), expected, 1e-10)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_closures_in_forward_mode_and_to_second_order(backend):
    def slopes(evolve, field):
        loss = partial(quench, evolve, time=0.3)
        return tnad.jvp(loss, (field,), (1.0,))[1], tnad.grad(tnad.grad(loss))(field)

    with tnad.config(backend="numpy", device=None):
        expected = slopes(densely, 0.4)
    assert_close(tnp.stack(tnad.jit(partial(slopes, expm_multiply))(0.4)), expected, 1e-9)


def test_the_frameworks_own_gradient(backend):
    def loss(evolve, a):
        return tnp.sum(tnp.abs(evolve(a, np.ones(N), 0.5j)) ** 4)

    a = matrix(False, True)
    expected = tnad.grad(partial(loss, by_dense))(a)
    assert_close(framework_gradient(backend, partial(loss, by_krylov), a), expected, 1e-10)


@pytest.mark.slow_on_jax
def test_a_batch_of_times_over_many_substeps(backend):
    a, v, ts = matrix(True, False), random((N,)), np.array([0.0, 0.5, 30.0])

    def slopes(evolve):
        return tnad.vmap(tnad.grad(lambda a, t: tnp.real(evolve(a, v, 1j * t)[0])), (None, 0))

    assert_close(tnad.jit(slopes(by_krylov))(a, ts), slopes(by_dense)(a, ts), 1e-9)


def test_tensors_keep_their_shape_and_type_and_a_real_map_sees_real_ones(backend):
    left, right = (matrix(True, False, n).astype("float32") for n in (6, 7))
    v = random((6, 7)).astype("float32")

    def matvec(v, left, right):
        assert type(v) is type(left) and v.dtype == left.dtype
        return left @ v + v @ right

    found = expm_multiply(matvec, v, left, right, t=np.complex128(2j), hermitian=True)
    assert tnad.to_numpy(found).dtype == np.complex64
    assert_close(found, scipy.linalg.expm(2j * left) @ v @ scipy.linalg.expm(2j * right), 1e-4)


@pytest.mark.parametrize("shape", [(6,), (6, 2), (6, 2, 3), (2, 3)])
def test_a_matrix_acts_on_the_first_axis_or_on_all(shape):
    a, v = matrix(False, True, 6), random(shape)
    expected = scipy.linalg.expm(a) @ v.reshape(6, -1)
    assert_close(expm_multiply(a, v), expected.reshape(shape))


def test_the_tolerance_sets_the_work():
    a, v, calls = matrix(True, False, 200), random((200,)), {1e-3: [], 1e-7: [], 1e-12: []}
    for tol, seen in calls.items():
        found = expm_multiply(lambda x, n=seen: n.append(1) or a @ x, v + 0j, t=20j, tol=tol)
        error = np.linalg.norm(found - scipy.linalg.expm(20j * a) @ v) / np.linalg.norm(v)
        assert error < tol
    assert len(calls[1e-3]) < len(calls[1e-7]) < len(calls[1e-12])


@pytest.mark.parametrize("is_closure", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_gradients_memory_does_not_grow_with_the_steps(is_closure):
    energies = np.linspace(-1, 1, 2000)

    def loss(h, t):
        given = (lambda v: h * v,) if is_closure else (np.multiply, h)
        return tnp.real(expm_multiply(given[0], energies + 1j, *given[1:], t=t, hermitian=True)[9])

    def peak(t):
        tracemalloc.start()
        tnad.grad(loss)(energies, t)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(200j) < 1.2 * peak(50j)


def test_failures_raise_with_their_residuals(backend):
    a, v = matrix(True, False), random((N,))
    with pytest.raises(RuntimeError, match=r"after 8 calls of matvec the relative residual may be"):
        expm_multiply(a, v, max_steps=8)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        found = expm_multiply(a, v, max_steps=8, on_fail="warn")
    assert_close(found, scipy.linalg.expm(a) @ v, 1e-2)
    with pytest.raises(RuntimeError, match="differs from its adjoint"):
        expm_multiply(matrix(False, False), v, hermitian=True)
    assert_close(expm_multiply(1e-17 * matrix(False, False), v, hermitian=True), v)
    for t in (np.nan, 1e3):
        with pytest.raises(RuntimeError, match="not finite"), np.errstate(all="ignore"):
            expm_multiply(a, v, t=t)


@pytest.mark.slow_on_jax
def test_a_derivative_that_does_not_converge_raises(backend):
    def loss(a):
        return tnp.real(tnp.sum(expm_multiply(a, np.eye(N)[0], t=90j, max_steps=4)))

    with pytest.raises(Exception, match="the derivative of expm_multiply did not converge"):
        tnad.to_numpy(tnad.jit(tnad.grad(loss))(np.diag(np.arange(N) * 1.0)))


def test_a_map_that_changes_in_place_has_no_gradient():
    def loss(t):
        a = matrix(True, False)
        found = expm_multiply(lambda v: a @ v, np.ones(N), t=t)
        a *= 2
        return found[0]

    with pytest.raises(tnad.DerivativeError, match="got another result"):
        tnad.grad(loss)(1.0)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((lambda v: v[:3], np.ones(4)), {}, r"must be square.*\(4,\), but it has \(3,\)"),
        ((np.ones((3, 4)), np.ones(4)), {}, "a function or a square matrix"),
        ((np.eye(3), np.ones(4)), {}, r"cannot act on v, of shape \(4,\)"),
        ((np.eye(3), np.ones(3), 0.5), {}, "name its options"),
        ((np.eye(3), np.ones(3)), {"t": [1, 2]}, "t must be one number"),
        ((np.eye(3), np.ones(3)), {"tol": 0}, "tol must lie"),
        ((np.eye(3), np.ones(3)), {"max_steps": 0}, "max_steps must be at least 1"),
        ((np.negative, np.ones(0)), {}, "v has no entries"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        expm_multiply(*arguments, **options)
