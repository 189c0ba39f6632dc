"""Calls written for other packages' ncon."""

import numpy as np
import opt_einsum
import pytest
from checks import assert_close

import tnad

A, B, C = np.random.default_rng(0).normal(size=(3, 3, 3))
CHAIN = [[-1, 1], [1, 2], [2, -2]]


def test_pypi_keywords(backend):
    result = tnad.ncon(L=[A, B, C], v=CHAIN, order=[2, 1], forder=[-2, -1], check_indices=False)
    assert_close(result, (A @ B @ C).T)


@pytest.mark.parametrize(("tensors", "labels"), [(A, [1, 1]), ([A], [1, 1]), (A, [[1, 1]])])
def test_one_bare_tensor(backend, tensors, labels):
    assert_close(tnad.ncon(tensors, labels), np.trace(A))


def test_tensornetwork_keywords(backend):
    result = tnad.ncon(
        [A, B, C], network_structure=CHAIN, con_order=[2, 1], out_order=[-2, -1], check_network=True
    )
    assert_close(result, (A @ B @ C).T)


def test_tensors_net_keywords_and_positions(backend):
    tensors, connects = [A, B[0]], [[-1, 1], [1]]
    assert_close(tnad.ncon(tensors=tensors, connects=connects), A @ B[0])
    assert_close(tnad.ncon(tensors, connects, cont_order=[1], check_network=False), A @ B[0])
    for check_network in (False, True):
        assert_close(tnad.ncon(tensors, connects, None, check_network), A @ B[0])


@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "ij,kl,ii->jlk", "ij,ij,ij->", "ij,kl,lk"])
def test_tnad_as_a_backend_of_opt_einsum(backend, subscripts):
    result = opt_einsum.contract(subscripts, *map(tnad.asarray, (A, B, C)), backend="tnad")
    assert_close(result, np.einsum(subscripts, A, B, C))


def test_pytorch_names_torch():
    import torch

    assert isinstance(tnad.ncon([A], [[-1, -2]], backend="pytorch"), torch.Tensor)


def test_string_labels(backend):
    assert_close(tnad.ncon([A, B], [["-row", "bond"], ["bond", "-column"]]), (A @ B).T)
    assert_close(tnad.ncon([A, B], [["i", "k"], ["k", "j"]], out_order=["i", "j"]), A @ B)
    assert_close(tnad.ncon([A, B], [["-a", "k"], ["k", -1]], con_order=["k"]), (A @ B).T)


def test_booleans_in_third_place_conjugate_but_integers_order(backend):
    z, labels = A + 1j * B, [[-1, 1], [1, 0], [0, -2]]
    for flags in ([True, False, False], np.array([True, False, False])):
        assert_close(tnad.ncon([z, z, z], labels, flags, output=[-2, -1]), (z.conj() @ z @ z).T)
    assert_close(tnad.ncon([z, z], [[0, 1], [1, 0]], [1, 0]), np.trace(z @ z))
    assert_close(tnad.ncon([z, z], [[0, 1], [1, 0]], [True, False]), np.trace(z.conj() @ z))


def test_matlab_zero_marks_an_outer_product(backend):
    tensors, labels = [A[0], np.multiply.outer(A, C[0]), B[0]], [[1], [1, 2, -1], [2]]
    expected = (A[0] @ A @ B[0]) * C[0]
    assert_close(tnad.ncon(tensors, labels, sequence=[0, 1, 2]), expected)
    assert tnad.plan(labels, tensors, order=[0, 1, 2]).path == [(0, 2), (0, 1)]
    assert_close(
        tnad.ncon([A, B, C[0]], [[-1, 1], [1, -2], [-3]], [1, 0]), np.multiply.outer(A @ B, C[0])
    )


def test_gaps_zero_as_a_bond_and_numbers(backend):
    result = tnad.ncon([A, 2, B, C, 0.25], [[-3, 0], [], [0, 17], [17, -40], []])
    assert_close(result, A @ B @ C / 2)


def test_an_argument_under_two_names_is_refused():
    with pytest.raises(TypeError, match="order twice"):
        tnad.ncon([A, B, C], CHAIN, [1, 2], sequence=[2, 1])
