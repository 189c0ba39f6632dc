"""The `wrt` argument: positions of tensors that are left out, or that vary."""

from collections.abc import Collection, Iterable
from operator import index
from typing import Any

import numpy as np

from tnad._blocks.leg import Leg
from tnad._blocks.structure import BlockSparse, structure_of
from tnad._errors import NetworkError
from tnad._notation.ncon import LabelLists, read_labels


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


def with_stand_ins(tensors: list[Any], lists: LabelLists, allowed: Collection[int]) -> list[Any]:
    """In place of each `None`, an array of the right shape and of a type that promotes no other."""
    missing = [i for i, x in enumerate(tensors) if x is None]
    if not missing:
        return tensors
    rows, sizes = lists[0], dict[Any, int]()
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


def completing(tensors: list[Any], lists: LabelLists, position: int) -> Any:
    """A symmetric stand-in, with the legs and the charge that close the others' network."""
    others = [(i, x) for i, x in enumerate(tensors) if i != position and isinstance(x, BlockSparse)]
    network = read_labels(lists, tuple([(2,) * np.ndim(x) for x in tensors]))
    legs, code, symmetry = dict[int, Leg](), 0, others[0][1]._structure.symmetry
    for i, x in others:
        structure = x._structure.conj() if network.conj[i] else x._structure
        legs.update(zip(network.inputs[i], structure.conj().legs, strict=True))
        code = symmetry._subtract(code, structure.code)
    own = structure_of(symmetry, [legs[label] for label in network.inputs[position]], code)
    own = own.conj() if network.conj[position] else own
    return others[0][1]._of(own, np.zeros(own.stored.size, "float32"))
