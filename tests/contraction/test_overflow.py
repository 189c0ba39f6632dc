"""A contraction of integers equals that of Python's integers, or raises if that does not fit."""
# ruff: noqa: B023

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.array as da
import jax
import numpy as np
import pytest
import sparse
import symmray
import torch
from checks import compiled_by_torch
from hypothesis import given, settings
from networks import random_case, seeds
from slicing_cases import torus

import tnad
import tnad.numpy as tnp

TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ONES = np.ones((2, 2), "int64")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def ring(count):
    return [[i + 1, (i + 1) % count + 1] for i in range(count)]


def assert_exact_or_refused(call, exact, dtype):
    exact, limits = np.array(exact, object), np.iinfo(dtype)
    if all(limits.min <= x <= limits.max for x in exact.flat):
        result = tnad.to_numpy(call())
        assert result.dtype == dtype
        assert result.tolist() == exact.tolist()
    else:
        with pytest.raises(OverflowError, match="floats"):
            call()


def check_random_network(seed):
    rng, case = np.random.default_rng(seed), random_case(seed, (1, 2, 2, 3), most_labels=5)
    dtype = TYPES[rng.integers(len(TYPES))]
    limits = np.iinfo(dtype)
    # Entries of a size that puts the result near the edge of its type.
    most = min(int(2 ** (limits.bits / len(case.tensors) - rng.uniform(0, 2))) + 1, limits.max)
    least = max(-most, limits.min)
    tensors = [np.array(rng.integers(least, most, x.shape, dtype, True)) for x in case.tensors]
    exact = case._replace(conj=[False] * len(tensors)).expected([x.astype(object) for x in tensors])
    limit = 2000 + 8 * np.size(exact) if rng.random() < 0.3 else None
    assert_exact_or_refused(
        lambda: tnad.ncon(tensors, case.labels, hyper=True, memory_limit=limit), exact, dtype
    )


@pytest.mark.slow_on_jax
@settings(max_examples=15)
@given(seeds)
def test_random_networks_on_each_backend(backend, seed):
    check_random_network(seed)


@settings(max_examples=200)
@given(seeds)
def test_random_networks(seed):
    check_random_network(seed)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("count", [62, 63, 64])
