from functools import partial
from itertools import product

import numpy as np
import pytest
from checks import assert_close, framework_gradient
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_maps import hermitian_part, random, times, with_spectrum

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, expm_multiply, solve

N = 20
WAYS = ["LAPACK", "GMRES", "MINRES"]


def solution(way, a, b, **options):
    if way == "LAPACK":
        return solve(a, b, **options)
    hermitian = way == "MINRES"
    return solve(times, b, hermitian_part(a) if hermitian else a, hermitian=hermitian, **options)


def system(is_complex, size=N, seed=0):
    """Hermitian but for a small part, and indefinite."""
    values = np.linspace(1, 3, size) * (-1) ** np.arange(size)
    a = with_spectrum(values, is_complex) + random((size, size), is_complex, seed) / (4 * size)
    return a, random((size,), is_complex, seed + 1)


@settings(max_examples=12)
@given(
    size=st.integers(1, 60),
    way=st.sampled_from(WAYS),
    kinds=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
@pytest.mark.slow_on_jax
def test_random_systems(backend, size, way, kinds, seed):
    size = size if backend != "jax" else N  # which compiles for each shape
    a, b = random((size, size), kinds[0], seed), random((size,), kinds[1], seed + 1)
    a = a + a.conj().T if way == "MINRES" else a
    assert_close(solution(way, a, b), np.linalg.solve(a, b), 1e-8)


@pytest.mark.parametrize("way", WAYS[1:])
def test_a_small_gap_and_many_restarts(way):
    size = 400
    a = 2.001 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    assert_close(solution(way, a, random((size,))), np.linalg.solve(a, random((size,))), 1e-9)


LARGE = {
    "definite": lambda: with_spectrum(np.linspace(-9, -1, 300), True),
    "indefinite": lambda: system(False, 300)[0],
    "identity": lambda: np.eye(300),
    "huge": lambda: 1e170 * (np.eye(300) + random((300, 300), True) / 60),
    "rotations": lambda: np.kron(np.diag(np.linspace(1, 2, 150)), [[0, 1], [-1, 0]]),
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("name", LARGE)
def test_large_systems_whether_or_not_the_first_try_serves(backend, name):
    a, b = LARGE[name](), random((300,), seed=3)
    assert_close(a @ tnad.to_numpy(solution("GMRES", a, b)), b, 1e-10)
    if name != "rotations":
        assert_close((a + a.conj().T) @ tnad.to_numpy(solution("MINRES", a, b)), 2 * b, 1e-10)


@pytest.mark.parametrize("way", WAYS[1:])
def test_a_large_systems_gradient_and_one_with_no_solution(way):
    a, b = LARGE["definite"](), random((300,), True)
    found = tnad.grad(lambda b: tnp.real(solution(way, a, b)[0]))(b)
    assert_close(found, np.linalg.inv(a)[:, 0], 1e-10)
    with pytest.raises(RuntimeError, match="may have no solution"):
        solution(way, np.diag(np.arange(300.0)), b, max_steps=600)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(("way", "is_complex"), list(product(WAYS, [False, True])))
@pytest.mark.slow_on_torch
def test_derivatives_agree_with_finite_differences(backend, way, is_complex):
    order = 1 + (is_complex and (backend != "jax" or way == "LAPACK"))
    tnad.check_grads(partial(solution, way), system(is_complex, 8), order, modes=("fwd", "rev"))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("b", [np.eye(N)[3], np.zeros(N)], ids=["eigenvector", "zero"])
def test_derivatives_leave_a_space_that_closes(backend, way, b):
    values, change = np.linspace(1, 2, N), hermitian_part(random((N, N)))
    x, pushed = tnad.jvp(partial(solution, way), (np.diag(values), b), (change, np.ones(N)))
    assert_close(x, b / values)
    assert_close(pushed, (1 - tnad.to_numpy(change) @ (b / values)) / values, 1e-10)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("way", ["LAPACK", "GMRES", "MINRES"])
def test_closures_under_jit(backend, way):
    a, b = system(True)
    a = a + a.conj().T

    def response(shift):
        matrix = tnad.asarray(a) - shift * tnp.eye(N)
        matvec = matrix if way == "LAPACK" else lambda x: matrix @ x
        return tnp.real(tnp.vdot(b, solve(matvec, b, hermitian=way == "MINRES")))

    x = np.linalg.solve(a - 0.3 * np.eye(N), b)
    found = tnad.jit(tnad.value_and_grad(response))(0.3)
    assert_close(tnp.stack(found), [np.vdot(b, x).real, np.vdot(x, x).real], 1e-10)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("way", WAYS)
def test_the_frameworks_own_gradient_and_a_batch(backend, way):
    a, bs = system(True)[0], random((3, N), True)
    a = a + a.conj().T
    xs = np.linalg.solve(a, bs.T).T
    assert_close(tnad.vmap(partial(solution, way, a))(bs), xs, 1e-10)
    found = framework_gradient(backend, lambda b: tnp.sum(abs(solution(way, a, b)) ** 2), bs[0])
    assert_close(found, 2 * np.linalg.solve(a, xs[0]), 1e-10)


def test_a_start_at_the_answer_needs_two_calls():
    (a, b), calls = system(False), []
    x = solve(lambda x: calls.append(1) or a @ x, b, x0=np.linalg.solve(a, b))
    assert_close(a @ x, b)
    assert len(calls) == 2


@pytest.mark.parametrize(("way", "scale"), list(product(WAYS, [1e-170, 1e170])))
def test_any_scale(way, scale):
    a, b = system(True)
    assert_close(solution(way, a * scale, b) * scale, solution(way, a, b), 1e-10)
    assert_close(solution(way, a, b * scale) / scale, solution(way, a, b), 1e-10)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("way", WAYS)
def test_tensors_keep_their_shape_and_type(backend, way):
    a, b = system(False)[0].astype("float32"), random((N, 3)).astype("float32")
    a = a + a.T
    x = tnad.to_numpy(solution(way, a, b))
    assert x.dtype == np.float32
    assert_close(a @ x, b, 1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_a_system_with_no_solution_raises(backend, way):
    for a in (np.diag(np.arange(N) * 1.0), with_spectrum(np.arange(N) * 1.0), np.zeros((N, N))):
        with pytest.raises(RuntimeError, match="the relative residual is"):
            solution(way, a, np.ones(N), max_steps=100)


def test_failures_raise_with_their_residuals():
    a, b = system(False)
    with pytest.raises(RuntimeError, match=r"after 6 calls of matvec the relative residual is 0\."):
        solution("MINRES", a, b, max_steps=5)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        x = solution("GMRES", a, b, max_steps=1, krylov_dim=16, on_fail="warn")
    assert_close(a @ x, b, 0.1)
    with pytest.raises(RuntimeError, match="Hermitian"):
        solve(times, b, random((N, N)), hermitian=True, max_steps=100)
    for way in WAYS:
        with pytest.raises(RuntimeError, match="not finite"):
            solution(way, a, b * np.nan)


def test_a_solution_that_is_not_unique_has_no_derivative():
    def total(b):
        return tnp.sum(solve(times, b, np.diag([0.0, 1.0, 2.0])))

    assert_close(total(np.array([0.0, 1.0, 1.0])), 1.5)
    with pytest.raises(tnad.DerivativeError, match="not unique"):
        tnad.grad(total)(np.array([0.0, 1.0, 1.0]))


def test_a_vector_may_be_any_container_of_one_array(backend):
    a, b = system(False)
    a = a + a.T

    def matvec(v):
        return {"data": tnp.matmul(a, v["data"])}

    assert_close(solve(matvec, {"data": b})["data"], np.linalg.solve(a, b), 1e-10)
    values, (v, _) = eigs(matvec, {"data": b}, k=2, hermitian=True)
    assert_close(expm_multiply(matvec, v)["data"], tnp.exp(values[0]) * v["data"], 1e-10)
    with pytest.raises(ValueError, match="the result of matvec has a dict with keys"):
        solve(lambda v: {"other": v["data"]}, {"data": b})


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((lambda v: v[:3], np.ones(4)), {}, r"must be square.*\(4,\), but it has \(3,\)"),
        ((np.ones((3, 4)), np.ones(3)), {}, "a function or a square matrix"),
        ((np.eye(3), np.ones(4)), {}, r"cannot act on b, of shape \(4,\)"),
        ((np.eye(3) * np.nan, np.ones(3)), {}, "needs finite entries"),
        ((np.negative, np.ones(3)), {"x0": np.ones(2)}, "x0 must have b's shape"),
        ((np.negative, np.ones(3)), {"on_fail": "ignore"}, "on_fail must be"),
        ((np.negative, {"a": np.ones(3), "b": np.ones(3)}), {}, "one array, but it has 2"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        solve(*arguments, **options)


@pytest.mark.slow_on_jax
def test_the_space_grows_where_restarts_stall(backend):
    a, b = random((257, 257)), random((257,), seed=1)
    x, pull_back = tnad.vjp(lambda b: solve(times, b, a), b)
    assert_close(x, np.linalg.solve(a, b), 1e-9)
    assert_close(pull_back(b)[0], np.linalg.solve(a.T, b), 1e-9)
    assert_close(tnad.jit(lambda b: solve(times, b, a))(b), x, 1e-9)
    with pytest.raises(RuntimeError, match="raise krylov_dim"):
        solve(times, b, a, krylov_dim=30)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex64", marks=pytest.mark.slow)])
@pytest.mark.slow_on_jax
def test_a_singular_matrix_gives_the_shortest_solution(backend, dtype):
    a, b = np.array([[1, 1], [0, 0]], dtype), np.array([1, 0], dtype)
    assert_close(solve(a, b), [0.5, 0.5], 1e-6)
    assert_close(tnad.jit(solve)(a, b), [0.5, 0.5], 1e-6)


@pytest.mark.slow_on_jax
def test_a_singular_matrix_has_only_the_derivatives_that_are_determined(backend):
    a, b = np.array([[1.0, 1], [0, 0]]), np.array([1.0, 0])
    assert_close(tnad.grad(lambda t: tnp.sum(solve(a, t * tnad.asarray(b))))(1.0), 1)
    with pytest.raises(tnad.DerivativeError, match="not unique"):
        tnad.grad(lambda b: solve(a, b)[0])(b)
    with pytest.raises(tnad.DerivativeError, match="not unique"):
        tnad.jvp(lambda a: solve(a, b), (a,), (np.eye(2, k=1),))


def in_place(x, weights):
    x *= weights
    return x


def into(buffer):
    """A map that returns the same array each time."""

    def matvec(x, weights):
        buffer[:] = x * weights
        return buffer

    return matvec


WRITERS = {
    "solve": (solve, lambda w: 1 / w),
    "solve, Hermitian": (partial(solve, hermitian=True), lambda w: 1 / w),
    "expm_multiply": (expm_multiply, np.exp),
    "eigs": (lambda f, v, w: eigs(f, v, w, hermitian=True)[0][0], np.max),
    "fixed_point": (
        lambda f, v, w: tnad.fixed_point(lambda x: f(x, (1 + w / x) / 2), v),
        lambda w: w,
    ),
}


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_a_function_may_write_into_its_argument_or_its_last_result(backend, name, size):
    (solver, right), weights = WRITERS[name], np.linspace(1, 3, size)
    for f in (in_place, into(tnp.zeros(size, dtype="float64"))):
        v = tnad.asarray(np.ones(size))
        assert_close(solver(f, v, tnad.asarray(weights)), right(weights), 1e-9)
        assert_close(v, np.ones(size), 0)
