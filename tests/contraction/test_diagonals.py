import numpy as np
import pytest
from checks import assert_close
from networks import random_array

import tnad

X = random_array(np.random.default_rng(0), (3, 2, 4), "complex128")
pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("name", ["trace", "diagonal"])
@pytest.mark.parametrize("where", [(), (1, 0, 2), (-1, -1, 0), (7, 1, 2)])
def test_like_numpy_with_derivatives(name, where):
    function = getattr(tnad, name)
    assert_close(function(X, *where), getattr(np, name)(X, *where))
    if where != (7, 1, 2):
        tnad.check_grads(lambda x: function(x, *where), (X,), order=2)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("x", [X[0, 0], X[:, 0]])
@pytest.mark.parametrize("k", [0, 2, -1])
def test_diag_both_ways(x, k):
    assert_close(tnad.diag(x, k), np.diag(x, k))
    tnad.check_grads(lambda y: tnad.diag(y, k), (x,), order=2)


def test_a_diagonal_is_in_new_memory():
    x = np.eye(3)
    assert not np.shares_memory(tnad.to_numpy(tnad.diagonal(x)), x)


def test_bad_axes():
    with pytest.raises(ValueError, match="two different axes"):
        tnad.trace(X, 0, 1, -2)
    with pytest.raises(ValueError, match="vector or a matrix"):
        tnad.diag(X)


@pytest.mark.parametrize(
    "function",
    [
        tnad.diag,
        lambda x: tnad.diagonal(x.reshape(2, 2, 1), 0, 0, 1),
        lambda x: tnad.trace(x.reshape(2, 2, 1, 1)),
        lambda x: tnad.ncon([x, x, np.ones((4, 3))], [[-1], [1], [1, -2]]),
    ],
)
def test_broadcast_strided_and_read_only_cotangents(function):
    result, pull_back = tnad.vjp(function, np.arange(4.0))
    (expected,) = pull_back(np.full(result.shape, 2.0))
    strided = np.full((*result.shape, 2), 2.0)[..., 0][::-1]
    for cotangent in (np.broadcast_to(2.0, result.shape), strided):
        assert_close(pull_back(cotangent)[0], expected)
