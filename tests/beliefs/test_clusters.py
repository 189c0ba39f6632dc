"""The corrections of `Beliefs.value`."""

import itertools

import numpy as np
import pytest
from belief_cases import SIGNS, filled, ising, log_value, ring_edges, with_open_legs
from hypothesis import given
from hypothesis import strategies as st
from lattices import grid_edges, labels_of

import tnad


def by_all_subsets(tensors, labels, loops):
    """The expansion over every set of bonds. One with a leaf, or in two parts, adds nothing."""
    messages, added = tnad.beliefs(tensors, labels).messages, {}
    bonds = sorted({x for row in labels for x in row})
    for size in range(loops + 1):
        for kept in itertools.combinations(bonds, size):
            pieces, rows, overlaps = [], [], 1
            for i, (x, row) in enumerate(zip(tensors, labels, strict=True)):
                for axis in reversed([a for a, label in enumerate(row) if label not in kept]):
                    x = np.tensordot(x, messages[i, row[axis]], (axis, 0))
                pieces.append(x)
                rows.append([label for label in row if label in kept])
            for label in set(bonds) - set(kept):
                overlaps *= np.dot(*[m for (_, x), m in messages.items() if x == label])
            value = np.einsum(*itertools.chain(*zip(pieces, rows, strict=True)), []) / overlaps
            inner = sum(w for subset, w in added.items() if subset < set(kept))
            added[frozenset(kept)] = np.log(value + 0j) - inner
    return np.exp(sum(added.values()))


@given(st.integers(0, 10**6), st.integers(2, 7), st.sampled_from([float, complex]))
def test_clusters_equal_an_expansion_over_all_sets_of_bonds(seed, loops, dtype):
    rng = np.random.default_rng(seed)
    labels = labels_of([rng.choice(5, 2, replace=False).tolist() for _ in range(7)])
    tensors = filled(labels, rng, dtype, low=0)
    expected = by_all_subsets(tensors, labels, loops)
    assert tnad.beliefs(tensors, labels).value(loops) == pytest.approx(expected, rel=1e-8)


def test_two_loops_on_a_bridge_are_a_cluster():
    labels = labels_of([(1, 2), (1, 2), (2, 0), (0, 3), (3, 4), (3, 4), (1, 5), (5, 4)])
    tensors = filled(labels, np.random.default_rng(0), low=-0.2)
    expected = by_all_subsets(tensors, labels, 6)
    assert tnad.beliefs(tensors, labels).value(6) == pytest.approx(expected, rel=1e-9)


def test_hyper_labels_count_as_the_graph_that_they_draw(monkeypatch):
    monkeypatch.setattr("tnad._beliefs.corrections._MOST_ENTRIES", 500)
    edges, fields = grid_edges(3, 4), np.linspace(-0.1, 0.3, 12)
    network, labels, sites = ising(edges, 0.3, fields), labels_of(edges), []
    for site, row in enumerate(labels):
        legs = [np.exp(0.3 * SIGNS) if edges[x - 1][0] == site else np.eye(2) for x in row]
        rows = [[1], *[[1, -1 - i] for i in range(len(row))]]
        sites.append(tnad.ncon([np.exp(fields[site] * SIGNS[0]), *legs], rows, hyper=True))
    drawn, plain = tnad.beliefs(*network, hyper=True), tnad.beliefs(sites, labels)
    values = [drawn.value(loops) for loops in (0, 3, 4, 6, 8, 17)]
    assert values == pytest.approx([plain.value(loops) for loops in (0, 3, 4, 6, 8, 17)], rel=1e-9)
    errors = abs(np.array(values) / tnad.ncon(sites, labels) - 1)
    assert errors[0] == errors[1] > 3 * errors[2] > 9 * errors[3] > 1e9 * errors[5]


def test_a_norm_has_the_clusters_of_its_double_layer():
    labels = with_open_legs(edges := grid_edges(3, 3))
    kets, doubled = filled(labels, np.random.default_rng(0), complex, low=-0.5), []
    for ket in kets:
        legs = ket.ndim - 1
        both = np.tensordot(ket.conj(), ket, (legs, legs))
        both = both.transpose([axis + side for axis in range(legs) for side in (0, legs)])
        doubled.append(both.reshape([n**2 for n in ket.shape[:-1]]))
    expected = tnad.beliefs(doubled, labels_of(edges)).value(8)
    assert tnad.beliefs(kets, labels, norm=True).value(8) == pytest.approx(expected, rel=1e-9)


def test_a_long_ring_is_exact_with_its_one_cluster():
    expected = np.logaddexp(*(200 * np.log([2 * np.cosh(3.0), 2 * np.sinh(3.0)])))
    found = log_value(*ising(ring_edges(200), 3.0), hyper=True, loops=200, max_steps=5000)
    assert found == pytest.approx(expected, abs=1e-7)


def test_too_many_clusters_are_refused(monkeypatch):
    monkeypatch.setattr("tnad._beliefs.clusters._MOST_STEPS", 0)
    with pytest.raises(ValueError, match="too many clusters of up to 40 bonds"):
        log_value(*ising(grid_edges(8, 8), 0.1), hyper=True, loops=40)
