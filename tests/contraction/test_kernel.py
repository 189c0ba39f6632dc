"""The compiled kernel for thin products, against numpy.einsum."""

import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial, reduce

import jax
import numpy as np
import pytest
import torch
from checks import assert_close
from hypothesis import given, settings
from kernel_cases import (
    PRODUCTS,
    TYPES,
    chain,
    check_value_and_gradients,
    contract,
    has_kernel,
    product,
    small_product,
    threads,
)
from networks import Case, random_array, scrambled, seeds
from slicing_cases import torus

import tnad
from tnad._kernel import requests as kernel
from tnad._planner import fusion, kernel_costs, layout, programs
from tnad._program.products import MOST_OPERANDS

pytestmark = [has_kernel, pytest.mark.not_on_toy, pytest.mark.cpu_only]


@pytest.fixture(params=[32, 64] if platform.machine() == "x86_64" else [16])
def kernel_calls(request, monkeypatch, fresh_runners):
    """Runs a test with each width of vector, and fails it if it never reaches the kernel."""
    assert kernel._compiled, "tnad was installed without its kernel; is there a C++ compiler?"
    if request.param > kernel.VECTOR_BYTES:
        pytest.skip("this processor has no such vectors")
    if "jax" in request.node.name and jax.__version_info__ < (0, 8):
        pytest.skip("its XLA has too old an interface")
    calls, describe = [], kernel.request
    monkeypatch.setattr(kernel, "request", lambda *args: calls.append(args) or describe(*args))
    monkeypatch.setattr(kernel, "VECTOR_BYTES", request.param)
    yield calls
    assert calls


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_any_axis_orders_and_edges(backend, kernel_calls):
    @settings(max_examples=15 if backend == "jax" else 120)  # jax compiles each
    @given(seeds)
    def check(seed):
        rng = np.random.default_rng(seed)
        case = small_product(rng)
        tensors = [scrambled(rng, x) for x in case.tensors]
        check_value_and_gradients(rng, case._replace(tensors=tensors))

    check()


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_in_many_blocks(backend, kernel_calls, name):
    rng = np.random.default_rng(0)
    trials = list(zip([3, 2, 3, 1, 2, 1], TYPES, strict=True))
    for count, dtypes in trials[: 2 if backend == "jax" else None]:
        with threads(count):
            check_value_and_gradients(rng, product(rng, PRODUCTS[name], dtypes))


@pytest.mark.parametrize(
    ("shape", "columns"),
    [((5, 43, 21), 700), ((3, 1000, 96), 130)],
    ids=["runs that cut squares", "too much to keep"],
)
def test_an_operand_whose_rows_are_neighbours(backend, kernel_calls, shape, columns):
    rng = np.random.default_rng(0)
    for dtype in ("float64", "float32"):
        tensors = [random_array(rng, x, dtype) for x in (shape, (shape[1], columns))]
        case = Case(tensors, [[-1, 1, -2], [1, -3]], [False, False])
        with threads(1):
            found = contract(case)
        assert_close(found, case.expected(optimize=True), 500 * np.finfo(dtype).eps)


@pytest.mark.slow_on_jax
def test_products_with_three_long_sides(backend, kernel_calls, monkeypatch):
    """Only some processors give these to the kernel."""
    monkeypatch.setattr(kernel_costs, "suits", lambda *_: True)
    monkeypatch.setattr(layout, "_shared_layout", layout._shared_layout.__wrapped__)
    rng = np.random.default_rng(0)
    for count, dtypes in zip([2, 3, 1], TYPES, strict=False):
        case = product(rng, ([], [790], [23, 25], [530]), dtypes)
        with threads(count):
            found = contract(case)
        assert_close(found, case.expected(optimize=True), 500 * np.finfo(dtypes[0]).eps)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_products_fused_in_slices(backend, kernel_calls, monkeypatch):
    monkeypatch.setattr(fusion, "_HANDING_OVER", 100)  # so that they are fused wherever they can be
    rng = np.random.default_rng(0)
    for trial, dtypes in enumerate(TYPES * (1 if backend == "jax" else 4)):
        monkeypatch.setattr(programs, "fused", lambda p, _, n=3 ** (trial % 4): fusion.fused(p, n))
        case = chain(rng, dtypes)
        in_turn = [(0, 1)] + [(0, i) for i in range(len(case.tensors) - 2, 0, -1)]
        with threads(1 + trial % 3), tnad.config(optimize=in_turn):
            found = contract(case)
        expected = case.expected(optimize=["einsum_path", *in_turn])
        assert_close(found, expected, 500 * np.finfo(dtypes[0]).eps)
    depths = {len(fusion.cuts) for fusion, *_ in kernel_calls}  # which vary with the processor
    assert 1 in depths and max(depths) > 1


