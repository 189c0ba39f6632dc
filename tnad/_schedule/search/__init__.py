"""The search for a cheap order, for networks too large to order exactly."""

from tnad._network.network import Network, Tree
from tnad._schedule.search.effort import Effort
from tnad._schedule.search.merger import Merger, if_no_larger
from tnad._schedule.search.population import Population
from tnad._schedule.search.steps import append_tree, essentials

_SWEEPS_PER_SIMPLIFYING = 20  # what that work is worth, in sweeps of annealing


def search_tree(
    network: Network,
    seconds: float | None = None,
    progress: bool = False,
    traffic: int = 0,
    glance: bool = False,
) -> Tree:
    """A cheap order. Without `seconds`, the effort follows the cost and the result is repeatable.

    `traffic` is the price, in multiplications, of each element of an intermediate. A `glance`
    tries only a few trees, however costly the network is.
    """
    tensors = len(network.inputs)
    if tensors < 3:
        return ((0, 1),) if tensors == 2 else ()
    with Effort(tensors, seconds, progress, "Searching", glance) as effort:
        network = essentials(network.inputs, network.output, network.sizes)
        tree = _search_simplified(network, effort, traffic)
        if effort.used() >= 1:
            return tree
        # Simplifying is seldom wrong, but it can be: now every step is open to change.
        whole = Population(network, effort, traffic)
        whole.add(tree, sweeps=0)
        whole.reheat(0, sweeps=64, heat=0.2)
        whole.evolve(until=1)
        return whole.best


def _search_simplified(network: Network, effort: Effort, traffic: int) -> Tree:
    """Take every step whose result is no larger than an operand, and search what is left."""
    merger = Merger(network)
    merger.merge_best_first(if_no_larger)
    if len(merger.legs) < 3:
        tree = merger.finish()
        effort.record(_SWEEPS_PER_SIMPLIFYING * len(network.inputs), int(merger.cost))
        return tree
    base_cost = int(merger.cost)
    core = essentials(merger.legs.values(), network.output, network.sizes)
    population = Population(core, effort, traffic, base_cost)
    population.evolve(until=0.3)
    if population.ranked[0][0] > 10 * base_cost:
        population.evolve(until=0.9)
    append_tree(merger.steps, len(network.inputs), population.best, list(merger.legs))
    return tuple(merger.steps)
