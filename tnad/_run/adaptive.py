"""Looks at the arrays of each call to a large network, for work that can be saved.

An array that lies transposed in memory is read as it lies. A subtree that repeats another, on the
very same arrays, is contracted once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from tnad._backends.operation import Array
from tnad._network.network import Labels, Network
from tnad._network.parts import remainder, repeated_subtrees, subtree
from tnad._planner.programs import is_large
from tnad._run.signature import Signature

_VARIANTS = 8  # kept for each network


def adaptive_runner(network: Network, signature: Signature) -> Callable:
    """Like `signature.runner`, which it builds on."""
    if signature.is_compiling or not is_large(network):
        return signature.runner(network)
    backend = signature.backend

    @lru_cache(_VARIANTS)
    def as_they_lie(orders: tuple[Labels | None, ...]) -> Callable:
        inputs = tuple(
            labels if order is None else tuple([labels[axis] for axis in order])
            for labels, order in zip(network.inputs, orders, strict=True)
        )
        return signature.runner(replace(network, inputs=inputs))

    @lru_cache(_VARIANTS)
    def sharing(identities: tuple[int, ...]) -> Callable | None:
        groups = repeated_subtrees(network, identities)
        return _sharing_runner(network, signature, groups) if groups else None

    def run(*tensors: Array) -> Array:
        if len(set(map(id, tensors))) < len(tensors):
            first: dict[int, int] = {}
            shared = sharing(tuple([first.setdefault(id(x), i) for i, x in enumerate(tensors)]))
            if shared:
                return shared(*tensors)
        orders = tuple(map(backend.memory_order, tensors))
        if any(orders):
            pairs = zip(tensors, orders, strict=True)
            tensors = tuple([backend.transpose(x, order) if order else x for x, order in pairs])
        return as_they_lie(orders)(*tensors)

    return run


def _sharing_runner(
    network: Network, signature: Signature, groups: list[dict[int, Labels]]
) -> Callable:
    dtypes, parts = dict(enumerate(signature.dtypes)), []
    for group in groups:
        part = subtree(network, *next(iter(group.items())))
        types = signature.of_part([dtypes[tensor] for tensor in part.operands])
        parts.append((group, part.operands, adaptive_runner(part.network, types)))
        dtypes.update(dict.fromkeys(group, types.dtype))
    rest = remainder(network, {node: labels for group in groups for node, labels in group.items()})
    run_rest = adaptive_runner(rest.network, signature.of_part([dtypes[x] for x in rest.operands]))
    backend = signature.backend

    def run(*tensors: Array) -> Array:
        values = dict(enumerate(tensors))
        for group, operands, run_part in parts:
            value = run_part(*[tensors[tensor] for tensor in operands])
            values.update(dict.fromkeys(group, backend.asarray(value)))  # not a numpy scalar
        return run_rest(*[values[node] for node in rest.operands])

    return run
