"""What `approximate` refuses, and the refusals of `ncon` that point to it."""

import numpy as np
import pytest
from lattices import grid_edges, random_network

import tnad

TENSORS, LABELS = random_network(grid_edges(3, 3), 2)


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ({"max_bond": 0}, ValueError, "max_bond must be at least 1, not 0"),
        ({"max_bond": -3}, ValueError, "max_bond must be at least 1"),
        ({"max_bond": 2.5}, TypeError, "max_bond must be an integer"),
        ({"max_bond": None}, TypeError, "max_bond must be an integer"),
        ({"max_bond": True}, TypeError, "max_bond must be an integer"),
        ({"cutoff": -1e-3}, ValueError, "cutoff"),
        ({"cutoff": float("nan")}, ValueError, "cutoff"),
        ({"optimize": "bset"}, ValueError, "bset"),
        ({"labels": LABELS[:-1]}, tnad.NetworkError, "9 tensors"),
        ({"tensors": [], "labels": []}, tnad.NetworkError, "tensor"),
        ({"tensors": [np.ones((2, 3)), *TENSORS[1:]]}, tnad.NetworkError, "label 2"),
        ({"tensors": [np.full((2, 2), np.nan), *TENSORS[1:]]}, ValueError, "NaN or inf"),
        ({"tensors": [np.ones((0, 2))], "labels": [[-1, -2]]}, tnad.NetworkError, "empty"),
    ],
)
def test_bad_input(backend, how, error, message):
    with pytest.raises(error, match=message):
        tnad.approximate(**{"tensors": TENSORS, "labels": LABELS, "max_bond": 2} | how)


@pytest.mark.slow
def test_other_arrays_are_not_made_dense():
    sparse = pytest.importorskip("sparse")
    with pytest.raises(TypeError, match="approximate does not take sparse arrays"):
        tnad.approximate([sparse.COO.from_numpy(x) for x in TENSORS], LABELS, 2)


def test_bonds_too_large_for_the_memory():
    with pytest.raises(tnad.NetworkError, match=r"Lower max_bond.*tnad\.beliefs"):
        tnad.approximate(*random_network(grid_edges(12, 12), 10), 10**9)


def test_ncon_points_here_when_it_refuses():
    tensors, labels = random_network(grid_edges(14, 14), 12, low=0)
    with pytest.raises(tnad.NetworkError, match=r"tnad\.approximate"):
        tnad.ncon(tensors, labels, optimize="greedy")
    mantissa, exponent = tnad.approximate(tensors, labels, 2, strip_exponent=True)
    of_means = sum(np.log10(x.mean()) for x in tensors) + len(grid_edges(14, 14)) * np.log10(12)
    assert np.log10(mantissa) + exponent == pytest.approx(of_means, abs=0.1)
