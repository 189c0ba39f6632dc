"""Shows torch.func the array inside a symmetric tensor."""

from typing import Any

from tnad._backends.torch import internals


def register(kind: Any) -> None:
    internals.register_container(
        kind, lambda x: ([x._data], x._structure), lambda xs, structure: kind._of(structure, *xs)
    )
