"""`fuse` and `unfuse`."""

from collections.abc import Iterable

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tnad._blocks.fusion import fusion
from tnad._blocks.leg import parts_of
from tnad._blocks.structure import structure_of
from tnad.symmetric._data import copied, data_of
from tnad.symmetric._tensor import Tensor, checked_tensor


def fuse(tensor: Tensor, *groups: int | Iterable[int]) -> Tensor:
    """Make one leg of each group of axes. It remembers its parts, and points as the first does.

    If the groups name every axis, the new legs are in the order of the groups. Otherwise they
    stand, in that order, where the lowest axis of any group was.
    """
    rank = checked_tensor(tensor, "fuse").ndim
    fused = [normalize_axis_tuple(group, rank) for group in groups]
    named = [axis for group in fused for axis in group]
    if not groups or not all(fused) or len(set(named)) < len(named):
        raise ValueError(f"fuse takes groups of axes, none empty and no axis twice, not {groups}")
    others = [axis for axis in range(rank) if axis not in named]
    order: list[int | tuple[int, ...]] = [*others[: min(named)], *fused, *others[min(named) :]]
    structure, copy = fusion(tensor._structure, tuple(order))
    xp, data = data_of(tensor)
    return Tensor._of(structure, copied(xp, copy, data))


def unfuse(tensor: Tensor, axis: int) -> Tensor:
    """Put the parts of a leg that `fuse` made in its place."""
    legs = checked_tensor(tensor, "unfuse").legs
    axis = normalize_axis_index(axis, len(legs))
    if not (parts := parts_of(legs[axis])):
        raise ValueError(f"leg {axis} was not made by fuse, so it has no parts")
    end, whole = axis + len(parts), tensor._structure
    structure = structure_of(whole.symmetry, (*legs[:axis], *parts, *legs[axis + 1 :]), whole.code)
    groups = *range(axis), tuple(range(axis, end)), *range(end, len(structure.legs))
    xp, data = data_of(tensor)
    return Tensor._of(structure, copied(xp, fusion(structure, groups)[1].transposed(0), data))
