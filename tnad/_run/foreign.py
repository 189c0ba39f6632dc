"""Contraction of arrays that are not numpy's, torch's or jax's."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.other import Library
from tnad._backends.other.instructions import LibraryInstructions
from tnad._cache import BoundedCache
from tnad._errors import NetworkError
from tnad._network.network import Network
from tnad._planner.pairwise import pairwise_program
from tnad._program.interpret import Interpreter
from tnad._program.table import Mode
from tnad._schedule.options import Options
from tnad._schedule.ordering import choose_tree
from tnad._schedule.schedule import Reader, Schedule

# Filled by `tnad.symmetric`, whose tensors stand in for a library's own in a derivative.
when_differentiated: dict[str, Callable[[Network, Sequence[Any], Options], Array]] = {}
_interpreters = BoundedCache(20_000)
_ROUNDING = 2.0**-40  # of a contraction in float64, as a share of that of its magnitudes


def contract_in_library(
    library: Library, read: Reader, notation: Hashable, tensors: Sequence[Any], options: Options
) -> Array | list[Array]:
    if options.memory_limit is not None or options.strip_exponent:
        option = "strip_exponent" if options.strip_exponent else "memory_limit"
        raise TypeError(f"{option} is not available for {library.name} arrays")
    # A plan, unlike labels or text, has sizes of its own to compare.
    shape_of: Any = library.shape if isinstance(notation, str | tuple) else np.shape
    found = read(notation, tuple([shape_of(x) for x in tensors]))
    network = found.network if isinstance(found, Schedule) else found
    if not network.environments:
        return _contract(library, network, tensors, options)
    return [
        _contract(library, _without(network, k, library), _dropped(tensors, k), options)
        for k in network.environments
    ]


def _without(network: Network, tensor: int, library: Library) -> Network:
    inputs, output = _dropped(network.inputs, tensor), network.inputs[tensor]
    if not set(output) <= set().union(*inputs):
        raise NetworkError(
            f"tensor {tensor} has a label that no other tensor has, so its environment would hold "
            f"an identity, which tnad does not build from {library.name} arrays"
        )
    conj = _dropped(network.conj, tensor)
    return Network(inputs, output, network.sizes, conj, names=network.names)


def _dropped(items: Sequence[Any], position: int) -> tuple[Any, ...]:
    return (*items[:position], *items[position + 1 :])


def _contract(
    library: Library, network: Network, tensors: Sequence[Any], options: Options
) -> Array:
    operands = library.converted(tensors, options.backend)
    network = library.checked(network, operands)
    if library.is_differentiated(operands):
        return when_differentiated[library.name](network, operands, options)

    def prepare() -> Interpreter:
        tree = choose_tree(network, options.optimize, options.progress)
        program = pairwise_program(replace(network, tree=tree))
        return Interpreter(LibraryInstructions(library, program, Mode.TRACED))

    def run(arrays: Sequence[Array]) -> Array:
        return library.finished(interpreter(*arrays), network, arrays)

    key = library.name, network, options.optimize
    is_lasting = isinstance(options.optimize, str | float)
    interpreter = _interpreters.remembered(key, len(operands), prepare) if is_lasting else prepare()
    if not (dtype := library.integer_dtype(operands)):
        return run(operands)
    result, floats = run(operands), as_floats(library, operands, options.backend)
    rounding = library.abs(run([library.abs(x) for x in floats])) * _ROUNDING
    return library.checked_integers(result, library.abs(result - run(floats)) + rounding, dtype)


def as_floats(library: Library, operands: Sequence[Any], backend_name: str | None) -> list[Any]:
    return library.converted([*operands, np.float64(1)], backend_name)[:-1]
