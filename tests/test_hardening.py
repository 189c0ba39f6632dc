"""Threads, caches, workspaces and unusual arrays."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp
from tnad._backends import workspace
from tnad._run import calls

CHAIN = [[-1, 1], [1, 2], [2, -2]]


@pytest.fixture
def x(is_large):
    return np.random.default_rng(0).normal(size=(140 if is_large else 3,) * 2)


def cube(x):
    return tnad.ncon([x, x, x], CHAIN)


@pytest.mark.slow_on_jax
def test_many_threads(backend, in_workspace):
    def work(seed):
        x = np.random.default_rng(seed).normal(size=(130 + seed % 2,) * 2)
        with tnad.config(backend=backend):
            assert_close(cube(x), x @ x @ x)
            assert_close(tnad.grad(lambda y: tnad.trace(cube(y)))(x), 3 * (x @ x).T)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(64)))) == 64


def test_results_and_saved_intermediates_outlive_later_calls(backend, x):
    result, pull_back = tnad.vjp(cube, x)
    plain = cube(x)
    tnad.vjp(cube, 2 * x)
    cube(3 * x)
    first = pull_back(np.eye(len(x)))[0]
    pull_back(x)
    assert_close(result, x @ x @ x)
    assert_close(plain, x @ x @ x)
    assert_close(first, 3 * (x @ x).T)


def test_workspaces_are_reused_bounded_and_released(monkeypatch):
    x = np.ones((200, 200))
    tnad.release_workspaces()
    cube(x)
    assert workspace.kept_bytes() == x.nbytes
    tracemalloc.start()
    cube(x)
    assert tracemalloc.get_traced_memory()[1] < 1.2 * x.nbytes
    tracemalloc.stop()
    tnad.release_workspaces()
    assert workspace.kept_bytes() == 0
    monkeypatch.setattr(workspace, "MOST_BYTES", x.nbytes - 1)
    assert_close(cube(x), x * 200**2)
    assert workspace.kept_bytes() == 0


@pytest.mark.parametrize(
    ("side", "factors", "is_kept"), [(300, 3, False), (300, 4, True), (600, 3, True)]
)
def test_torch_keeps_no_workspace_for_one_small_temporary(side, factors, is_kept):
    matrices = list(np.random.default_rng(0).normal(size=(factors, side, side)))
    bonds = [-1, *range(1, factors), -2]
    tnad.release_workspaces()
    with tnad.config(backend="torch"):
        product, _ = tnad.vjp(lambda xs: tnad.ncon(xs, list(pairwise(bonds))), matrices)
    assert_close(product, np.linalg.multi_dot(matrices))
    assert (workspace.kept_bytes() > 0) == is_kept


@pytest.mark.slow
def test_caches_stay_bounded_over_many_networks():
    def contract(labels):
        for label in labels:
            tnad.ncon([vector], [[-label]])

    vector = np.ones(2)
    contract(range(1, 10_000))
    gc.collect()
    objects = len(gc.get_objects())
    contract(range(10_000, 100_001))
    gc.collect()
    assert len(calls._runners) < 5000
    assert len(gc.get_objects()) < objects + 2000


@pytest.mark.slow
def test_no_array_is_kept_alive(backend, x):
    array = tnad.asarray(x.copy())
    result, gradient = cube(array), tnad.grad(lambda y: tnp.sum(cube(y)))(array)
    watched = [weakref.ref(item) for item in (array, result, gradient)]
    del array, result, gradient
    gc.collect()
    assert [reference() for reference in watched] == [None] * 3


def read_only(x, _):
    x = x.copy()
    x.flags.writeable = False
    return x


def memory_mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    "stored",
    [
        read_only,
        memory_mapped,
        lambda x, _: np.asfortranarray(x),
        lambda x, _: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x, _: x.astype(">f8"),
        lambda x, _: np.rec.fromarrays([x.astype("i1"), x])["f1"],
    ],
    ids=["read-only", "mapped", "fortran", "reversed", "big-endian", "unaligned"],
)
@pytest.mark.filterwarnings("error")
def test_arrays_stored_in_unusual_ways(backend, x, stored, tmp_path):
    y = stored(x, tmp_path)
    assert_close(cube(y), x @ x @ x)
    assert_close(tnad.grad(lambda z: tnad.trace(tnad.ncon([z, y, z], CHAIN)))(y), 2 * (x @ x).T)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["complex128", "complex64", "float64"])
@pytest.mark.parametrize("offset", [1, 8])
def test_contiguous_arrays_that_are_not_aligned(backend, x, dtype, offset):
    memory = np.zeros(16 * x.size + 128, np.uint8)
    y = np.ndarray(x.shape, dtype, memory, -memory.ctypes.data % 64 + offset)
    y[...] = x
    assert_close(cube(y), x @ x @ x, 1e-5)
    assert_close(tnad.ncon([y], [[-2, -1]], memory_limit=3 * y.nbytes + 999), x.T, 1e-5)
    assert_close(
        tnad.vjp(lambda z: tnad.ncon([z, y], [[-1, 1], [1, -2]]), y)[1](y)[0], x @ x.T, 1e-5
    )


def test_a_complex_field_of_a_packed_record(backend):
    record = np.zeros((), [("tag", "i8"), ("z", "c16", (8, 8))])
    record["z"] = z = np.arange(64).reshape(8, 8) * (1 + 2j)
    assert_close(cube(record["z"]), z @ z @ z)


def test_booleans_give_reachability(backend, x):
    edges = x > 1.2
    result = tnad.to_numpy(cube(edges))
    assert result.dtype == bool
    assert np.array_equal(result, edges @ edges @ edges)
    assert bool(tnad.ncon([edges], [[1, 1]])) == edges.diagonal().any()


def test_half_precision(backend, x):
    half = (x / len(x) ** 0.5).astype("float16")
    result, exact = tnad.to_numpy(cube(half)), half.astype(float)
    assert result.dtype == np.float16
    assert_close(result, exact @ exact @ exact, 5e-3)


@pytest.mark.parametrize("options", [{}, {"memory_limit": 30_000}, {"strip_exponent": True}])
@pytest.mark.parametrize("subscripts", ["ij->j", "ij,j->j", "ij,ij->j"])
def test_long_sums_in_half_precision(backend, subscripts, options):
    ones = np.ones((10_000, 2), "float16")
    operands = [ones if len(x) == 2 else ones[0] for x in subscripts[:-3].split(",")]
    found = tnad.einsum(subscripts, *operands, **options)
    found = found[0] * 10 ** found[1] if "strip_exponent" in options else found
    assert_close(found, [10_000] * 2, 2e-3)


@pytest.mark.not_on_toy
@pytest.mark.slow_on_jax
def test_long_reductions_in_half_precision(backend):
    x = tnad.asarray(np.tile([[0.5, 8], [1.5, 10]], (5000, 1)), "float16")
    assert tnp.sum(x[:, :1], 0).dtype == tnp.mean(x).dtype == tnp.cumsum(x[:9]).dtype == x.dtype
    assert tnp.sum(x / 8, 0).tolist() == tnp.cumsum(x / 8, 0)[-1].tolist() == [1250, 11_248]
    assert (tnp.mean(x, 0).tolist(), tnp.var(x, 0).tolist()) == ([1, 9], [0.25, 1])
    ones = tnp.ones_like(x)
    for subscripts in ("ij,j->", "ij,j->ij"):
        slope = tnad.grad(lambda y, s=subscripts: tnp.sum(tnad.einsum(s, ones, y)))(ones[0])
        assert slope.tolist() == [10_000] * 2


def test_a_long_sum_in_single_precision_does_not_drift(backend):
    assert_close(tnad.einsum("ij->j", np.full((10**6, 2), 0.1, "float32")), [1e5] * 2, 1e-4)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_bfloat16(name):
    with tnad.config(backend=name):
        x = tnad.asarray([[1, 2], [0, 1]], "bfloat16")
        result = tnad.ncon([x, x, 0.5], [[-1, 1], [1, -2], []])
    assert result.dtype == x.dtype
    assert tnad.to_numpy(result).astype(float).tolist() == [[0.5, 2], [0, 0.5]]


@pytest.mark.slow_on_jax
@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_and_inf_propagate_as_in_numpy(backend, x):
    y = x.copy()
    y[0, 1], y[1, 0], x[0, 2] = np.nan, np.inf, 0
    found = tnad.to_numpy(tnad.ncon([y, x], [[-1, 1], [1, -2]]))
    np.testing.assert_allclose(found, y @ x, atol=1e-10)
    assert_close(tnad.ncon([y], [[1, 1]]), np.trace(y))
    np.testing.assert_array_equal(tnad.to_numpy(tnad.diag(y[1])), np.diag(y[1]))


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_networks_past_the_limits_are_refused(backend):
    with pytest.raises(tnad.NetworkError, match="at most 1,000,000"):
        tnad.plan([[]] * 1_000_001, [()] * 1_000_001)
    with pytest.raises(tnad.NetworkError, match="65 axes"):
        tnad.ncon([np.ones(1)] * 65, [[-label] for label in range(1, 66)], backend="numpy")
