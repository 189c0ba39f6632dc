"""The compiled kernel for thin products, against numpy.einsum."""

import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, reduce

import jax
import numpy as np
import pytest
import torch
from checks import assert_close
from hypothesis import given, settings
from networks import Case, random_array, scrambled, seeds
from slicing_cases import torus
from threadpoolctl import threadpool_limits

import tnad
from tnad._kernel import requests as kernel
from tnad._planner import fusion, kernel_costs, layout, programs
from tnad._program.products import MOST_OPERANDS

has_kernel = pytest.mark.skipif(
    sys.platform not in ("linux", "darwin")
    or platform.machine() not in ("x86_64", "aarch64", "arm64")
    or os.getenv("TNAD_KERNEL") == "0"
    or (kernel._compiled and not kernel._compiled.vector_bytes()),
    reason="the kernel does not run here",
)
pytestmark = [has_kernel, pytest.mark.not_on_toy]

TYPES = [
    ("float64", "float64"),
    ("float32", "float32"),
    ("complex128", "complex128"),
    ("complex64", "complex64"),
    ("float64", "complex128"),
    ("complex64", "float32"),
]
# Sizes of the batch, row, column and summed axes, each past one of the kernel's limits.
PRODUCTS = {
    "many rows": ([], [41, 39], [7], [3, 5]),
    "many columns": ([], [13], [37, 31], [9]),
    "long sum": ([], [5], [7], [101, 97]),
    "batch of long sums": ([2], [3], [4], [6007]),
    "several pieces": ([], [50], [15, 9], [23, 29]),
    "long runs in the sum": ([], [19], [23, 14], [3, 307]),
    "too much to copy": ([], [2, 110], [2, 115], [41, 37]),
    "long batch": ([19, 17], [7], [9], [11]),
    "powers of two": ([], [1024], [67], [8, 8]),
    "beyond the caches": ([], [6], [47, 53], [21, 22]),
}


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


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def product(rng, groups, dtypes=TYPES[0]):
    """Two tensors with these batch, row, column and summed axes, in random orders."""
    kept = [(kind, size) for kind, group in enumerate(groups[:3]) for size in group]
    axes = [(-1 - int(i), *axis) for i, axis in zip(rng.permutation(len(kept)), kept, strict=True)]
    axes += [(label, 3, size) for label, size in enumerate(groups[3], 1)]
    tensors, labels = [], []
    for lacked, dtype in zip((2, 1), dtypes, strict=True):
        own = [axes[i] for i in rng.permutation(len(axes)) if axes[i][1] != lacked]
        tensors.append(random_array(rng, [size for *_, size in own], dtype))
        labels.append([label for label, *_ in own])
    return Case(tensors, labels, [bool(flag) for flag in rng.integers(2, size=2)])


def contract(case, *tensors):
    return tnad.ncon(list(tensors or case.tensors), case.labels, conj=case.conj, hyper=True)


def check_value_and_gradients(rng, case):
    exact = [x.astype(np.promote_types(x.dtype, "float64")) for x in case.tensors]
    tolerance = 500 * np.finfo(case.tensors[0].dtype).eps
    expected = case.expected(exact, optimize=True)
    assert_close(contract(case), expected, tolerance)
    value, pull_back = tnad.vjp(lambda *tensors: contract(case, *tensors), *case.tensors)
    assert_close(value, expected, tolerance)
    seed = random_array(rng, value.shape, tnad.to_numpy(value).dtype.name)
    for i, gradient in enumerate(map(tnad.to_numpy, pull_back(tnad.asarray(seed)))):
        step = random_array(rng, exact[i].shape, exact[i].dtype.name)
        change = case.expected([step if j == i else x for j, x in enumerate(exact)], optimize=True)
        error = np.vdot(gradient, step).real - np.vdot(seed, change).real
        assert abs(error) <= tolerance * (np.linalg.norm(change) + np.linalg.norm(gradient))


def small_product(rng):
    groups = [rng.integers(2, 10, rng.integers(most + 1)).tolist() for most in (1, 2, 3, 2)]
    return product(rng, groups, TYPES[rng.integers(len(TYPES))])


