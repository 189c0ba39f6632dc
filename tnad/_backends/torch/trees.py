"""Registers symmetric tensors as pytrees of torch.func."""

from tnad._backends.torch import internals
from tnad._blocks.structure import BlockSparse


def register(kind: type[BlockSparse]) -> None:
    internals.register_container(
        kind, lambda x: ([x._data], x._structure), lambda xs, structure: kind._of(structure, *xs)
    )
