"""Runs a network of thousands of small tensors without compiling it, which would take longer."""

from collections.abc import Callable
from functools import cache
from math import prod

from tnad._backends.autodiff import function_named
from tnad._backends.protocol import Array
from tnad._backends.selection import contractor_named
from tnad._execution.signature import Signature
from tnad._planning.network import Labels, Network
from tnad._planning.reduction import reduce_network
from tnad._planning.routine import BLAS_DTYPES
from tnad._planning.tree import node_labels

_MANY_TENSORS = 1000
_FEW_ENTRIES = 1 << 12


def stepwise_runner(
    network: Network, signature: Signature, compile_runner: Callable[[], Callable]
) -> Callable | None:
    """None unless the network is of that kind.

    A second call shows that compiling will pay, except on jax, where it would take minutes.
    """
    if len(network.inputs) < _MANY_TENSORS or network.environments or network.tree is None:
        return None
    is_uniform = set(signature.dtypes) == {signature.dtype} and signature.dtype in BLAS_DTYPES
    if not is_uniform or (signature.backend == "torch" and signature.traced):
        return None
    kept = node_labels(network, network.tree)
    if reduce_network(network).core != network or any(
        len(labels) > 16 or network.size(labels) > _FEW_ENTRIES for labels in kept
    ):
        return None
    compiled, has_run = cache(compile_runner), False

    def run(*tensors: Array) -> Array:
        nonlocal has_run
        if has_run and signature.backend != "jax":
            return compiled()(*tensors)
        has_run = True
        return _contract(network, kept, signature, tensors)

    return run


def _contract(
    network: Network, kept: list[frozenset[int]], signature: Signature, tensors: tuple[Array, ...]
) -> Array:
    ops, matmul = contractor_named(signature.backend), function_named(signature.backend, "matmul")
    size = network.sizes.__getitem__

    def arranged(x: Array, labels: Labels, groups: list[Labels]) -> Array:
        """With one axis for each group. An array's labels may lie fused in fewer axes."""
        order = sum(groups, ())
        if order != labels:
            x = _reshaped(x, tuple(map(size, labels)))
            x = ops.transpose(x, tuple(map(labels.index, order)))
        return _reshaped(x, tuple([prod(map(size, group)) for group in groups]))

    nodes = {
        node: (ops.conj(x) if flag else x, labels)
        for node, (x, labels, flag) in enumerate(
            zip(tensors, network.inputs, network.conj, strict=True)
        )
    }
    for node, (left, right) in enumerate(network.tree or (), len(tensors)):
        (a, a_labels), (b, b_labels) = nodes.pop(left), nodes.pop(right)
        rows = tuple([x for x in a_labels if x not in b_labels])
        columns = tuple([x for x in b_labels if x not in a_labels])
        summed = tuple([x for x in a_labels if x not in kept[node]])
        shared = tuple([x for x in a_labels if x in b_labels and x in kept[node]])
        batch = [shared] if shared else []
        a = arranged(a, a_labels, [*batch, rows, summed])
        b = arranged(b, b_labels, [*batch, summed, columns])
        nodes[node] = matmul(a, b), shared + rows + columns
    ((result, labels),) = nodes.values()
    return ops.copy(arranged(result, labels, [(label,) for label in network.output]))


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else x.reshape(shape)
