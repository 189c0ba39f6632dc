"""An operator gives what ncon gives: for any type, under a limit, and in another process."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import torch
from checks import assert_close, compiled_by_torch

import tnad

CHAIN = [[-1, 1], [1, 2], [2]]
RNG = np.random.default_rng(0)
A, V = RNG.normal(size=(8, 8)), RNG.normal(size=8)
CONSTANTS = {
    "int8": np.full((8, 8), 100, "int8"),
    "bool": A > 0,
    "float32": A.astype("float32"),
    "complex64": (A + 1j * A.T).astype("complex64"),
    "float64": A,
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("kind", CONSTANTS)
@pytest.mark.parametrize("example", [None, V], ids=["None", "float64"])
def test_constants_are_promoted_for_the_tensor_of_each_call(backend, kind, example):
    z = CONSTANTS[kind]
    apply = tnad.operator([z, z, example], CHAIN, wrt=2)
    for dtype in ("float64", "float32", "complex128", "int64"):
        x = (10 * V).astype(dtype)
        expected = z @ (z @ x)
        result = tnad.to_numpy(apply(tnad.asarray(x)))
        assert result.dtype == expected.dtype
        assert_close(result, expected, 1e-5 if expected.real.dtype == "float32" else 1e-13)


def test_constant_numbers_stay_weak(backend):
    apply = tnad.operator([0.1, 3, V > 0], [[], [], [-1]], wrt=2)
    for x in (V, V.astype("float32")):
        result = tnad.to_numpy(apply(x))
        assert result.dtype == x.dtype
        assert_close(result, 0.3 * x, 10 * np.finfo(x.dtype).eps)


def test_narrow_constants_are_copied_and_get_their_gradients(backend):
    z = CONSTANTS["float32"].copy()
    apply, expected = tnad.operator([z, z, None], CHAIN, wrt=2), z @ (z @ V)
    gradient = tnad.grad(lambda y: tnad.operator([y, A, None], CHAIN, 2)(V).sum())(z)
    z[:] = 0
    assert_close(apply(V), expected)
    assert_close(gradient, np.outer(np.ones(8), A @ V), 1e-6)


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_constant_may_be_larger_than_the_limit(backend, is_joined):
    large, x = RNG.normal(size=(200, 200)), RNG.normal(size=200)
    tensors, labels = ([large, large, x], CHAIN) if is_joined else ([large, x], [[-1, 1], [1]])
    apply = tnad.operator(tensors, labels, wrt=-1, memory_limit=large.nbytes // 4)
    assert_close(apply(x), np.linalg.multi_dot(tensors))


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_an_operator_can_be_pickled(backend, kind):
    z = CONSTANTS[kind]
    apply = tnad.operator([z, z, None], CHAIN, wrt=2, memory_limit="1MB")
    assert_close(pickle.loads(pickle.dumps(apply))(V), z @ (z @ V))


@pytest.mark.slow
def test_operators_keep_their_precision_in_a_fresh_worker():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for name in ("numpy", "jax"):
            with tnad.config(backend=name):
                apply = tnad.operator([A, A, None], CHAIN, wrt=2)
            assert_close(pool.submit(apply, V).result(), A @ A @ V)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_an_operator_compiles_and_its_copies_keep_gradients(kind):
    z = torch.tensor(CONSTANTS[kind], requires_grad=True)
    apply = copy.deepcopy(tnad.operator([z, z.detach(), None], CHAIN, wrt=2))
    result = compiled_by_torch(lambda x: apply(x))(torch.tensor(V))
    result.sum().backward()
    assert_close(z.grad, np.outer(np.ones(8), CONSTANTS[kind] @ V), 1e-6)
