"""`approximate` against `ncon`, einsum and exact values."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from lattices import grid_edges, ising_log_z, random_network
from networks import random_case, seeds

import tnad

pytestmark = pytest.mark.usefixtures("always_cut")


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


def random_edges():
    """No lattice: its loops are of all lengths."""
    rng = np.random.default_rng(0)
    ends = rng.permutation(np.arange(40).repeat(3)).reshape(-1, 2)
    return [(a, b) for a, b in ends.tolist() if a != b]


GRAPHS = {
    "torus": grid_edges(6, 6, periodic=True),
    "cube": grid_edges(3, 3, 4),
    "random": random_edges(),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_any_graph_nears_ncon_and_reaches_it(graph):
    tensors, labels = random_network(GRAPHS[graph], 3 if graph == "random" else 2, low=0)
    exact = tnad.ncon(tensors, labels)
    rough, info = tnad.approximate(tensors, labels, 2, return_info=True)
    assert info.discarded_weight > 0
    assert 1e-12 < abs(rough / exact - 1) < 0.02
    whole, info = tnad.approximate(tensors, labels, 10**6, return_info=True)
    assert info.discarded_weight == 0
    assert whole == pytest.approx(exact, rel=1e-12)


@pytest.mark.slow_on_jax
def test_open_legs_conj_and_forder(backend):
    tensors, labels = random_network(grid_edges(9, 9), 2, complex, low=0.3)
    for leg, site in enumerate((0, 40, 50), 1):
        tensors[site] = np.stack([tensors[site] ** k for k in range(leg + 1)], -1)
        labels[site].append(-leg)
    how = {"conj": [site % 3 == 0 for site in range(81)], "forder": [-2, -3, -1]}
    found, info = tnad.approximate(tensors, labels, 4, return_info=True, **how)
    assert info.discarded_weight > 0
    assert_close(found, tnad.ncon(tensors, labels, backend="numpy", **how), 1e-3)


@pytest.mark.slow_on_jax
def test_the_critical_ising_model_with_spins_as_labels(backend):
    edges = grid_edges(14, 14)
    couplings = np.full(len(edges), 0.44068679350977)
    found = ising_log_z(tnad.asarray(couplings), edges, tnad.approximate, max_bond=12)
    with tnad.config(backend="numpy", device=None):
        assert_close(found, ising_log_z(couplings, edges), 1e-11)


def test_a_cutoff_keeps_bonds_small():
    tensors, labels = random_network(grid_edges(8, 8), 3, low=0)
    exact, bonds = tnad.ncon(tensors, labels), []
    for cutoff in (1e-2, 1e-4):
        found, info = tnad.approximate(tensors, labels, 1000, cutoff, return_info=True)
        assert abs(found / exact - 1) < 10 * cutoff
        bonds.append(info.bond)
    assert 1 <= bonds[0] < bonds[1] < 27


@pytest.mark.parametrize(("dtype", "power"), [("float64", 200), ("float32", -30)])
def test_a_value_out_of_range_has_an_exponent(backend, dtype, power):
    tensors, labels = random_network(grid_edges(7, 7), 2, dtype, low=0)
    expected = np.log10(tnad.ncon(tensors, labels, backend="numpy")) + 49 * power
    huge = [x * 10.0**power for x in tensors]
    mantissa, exponent = tnad.approximate(huge, labels, 4, strip_exponent=True)
    assert tnad.to_numpy(mantissa).dtype == dtype
    assert 1 <= mantissa < 10
    assert np.log10(float(mantissa)) + float(exponent) == pytest.approx(expected, abs=1e-4)


def test_a_zero_tensor_gives_zero(backend):
    tensors, labels = random_network(grid_edges(7, 7), 2)
    tensors[10] = 0 * tensors[10]
    assert tnad.approximate(tensors, labels, 2) == 0


@pytest.mark.parametrize("optimize", ["greedy", 0.05, "path"])
def test_other_orders(optimize):
    tensors, labels = random_network(grid_edges(7, 7), 2, low=0)
    if optimize == "path":
        optimize = [(0, 1), *[(0, n) for n in range(47, 0, -1)]]
    found = tnad.approximate(tensors, labels, 4, optimize=optimize)
    assert found == pytest.approx(tnad.ncon(tensors, labels), rel=1e-4)


def test_the_order_is_planned_once_for_a_shape(monkeypatch):
    tensors, labels = random_network(grid_edges(5, 6), 2)
    first = tnad.approximate(tensors, labels, 2)
    monkeypatch.delattr("tnad._approximate.approximate.best_order")
    assert tnad.approximate([2 * x for x in tensors], labels, 2) == pytest.approx(2**30 * first)


def test_progress_is_shown(monkeypatch):
    seen = []
    monkeypatch.setattr("tqdm.std.tqdm.update", lambda bar, n=1: seen.append(bar.desc))
    tnad.approximate(*random_network(grid_edges(4, 4), 2), 2, progress=True)
    assert set(seen) == {"approximate"}
