import json
import os
import random
import subprocess
import sys
import time
from itertools import combinations, pairwise
from math import log10
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
from tnad._network.network import Network
from tnad._network.tree import tree_cost
from tnad._schedule.search import search_tree
from tnad._schedule.search.annealing import Cooling, anneal
from tnad._schedule.search.starts import (
    elimination_tree,
    greedy_tree,
    plain_greedy_tree,
    sweep_tree,
)
from tnad._schedule.search.steps import essentials

LARGE = json.loads((Path(__file__).parents[2] / "benchmarks/networks/large.json").read_text())


def network_of(inputs, output, sizes):
    return Network(tuple(map(tuple, inputs)), tuple(output), tuple(sizes), (False,) * len(inputs))


def listed(entry):
    sizes = {}
    for labels, shape in zip(entry["labels"], entry["shapes"], strict=True):
        sizes.update(zip(labels, shape, strict=True))
    return network_of(entry["labels"], (), [sizes.get(x, 1) for x in range(max(sizes) + 1)])


def strip(width, length, bond):
    inputs = [[] for _ in range(width * length)]
    edges = [(v, v + 1) for v in range(width * length) if (v + 1) % width]
    edges += [(v, v + width) for v in range(width * (length - 1))]
    for label, edge in enumerate(edges):
        for vertex in edge:
            inputs[vertex].append(label)
    return network_of(inputs, (), [bond] * len(edges))


def assert_is_tree(tree, tensors):
    assert sorted(node for pair in tree for node in pair) == list(range(2 * tensors - 2))
    assert all(max(pair) < node for node, pair in enumerate(tree, tensors))


@st.composite
def odd_networks(draw):
    """With shared labels, traces, scalars, separate parts, and sizes 0 and 1."""
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 3, 7, 1000]), min_size=1, max_size=20))
    labels = st.lists(st.integers(0, len(sizes) - 1), max_size=4)
    inputs = draw(st.lists(labels, min_size=1, max_size=25))
    return network_of(inputs, [x for x in draw(labels) if any(x in t for t in inputs)], sizes)


@settings(max_examples=100)
@given(odd_networks(), st.sampled_from([None, 0, 0.003]), st.sampled_from([0, 16]))
def test_any_network_gets_a_whole_tree(network, seconds, traffic):
    assert_is_tree(search_tree(network, seconds, traffic=traffic), len(network.inputs))


@given(odd_networks(), st.sampled_from([greedy_tree, sweep_tree, elimination_tree]))
def test_each_start_is_a_whole_tree(network, start):
    network = essentials(network.inputs, network.output, network.sizes)
    assert_is_tree(start(network, random.Random(0)), len(network.inputs))


def every_tree(nodes, next_node):
    if len(nodes) == 1:
        yield ()
    for pair in combinations(nodes, 2):
        for rest in every_tree([*(x for x in nodes if x not in pair), next_node], next_node + 1):
            yield (pair, *rest)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_dear_network_gets_close_to_its_cheapest_order(seed):
    rng = random.Random(seed)
    inputs = [rng.sample(range(9), 3) for _ in range(6)]
    network = essentials(inputs, inputs[0][:1], [rng.choice([100, 300, 2000]) for _ in range(9)])
    cheapest = min(tree_cost(network, tree) for tree in every_tree(range(6), 6))
    assert tree_cost(network, search_tree(network)) <= 1.05 * cheapest


@pytest.mark.parametrize("entry", LARGE, ids=lambda entry: entry["name"])
@pytest.mark.slow
def test_auto_beats_opt_einsum_and_nears_cotengra_where_the_cost_matters(entry):
    network, peers = listed(entry), entry["peer_log10_cost"]
    cost = log10(tree_cost(network, search_tree(network)))
    assert cost < peers["opt_einsum_auto"]
    assert cost < max(7.5, peers["cotengra_20s"] + log10(2))