def test_more_small_products_than_one_call_takes(backend, kernel_calls):
    matrices = list(np.random.default_rng(0).normal(size=(70, 5, 5)) / 2)
    labels = [[i or -1, i + 1 if i < 69 else -2] for i in range(70)]
    assert_close(tnad.ncon(matrices, labels), reduce(np.matmul, matrices))
    assert max(fusion.operands for fusion, *_ in kernel_calls) == MOST_OPERANDS


@pytest.mark.slow_on_jax
def test_the_same_bits_every_time_and_from_many_callers(backend, kernel_calls):
    rng = np.random.default_rng(0)
    cases = [product(rng, PRODUCTS[name]) for name in ("long sum", "several pieces")]
    cases.append(chain(rng, TYPES[0]))

    def run(case):
        with tnad.config(backend=backend):
            torch.set_num_threads(2)  # which an MKL that numpy shares counts for each caller
            return tnad.to_numpy(contract(case))

    with threads(2), ThreadPoolExecutor(3) as pool:
        expected = [run(case) for case in cases]
        for i, found in enumerate(pool.map(run, cases * 20)):
            assert np.array_equal(found, expected[i % 3])


def test_nan_and_infinity_reach_only_their_own_entries(backend, kernel_calls):
    a, b = np.ones((13, 9)), np.ones((9, 11))
    a[12, 8], b[0, 10] = np.nan, np.inf
    found = tnad.to_numpy(tnad.ncon([a, b], [[-1, 1], [1, -2]]))
    np.testing.assert_array_equal(found, np.einsum("ij,jk", a, b))


def test_tensors_whose_memory_is_not_their_values(kernel_calls):
    z = torch.from_numpy(random_array(np.random.default_rng(0), (6, 6), "complex128"))
    negated = torch._neg_view(z.real.contiguous())
    for x in (z.conj(), z.conj().imag, negated, z[:1].expand(6, 6), z.T):
        plain = x.resolve_conj().resolve_neg().numpy()
        assert_close(tnad.ncon([x, x], [[-1, 1], [1, -2]]), plain @ plain)


@pytest.mark.parametrize("swap", [torch.Tensor.float, lambda x: x[:2]])
def test_data_swapped_before_the_backward_pass_is_refused(kernel_calls, swap):
    a, b = (torch.ones(8, 8, dtype=torch.float64, requires_grad=True) for _ in "ab")
    loss = tnad.ncon([a, b], [[-1, 1], [1, -2]]).sum()
    a.data = swap(a.data)
    with pytest.raises(RuntimeError, match="changed its size, type or device"):
        loss.backward()


@pytest.fixture
def pair():
    """Two fused products with a batch, a conjugate and mixed types, and the same by einsum."""
    rng = np.random.default_rng(0)
    arrays = random_array(rng, (3, 4, 5), "complex128"), random_array(rng, (6, 3, 5))
    c = random_array(rng, (6, 2))

    def ours(a, b):
        labels = [[-2, -3, 1], [2, -2, 1], [2, -1]]
        return tnad.ncon([a, b, c], labels, conj=[True, False, False], hyper=True)

    with tnad.config(backend="jax"):
        theirs = partial(jax.numpy.einsum, "bik,jbk,jl->lbi")
        yield ours, lambda a, b: theirs(a.conj(), b, c), *map(tnad.asarray, arrays)


