"""Networks of thousands of small tensors."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from networks import random_case, seeds

import tnad
from tnad._run import choice


@pytest.mark.slow
@pytest.mark.parametrize("strip", [False, True])
def test_a_ring_deeper_than_pythons_stack_is_differentiated(backend, strip):
    count, angle = 1500, 1e-3
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    labels = [[i + 1, (i + 1) % count + 1] for i in range(count)]

    def f(x):
        # In the order of its labels, the tree is as deep as it is long.
        found = tnad.ncon([x] * count, labels, range(1, count + 1), strip_exponent=strip)
        return found[0] * 10 ** found[1] if strip else found

    for _ in range(2):  # the second call is compiled
        value, gradient = tnad.value_and_grad(f)(rotation)
        assert_close(value, 2 * np.cos(count * angle))
        assert_close(gradient, count * np.linalg.matrix_power(rotation, count - 1).T)


@pytest.mark.slow_on_jax
@settings(max_examples=12)
@given(seeds)
def test_any_network_step_by_step(backend, monkeypatch, seed):
    monkeypatch.setattr(choice, "_MANY_TENSORS", 2)
    case = random_case(seed, dtypes=("complex128",))
    plan = tnad.plan(case.labels, case.tensors, conj=case.conj, hyper=True)
    first, second = plan(*case.tensors), plan(*case.tensors)
    assert type(first) is type(second)
    assert_close(first, case.expected())