def test_a_ring_that_counts(backend, count):
    assert_exact_or_refused(lambda: tnad.ncon([ONES] * count, ring(count)), 2**count, "int64")


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", TYPES)
def test_the_very_ends_of_each_type(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for terms in [(high - 1, 1), (high, 1), (low, 0), *[(low, -1)] * (low < 0)]:
        x, ones = np.array(terms, dtype), np.ones(2, dtype)
        for call in (
            lambda: tnad.einsum("i,i", x, ones),
            lambda: tnad.einsum("i->", x),
            lambda: tnad.tensor("r = a + b", a=x[0], b=x[1]),
        ):
            assert_exact_or_refused(call, sum(terms), dtype)


@pytest.mark.parametrize("count", [3, 40])  # the second is beyond the range of floats
@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.slow_on_torch
def test_huge_terms_may_cancel(backend, count, excess):
    factors = [np.array([2**40 + 1, 2**40 + 1, 1])] * count
    weights = np.array([1 + 2**62 * excess, -1, 7])
    exact = sum(np.prod([x.astype(object) for x in [*factors, weights]], axis=0))
    assert_exact_or_refused(
        lambda: tnad.ncon([*factors, weights], [[1]] * (count + 1), hyper=True), exact, "int64"
    )


def test_a_wrap_that_floats_cannot_see():
    x, y = np.array([2**60, 2**32, 2**60]), np.array([2**62, 2**32, -(2**62)])
    with pytest.raises(OverflowError):
        tnad.einsum("i,i", x, y)


@pytest.mark.parametrize("subscripts", ["ij,j->i", "ij->i"])
@pytest.mark.parametrize("last", [5, 2**62])
def test_long_sums_are_checked_exactly(subscripts, last):
    half = np.random.default_rng(0).integers(2**61, 2**62, (2, 20_000))
    x = np.hstack([half, -half, np.full((2, 2), last)])
    operands = [x, np.full(x.shape[1], -1)][: subscripts.count(",") + 1]
    exact = np.einsum(subscripts, *[y.astype(object) for y in operands])
    assert_exact_or_refused(lambda: tnad.einsum(subscripts, *operands), exact, "int64")


@pytest.mark.parametrize("entry", [3, 4])
def test_every_way_to_contract(backend, entry):
    z, chain = np.full((2, 2), entry, "int8"), [[-1, 1], [1, 2], [2, -2]]
    cube = np.linalg.matrix_power(z.astype(object), 3)
    for call in (
        lambda: tnad.plan(chain, [z] * 3)(z, z, z),
        lambda: tnad.operator([z, z, z], chain, 2)(z),
        lambda: tnad.environments([z, z, z, None], ring(4), 3),
        lambda: tnad.environments([z] * 4, ring(4), [2, 0])[1],
        lambda: tnad.environments([z] * 4, ring(4), 1, memory_limit=30),
        lambda: tnad.tensor("t[a,c] := z[a,b] * z[b,c]; y[a,d] := t[a,c] * z[c,d]", z=z),
    ):
        assert_exact_or_refused(call, cube, "int8")


def test_python_numbers_count_in_full(backend):
    for entry, number in [(-1, 128), (1, 128), (1, 257), (0, 1000)]:
        x = np.array([entry], "int8")
        for call in (
            lambda: tnad.ncon([x, number], [[-1], []]),
            lambda: tnad.tensor("y[i] := -n * (-x[i])", x=x, n=number),
            lambda: tnad.tensor(f"y[i] := {number} * x[i]", x=x),
        ):
            assert_exact_or_refused(call, [entry * number], "int8")
    with pytest.raises(OverflowError, match="floats"):
        tnad.ncon([ONES, 2**70], [[-1, -2], []])


def test_trace(backend):
    for dtype, entry in [("int8", 100), ("uint8", 200), ("int64", 2**62 - 1), ("int64", 2**62)]:
        x = np.diag(np.full(2, entry, dtype))
        wide = tnad.to_numpy(tnad.asarray(x).sum()).dtype
        assert_exact_or_refused(lambda: tnad.trace(x), 2 * entry, wide)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_the_terms_of_a_text_may_cancel(backend, dtype):
    x = np.array([np.iinfo(dtype).max, 3], dtype)
    text = "t = x[i] * x[i]; y[j] := -t * x[j] + (x[j] + x[j]) * (x[k] * x[k]) - {} * x[j]"
    square = sum(x.astype(object) ** 2)
    for factor, value in [("(t - 1)", square - 1), ("t", square), ("(t - 2)", square - 2)]:
        exact = (square - value) * x.astype(object)
        assert_exact_or_refused(lambda: tnad.tensor(text.format(factor), x=x), exact, dtype)


def test_einsum_with_a_dtype_wraps(backend):
    x = np.full(3, 100, "int8")
    assert tnad.to_numpy(tnad.einsum("i,i", x, x, dtype="int8")) == np.einsum("i,i", x, x)
    with pytest.raises(OverflowError):
        tnad.einsum("i,i", x, x)


def test_the_check_keeps_to_the_limit_and_runs_on_an_executor():
    (first, *others), labels = torus(3, 4, 5, "int64")
    value = int(tnad.ncon([first, *others], labels))
    plan, most = tnad.plan(labels, [first, *others], memory_limit="200kB"), 2**63 // abs(value)
    with ThreadPoolExecutor(2) as pool:
        for scale in (most, most + 1):
            call = partial(plan, scale * first, *others, executor=pool)
            assert_exact_or_refused(call, scale * value, "int64")
    plan(most * first, *others)
    tracemalloc.start()
    plan(most * first, *others)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 220_000


FORMS = [
    lambda x: tnad.einsum("i,i,i", x, x, x),
    lambda x: tnad.tensor("r = x[i] * x[i] * n - 3 * x[i] * x[i]", x=x, n=2),
]
# With these, bounds alone show that the results fit; show nothing; and they do not fit.
SMALL, EDGE, LARGE = np.array([[1, 2], [8, -8], [100, 1]], "int8")


def exact_forms(x):
    x = x.astype(object)
    return [(x**3).sum(-1), -(x**2).sum(-1)]


@pytest.mark.parametrize("form", [0, 1])
def test_under_vmap(backend, form):
    for batch in ([SMALL, SMALL], [SMALL, EDGE], [SMALL, LARGE]):
        x = np.array(batch)
        mapped = tnad.vmap(FORMS[form])
        assert_exact_or_refused(lambda: mapped(x), exact_forms(x)[form], "int8")


@pytest.mark.parametrize("form", [0, 1])
@pytest.mark.parametrize("is_batched", [False, True])
def test_jax_raises_when_compiled_code_runs(form, is_batched):
    compiled = jax.jit(jax.vmap(FORMS[form]) if is_batched else FORMS[form])
    good, bad = (np.array([SMALL, x]) if is_batched else x for x in (EDGE, LARGE))
    assert compiled(good).tolist() == np.array(exact_forms(good)[form]).tolist()
    with pytest.raises(Exception, match=r"overflows int8.*floats"):
        compiled(bad).block_until_ready()


@pytest.mark.parametrize("form", [0, 1])
def test_torch_raises_when_compiled_code_runs(form):
    compiled = compiled_by_torch(FORMS[form])
    for x in (EDGE, LARGE):
        assert_exact_or_refused(lambda: compiled(torch.tensor(x)), exact_forms(x)[form], "int8")


def test_integers_inside_a_derivative(backend):
    def f(x):
        counts = tnad.numpy.astype(x, "int8")
        return (x * tnad.einsum("i,i,i", counts, counts, counts + 0)).sum()

    x = np.array([6.0, -5.0])
    assert tnad.to_numpy(tnad.jit(tnad.grad(f))(x)).tolist() == [6**3 - 5**3] * 2


def symmetric(x):
    leg = symmray.BlockIndex({0: 2})
    return symmray.Z2Array([leg, leg.conj()], 0, {(0, 0): x})


@pytest.mark.parametrize("convert", [da.from_array, sparse.COO.from_numpy, symmetric])
@np.errstate(over="ignore")  # in sparse's fill values
def test_other_libraries(convert):
    for entry in (5, 6, 8):
        z = np.full((2, 2), entry, "int8")
        square, x = z.astype(object) @ z.astype(object), convert(z)
        for text, exact in [("x[a,b] * x[b,c]", square), ("t[a,c] + t[a,c]", 2 * square)]:
            text = f"t[a,c] := x[a,b] * x[b,c]; y[a,c] := {text}"
            try:  # dask widens its sums, so there a larger result may still be exact
                assert tnad.to_numpy(tnad.tensor(text, x=x)).tolist() == exact.tolist()
            except OverflowError:
                assert exact.max() > 127
    for half in (
        tnad.ncon([x, x, 0.5], [[-1, 1], [1, -2], []], order=[1]),
        tnad.tensor("y[a,c] := x[a,b] * x[b,c] / 2", x=x),
    ):
        assert tnad.to_numpy(half).tolist() == (square / 2).tolist()


@pytest.mark.not_on_toy
@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("matmul", (2, 1, 2, 3), (4, 3, 2)),
        ("matmul", (3,), (2, 3, 2)),
        ("matmul", (2, 2, 3), (3,)),
        ("dot", (2, 3), (3,)),
        ("dot", (), (3,)),
        ("tensordot", (2, 3), (2, 3)),
        ("vdot", (3,), (3,)),
        ("outer", (2,), (3,)),
        ("kron", (2,), (2, 3)),
    ],
)
def test_numpys_products(backend, name, left, right):
    rng = np.random.default_rng(0)
    for size in (2**20, 2**40):
        a, b = (np.asarray(rng.integers(size, 2 * size, shape)) for shape in (left, right))
        exact = getattr(np, name)(a.astype(object), b.astype(object))
        assert_exact_or_refused(partial(getattr(tnp, name), a, b), exact, "int64")


@pytest.mark.parametrize("name", ["jax", pytest.param("torch", marks=pytest.mark.slow)])
def test_numpys_products_when_compiled(name):
    with tnad.config(backend=name):
        product = jax.jit(tnp.matmul) if name == "jax" else compiled_by_torch(tnp.matmul)
        assert product(*[tnad.asarray(ONES)] * 2).tolist() == (2 * ONES).tolist()
        with pytest.raises(Exception, match="floats"):
            product(*[tnad.asarray(ONES * 2**40)] * 2).tolist()


def test_matmul_does_not_broadcast_the_summed_axis():
    with pytest.raises(ValueError, match=r"shapes \(2, 1\) and \(2, 2\)"):
        tnp.matmul(ONES[:, :1], ONES)
