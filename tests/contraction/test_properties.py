"""Random networks against numpy.einsum and finite differences."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from networks import random_array, random_case, seeds

import tnad
import tnad.numpy as tnp
from tnad._planner import programs
from tnad._program import memory

MIXED = ("float64", "complex128")


@pytest.fixture(params=["as sized", "as if large"])
def any_size(request, monkeypatch, fresh_runners):
    """Sends small networks down the large ones' path too: workspaces and strided results."""
    if request.param == "as if large":
        monkeypatch.setattr(programs, "LARGE_ENTRIES", 0)
        monkeypatch.setattr(memory, "_WORTH_PLACING", 0)


def contract(case, tensors):
    return tnad.ncon(list(tensors), case.labels, conj=case.conj, hyper=True)


def check_value(case):
    originals = [x.copy() for x in case.tensors]
    result = contract(case, case.tensors)
    assert_close(result, case.expected())
    for x, original in zip(case.tensors, originals, strict=True):
        assert not np.shares_memory(tnad.to_numpy(result), x)
        assert np.array_equal(x, original)


@settings(max_examples=15)
@given(seeds)
def test_values(backend, any_size, seed):
    check_value(random_case(seed, (0, 1, 2, 2, 2, 3, 3, 3, 4, 4), (*MIXED, "int64")))


@pytest.mark.parametrize("name", ["numpy", "torch"])
@settings(max_examples=150)
@given(seeds)
def test_many_layouts(name, any_size, seed):
    with tnad.config(backend=name):
        check_value(random_case(seed, (2, 3), MIXED, most_labels=11))


@settings(max_examples=15)
@given(seeds)
@pytest.mark.slow_on_torch
def test_gradients_of_any_tensors(backend, any_size, seed):
    """The value is linear in each tensor, so numpy.einsum gives its derivatives exactly."""
    case, rng = random_case(seed, dtypes=MIXED), np.random.default_rng(seed)
    weights = random_array(rng, case.expected().shape, "complex128")
    wrt = tuple(i for i in range(len(case.tensors)) if rng.random() < 0.7) or (0,)

    def loss(*tensors):
        return tnp.real(tnp.sum(tnp.multiply(contract(case, tensors), weights)))

    for i, gradient in zip(wrt, tnad.grad(loss, wrt)(*case.tensors), strict=True):
        x, gradient = case.tensors[i], tnad.to_numpy(gradient)
        step = random_array(rng, x.shape, x.dtype.name)
        change = case.expected([step if j == i else y for j, y in enumerate(case.tensors)])
        assert gradient.dtype == x.dtype
        assert_close(np.vdot(gradient, step).real, np.sum(change * weights).real, 1e-9)


@pytest.mark.slow_on_jax
@settings(max_examples=4)
@given(seeds)
def test_second_derivatives(backend, any_size, seed):
    case = random_case(seed, dtypes=MIXED, most_labels=5)
    tnad.check_grads(lambda *tensors: contract(case, tensors), tuple(case.tensors), order=2)


@pytest.mark.slow_on_jax
@settings(max_examples=15)
@given(seeds)
def test_environments(backend, any_size, seed):
    case, rng = random_case(seed, dtypes=MIXED, closed=True), np.random.default_rng(seed)
    found = tnad.environments(case.tensors, case.labels, conj=case.conj, hyper=True)
    for i, (x, environment) in enumerate(zip(case.tensors, found, strict=True)):
        probe, environment = random_array(rng, x.shape), tnad.to_numpy(environment)
        assert environment.shape == x.shape
        assert not any(np.shares_memory(environment, y) for y in case.tensors)
        value = case.expected([probe if j == i else y for j, y in enumerate(case.tensors)])
        assert_close(np.sum(environment * probe), value, 1e-9)


@pytest.mark.slow_on_jax
@settings(max_examples=15)
@given(seeds)
def test_operators(backend, seed):
    case, rng = random_case(seed, dtypes=MIXED), np.random.default_rng(seed)
    wrt = rng.permutation(len(case.tensors))[: rng.integers(1, 3)].tolist()
    apply = tnad.operator(case.tensors, case.labels, wrt, conj=case.conj, hyper=True)
    tensors = list(case.tensors)
    for i in wrt:
        tensors[i] = random_array(rng, tensors[i].shape, "complex128")
    assert_close(apply(*(tensors[i] for i in wrt)), case.expected(tensors))


@pytest.mark.slow_on_jax
@settings(max_examples=15)
@given(seeds)
def test_two_copies_of_a_network_on_the_same_arrays(backend, any_size, seed):
    case = random_case(seed, dtypes=MIXED, most_labels=4)
    shifted = [[label + 10 * np.sign(label) for label in row] for row in case.labels]
    doubled = case._replace(labels=case.labels + shifted, conj=case.conj * 2)
    tensors = [tnad.asarray(x) for x in case.tensors]
    expected = np.multiply.outer(case.expected(), case.expected())
    assert_close(contract(doubled, tensors * 2), expected)
