"""tnad's own symmetric tensors, as the notations see them."""

from collections.abc import Sequence
from typing import Any

from tnad._backends.operation import Array
from tnad._backends.other.library import Library
from tnad._blocks.structure import BlockSparse
from tnad._network.network import Shape


class Symmetric(Library):
    def converted(self, operands: Sequence[Any], backend_name: str | None) -> list[Any]:
        return list(operands)  # each contraction and sum converts its own

    def integer_dtype(self, operands: Sequence[Any]) -> None:
        return None

    def dense(self, x: Array) -> Array:
        return x.to_dense()

    def shape(self, x: Array) -> Shape:
        return (2,) * x.ndim if isinstance(x, BlockSparse) else super().shape(x)  # type: ignore[attr-defined]
