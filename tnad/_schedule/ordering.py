"""Chooses the tree: by dynamic programming where that is affordable, and by search otherwise."""

import inspect
import random
from dataclasses import replace
from math import prod
from typing import Any

from tnad._errors import NetworkError
from tnad._network.network import Network, Tree
from tnad._network.reduction import core_of
from tnad._network.tree import tree_cost, tree_from_order, tree_from_path
from tnad._planner.device import KERNEL_BELOW, NUMPY
from tnad._planner.layout import lay_out
from tnad._schedule.few_tensors import FEW_TENSORS, cheapest_tree
from tnad._schedule.search import search_tree
from tnad._schedule.search.batches import from_the_leaves

# Writing an entry and reading it back takes about as long as this many multiplications.
TRAFFIC = 48
_CACHED_TRAFFIC = 8  # and about as long as this many, if it never leaves the caches
_DP_TENSORS = 24
_DP_PAIRS = 40_000  # pairs of subtrees that one run may look at
_RIVAL_PAIRS = 4_000  # and a run for a second opinion
_WORTH_COMPARING = 10_000_000  # the cost from which more than one order is laid out and timed
_CLEAR_GAIN = 0.9  # a search's tree must cost less than this share of the guess, to try dp again
_RIVAL_COST = 1.2  # trees up to this much costlier than the cheapest are laid out too
_DISTRUST = 0.25  # the power of a tree's cost by which its predicted time is multiplied
# Orders are compared on one machine, so that a plan is the same wherever it is made.
_USUAL_DEVICE = NUMPY._replace(kernel_below=KERNEL_BELOW)


def choose_tree(network: Network, optimize: Any = "auto", progress: bool = False) -> Tree:
    """The order that the user fixed, or the one that `optimize` gives."""
    if network.tree is not None:
        return network.tree
    count = len(network.inputs)
    if isinstance(optimize, tuple):
        return tree_from_path(optimize, count)
    if isinstance(optimize, int | float):
        return _searched(network, optimize, progress)
    if optimize != "auto":
        return _from_opt_einsum(network, optimize)
    return _automatic(network, progress)


def own_tree(network: Network) -> Tree:
    """The order that the labels themselves spell."""
    is_open = set(network.output)
    return tree_from_order(network, [x for x in range(len(network.sizes)) if x not in is_open])


def _predicted_time(network: Network, tree: Tree) -> float:
    core = replace(core_of(network), tree=tree)
    return lay_out(core, _USUAL_DEVICE, (False,) * len(core.inputs)).time


def _automatic(network: Network, progress: bool) -> Tree:
    if len(network.inputs) <= 2:
        return ((0, 1),)[: len(network.inputs) - 1]
    core = core_of(network)
    if 0 in core.sizes:
        core = replace(core, sizes=tuple(max(size, 1) for size in core.sizes))
    if len(core.inputs) > _DP_TENSORS:
        return from_the_leaves(core) or _searched(core, None, progress)
    own = own_tree(core)
    # dp is quick only if it can discard every subtree that costs more than a good tree does.
    is_few = len(core.inputs) <= FEW_TENSORS
    guess = own if is_few else _searched(core, None, progress=False, glance=True)
    is_small = tree_cost(core, guess, TRAFFIC) < _WORTH_COMPARING
    # With batches, fewer entries can mean many tiny products, which take up to twice as long.
    in_cache = 0 if _has_batch_labels(core) else _CACHED_TRAFFIC
    per_entry = in_cache if is_small else TRAFFIC
    best, pairs = _dynamic_programming(core, per_entry, guess, _DP_PAIRS)
    if best is None:
        better = _searched(core, None, progress)
        if tree_cost(core, better, per_entry) >= _CLEAR_GAIN * tree_cost(core, guess, per_entry):
            return better
        return _dynamic_programming(core, per_entry, better, _DP_PAIRS)[0] or better
    cheapest = best
    if not is_small and pairs < _RIVAL_PAIRS:  # with less traffic, dp can discard fewer pairs
        cheapest = _dynamic_programming(core, in_cache, best, _RIVAL_PAIRS)[0] or best
    candidates, with_traffic = [own, cheapest, best], tree_cost(core, cheapest, TRAFFIC)
    if with_traffic < _WORTH_COMPARING:
        return own if tree_cost(core, own, TRAFFIC) <= with_traffic else cheapest
    rivals = {
        _shape(tree): tree
        for tree in reversed(candidates)
        if tree_cost(core, tree, TRAFFIC) <= _RIVAL_COST * with_traffic
    }
    if len(rivals) == 1:
        return next(iter(rivals.values()))
    # A prediction is rough, so more multiplications must promise a clear gain.
    return min(
        rivals.values(), key=lambda x: _predicted_time(core, x) * tree_cost(core, x) ** _DISTRUST
    )


