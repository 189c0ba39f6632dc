"""Shows torch.func the array inside a symmetric tensor."""

from typing import Any

from torch.utils import _pytree


def register(kind: Any) -> None:
    _pytree.register_pytree_node(
        kind, lambda x: ([x._data], x._structure), lambda xs, structure: kind._of(structure, *xs)
    )