def test_auto_gives_the_same_order_in_every_process():
    script = (
        "import opt_einsum, tnad\n"
        "text, shapes = opt_einsum.testing.rand_equation(40, 4, seed=1, d_max=4)\n"
        "search = tnad.OrderSearch()\n"
        "print(opt_einsum.contract_path(text, *shapes, shapes=True, optimize=search)[0])"
    )
    command = [sys.executable, "-c", "import opt_einsum.testing\n" + script]
    paths = {
        subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(paths) == 1


def test_a_timed_search_takes_its_time_and_leaves_global_random_numbers_alone():
    state, began = random.getstate(), time.perf_counter()
    search_tree(strip(5, 5, 2), seconds=0.2)
    assert time.perf_counter() - began >= 0.2
    assert random.getstate() == state


def test_a_vector_goes_through_a_long_chain_one_matrix_at_a_time():
    network = network_of([[0], *([i, i + 1] for i in range(3000))], [3000], [10] * 3001)
    assert tree_cost(network, search_tree(network)) == 3000 * 100


def test_thousands_of_tensors_may_share_one_label():
    network = network_of([[i, (i + 1) % 3000, 3000] for i in range(3000)], [3000], [2] * 3001)
    assert tree_cost(network, search_tree(network)) <= 3000 * 16


def fed_tree(parents, bonds, batch, head=0, features=2, embedded=None):
    """A tensor for each node, with a bond to its parent, and a batch of vectors on a further leg.

    The node `head` has 10 classes. With `embedded`, a matrix widens each vector to that size.
    """
    count = len(parents) + 1
    labels = [[count + node] + [-2] * (node == head) for node in range(count)]
    sizes = {-1: batch, -2: 10} | dict.fromkeys(range(count, 2 * count), embedded or features)
    for node, (parent, bond) in enumerate(zip(parents, bonds, strict=True), 1):
        labels[node].append(node)
        labels[parent].append(node)
        sizes[node] = bond
    sizes |= dict.fromkeys(range(2 * count, 3 * count), features)
    labels += [[count + node, 2 * count + node] for node in range(count) if embedded]
    labels += [[-1, (2 if embedded else 1) * count + node] for node in range(count)]
    return tnad.plan(labels, [[sizes[x] for x in row] for row in labels], hyper=True)


@pytest.mark.parametrize("how", [{}, {"head": 30}, {"features": 5}, {"embedded": 16}], ids=str)
def test_a_batch_sweeps_along_a_chain_in_one_order_for_all_its_sizes(how):
    bonds = np.random.default_rng(0).integers(24, 33, 59).tolist()
    plans = [fed_tree(range(59), bonds, batch, **how) for batch in (37, 128, 5000)]
    assert plans[0].path == plans[1].path == plans[2].path
    sweep = sum(a * b for a, b in pairwise(bonds)) * how.get("features", 2) * 5000
    assert plans[2].cost < 1.25 * sweep


@settings(max_examples=10)
@given(st.lists(st.integers(1, 2), min_size=30, max_size=60))
def test_a_batch_passes_through_a_tree_at_the_cost_of_reading_it(steps_back):
    parents = [max(node - back, 0) for node, back in enumerate(steps_back, 1)]
    small, large = (fed_tree(parents, [8] * len(parents), batch) for batch in (50, 700))
    legs = np.bincount([*parents, *range(1, len(parents) + 1)])
    assert small.path == large.path and large.cost < 1.6 * 700 * (
        2 * sum(8**legs) + 9 * 2 * 8 ** legs[0]
    )


def test_a_tree_of_thousands_is_annealed_in_pieces():
    network = strip(4, 400, 4)
    start = plain_greedy_tree(network, random.Random(0))
    tree = anneal(network, start, Cooling(100, 1.0), random.Random(0), lambda: False)
    assert_is_tree(tree, 1600)
    assert tree_cost(network, tree) < min(tree_cost(network, start), 1600 * 4**7)


def test_costs_beyond_the_range_of_floats_are_searched():
    assert_is_tree(search_tree(strip(8, 8, 10**60), seconds=0.2), 64)


@pytest.mark.parametrize("text", ["ab,bc,cd,de,ea,ax,cx,y->yx", "aab->b", "ab,b->a"])
def test_opt_einsum_takes_the_search(text):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=[3] * len(term)) for term in text.split("->")[0].split(",")]
    result = opt_einsum.contract(text, *arrays, optimize=tnad.OrderSearch(seconds=0.01))
    np.testing.assert_allclose(result, np.einsum(text, *arrays))


def test_opt_einsums_memory_limit_is_not_ignored():
    arrays = [np.ones((4, 4, 4))] * 4
    with pytest.raises(ValueError, match="only slicing"):
        opt_einsum.contract(
            "abc,cfd,dbe,efa->", *arrays, optimize=tnad.OrderSearch(), memory_limit=64
        )


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "2", True])
def test_bad_seconds(seconds):
    with pytest.raises(ValueError, match="seconds"):
        tnad.OrderSearch(seconds)


def test_the_search_shows_progress(capsys):
    search_tree(strip(5, 5, 2), seconds=0.05, progress=True)
    assert "Searching: 100%" in capsys.readouterr().err
