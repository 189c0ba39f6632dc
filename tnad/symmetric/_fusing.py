"""`fuse` and `unfuse`."""

from collections.abc import Iterable

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tnad._blocks.fusion import fused_leg, fusion, signs_of_fusion
from tnad._blocks.leg import parts_of
from tnad._blocks.structure import structure_of
from tnad.symmetric._data import copied, data_of, signed
from tnad.symmetric._matrices import SectorMatrices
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
    if tensor._structure.symmetry._su2:
        return _coupled(tensor, order)
    structure, copy = fusion(tensor._structure, tuple(order))
    xp, data = data_of(tensor)
    return Tensor._of(structure, copied(xp, copy, data))


def unfuse(tensor: Tensor, axis: int) -> Tensor:
    """Put the parts of a leg that `fuse` made in its place."""
    legs = checked_tensor(tensor, "unfuse").legs
    axis = normalize_axis_index(axis, len(legs))
    if not (parts := parts_of(legs[axis])):
        raise ValueError(f"leg {axis} was not made by fuse, so it has no parts")
    if tensor._structure.symmetry._su2:
        return _uncoupled(tensor, axis)
    end, whole = axis + len(parts), tensor._structure
    structure = structure_of(whole.symmetry, (*legs[:axis], *parts, *legs[axis + 1 :]), whole.code)
    groups = *range(axis), tuple(range(axis, end)), *range(end, len(structure.legs))
    xp, data = data_of(tensor)
    return Tensor._of(structure, copied(xp, fusion(structure, groups)[1].transposed(0), data))


def _coupled(tensor: Tensor, order: list[int | tuple[int, ...]]) -> Tensor:
    """With SU(2), the multiplets of a fused leg are the rows of the tensor's matrices."""
    names: list[int | tuple[int, ...]] = [*range(tensor.ndim)]
    for group in [x for x in order if isinstance(x, tuple)]:
        rows = tuple(map(names.index, group))
        columns = tuple([i for i in range(tensor.ndim) if i not in rows])
        found = SectorMatrices(_with_signs_of_fusion(tensor, rows), rows, columns)
        leg = fused_leg(tuple(found.rows))
        tensor = found.tensor([leg], found.columns, found.code, found.row_codes, found.matrices)
        names = [group, *(names[i] for i in columns)]
    return tensor.transpose([*map(names.index, order)])


def _uncoupled(tensor: Tensor, axis: int) -> Tensor:
    parts, others = parts_of(tensor.legs[axis]), [i for i in range(tensor.ndim) if i != axis]
    found, rows = SectorMatrices(tensor, (axis,), tuple(others)), tuple(range(len(parts)))
    tensor = found.tensor([*parts], found.columns, found.code, found.row_codes, found.matrices)
    columns = range(len(parts), tensor.ndim)
    return _with_signs_of_fusion(tensor, rows).transpose([*columns[:axis], *rows, *columns[axis:]])


def _with_signs_of_fusion(tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
    xp, data = data_of(tensor)
    return tensor._with(signed(xp, tensor._structure, data, signs_of_fusion(tensor.legs, axes)))
