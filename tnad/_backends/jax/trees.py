"""Shows jax the array inside a symmetric tensor."""

from typing import Any

import jax


def register(kind: Any) -> None:
    jax.tree_util.register_pytree_node(
        kind, lambda x: ([x._data], x._structure), lambda structure, xs: kind._of(structure, *xs)
    )
