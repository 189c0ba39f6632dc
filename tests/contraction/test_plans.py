"""Orders, plans, environments and operators."""

import json
import random
from itertools import chain
from pathlib import Path

import cotengra
import numpy as np
import opt_einsum
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp
from tnad._network.parts import repeated_subtrees

PHYSICS = json.loads((Path(__file__).parents[2] / "benchmarks/networks/physics.json").read_text())
CHAIN, SHAPES = [[-1, 1], [1, 2], [2]], [(10, 20), (20, 30), (30,)]
A, B, V = (np.random.default_rng(0).normal(size=shape) for shape in SHAPES)


def test_the_order_is_optimised_unless_given(backend):
    best, given = tnad.plan(CHAIN, SHAPES), tnad.plan(CHAIN, SHAPES, order=[1, 2])
    assert (best.path, best.cost) == ([(1, 2), (0, 1)], 20 * 30 + 10 * 20)
    assert (given.path, given.cost) == ([(0, 1), (0, 1)], 10 * 20 * 30 + 10 * 30)
    assert_close(best(A, B, V), A @ B @ V)
    assert_close(given(A, B, V), A @ B @ V)


@pytest.mark.parametrize(
    "optimize",
    [
        "dp",
        "greedy",
        "random-greedy",
        [(1, 2), (0, 1)],
        [(2, 1, 0)],
        ["einsum_path", (1, 2), (0, 1)],
        opt_einsum.DynamicProgramming(),
        cotengra.GreedyOptimizer(),
        lambda inputs, output, sizes, memory_limit: [(1, 2), (0, 1)],
        cotengra.array_contract_tree(CHAIN, [-1], shapes=SHAPES, optimize="optimal"),
        0.01,
    ],
)
def test_every_kind_of_optimize(optimize):
    before = random.getstate()
    assert tnad.plan(CHAIN, SHAPES, optimize=optimize).cost == 800
    assert_close(tnad.ncon([A, B, V], CHAIN, optimize=optimize), A @ B @ V)
    assert random.getstate() == before


def test_a_cotengra_tree_is_obeyed():
    sizes = {"a": 10, "b": 20, "c": 30}
    tree = cotengra.ContractionTree.from_path(["ab", "bc", "c"], "a", sizes, path=[(0, 1), (0, 1)])
    assert tnad.plan(CHAIN, SHAPES, optimize=tree).cost == tree.contraction_cost()
    with pytest.raises(tnad.NetworkError, match="the path's step"):
        tnad.ncon([B, V], [[-1, 1], [1]], optimize=tree)


@pytest.mark.parametrize("row", PHYSICS, ids=lambda row: f"{row['name']}-{row['size']}")
def test_default_orders_of_real_networks(row):
    """cotengra counts the multiplications and the entries written, and finds the optimum."""
    labels, shapes = row["labels"], row["shapes"]
    inputs = [[opt_einsum.get_symbol(abs(2 * x + (x < 0))) for x in own] for own in labels]
    output = [x for x in set().union(*inputs) if sum(x in own for own in inputs) == 1]
    sizes = dict(zip(chain(*inputs), chain(*shapes), strict=True))
    ours, *best = (
        cotengra.ContractionTree.from_path(inputs, output, sizes, path=path)
        for path in (
            tnad.plan(labels, shapes).path,
            cotengra.OptimalOptimizer(minimize="flops")(inputs, output, sizes),
            cotengra.OptimalOptimizer(minimize="combo")(inputs, output, sizes),
        )
    )
    assert ours.contraction_cost() <= 1.1 * best[0].contraction_cost()
    assert row["size"] == "small" or ours.combo_cost() <= 1.25 * best[1].combo_cost()


def test_many_tensors_on_one_label_are_planned_promptly():
    assert tnad.plan([[1, -i] for i in range(1, 19)], [(3, 2)] * 18, hyper=True).cost < 2**20


def test_a_plan_checks_its_operands(backend):
    planned = tnad.plan(CHAIN, SHAPES)
    with pytest.raises(tnad.NetworkError, match=r"tensor 1 has shape \(30, 20\).*\(20, 30\)"):
        planned(A, B.T, V)
    with pytest.raises(tnad.NetworkError, match="for 3 tensors, but got 2"):
        planned(A, B)
    with pytest.raises(tnad.NetworkError, match="tensor 1 has the shape"):
        tnad.plan(CHAIN, [(10, 20), (20, -1), (30,)])


def test_chosen_environments(backend):
    u, labels = A[:, 0], [[1], [1, 2], [2, 3], [3]]
    assert_close(tnad.environments([u, None, B, V], labels, 1), np.outer(u, B @ V))
    last, first = tnad.environments([u, A, B, V], labels, [-1, 0], order=[3, 1, 2])
    assert_close(last, u @ A @ B)
    assert_close(first, A @ B @ V)
    assert_close(tnad.environments([B[:, :20]], [[1, 1]], 0), np.eye(20))
    tnad.check_grads(lambda a: tnad.environments([u, a, B, V], labels), (A,), order=2)


def test_environments_refuse_open_networks_and_missing_tensors():
    with pytest.raises(tnad.NetworkError, match="label -1 is open"):
        tnad.environments([A, B, V], CHAIN)
    with pytest.raises(tnad.NetworkError, match="tensor 0 is None"):
        tnad.environments([None, V], [[1], [1]])
    with pytest.raises(tnad.NetworkError, match="wrt names tensor 2"):
        tnad.environments([V, V], [[1], [1]], 2)


def test_an_operator_joins_its_constants_once_and_keeps_its_own_copy(backend, monkeypatch):
    from tnad._api import operator

    a = A.copy()
    apply = tnad.operator([a, B, None], CHAIN, 2)
    a[:] = 0
    counts, contract = [], operator.contract
    monkeypatch.setattr(operator, "contract", lambda *x: counts.append(len(x[2])) or contract(*x))
    assert_close(apply(V), A @ B @ V)
    assert counts == [2]
    with pytest.raises(tnad.NetworkError, match=r"tensor 2 has shape \(20,\)"):
        apply(V[:20])


def test_gradients_reach_an_operators_constants(backend):
    tnad.check_grads(lambda a, v: tnad.operator([a, B, v], CHAIN, 2)(v), (A, V))


def test_a_repeated_step_is_found_only_on_the_same_arrays(backend):
    ring = [[1, 2], [2, 3], [3, 4], [4, 1]]
    c, t = np.random.default_rng(1).normal(size=(2, 130, 130)) / 12
    network = tnad.plan(ring, [c] * 4, order=[2, 4, 1, 3])._schedule.network
    assert [sorted(group) for group in repeated_subtrees(network, [0, 1, 0, 1])] == [[4, 5]]
    assert repeated_subtrees(network, [0, 1, 1, 0]) == []

    def value(c, t):
        return tnad.ncon([c, t, c, t], ring, order=[2, 4, 1, 3])

    found, gradient = tnad.value_and_grad(value)(c, t)
    assert_close(found, np.trace(c @ t @ c @ t))
    assert_close(gradient, 2 * (t @ c @ t).T)
    assert_close(tnp.real(tnad.ncon([c, t, t, c], ring, [2, 4, 1, 3])), np.trace(c @ t @ t @ c))