def _has_batch_labels(core: Network) -> bool:
    """In a reduced network, every other label stands exactly twice, the output included."""
    return sum(map(len, (*core.inputs, core.output))) > 2 * len(set().union(*core.inputs))


def _shape(tree: Tree) -> frozenset[int]:
    """Equal for trees that differ only in the sequence of their steps."""
    members = [1 << tensor for tensor in range(len(tree) + 1)]
    for left, right in tree:
        members.append(members[left] | members[right])
    return frozenset(members)


def _searched(
    network: Network, seconds: float | None, progress: bool, glance: bool = False
) -> Tree:
    # A search for a stated time is after the lowest count of multiplications.
    traffic = 0 if seconds else TRAFFIC
    candidates = [search_tree(network, seconds, progress, traffic, glance), own_tree(network)]
    costs = [tree_cost(network, tree) for tree in candidates]
    if costs[1] > TRAFFIC * costs[0]:
        return candidates[0]
    return min(candidates, key=lambda tree: tree_cost(network, tree, TRAFFIC))


class _OverBudget(Exception):
    pass


def _dynamic_programming(
    core: Network, per_entry: int, known_tree: Tree, most_pairs: int
) -> tuple[Tree | None, int]:
    """The cheapest tree, or None if `dp` gave up, and how many pairs of subtrees it looked at."""
    from opt_einsum import DynamicProgramming

    count, bound = len(core.inputs), tree_cost(core, known_tree, per_entry)
    with_outer_products = count <= 4 and bound > _WORTH_COMPARING
    if count <= FEW_TENSORS and (tree := cheapest_tree(core, per_entry, with_outer_products)):
        return tree, 0

    pairs = 0
    holders: dict[int, int] = {}

    # opt_einsum's hook for a custom cost: it decides whether two subtrees are worth joining.
    def consider(
        cost1: int, cost2: int, labels: frozenset[int], sizes: list[int], cap: int,
        members1: int, members2: int, best: dict[int, Any], part: int, _all: int,
        inputs: list[frozenset[int]], meeting: frozenset[int], _limit: None, tree1: Any, tree2: Any,
    ) -> None:  # fmt: skip
        nonlocal pairs
        if (pairs := pairs + 1) > most_pairs:
            raise _OverBudget
        members, cost = members1 | members2, cost1 + cost2
        known = best.get(members)
        ceiling = known[1] - 1 if known else cap
        if cost > ceiling or (cost := cost + prod(map(sizes.__getitem__, labels))) > ceiling:
            return
        if not holders:
            for tensor, row in enumerate(inputs):
                for label in row:
                    holders[label] = holders.get(label, 0) | 1 << tensor
        kept = known[0] if known else labels - {x for x in meeting if not holders[x] & ~members}
        entries = prod(map(sizes.__getitem__, kept))
        cost += per_entry * entries
        # Unless it is the last, the step that uses this result must read all of it.
        if cost <= ceiling and cost + entries * (members != part) <= cap:
            best[members] = (kept, cost, (tree1, tree2))

    optimizer: Any = DynamicProgramming(consider, bound)
    try:
        path = optimizer(list(map(set, core.inputs)), set(core.output), dict(enumerate(core.sizes)))
    except _OverBudget:
        return None, pairs
    return tree_from_path(path, count), pairs


def _from_opt_einsum(network: Network, optimize: Any) -> Tree:
    from opt_einsum import get_symbol, paths

    if isinstance(optimize, str):
        try:
            optimize = paths.get_path_fn(optimize)
        except KeyError:
            raise NetworkError(
                f"unknown optimize={optimize!r}; give 'auto', a number of seconds, a path, or an "
                "optimiser or name that opt_einsum knows, such as 'dp' or 'greedy'"
            ) from None
    if len(network.inputs) <= 2:
        return own_tree(network)
    core = core_of(network)
    inputs = [frozenset(map(get_symbol, labels)) for labels in core.inputs]
    sizes = {get_symbol(x): max(core.sizes[x], 1) for labels in core.inputs for x in labels}
    arguments: tuple[Any, ...] = inputs, frozenset(map(get_symbol, core.output)), sizes
    try:
        inspect.signature(optimize).bind(*arguments)
    except (TypeError, ValueError):  # it insists on a memory limit; some others take none
        arguments += (None,)
    state = random.getstate()  # opt_einsum's random optimisers reseed the global generator
    try:
        path = optimize(*arguments)
    finally:
        random.setstate(state)
    return tree_from_path(path, len(inputs))
