"""Picks the way to run a blueprint."""

from collections.abc import Callable
from functools import partial

from tnad._execution.signature import Signature
from tnad._execution.whole import environments_runner, whole_runner
from tnad._planning.blueprint import Blueprint
from tnad._planning.options import Options
from tnad._planning.peaks import surely_fits


def make_runner(blueprint: Blueprint, signature: Signature, options: Options) -> Callable:
    """A function from the backend's own arrays to the result. It must hold no array."""
    network = blueprint.network
    whole = environments_runner if network.environments else whole_runner
    limit = options.memory_limit or blueprint.limit
    if not blueprint.cuts and not options.strip_exponent and surely_fits(network, limit):
        return whole(network, signature)

    from tnad._execution.limited import LimitedRunner

    return LimitedRunner(blueprint, signature, options, partial(whole, network, signature))
