"""The search for a cheap order, for networks too large to order exactly."""

from opt_einsum.paths import ssa_greedy_optimize

from tnad._planning.network import Network, Tree


def search_tree(network: Network, seconds: float | None = None, progress: bool = False) -> Tree:
    """A cheap order. Without `seconds`, the effort follows the cost and the result is repeatable."""
    if len(network.inputs) < 2:
        return ()
    inputs = [frozenset(labels) for labels in network.inputs]
    path = ssa_greedy_optimize(inputs, frozenset(network.output), dict(enumerate(network.sizes)))
    return tuple((left, right) for left, right in path)
