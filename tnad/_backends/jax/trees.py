"""Registers symmetric tensors as pytrees."""

import jax

from tnad._blocks.structure import BlockSparse


def register(kind: type[BlockSparse]) -> None:
    jax.tree_util.register_pytree_node(
        kind, lambda x: ([x._data], x._structure), lambda structure, xs: kind._of(structure, *xs)
    )