def stacked(x, count, axis=0):
    return jax.numpy.moveaxis(x[..., None] * np.arange(1, count + 1), -1, axis)


def on_mesh(f, a, b):
    mesh, split = jax.make_mesh((1,), ("i",)), jax.P("i")
    with jax.set_mesh(mesh):
        a, b = jax.device_put(stacked(a, 2), split), jax.device_put(b, jax.P())
        mapped = jax.shard_map(lambda x, y: f(x[1], y), in_specs=(split, jax.P()), out_specs=split)
        return jax.grad(lambda y: abs(mapped(a, y)).sum())(b)


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [
        lambda f, a, b: jax.vmap(f, (2, None))(stacked(a, 7, 2), b),
        lambda f, a, b: jax.vmap(f, (1, 3))(stacked(a, 2, 1), stacked(b, 2, 3)),
        lambda f, a, b: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(stacked(a, 1), stacked(b, 3)),
        lambda f, a, b: f(a, b) + jax.vmap(f, (0, None))(stacked(a, 0), b).sum(0),
        lambda f, a, b: jax.hessian(lambda t: abs(f(a + t[0] * 1j, b * t[1])).sum())(b[0, 0, :2]),
        lambda f, a, b: jax.jacrev(jax.jacrev(lambda t: abs(f(a * t, b + t)).sum()))(0.5),
        lambda f, a, b: jax.linear_transpose(lambda x: f(x, b), a)(f(a, b))[0],
        lambda f, a, b: jax.lax.map(jax.checkpoint(lambda x: f(x, b)), stacked(a, 2)),
        lambda f, a, b: f(a, b) + jax.disable_jit()(f)(a, b),
        lambda f, a, b: f(a, b) + jax.export.export(jax.jit(f))(a, b).call(a, b),
        lambda f, a, b: f(a, b).sum() + on_mesh(f, a, b),
    ],
)
def test_jax_transforms_of_the_primitive(kernel_calls, pair, transform):
    ours, theirs, a, b = pair
    assert_close(transform(ours, a, b), transform(theirs, a, b))
    assert "tnad_fused" in str(jax.make_jaxpr(ours)(a, b))


@pytest.mark.parametrize("options", [{"memory_limit": "200kB"}, {"strip_exponent": True}])
def test_slices_and_stripped_exponents_reach_the_kernel(backend, kernel_calls, options):
    tensors, labels = torus(3, 3, 6)
    found = tnad.ncon(tensors, labels, **options)
    found = found[0] * 10 ** found[1] if "strip_exponent" in options else found
    assert_close(found, Case(tensors, labels, [False] * 9).expected(optimize=("greedy", 1e8)))


def test_workers_that_lack_the_kernel(monkeypatch):
    tensors, labels = torus(3, 3, 6)
    context = multiprocessing.get_context("spawn")
    monkeypatch.setenv("TNAD_KERNEL", "0")
    with ProcessPoolExecutor(1, context) as pool:
        found = tnad.ncon(tensors, labels, memory_limit="200kB", executor=pool)
    assert_close(found, tnad.ncon(tensors, labels))


@pytest.mark.parametrize("types", [("float64", "complex128"), ("complex128", "float64")])
@pytest.mark.parametrize("conj", [(False, True), (True, False)])
def test_a_batch_of_tiny_products_keeps_its_conjugates(types, conj):
    rng = np.random.default_rng(0)
    for shapes in [((41, 2, 3), (41, 3, 5)), ((41, 5, 3), (41, 3, 2))]:
        tensors = [random_array(rng, *x) for x in zip(shapes, types, strict=True)]
        found = tnad.ncon(tensors, [[-1, -2, 1], [-1, 1, -3]], conj=conj, hyper=True)
        a, b = (x.conj() if is_conj else x for x, is_conj in zip(tensors, conj, strict=True))
        assert_close(found, a @ b)
