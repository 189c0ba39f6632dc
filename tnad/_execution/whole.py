"""Runs an ordered network in one piece, differentiably."""

from collections.abc import Callable
from dataclasses import replace

from tnad._backends.protocol import Array, Contractor
from tnad._backends.selection import contractor_named
from tnad._execution.signature import Signature
from tnad._planning.network import Labels, Network
from tnad._planning.reduction import Reduction, reduce_network
from tnad._planning.routine import Routine


def whole_runner(network: Network, signature: Signature) -> Callable:
    """A function from the backend's own arrays to the network's value."""
    ops = contractor_named(signature.backend)
    reduction = reduce_network(network)
    core = reduction.core
    prepare = _preparation(ops, reduction, signature)
    if len(core.inputs) > 1:
        contract = ops.bind(Routine(core, signature.is_complex, signature.dtype), signature.traced)
    else:
        axes = tuple(map(core.inputs[0].index, core.output))

        def contract(x: Array) -> Array:
            return ops.copy(ops.transpose(ops.conj(x) if core.conj[0] else x, axes))

    if prepare is None and core.output == network.output:
        return ops.staged(contract)

    def run(*tensors: Array) -> Array:
        result = contract(*(tensors if prepare is None else prepare(tensors)))
        return _spread(ops, result, core.output, network.output, network.sizes)

    return ops.staged(run)


def environments_runner(network: Network, signature: Signature) -> Callable:
    """A function from the arrays of a closed network to a list of its environments.

    The network has at least two tensors. If one is wanted, its values are never read.
    """
    ops = contractor_named(signature.backend)
    reduction = reduce_network(network)
    wrt = network.environments
    core = replace(reduction.core, conj=(False,) * len(network.inputs))
    prepare = _preparation(ops, reduction, signature)
    sweep = ops.bind(Routine(core, signature.is_complex, signature.dtype), signature.traced)
    conjugated = [i for i, flag in enumerate(network.conj) if flag and signature.is_complex[i]]
    is_mixed = len(set(signature.is_complex)) > 1

    def run(*tensors: Array) -> list[Array]:
        operands = list(tensors) if prepare is None else prepare(tensors)
        for i in conjugated:
            operands[i] = ops.conj(operands[i])
        found = sweep(*operands)
        found = found if len(wrt) > 1 else [found]
        if is_mixed:
            found = [ops.cast(x, signature.dtype) for x in found]
        return [
            _spread(ops, x, core.inputs[i], network.inputs[i], network.sizes)
            for i, x in zip(wrt, found, strict=True)
        ]

    return ops.staged(run)


def _preparation(
    ops: Contractor, reduction: Reduction, signature: Signature
) -> Callable[[tuple[Array, ...]], list[Array]] | None:
    """What turns the operands into the core network's, unless they already are."""
    types = zip(signature.dtypes, signature.working_dtypes, strict=True)
    casts = [(i, wanted) for i, (dtype, wanted) in enumerate(types) if dtype != wanted]
    shrinks = reduction.shrinks
    if not casts and not shrinks:
        return None

    def prepare(tensors: tuple[Array, ...]) -> list[Array]:
        operands = list(tensors)
        for i, dtype in casts:
            operands[i] = ops.cast(operands[i], dtype)
        for i, (diagonals, summed) in shrinks:
            for axis1, axis2 in diagonals:
                operands[i] = ops.diagonal(operands[i], 0, axis1, axis2)
            if summed:
                operands[i] = ops.sum(operands[i], summed)
        return operands

    return prepare


def _spread(ops: Contractor, x: Array, have: Labels, want: Labels, sizes: tuple[int, ...]) -> Array:
    """Repeats `x` along the labels that it lacks, and lays it on diagonals where they repeat."""
    if have == want:
        return x
    labels = [label for label in dict.fromkeys(want) if label not in have] + list(have)
    if len(labels) > len(have):
        x = ops.copy(ops.broadcast(x, tuple([sizes[label] for label in labels])))
    for position, label in enumerate(want):
        if label in want[:position]:
            axis = labels.index(label)
            others = [i for i in range(len(labels)) if i != axis]
            x = ops.embed(ops.transpose(x, (*others, axis)), 0)
            labels = [labels[i] for i in others] + [label, label]
    axes: list[int] = []
    for label in want:
        axes.append(next(i for i, other in enumerate(labels) if other == label and i not in axes))
    return ops.transpose(x, tuple(axes))
