"""What `fixed_point` says when it does not converge."""

import re

import numpy as np
import pytest

import tnad
import tnad.numpy as tnp

SHIFT = np.roll(np.eye(3), 1, 0)
TURN = np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])


def largest_value(x):
    return tnad.linalg.truncated_svd(tnp.reshape(x, (1, 1)), 1)[1][0, 0]


@pytest.fixture(params=["eager", pytest.param("jit", marks=pytest.mark.slow_on_jax)])
def complaint(backend, request):
    def of(step, start, **options):
        def run(x):
            return tnad.fixed_point(step, x, **options)

        with pytest.raises(RuntimeError, match="did not converge") as caught:
            tnad.to_numpy((tnad.jit(run) if request.param == "jit" else run)(start))
        return re.findall("fixed_point did not converge: after \\d.*", str(caught.value))[-1]

    return of


@pytest.mark.parametrize(
    ("step", "start", "tol"),
    [
        (lambda x: 0.95 * x + 1, 0.0, None),
        (lambda x: -0.95 * x + 1, 0.0, 1e-6),
        (lambda x: 0.95 * tnp.matmul(TURN, x) + 1, np.zeros(2), 1e-8),
    ],
)
def test_a_slow_fall_is_told_with_the_steps_that_it_needs(complaint, step, start, tol):
    message = complaint(step, start, tol=tol, max_steps=100)
    percent, needed = re.search(r"falling by (.*)% a step.* about (\d+) steps", message).groups()
    _, info = tnad.fixed_point(step, start, tol=tol, return_info=True)
    assert float(percent) == pytest.approx(5, rel=0.1)
    assert int(needed) == pytest.approx(info.steps, rel=0.05)


@pytest.mark.parametrize(
    ("step", "start", "expected"),
    [
        (lambda x: -x / tnp.sqrt(abs(x)), 3.0, "signs and phases are ignored.*fix them in the"),
        (lambda x: -x / largest_value(x) ** 0.5, 3.0, "phases are ignored.*like=.*two steps"),
        (lambda x: 4 * largest_value(x) * (1 - x), 0.4, "no cycle.*damping.*keep_multiplets"),
        (lambda x: x * np.exp(1j), np.ones(2, complex), "signs and phases are ignored"),
        (lambda x: -0.9999 * x, 1.0, "falling by 0.01% a step"),
        (lambda x: 3.2 * x * (1 - x), 0.4, "comes back every 2 steps"),
        (lambda x: 3.5 * x * (1 - x), 0.4, "comes back every 4 steps"),
        (lambda x: tnp.matmul(SHIFT, x), np.arange(3.0), "comes back every 3 steps"),
        (lambda x: 1.1 * x, 1.0, "growing by 10% a step.*Raise max_steps"),
        (lambda x: -1.1 * x, 1.0, "growing by 10% a step: pass damping"),
        (lambda x: 4 * x * (1 - x), 0.4, "not falling steadily, and shows no cycle"),
        (lambda x: 1 + 1e-8 * tnp.sin(1e12 * x), np.arange(9.0), "may be rounding noise"),
    ],
)
def test_each_way_to_stall_is_named(complaint, step, start, expected):
    assert re.search(expected, message := complaint(step, start, max_steps=100))
    has_decomposition = "largest_value" in step.__code__.co_names
    assert bool(re.search("decomposition|multiplets|cutoff", message)) == has_decomposition


def test_a_cycle_that_damping_leaves_is_named(complaint):
    message = complaint(lambda x: x + 2 * (3.2 * x * (1 - x) - x), 0.4, max_steps=100, damping=0.5)
    assert "every 2 steps: raise damping above 0.5" in message


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(tnad.jit, marks=pytest.mark.slow)])
def test_damping_finds_an_unstable_fixed_point_and_its_slope(backend, wrap):
    def root(r):
        return tnad.fixed_point(lambda x: r * x * (1 - x), 0.4, damping=0.5)

    x, slope = wrap(tnad.value_and_grad(root))(3.5)
    assert float(x) == pytest.approx(1 - 1 / 3.5, abs=1e-9)
    assert float(slope) == pytest.approx(1 / 3.5**2, abs=1e-9)


def test_damping_does_not_loosen_the_tolerance():
    x = tnad.fixed_point(lambda x: x * 0 + 1, 0.0, tol=1e-3, damping=0.99)
    assert 0.98e-3 < 1 - x <= 1e-3


@pytest.mark.parametrize("damping", [-0.1, 1, float("nan")])
def test_damping_must_be_a_share(damping):
    with pytest.raises(ValueError, match="damping must be at least 0 and below 1"):
        tnad.fixed_point(lambda x: x, 1.0, damping=damping)


def test_damping_must_be_a_number():
    with pytest.raises(TypeError, match="damping must be a number"):
        tnad.fixed_point(lambda x: x, 1.0, damping=None)


def test_damping_that_rounds_the_steps_away_is_named(complaint):
    message = complaint(tnp.cos, np.float32([0.7391]), damping=0.9999, max_steps=20)
    assert "lost to rounding: lower it" in message


@pytest.mark.parametrize("tol", [None, 1e-8])
def test_an_infinity_is_named(backend, tol):
    with pytest.raises(RuntimeError, match="not finite"), np.errstate(invalid="ignore"):
        tnad.fixed_point(lambda x: x * 0 + tnp.asarray([1, -np.inf]), np.zeros(2), tol=tol)


def test_shapes_that_keep_changing_are_named(backend):
    with pytest.raises(RuntimeError, match="Shapes or sectors were still changing at step 20"):
        tnad.fixed_point(lambda x: tnp.ones(3 - len(x)), np.ones(1), max_steps=20)


@pytest.mark.parametrize("max_steps", [1, 3])
def test_a_few_steps_are_enough_for_a_message(complaint, max_steps):
    assert "Raise max_steps" in complaint(lambda x: x / 2 + 1, 0.0, max_steps=max_steps)


def test_the_diagnosis_takes_no_further_steps(backend):
    calls = []
    with pytest.warns(RuntimeWarning, match="comes back every 2 steps"):
        tnad.fixed_point(lambda x: calls.append(x) or 3 - x, 1.0, max_steps=30, on_fail="warn")
    assert len(calls) == 30
