"""`approximate` against `ncon`, einsum and exact values."""

import pytest
from checks import assert_close
from hypothesis import given
from lattices import grid_edges, random_network
from networks import random_case, seeds

import tnad


@pytest.mark.slow_on_jax
@given(seeds)
def test_any_small_network_equals_einsum(backend, seed):
    case = random_case(seed, dtypes=("float64", "complex128", "int64"))
    found = tnad.approximate(case.tensors, case.labels, 1000, conj=case.conj, hyper=True)
    assert_close(found, case.expected())


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_error_falls_as_the_bond_grows(backend, dtype):
    tensors, labels = random_network(grid_edges(8, 8), 3, dtype)
    exact = tnad.ncon(tensors, labels, backend="numpy")
    errors = []
    for max_bond in (1, 3, 9):
        found, info = tnad.approximate(tensors, labels, max_bond, return_info=True)
        assert info.bond == max_bond
        assert info.discarded_weight > 0
        errors.append(abs(complex(found) / exact - 1))
    assert errors[0] > 5 * errors[1] > 25 * errors[2]