def test_any_axis_orders_and_edges(backend, kernel_calls):
    @settings(max_examples=15 if backend == "jax" else 120)  # jax compiles each
    @given(seeds)
    def check(seed):
        rng = np.random.default_rng(seed)
        case = small_product(rng)
        tensors = [scrambled(rng, x) for x in case.tensors]
        check_value_and_gradients(rng, case._replace(tensors=tensors))

    check()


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


def chain(rng, dtypes):
    """Small tensors that act one after another on a large one, all with axes in random orders."""
    sizes = dict(enumerate(rng.choice([5, 6, 7, 8, 9], 6).tolist(), 1))
    alive = list(sizes)
    rows = [alive.copy()]
    for _ in range(rng.integers(2, 5)):
        summed = [alive.pop(rng.integers(len(alive))) for _ in range(rng.integers(1, 3))]
        made = [len(sizes) + 1 + i for i in range(len(summed))]
        sizes |= {label: int(rng.integers(5, 10)) for label in made}
        rows.append(summed + made + alive[: rng.integers(4) // 3])  # at times with a batch label
        alive += made
    rows = [rng.permutation(row).tolist() for row in rows]
    opened = dict(zip(alive, (-1 - rng.permutation(len(alive))).tolist(), strict=True))
    tensors = [random_array(rng, [sizes[x] for x in row], rng.choice(dtypes)) for row in rows]
    labels = [[opened.get(x, x) for x in row] for row in rows]
    return Case(tensors, labels, [bool(flag) for flag in rng.integers(2, size=len(rows))])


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
    assert {1, 2} <= {len(fusion.cuts) for fusion, *_ in kernel_calls}


def test_more_small_products_than_one_call_takes(backend, kernel_calls):
    matrices = list(np.random.default_rng(0).normal(size=(70, 5, 5)) / 2)
    labels = [[i or -1, i + 1 if i < 69 else -2] for i in range(70)]
    assert_close(tnad.ncon(matrices, labels), reduce(np.matmul, matrices))
    assert max(fusion.operands for fusion, *_ in kernel_calls) == MOST_OPERANDS


def test_the_same_bits_every_time_and_from_many_callers(backend, kernel_calls):
    rng = np.random.default_rng(0)
    cases = [product(rng, PRODUCTS[name]) for name in ("long sum", "several pieces")]
    cases.append(chain(rng, TYPES[0]))

    def run(case):
        with tnad.config(backend=backend):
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


def in_fresh_process(script, before="", **variables):
    preamble = """
import numpy as np, tnad
a, b = np.random.default_rng(0).normal(size=(2, 40, 3000))
def is_right(): return np.allclose(tnad.ncon([a, b], [[-1, 1], [-2, 1]]), a @ b.T)
"""
    command = [sys.executable, "-c", before + preamble + script]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=120)


def test_a_forked_process_has_threads_of_its_own():
    script = """
import multiprocessing
print(is_right())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(is_right), is_right())
"""
    assert in_fresh_process(script, OPENBLAS_NUM_THREADS="2").split() == ["True"] * 3


@pytest.mark.parametrize(
    ("setup", "variables"),
    [
        ("", {"TNAD_KERNEL": "0"}),
        ("import sys; sys.modules['tnad._kernel._compiled'] = None", {}),
    ],
)
def test_without_the_kernel(setup, variables):
    script = "from tnad._backends.numpy.backend import BACKEND\n"
    script += "print(is_right(), BACKEND.device().kernel_below)"
    assert in_fresh_process(script, before=setup, **variables).split() == ["True", "0"]


def test_arrays_spread_over_several_devices_stay_so():
    script = """
import jax
mesh = jax.sharding.Mesh(jax.devices(), "i")
x = jax.device_put(a.astype("float32"), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("i")))
found = tnad.ncon([x, b.astype("float32")], [[-1, 1], [-2, 1]])
print(np.allclose(found, a @ b.T, atol=1e-3), found.addressable_shards[0].data.shape[0])
"""
    assert in_fresh_process(script, JAX_NUM_CPU_DEVICES="2").split() == ["True", "20"]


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
