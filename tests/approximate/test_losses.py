"""`approximate` loses nothing where that is as cheap, and does not hide what it loses."""

from functools import reduce
from itertools import repeat

import numpy as np
import pytest
from checks import assert_close
from lattices import grid_edges, ising_log_z, random_network

import tnad
from tnad._approximate.orders import _exact_order
from tnad._approximate.sketch import Sketch
from tnad._network.network import Network


def glass(side, beta, seed=0):
    """±J."""
    edges = grid_edges(side, side)
    return beta * np.random.default_rng(seed).choice([-1.0, 1.0], len(edges)), edges


def spins(couplings, edges, fields=()):
    tensors = [np.exp([[j, -j], [-j, j]]) for j in couplings] + [np.exp([h, -h]) for h in fields]
    return tensors, [[a + 1, b + 1] for a, b in edges] + [[i + 1] for i in range(len(fields))]


def log_z_by_rows(couplings, edges, side):
    """With a logarithm for each state of the last `side` spins, so that nothing underflows."""
    j, state = dict(zip(edges, couplings, strict=True)), np.zeros((2,) * side)
    signs = np.array([[1, -1], [-1, 1]])
    for site in range(side * side):  # the oldest spin has the first axis
        if site >= side:
            state = np.logaddexp(
                *state[..., None] + j[site - side, site] * signs.reshape(2, *[1] * (side - 1), 2)
            )
        else:
            state = np.moveaxis(state, 0, -1)
        if site % side:
            state = state + j[site - 1, site] * signs
    return np.logaddexp.reduce(state.ravel())


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_a_cold_glass_is_exact_where_that_costs_no_more(backend):
    couplings, edges = glass(14, 10)
    found = ising_log_z(tnad.asarray(couplings), edges, tnad.approximate, max_bond=16)
    assert_close(found, log_z_by_rows(couplings, edges, 14))


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("side", "beta", "max_bond"),
    [
        (18, 10, 16),
        (18, 300, 16),
        *[pytest.param(*x, marks=pytest.mark.slow) for x in ((18, 10, 4), (26, 10, 16))],
    ],
)
def test_a_larger_one_raises(backend, side, beta, max_bond):
    network = spins(*glass(side, beta))
    with pytest.raises(RuntimeError, match="dropped as tiny or as rounding matter later"):
        tnad.approximate(*network, max_bond, hyper=True, strip_exponent=True)


def test_a_warmer_one_passes_the_check(always_cut):
    couplings, edges = glass(14, 4)
    found = ising_log_z(couplings, edges, tnad.approximate, max_bond=16)
    assert found == pytest.approx(log_z_by_rows(couplings, edges, 14), abs=1e-4)


def test_a_poor_value_has_a_weight_to_match(always_cut):
    couplings, edges = glass(14, 3, seed=1)
    how = {"hyper": True, "strip_exponent": True, "return_info": True}
    (mantissa, exponent), info = tnad.approximate(*spins(couplings, edges), 4, **how)
    error = np.log(mantissa) + exponent * np.log(10) - log_z_by_rows(couplings, edges, 14)
    assert 0.01 < abs(error) < 3 * info.discarded_weight**0.5


