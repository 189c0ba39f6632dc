"""Picks the way to run a blueprint."""

from collections.abc import Callable
from functools import partial

from tnad._errors import NetworkError
from tnad._execution.adaptive import adaptive_runner
from tnad._execution.signature import Signature
from tnad._execution.stepwise import stepwise_runner
from tnad._execution.whole import environments_runner, whole_runner
from tnad._planning.blueprint import Blueprint
from tnad._planning.options import Options
from tnad._planning.peaks import surely_fits

_MOST_AXES = 64  # with no axis of size 1, more would be refused for their memory


def make_runner(blueprint: Blueprint, signature: Signature, options: Options) -> Callable:
    """A function from the backend's own arrays to the result. It must hold no array."""
    run = _wrapping_runner(blueprint, signature, options)
    if "int" not in signature.dtype or blueprint.network.wraps or options.strip_exponent:
        return run

    from tnad._execution.overflow import exact_runner

    return exact_runner(run, blueprint, signature, options)


def _wrapping_runner(blueprint: Blueprint, signature: Signature, options: Options) -> Callable:
    network = blueprint.network
    if len(network.output) > _MOST_AXES and network.size(network.output) < 2**_MOST_AXES:
        raise NetworkError(
            f"the result would have {len(network.output)} axes, and arrays have at most "
            f"{_MOST_AXES}; leave out the axes of size 1"
        )
    limit = options.memory_limit or blueprint.limit
    # A limit is checked against the one program that is planned ahead.
    value_runner = whole_runner if limit else adaptive_runner
    whole = environments_runner if network.environments else value_runner
    make_whole = partial(whole, network, signature)
    if not blueprint.cuts and not options.strip_exponent and surely_fits(network, limit):
        return stepwise_runner(network, signature, make_whole) or make_whole()

    from tnad._execution.limited import LimitedRunner

    return LimitedRunner(blueprint, signature, options, make_whole)
