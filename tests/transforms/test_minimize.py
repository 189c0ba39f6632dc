import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp

TARGET = np.array([1 + 2j, -3j])
START = {"z": np.zeros(2, complex), "r": [0]}


def distance(x, target):
    miss = x["z"] - target
    return tnp.real(tnp.vdot(miss, miss)) + tnp.cosh(x["r"][0] - 2)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("method", ["L-BFGS-B", "TNC", "trust-krylov", "trust-exact", "Powell"])
def test_methods_on_a_complex_container(backend, method):
    seen = []
    result = tnad.minimize(distance, START, args=(TARGET,), method=method, callback=seen.append)
    assert_close(result.x["z"], TARGET, 1e-4)
    assert_close(result.x["r"][0], 2.0, 1e-4)
    assert type(result.x["z"]).__module__.startswith(backend)
    assert distance(seen[0], tnad.asarray(TARGET)) > distance(seen[-1], tnad.asarray(TARGET))
    assert not START["z"].any()


def test_each_evaluation_gets_the_last_state(backend):
    def f(x, state, centre):
        return tnp.cosh(x - centre), {"calls": state["calls"] + 1, "x": x}

    def watch(intermediate_result):
        assert_close(intermediate_result.state["x"], intermediate_result.x)

    result = tnad.minimize(f, 0.0, args=(3.0,), state={"calls": 0}, callback=watch, gtol=1e-9)
    assert_close(result.x, 3.0, 1e-6)
    assert_close(result.state["x"], result.x)
    assert result.state["calls"] == result.nfev


def test_options_reach_scipy():
    def stop(x):
        raise StopIteration

    assert tnad.minimize(distance, START, args=(TARGET,), maxiter=2).nit == 2
    assert tnad.minimize(distance, START, args=(TARGET,), callback=stop).nit == 1
    assert_close(tnad.minimize(tnp.cosh, 2.0, bounds=[(1, 3)]).x, 1.0)


def test_what_is_not_finite_raises(backend):
    with pytest.raises(FloatingPointError, match="loss at x0 is nan"):
        tnad.minimize(lambda x: x * np.nan, 1.0)
    with pytest.raises(FloatingPointError, match="gradient"), np.errstate(all="ignore"):
        tnad.minimize(lambda x: tnp.sqrt(x * x), 0.0)


def test_a_step_out_of_the_domain_is_not_taken_for_convergence(backend):
    with np.errstate(all="ignore"):
        result = tnad.minimize(lambda x: 10 * x - tnp.log(x), 0.5)
    assert_close(result.x, 0.1, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e-12, 0), (1e-4, 1), (1, 1e6)])
@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "CG", "TNC", "SLSQP", "trust-exact"])
def test_a_loss_that_varies_little(method, scale, offset):
    result = tnad.minimize(lambda x: offset + scale * tnp.cosh(x - 3), 0.0, method=method)
    assert result.success == (abs(result.x - 3) < 2e-3)
    assert result.success or (method, scale) == ("CG", 1e-12)  # whose line search crawls there


def test_a_small_parabola_and_a_start_at_its_minimum(backend):
    for start in (0.0, 3 + 1e-13):
        result = tnad.minimize(lambda x: 1e-6 * (x - 3) ** 2, start)
        assert result.success
        assert_close(result.x, 3, 1e-6)


@pytest.mark.parametrize("name", ["tol", "bounds", "method", "constraints", "gtol", "options"])
def test_an_option_that_is_none_is_left_out(backend, name):
    result = tnad.minimize(lambda x: 1e-8 * (x - 3) ** 2, 0.0, **{name: None})
    assert result.success
    assert_close(result.x, 3, 1e-6)


def test_with_no_method_constraints_are_kept():
    at_most_one = {"type": "ineq", "fun": lambda x: 1 - x}
    result = tnad.minimize(lambda x: (x - 3) ** 2, 0.0, method=None, constraints=at_most_one)
    assert_close(result.x, 1, 1e-6)


def bowl(x):
    return tnp.sum(tnp.cosh(x - 3))


@pytest.mark.parametrize("method", ["TNC", "SLSQP", "L-BFGS-B"])
def test_a_callback_ends_the_search(backend, method):
    seen = []

    def stop(x):
        seen.append(x)
        raise StopIteration

    result = tnad.minimize(bowl, np.zeros(2), method=method, callback=stop)
    assert (result.success, result.nit, len(seen)) == (False, 1, 1)
    assert_close(result.x, seen[0])


def test_only_the_callback_ends_the_search():
    batches = iter([1.0, 1.0])
    with pytest.raises(StopIteration):
        tnad.minimize(lambda x: next(batches) * bowl(x), np.zeros(2), method="TNC", callback=id)


@pytest.mark.parametrize("method", ["TNC", "SLSQP", "L-BFGS-B", "COBYLA"])
def test_a_callback_sees_the_variables_that_bounds_fix(backend, method):
    seen, bounds = [], [(1, 1), (None, None)]
    result = tnad.minimize(bowl, np.zeros(2), method=method, bounds=bounds, callback=seen.append)
    assert_close(result.x, [1, 3], 1e-3)
    assert_close(seen[-1], [1, 3], 1e-2)
