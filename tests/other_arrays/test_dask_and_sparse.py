import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sparse
from checks import assert_close

import tnad

KINDS = {
    "dask": (da.Array, lambda x: da.from_array(x, chunks=2)),
    "sparse": (sparse.SparseArray, sparse.COO.from_numpy),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def arrays(subscripts):
    rng = np.random.default_rng(0)
    shapes = [(3,) * len(term) for term in subscripts.partition("->")[0].split(",")]
    return [np.asarray(rng.normal(size=shape) * (rng.random(shape) < 0.6)) for shape in shapes]


@pytest.mark.parametrize(
    "subscripts",
    [
        "ij,jkl,lm->mki",
        "ijk,kji->",
        "ij,ji,k->k",
        "i,j->ji",
        "iij,jk->k",
        "ii->i",
        "ij,jk->i",
        "bij,bjk->bik",
        "ia,ja,ka->ijk",
    ],
)
def test_the_result_keeps_its_kind(kind, subscripts):
    array_type, convert = kind
    dense = arrays(subscripts)
    for operands in ([*map(convert, dense)], [convert(dense[0]), *map(list, dense[1:])]):
        result = tnad.einsum(subscripts, *operands)
        assert isinstance(result, array_type)
        assert_close(result, np.einsum(subscripts, *dense))


def test_sums_scalars_and_conjugates(kind):
    array_type, convert = kind
    a, b = arrays("ij,jk")
    z = a + 1j * b
    text = "c[i,k] := 2 * conj(z[j,i]) * b[j,k] / 4 - b[i,k] * z[j,j]"
    result = tnad.tensor(text, z=convert(z), b=b)
    assert isinstance(result, array_type)
    assert_close(result, z.conj().T @ b / 2 - b * np.trace(z))


def test_dask_stays_lazy():
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    huge = da.ones((10**6, 10**6), chunks=10**5 * 5)
    with dask.config.set(scheduler=refuse):
        assert tnad.ncon([huge] * 3, [[-1, 1], [1, 2], [2, -2]]).shape == huge.shape
        with pytest.raises(TypeError, match="does not take dask"):
            tnad.linalg.svd(huge)


def test_sparse_stays_sparse():
    size = 5000
    shift = sparse.COO([[0, 1, 2], [1, 2, 3]], [2, 3, 5], shape=(size, size))
    tnad.einsum("ij,jk", shift[:4, :4], shift[:4, :4])  # imports and compiles
    tracemalloc.start()
    cube = tnad.ncon([shift] * 3, [[-1, 1], [1, 2], [2, -2]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size**2
    assert (cube.nnz, cube[0, 3]) == (1, 30)


def test_what_cannot_be_done_names_the_library(kind):
    import torch

    x = kind[1](np.eye(3))
    name = type(x).__module__.partition(".")[0]
    for call in (
        lambda: tnad.einsum("ij->iij", x),
        lambda: tnad.einsum("ij,jk", x, x, strip_exponent=True),
        lambda: tnad.einsum("ij,jk", x, torch.eye(3)),
        lambda: tnad.einsum("ij,jk", x, x, backend="jax"),
        lambda: tnad.einsum("ij,jk,kl", x, da.eye(3), sparse.eye(3)),
        lambda: tnad.grad(lambda y: tnad.einsum("ij,ij", x, y))(np.eye(3)),
        lambda: tnad.trace(x),
    ):
        with pytest.raises((TypeError, tnad.NetworkError), match=name):
            call()


def test_sizes_are_checked(kind):
    with pytest.raises(tnad.NetworkError, match=r"size 3.*size 2"):
        tnad.ncon([kind[1](np.eye(3)), np.eye(2)], [[-1, 1], [1, -2]])


def test_unknown_sizes_are_refused():
    x = da.arange(4)
    with pytest.raises(tnad.NetworkError, match="every size must be known"):
        tnad.einsum("i,i", x[x > 1], x[x > 1])


def test_scipys_sparse_arrays_are_refused_by_name():
    x = scipy.sparse.eye_array(3, format="csr")
    with pytest.raises(TypeError, match="scipy arrays do not have"):
        tnad.einsum("ij,jk", x, x)
    assert_close(x, np.eye(3))
