"""Sliced contractions against numpy.einsum."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from networks import random_array, random_case, seeds
from slicing_cases import cut_at_random, gradients_by_einsum, torus

import tnad
import tnad.numpy as tnp
from tnad._backends.selection import backend_named
from tnad._program.generate import generated
from tnad._program.program import Instruction, Program, Register, whole
from tnad._program.table import Mode

MIXED = ("float64", "complex128")


@settings(max_examples=50)
@given(seeds)
@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_any_cuts_give_the_value(backend, seed):
    case = random_case(seed, sizes=(1, 2, 3, 4, 5), dtypes=MIXED)
    result = cut_at_random(case, seed)(*case.tensors)
    assert_close(result, case.expected())
    assert tnad.to_numpy(result).dtype == case.expected().dtype


@pytest.mark.slow_on_jax
@settings(max_examples=40)
@given(seeds)
def test_any_cuts_give_the_gradients(backend, seed):
    case = random_case(seed, sizes=(1, 2, 3, 4, 5), dtypes=MIXED)
    rng, plan = np.random.default_rng(seed), cut_at_random(case, seed)
    wrt = [i for i in range(len(case.tensors)) if i == 0 or rng.random() < 0.7]

    def of_some(*xs):
        return plan(*(xs[wrt.index(i)] if i in wrt else x for i, x in enumerate(case.tensors)))

    cotangent = random_array(rng, case.expected().shape, case.expected().dtype.name)
    found = tnad.vjp(of_some, *(case.tensors[i] for i in wrt))[1](cotangent)
    expected = gradients_by_einsum(case, cotangent)
    for i, gradient in zip(wrt, found, strict=True):
        assert_close(gradient, expected[i])


@pytest.mark.slow
@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("seed", range(1, 7))
def test_any_cuts_under_jax_jit(seed, strip):
    case = random_case(seed, sizes=(2, 3, 5), dtypes=MIXED)
    plan = cut_at_random(case, seed, strip_exponent=strip)
    cotangent = random_array(
        np.random.default_rng(0), case.expected().shape, case.expected().dtype.name
    )

    def value(*xs):
        return plan(*xs)[0] * 10 ** plan(*xs)[1] if strip else plan(*xs)

    def both(xs, g):
        y, pull_back = tnad.vjp(value, *xs)
        return y, pull_back(g)

    with tnad.config(backend="jax"):
        y, gradients = tnad.jit(both)(case.tensors, cotangent)
    assert_close(y, case.expected())
    for found, expected in zip(gradients, gradients_by_einsum(case, cotangent), strict=True):
        assert_close(found, expected)


@pytest.mark.slow_on_jax
@given(seeds)
def test_any_limit_gives_the_value(backend, seed):
    case = random_case(seed, sizes=(2, 3, 7), dtypes=MIXED)
    limit = case.expected().nbytes + int(np.random.default_rng(seed).choice([800, 3000]))
    result = tnad.ncon(case.tensors, case.labels, conj=case.conj, hyper=True, memory_limit=limit)
    assert_close(result, case.expected())


@pytest.mark.parametrize("limit", [100, 512, "1kB"])
def test_a_tetrahedron_under_a_tight_limit(backend, limit):
    arrays = [np.ones((4, 4, 4))] * 4
    assert float(tnad.einsum("abc,cfd,dbe,efa->", *arrays, memory_limit=limit)) == 4096
    plan = tnad.plan("abc,cfd,dbe,efa->", arrays, memory_limit=limit)
    assert plan.slices > 1
    assert [len(step) for step in plan.path] == [2, 2, 2]


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32", "complex64"])
def test_types_are_kept(backend, dtype):
    tensors, labels = torus(2, 3, 3, dtype="int64")
    if dtype == "int8":  # small enough for the result to fit
        tensors = [np.sign(x) * (abs(x) > 2) for x in tensors]
    tensors = [tnad.asarray(x.astype(dtype)) for x in tensors]
    whole, sliced = (tnad.ncon(tensors, labels, memory_limit=x) for x in (None, 400))
    assert type(sliced) is type(whole)
    assert sliced.dtype == whole.dtype
    assert_close(1 * tnad.to_numpy(sliced), 1 * tnad.to_numpy(whole), tol=1e-6)


def test_single_precision_slices_add_up_without_drift():
    x = np.broadcast_to(np.float32(0.1), 50_000)  # it must be copied, so it must be sliced
    total = tnad.einsum("i,i->", x, np.ones(50_000, np.float32), memory_limit=100)
    assert abs(total / 5000 - 1) < 1e-6


@pytest.mark.parametrize(("dtype", "count"), [("float16", 3000), ("float32", 10_000)])
def test_many_slices_add_up_without_drift_in_a_large_result(backend, dtype, count):
    x, ones = np.full((20, count), 0.1, dtype), np.ones(count, dtype)
    schedule = tnad.plan("ij,j", [x, ones])._schedule
    plan = tnad.Plan(schedule._replace(cuts=((1, 1),)), dtype, {})
    for call in {plan, tnad.jit(plan) if backend == "jax" else plan}:
        result = tnad.to_numpy(call(x, ones))
        assert result.dtype == dtype
        assert_close(result, x.sum(1, float), 2 * np.finfo(dtype).eps)


def test_a_label_of_size_zero(backend):
    result = tnad.einsum(
        "ab,bc,cd->ad", np.ones((3, 0)), np.ones((0, 50)), np.ones((50, 2)), memory_limit=100
    )
    assert_close(result, np.zeros((3, 2)))


@pytest.mark.parametrize("dtype", MIXED)
def test_second_derivatives_in_every_mode(backend, dtype):
    rng = np.random.default_rng(0)
    tensors = [random_array(rng, (3, 3, 3), kind) for kind in (dtype, "float64", dtype)]
    labels = [[-1, 1, 2], [2, 3, 4], [4, 3, 1]]

    def f(*xs):
        return tnad.ncon(xs, labels, conj=[True, False, False], memory_limit=1600)

    tnad.check_grads(f, tensors, order=2)


def test_a_tensor_that_stands_twice(backend):
    a = np.random.default_rng(0).normal(size=(5, 5, 5))

    def f(limit):
        return lambda x: tnp.sin(tnad.einsum("abc,cfd,dbe,efa->", x, x, x, x, memory_limit=limit))

    assert_close(tnad.grad(f(3000))(a), tnad.grad(f(None))(a), tol=1e-9)


@pytest.mark.slow_on_jax
@given(seeds)
def test_environments_under_a_limit(backend, seed):
    case = random_case(seed, sizes=(2, 3, 4), dtypes=MIXED, closed=True)
    wrt = np.random.default_rng(seed).permutation(len(case.tensors))[: 1 + seed % 3]
    how = {"wrt": wrt, "conj": case.conj, "hyper": True}
    expected = tnad.environments(case.tensors, case.labels, **how)
    limit = sum(x.nbytes for x in expected) + 2000
    found = tnad.environments(case.tensors, case.labels, memory_limit=limit, **how)
    for x, y in zip(found, expected, strict=True):
        assert x.dtype == y.dtype
        assert_close(x, y)


@pytest.mark.parametrize("lacking", [0, 1])
def test_a_compiled_product_whose_operand_lacks_the_batch_axis(lacking):
    arrays = list(np.random.default_rng(0).normal(size=(2, 3, 3, 3)))
    arrays[lacking] = arrays[lacking][0]
    registers = [Register(x.shape, "float64") for x in (*arrays, np.ones((3, 3, 3)))]
    a, b, c = (whole(i, x.shape) for i, x in enumerate(registers))
    program = Program(registers, (0, 1), (Instruction("matmul", (a, b), (c,)),), (c,))
    with tnad.config(backend="jax"):
        found = generated(backend_named("jax").table(program, Mode.TRACED))(*arrays)
    assert_close(found, arrays[0] @ arrays[1])
