"""The quick search for the order of a few tensors, against opt_einsum's and against all trees."""

import random
from itertools import combinations

import pytest
from hypothesis import given
from networks import seeds

import tnad
from tnad._network.network import Network
from tnad._network.tree import tree_cost
from tnad._schedule.few_tensors import cheapest_tree
from tnad._schedule.ordering import choose_tree


def connected_network(seed, most):
    """With loops, open labels, and labels on three tensors."""
    rng = random.Random(seed)
    count = rng.randint(3, most)
    bonds = [(rng.randrange(tensor), tensor) for tensor in range(1, count)]
    bonds += [rng.sample(range(count), rng.randint(2, 3)) for _ in range(rng.randint(0, 4))]
    legs = [rng.sample(range(count), rng.randint(1, 2)) for _ in range(rng.randint(0, 3))]
    ends = bonds + legs
    inputs = [[x for x, holders in enumerate(ends) if tensor in holders] for tensor in range(count)]
    return Network(
        inputs=tuple(map(tuple, inputs)),
        output=tuple(range(len(bonds), len(ends))),
        sizes=tuple(rng.randint(2, 30) for _ in ends),
        conj=(False,) * count,
        names=tuple(range(len(ends))),
    )


def all_trees(alive, next_node):
    if len(alive) == 1:
        yield ()
    for pair in combinations(alive, 2):
        for rest in all_trees([*(x for x in alive if x not in pair), next_node], next_node + 1):
            yield pair, *rest


@given(seeds)
def test_it_costs_as_much_as_opt_einsums(seed):
    network = connected_network(seed, 7)
    ours, theirs = cheapest_tree(network, 0, False), choose_tree(network, "dp")
    assert tree_cost(network, ours) == tree_cost(network, theirs)


@pytest.mark.parametrize("per_entry", [0, 48])
@given(seeds)
def test_with_outer_products_no_tree_is_cheaper(per_entry, seed):
    network = connected_network(seed, 5)
    count = len(network.inputs)
    least = min(tree_cost(network, x, per_entry) for x in all_trees(range(count), count))
    assert tree_cost(network, cheapest_tree(network, per_entry, True), per_entry) == least


def test_separate_parts_are_left_to_opt_einsum():
    inputs = (0, 1), (1, 2), (2, 0), (3,), (3,)
    network = Network(inputs, (), (2, 3, 4, 5), (False,) * 5, names=(0, 1, 2, 3))
    assert cheapest_tree(network, 0, False) is None
    assert tree_cost(network, choose_tree(network)) == 2 * 3 * 4 + 2 * 3 + 5 + 1


def test_a_small_network_spends_a_few_multiplications_to_write_fewer_entries():
    labels, shapes = [[-1, 1, 2], [1, 3, -2], [2, 3, -3]], [(100, 4, 4), (4, 2, 4), (4, 2, 4)]
    in_turn, small_ones_first = 2 * 100 * 4**3 * 2, 4**4 * 2 + 100 * 4**4
    assert tnad.plan(labels, shapes, optimize="dp").cost == in_turn
    assert tnad.plan(labels, shapes).cost == small_ones_first > in_turn
