"""The `wrt` argument: positions of tensors that are left out, or that vary."""

from collections.abc import Collection, Iterable, Sequence
from operator import index
from typing import Any

import numpy as np

from tnad._errors import NetworkError


def chosen_tensors(wrt: int | Iterable[int], count: int) -> list[int]:
    positions = []
    for item in wrt if isinstance(wrt, Iterable) else [wrt]:
        try:
            position = index(item)
        except TypeError:
            raise NetworkError(f"wrt must hold positions of tensors, not {item!r}") from None
        if not -count <= position < count:
            raise NetworkError(f"wrt names tensor {position}, but there are {count} tensors")
        positions.append(position % count)
    return positions


def with_stand_ins(
    tensors: list[Any], rows: Sequence[Sequence[Any]], allowed: Collection[int]
) -> list[Any]:
    """In place of each `None`, an array of the right shape and of a type that promotes no other."""
    missing = [i for i, x in enumerate(tensors) if x is None]
    if not missing:
        return tensors
    sizes: dict[Any, int] = {}
    for x, row in zip(tensors, rows, strict=False):
        if x is not None:
            sizes.update(zip(row, x.shape if hasattr(x, "shape") else np.shape(x), strict=False))
    filled = list(tensors)
    for i in missing:
        if i not in allowed:
            raise NetworkError(f"tensor {i} is None, but its values are needed")
        labels = rows[i] if i < len(rows) else ()
        for label in labels:
            if label not in sizes:
                raise NetworkError(
                    f"tensor {i} is None, but no other tensor gives the size of its label "
                    f"{label!r}; pass the tensor itself"
                )
        filled[i] = np.zeros([sizes[label] for label in labels], np.bool_)
    return filled
