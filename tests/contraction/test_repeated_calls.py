"""A call finds the program of an earlier one only if it asks for the same thing."""

import runpy
import sys
from decimal import Decimal

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st

import tnad
from tnad._run import calls, keys

A, B = np.random.default_rng(0).normal(size=(2, 3, 3))


@pytest.fixture(params=["compiled", "python"], autouse=True)
def key_functions(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setitem(sys.modules, "tnad._run._keys", None)
        plain = runpy.run_path(keys.__file__)
        for name in ("packed", "call_key"):
            monkeypatch.setattr(calls, name, plain[name])
    else:
        pytest.importorskip("tnad._run._keys")


def test_a_repeated_call_is_not_prepared_again(backend, monkeypatch):
    a, b = tnad.asarray(A), tnad.asarray(B)
    tnad.ncon([a, b], [[-1, 1], [1, -2]])
    monkeypatch.delattr(calls, "_prepare")
    assert_close(tnad.ncon([b, a], ((-1, 1), (1, -2))), B @ A)


def test_lists_changed_in_place_are_read_again(backend):
    labels, forder, conj = [[-1, 1], [1, -2]], [-1, -2], [False, False]

    def contract():
        return tnad.ncon([1j * A, B], labels, forder=forder, conj=conj)

    assert_close(contract(), 1j * A @ B)
    labels[1].reverse()
    assert_close(contract(), 1j * A @ B.T)
    forder.reverse()
    assert_close(contract(), 1j * B @ A.T)
    conj[0] = True
    assert_close(contract(), -1j * B @ A.T)


@pytest.mark.parametrize("first", [1, 2**30 - 1, 2**30, 2**32 + 1, 2**70, "a", np.int64(1)])
def test_labels_of_any_size_and_kind_stay_apart(backend, first):
    second = 1 if first != 1 else 2
    assert_close(tnad.ncon([A, B], [[first, second], [first, second]]), np.sum(A * B))
    assert_close(tnad.ncon([A, B], [[first, second], [second, first]]), np.sum(A * B.T))


@pytest.mark.parametrize("one", [1 + 0j, np.complex64(1), Decimal(1)])
@pytest.mark.parametrize("label", [1, np.int64(1)])
def test_a_bad_label_that_equals_a_cached_one_is_refused(label, one):
    def calls(first, second):
        yield lambda: tnad.ncon([A, B], [[-1, first], [label, -2]], [second])
        yield lambda: tnad.ncon([A, B], [[first, 2], [2, -2]], forder=[second, -2])
        yield lambda: tnad.environments([A, B], [[first, 2], [2, label]], order=[second, 2])
        yield lambda: tnad.plan([[first, label]], [A], order=[second])

    for good, *bad in zip(calls(label, label), calls(one, label), calls(label, one), strict=True):
        good()
        for call in bad:
            with pytest.raises(tnad.NetworkError, match="must be an integer or a string"):
                call()


def test_a_bad_path_that_equals_a_cached_one_is_refused():
    tnad.einsum("ij,jk", A, B, optimize=[(0, 1)])
    with pytest.raises(tnad.NetworkError, match="integer positions"):
        tnad.einsum("ij,jk", A, B, optimize=[(0, 1.0)])


def test_booleans_in_third_place_are_not_an_order(backend):
    labels = [[-1, 1], [1, -2]]
    assert_close(tnad.ncon([1j * A, B], labels, [True, True]), -1j * A @ B)
    with pytest.raises(tnad.NetworkError, match="order lists label 1 2 times"):
        tnad.ncon([1j * A, B], labels, [1, 1])


def test_networks_that_differ_only_at_the_end_of_long_lists():
    count = 600
    tensors = [np.eye(3)] * (count - 2) + [A, B]
    labels = [[i + 1, (i + 1) % count + 1] for i in range(count)]
    assert_close(tnad.ncon(tensors, labels), np.trace(A @ B))
    labels[-1].reverse()
    assert_close(tnad.ncon(tensors, labels), np.trace(A @ B.T))


def test_keys_hold_no_operand_and_leak_nothing():
    a, labels = A.copy(), [[-1, 1], [1, -2]]
    tnad.ncon([a, a], labels)
    watched = [a, a.dtype, type(a), labels, labels[0], keys.FIELDS[type(a)]]
    watched = [x for x in watched if sys.getrefcount(x) < 2**30]  # immortals' counts drift
    before = [sys.getrefcount(x) for x in watched]
    for _ in range(1000):
        tnad.ncon([a, a], labels)
    assert np.all(np.subtract([sys.getrefcount(x) for x in watched], before) < 100)


leaves = st.sampled_from([None, True, False, 0, 1, -1, *range(2**30 - 1, 2**30 + 5), 2**32])
nests = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=4)


def test_different_lists_are_never_packed_alike():
    seen = {}

    @given(nests)
    def check(nest):
        if spelling := calls.packed(nest):
            assert seen.setdefault(spelling, repr(nest)) == repr(nest)

    check()