@pytest.mark.parametrize("axis", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_magnet_whose_field_changes_sign(axis):
    """A sweep from one side loses the state that the other side favours, with no frustration."""
    edges = grid_edges(18, 18)
    fields = np.where(np.indices((18, 18))[axis] < 6, 0.3, -0.2).ravel()
    network = spins([4.0] * len(edges), edges, fields)
    with pytest.raises(RuntimeError, match="matter later"):
        tnad.approximate(*network, 16, hyper=True, strip_exponent=True)


def fields_of(kind):
    """On 16 × 16 spins. Those of the band and the core add up to zero: two states weigh alike."""
    i, j = np.indices((16, 16)) - 7.5
    choices = {
        "band": (abs(i) > 4, 1, -1),
        "core": (np.maximum(abs(i), abs(j)) < 4, 3, -1),
        "corner": (np.maximum(i, j) < -2, 1, -0.2),
    }
    return np.where(*choices[kind]).ravel()


def sites_by_parity(coupling, fields):
    """A tensor for each of 16 × 16 spins. Its legs are even or odd, and a field gives it signs."""
    edges, tensors = grid_edges(16, 16), []
    root = np.sqrt([np.cosh(coupling), np.sinh(coupling)]) * [[1, 1], [1, -1]]
    labels = [[1 + i for i, edge in enumerate(edges) if site in edge] for site in range(256)]
    for h, row in zip(fields, labels, strict=True):
        up, down = (reduce(np.multiply.outer, [x] * len(row)) for x in root)
        tensors.append(np.exp(h) * up + np.exp(-h) * down)
    return tensors, labels


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("kind", ["band", "core", "corner"])
@pytest.mark.parametrize("coupling", [10.0, -10.0])
def test_a_state_that_both_orders_lose_raises(backend, kind, coupling):
    edges, staggered = grid_edges(16, 16), np.sign(coupling) ** np.indices((16, 16)).sum(0)
    network = spins([coupling] * len(edges), edges, fields_of(kind) * staggered.ravel())
    with pytest.raises(RuntimeError, match="a sum of a few of its terms shows"):
        tnad.approximate(*network, 4, hyper=True, strip_exponent=True)


@pytest.mark.parametrize(
    ("kind", "strength", "witness"),
    [("core", 0.6, "its terms"), ("corner", 1, "its terms"), ("core", 1, "second order")],
)
def test_it_raises_too_if_bonds_are_even_and_odd(kind, strength, witness):
    with pytest.raises(RuntimeError, match=f"{witness} shows"):
        tnad.approximate(*sites_by_parity(6.0, strength * fields_of(kind)), 4, strip_exponent=True)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_magnet_in_a_uniform_field_has_no_rival(dtype):
    edges = grid_edges(16, 16)
    tensors, labels = spins([10.0] * len(edges), edges, [0.5] * 256)
    tensors = [x.astype(dtype) for x in tensors]
    mantissa, exponent = tnad.approximate(tensors, labels, 4, hyper=True, strip_exponent=True)
    log_z = np.log(float(mantissa.real)) + float(exponent) * np.log(10)
    assert log_z == pytest.approx(10 * len(edges) + 0.5 * 256, abs=1e-3)


def test_a_sum_that_vanishes_by_symmetry_is_no_error(always_cut):
    edges = grid_edges(12, 12)
    tensors, labels = spins([0.2] * len(edges), edges)
    z = tnad.approximate(tensors, labels, 8, hyper=True)
    moment, _ = tnad.approximate(
        [*tensors, [1.0, -1.0]], [*labels, [30]], 8, hyper=True, return_info=True
    )
    assert abs(moment / z) < 1e-10


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("case", ["ring", "glass"])
def test_an_exact_order_loses_nothing_to_underflow(backend, case):
    if case == "ring":
        tensors = [np.diag(np.float32(x)) for x in ([2, 1], [1, 2]) for _ in range(200)]
        labels, expected = [[1 + i, 1 + (i + 1) % 400] for i in range(400)], 201 * np.log(2)
    else:
        edges = grid_edges(6, 6)
        couplings = 250 * np.random.default_rng(0).uniform(-2, 2, len(edges))
        (tensors, labels), expected = spins(couplings, edges), log_z_by_rows(couplings, edges, 6)
    found = tnad.approximate(tensors, labels, 64, hyper=True, strip_exponent=True)
    mantissa, exponent = map(float, found)
    assert np.log(mantissa) + exponent * np.log(10) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("dtype", "factor", "error"),
    [
        ("float64", 1e-10, FloatingPointError),
        ("float64", 1e10, OverflowError),
        ("complex64", 0.05, FloatingPointError),
        ("float32", 10, OverflowError),
    ],
)
def test_a_value_out_of_range_names_the_option(backend, dtype, factor, error):
    tensors, labels = random_network(grid_edges(7, 7), 3, dtype, low=0)
    with pytest.raises(error, match=f"range of {dtype}; pass strip_exponent=True.*semiring=.log"):
        tnad.approximate([factor * x for x in tensors], labels, 2)


def test_separate_pairs_are_ordered_in_proportional_steps():
    class Counted(int):
        def __rmul__(self, other):
            steps.append(other)
            return other * int(self)

    steps, count = [], 4000
    inputs = tuple((i // 2,) for i in range(2 * count))
    sketch = Sketch(Network(inputs, (), (2,) * count, (False,) * len(inputs)), 4, False)
    sketch.sizes = dict(zip(sketch.sizes, repeat(Counted(2))))
    assert len(_exact_order(sketch, 2)) == 2 * count
    assert 0 < len(steps) < 10 * count
    labels = [[1 + label] for (label,) in inputs]
    mantissa, exponent = tnad.approximate(
        [np.ones(2)] * len(inputs), labels, 4, strip_exponent=True
    )
    assert np.log10(mantissa) + exponent == pytest.approx(count * np.log10(2))


def random_graph(sites):
    """A ring, and a random matching of its sites."""
    pairs = np.random.default_rng(0).permutation(sites).reshape(-1, 2).tolist()
    return [(i, (i + 1) % sites) for i in range(sites)] + pairs


@pytest.mark.slow_on_jax
def test_an_irregular_network_that_ncon_can_do_is_not_cut(backend, monkeypatch):
    monkeypatch.setattr("tnad._approximate.sketch._TRIED_MOVES", 0)
    monkeypatch.setattr("tnad._approximate.sketch._TRIED_EACH", 1)
    edges = random_graph(70)
    couplings = np.random.default_rng(0).normal(size=len(edges))
    found = tnad.value_and_grad(ising_log_z)(couplings, edges, tnad.approximate, max_bond=2)
    for x, expected in zip(found, tnad.value_and_grad(ising_log_z)(couplings, edges), strict=True):
        assert_close(x, expected)


def test_a_large_random_graph_is_refused_after_few_trials(monkeypatch):
    copies, copy = [], Sketch.copy
    monkeypatch.setattr(Sketch, "copy", lambda self: copies.append(1) or copy(self))
    with pytest.raises(tnad.NetworkError, match=r"beyond any machine.*beliefs"):
        tnad.approximate(*random_network(random_graph(600), 2), max_bond=64)
    assert len(copies) < 300
