"""Picks the way to run a blueprint."""

from collections.abc import Callable

from tnad._execution.signature import Signature
from tnad._execution.whole import environments_runner, whole_runner
from tnad._planning.blueprint import Blueprint
from tnad._planning.options import Options


def make_runner(blueprint: Blueprint, signature: Signature, options: Options) -> Callable:
    """A function from the backend's own arrays to the result. It must hold no array."""
    if blueprint.network.environments:
        return environments_runner(blueprint.network, signature)
    return whole_runner(blueprint.network, signature)
