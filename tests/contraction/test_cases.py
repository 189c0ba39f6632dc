"""Contractions with known answers."""

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp

S = np.array([[1, 2], [3, 4]])
M = np.array([[1, 1], [0, 1]])
pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("close", [tnad.trace, lambda c: tnp.sum(tnad.diag(c))])
def test_gradient_through_a_contraction_and_a_trace(close):
    def overlap(x):
        a, b = x[:18].reshape(3, 3, 2), x[18:].reshape(3, 3, 2)
        return close(tnad.ncon([a, b], [[-1, 1, 2], [-2, 1, 2]]))

    x = np.arange(36.0)
    assert_close(tnad.grad(overlap)(x), np.concatenate([x[18:], x[:18]]))


@pytest.mark.parametrize("labels", [[-2, -1], [-1, -2]])
def test_one_tensor_comes_back_in_new_memory(labels):
    source = S.copy()
    result = tnad.ncon([source], [labels])
    source[:] = 0
    assert_close(result, S.T if labels[0] == -2 else S)


def test_partial_trace():
    assert_close(
        tnad.ncon([np.arange(16).reshape(2, 2, 2, 2)], [[-1, -2, 1, 1]]), [[3, 11], [19, 27]]
    )


def test_chain_with_more_labels_than_letters():
    labels = [[-1, 1], *([i, i + 1] for i in range(1, 59)), [59, -2]]
    assert_close(tnad.ncon([M] * 60, labels), [[1, 60], [0, 1]])


def test_disconnected_parts_and_scalars():
    product = tnad.ncon([S, M, M, M], [[-1, 1], [1, -2], [-3, 2], [2, -4]])
    assert_close(product, np.multiply.outer(S @ M, M @ M))
    assert_close(tnad.ncon([2, np.array(3.0), 0.5j], [[], [], []]), 3j)


def test_a_closed_network_has_the_type_of_the_backends_sum():
    a = tnad.asarray(S, "float64")
    for tensors, labels in [([a, a], [[1, 2], [2, 1]]), ([a], [[1, 1]]), ([2.0], [[]])]:
        assert type(tnad.ncon(tensors, labels)) is type(a.sum())


def test_axes_of_size_zero_and_one():
    assert_close(
        tnad.ncon([np.ones((2, 0)), np.ones((0, 3))], [[-1, 1], [1, -2]]), np.zeros((2, 3))
    )
    assert tnad.ncon([np.ones((0, 2)), S], [[-1, 1], [1, -2]]).shape == (0, 2)
    assert_close(tnad.ncon([S[:, None], M[None]], [[-1, 2, 1], [2, 1, -2]]), S @ M)


def test_intermediates_may_have_more_axes_than_numpy_allows():
    half = np.ones((2,) + (1,) * 40)
    left, right = list(range(3, 43)), list(range(43, 83))
    labels = [[1, *left], [1, *right], [2, *left], [2, *right]]
    assert_close(tnad.ncon([half] * 4, labels, order=range(1, 83)), 4)


def test_integers_stay_exact():
    big = np.array([2**31 + 1, 1])
    result = tnad.to_numpy(tnad.ncon([big, big], [[1], [1]]))
    assert result.dtype == np.int64
    assert int(result) == (2**31 + 1) ** 2 + 1


@pytest.mark.parametrize(
    "pair",
    [
        ("float32", "float32"),
        ("float32", "float64"),
        ("float32", "complex64"),
        ("float64", "complex64"),
        ("int32", "int32"),
        ("int64", "float32"),
        ("int16", "float16"),
        ("uint8", "int8"),
        ("uint32", "int32"),
        ("bool", "float32"),
        ("float16", "float16"),
    ],
)
def test_types_promote_as_in_numpy(pair):
    a, b = (tnad.asarray(np.array(x, dtype)) for x, dtype in zip((M, S), pair, strict=True))
    result = tnad.ncon([a, b], [[-1, 1], [1, -2]])
    assert tnad.to_numpy(result).dtype == np.result_type(*pair)
    assert_close(result, M @ S)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", "float32"])
@pytest.mark.parametrize("factor", [0.1, 2j, np.float64(0.1), np.float32(0.5), 3, True])
def test_a_scalar_promotes_as_in_numpy(dtype, factor):
    x = S.astype(dtype)
    result = tnad.to_numpy(tnad.ncon([tnad.asarray(x), factor], [[-1, -2], []]))
    np.testing.assert_array_equal(result, x * factor, strict=True)


@pytest.mark.not_on_toy
def test_arrays_in_a_list_promote_as_in_numpy():
    rows = [np.array([2**24 + 1]), np.ones(1, "float32")]
    result = tnad.ncon([[tnad.asarray(row) for row in rows]], [[-1, -2]])
    np.testing.assert_array_equal(tnad.to_numpy(result), np.array(rows), strict=True)


def test_python_numbers_do_not_widen_the_type():
    a = tnad.asarray(S, "float32")
    assert tnad.ncon([a, 0.5], [[-1, -2], []]).dtype == a.dtype
    assert tnad.ncon([a, 2j], [[-1, -2], []]).dtype == (a * 2j).dtype


@pytest.mark.parametrize(
    "labels",
    [
        np.array([[-1, 1], [1, -2]]),
        ((-1, 1), (1, -2)),
        [np.array([-1, 1]), np.array([1, -2], np.int8)],
        [[np.int64(-1), np.int32(1)], [1, -2.0]],
    ],
)
def test_labels_in_other_containers(labels):
    assert_close(tnad.ncon((S, M), labels), S @ M)


def test_forder_and_conj():
    z = S + 1j * M
    result = tnad.ncon([z, z], [[-1, 1], [1, -2]], forder=[-2, -1], conj=[True, False])
    assert_close(result, (z.conj() @ z).T)


def test_hyper_indices():
    v = np.array([2.0, 3.0])
    assert_close(tnad.ncon([v, v, v], [[1], [1], [1]], hyper=True), 35)
    assert_close(tnad.ncon([S, M], [[-1, 1], [-1, 1]], hyper=True), (S * M).sum(1))
    assert_close(tnad.ncon([S], [[-1, -1]], hyper=True), [1, 4])


def test_gradient_of_a_squared_modulus():
    def loss(z):
        return tnp.real(tnad.ncon([z, z], [[], []], conj=[True, False]))

    assert_close(tnad.grad(loss)(1 + 2j), 2 + 4j)
