"""`uncompiled` gives what its function gives, under every transform, and jax compiles nothing."""

import jax
import numpy as np
import pytest
from checks import assert_close, framework_gradient

import tnad
import tnad.numpy as tnp
from tnad import mps
from tnad.linalg import split

X = np.array([[0.5, -1.0, 2.0], [1.0, 3.0, 0.25]])


@pytest.fixture
def compiled():
    """Grows by one for each program that jax compiles."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: events.extend([name] * ("backend_compile" in name))
    )
    with tnad.config(backend="jax"):
        yield events
    jax.monitoring.clear_event_listeners()


@tnad.uncompiled
def cubes(x, *, weight=1j):
    return {"cubes": weight * x**3, "sum": tnp.sum(abs(x) ** 2), "where": tnp.argmax(abs(x))}


def loss(x):
    return tnp.sum(tnp.imag(cubes(x)["cubes"]))


def test_results_are_the_backends_own(backend):
    found = cubes(tnp.asarray(X, "float32"), weight=2.0)
    assert_close(found["cubes"], 2 * X**3)
    assert found["where"] == 4 and tnad.to_numpy(found["cubes"]).dtype == "float32"
    assert type(found["cubes"]) is type(tnp.asarray(X))


@pytest.mark.parametrize("x", [X, X + 1j * X[::-1]], ids=["real", "complex"])
def test_first_derivatives(backend, x):
    assert_close(tnad.grad(loss)(x), 3 * np.conj(x) ** 2)
    assert_close(framework_gradient(backend, loss, x), 3 * np.conj(x) ** 2)
    assert_close(tnad.jvp(lambda x: cubes(x)["cubes"], (x,), (x,))[1], 3j * x**3)


def test_other_transforms(backend):
    assert_close(tnad.jit(tnad.grad(loss))(X), 3 * X**2)
    assert_close(tnad.vmap(tnad.grad(loss))(X), 3 * X**2)
    assert_close(tnad.hessian(loss)(X[0]), np.diag(6 * X[0]))


def test_derivatives_by_tangents_and_cotangents(backend):
    def pulled(seed):
        return tnad.vjp(lambda x: cubes(x, weight=1.0)["cubes"], X)[1](seed)[0]

    def pushed(direction):
        return tnad.jvp(lambda x: cubes(x, weight=1.0)["cubes"], (X,), (direction,))[1]

    for linear in pulled, pushed:
        assert_close(tnad.grad(lambda y: tnp.sum(linear(y)))(X), 3 * X**2)  # noqa: B023
        assert_close(tnad.jvp(linear, (X,), (X,))[1], 3 * X**3)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_jacobians_of_jax(compiled, jacobian):
    assert_close(jacobian(lambda x: cubes(x, weight=1.0)["cubes"])(X[0]), np.diag(3 * X[0] ** 2))


def test_weak_types_stay_arrays(compiled):
    assert tnad.uncompiled(lambda x: tnp.where(~(x > 0), -x, x))(jax.numpy.asarray(2.0)) == 2
    assert_close(cubes(jax.numpy.full((2, 1), 2.0))["cubes"], np.full((2, 1), 8j))
    assert_close(jax.jvp(loss, (2.0,), (1.0,))[1], 12.0)


def test_a_pullback_outlives_its_arguments_and_compiles(compiled):
    weight = np.ones(3)
    pull_back = jax.vjp(lambda x: cubes(x, weight=weight)["cubes"], X)[1]
    weight[:] = 0
    assert_close(jax.jit(pull_back)(X)[0], 3 * X**3)


def test_no_cotangent_reaches_what_no_result_uses(backend):
    def f(x):
        unknown = tnad.custom_op(np.sin)(x)  # which has no rule
        return tnad.uncompiled(lambda a, b: (a * a, a * b))(x, unknown)[0]

    assert_close(tnad.grad(f)(3.0), 6.0)


def test_the_check_at_ties_sees_inside(backend):
    @tnad.uncompiled
    def halves(angle):
        return split(tnp.diag(tnp.array([tnp.cos(angle), tnp.sin(angle)])), [0], cutoff=1e-10)

    def flipped(angle):
        return tnp.matmul(*halves(angle))[1, 1]

    assert_close(tnad.grad(flipped)(0.0), 1.0, 1e-7)
    with pytest.raises(tnad.DerivativeError):
        tnad.grad(
            lambda x: tnad.uncompiled(tnad.linalg.eigh)(x * tnp.asarray(np.diag([1.0, -1])))[0][0]
        )(0.0)


def test_a_value_that_it_closes_over_keeps_its_derivative_or_raises(compiled):
    assert_close(tnad.grad(lambda x: tnad.uncompiled(lambda: tnp.sin(x))())(1.0), np.cos(1))
    with pytest.raises((TypeError, jax.errors.UnexpectedTracerError)):
        tnad.grad(lambda x: tnad.uncompiled(lambda y: tnp.multiply(x, y))(x))(1.0)


@pytest.mark.parametrize("conserve", [None, "SU2"])
def test_a_longer_chain_compiles_no_sweep(compiled, conserve):
    def study(coupling, length):
        sites = [mps.spin(0.5, conserve)] * length
        terms = [(coupling, sites[0].exchange, (i, i + 1)) for i in np.arange(length - 1)]
        hamiltonian = mps.hamiltonian(sites, terms)
        singlets = mps.product_state(sites, [[0, 1, -1, 0]] * (length // 2))
        later = mps.evolve(hamiltonian, singlets, 0.1, 1, 8)
        return mps.dmrg(hamiltonian, singlets, 8)[0] + mps.expectation(later, hamiltonian)

    with tnad.config(check_ties=False):
        tnad.grad(study)(1.0, 2)
        compiled.clear()
        assert_close(tnad.grad(study)(1.0, 4), -0.75 - 3**0.5 / 2 - 1.5, 1e-9)
    assert len(compiled) <= 4  # for each site, jax adds up the cotangents of its operator
