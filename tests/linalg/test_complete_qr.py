from functools import partial

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_maps import random

import tnad
import tnad.numpy as tnp
from tnad.linalg import qr

complete = partial(qr, mode="complete")


def check_factors(a):
    (q, r), reduced = map(tnad.to_numpy, complete(a)), qr(a)[0]
    assert r.shape == a.shape
    assert_close(q.conj().T @ q, np.eye(len(a)))
    assert_close(q @ r, a)
    assert_close(np.triu(r), r)
    assert_close(q[:, : min(a.shape)], reduced)
    return q


@settings(max_examples=20)
@given(shape=st.tuples(st.integers(1, 9), st.integers(1, 9)), is_complex=st.booleans())
def test_the_added_columns_are_numpys(shape, is_complex):
    a = random(shape, is_complex)
    assert_close(check_factors(a)[:, shape[1] :], np.linalg.qr(a, "complete")[0][:, shape[1] :])


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("a", [np.eye(4, 2), np.eye(4, 2)[::-1], np.ones((4, 2)), np.zeros((4, 2))])
def test_special_matrices(backend, a):
    check_factors(a)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    "a",
    [
        random((4, 2), True),
        np.eye(4, 2),
        pytest.param(np.eye(4, 2)[::-1].copy(), marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow_on_torch
def test_every_entry_has_its_derivatives(backend, a):
    tnad.check_grads(tnad.jit(complete), (a,), 2, modes=("fwd", "rev"))


@pytest.mark.slow_on_jax
def test_the_null_spaces_projector_has_its_gradient(backend):
    a, weights = random((5, 2), True), random((5, 5))

    def by_null_space(a):
        null = complete(a)[0][:, 2:]
        return tnp.sum(tnp.real(null @ tnp.conj(null.T)) * tnad.asarray(weights))

    def by_range(a):
        q = qr(a)[0]
        return -tnp.sum(tnp.real(q @ tnp.conj(q.T)) * weights)

    with tnad.config(backend="numpy", device=None):
        expected = tnad.grad(by_range)(a)
    assert_close(tnad.jit(tnad.grad(by_null_space))(a), expected)


def test_a_null_space_that_jumps_has_no_derivative():
    with pytest.raises(tnad.DerivativeError, match="qr has a column"):
        tnad.grad(lambda a: complete(a)[0][0, 3] ** 2)(np.ones((4, 2)))


@pytest.mark.slow_on_jax
def test_a_stack(backend):
    a = random((3, 5, 2))
    q, r = complete(a)
    assert q.shape == (3, 5, 5)
    assert_close(q @ r, a)


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="mode must be 'reduced' or 'complete'"):
        qr(np.eye(2), "raw")
