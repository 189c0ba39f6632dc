"""Adding, removing, resizing and joining legs, and shifting their charges."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import tnad.numpy as tnp
from tnad._api.ncon import ncon
from tnad._backends.operation import Array
from tnad._backends.overloads import overloads
from tnad._blocks.charges import as_codes, check_range, code_of, read_charge, spelled
from tnad._blocks.leg import Leg, difference, leg_of
from tnad._blocks.structure import structure_of
from tnad._errors import NetworkError
from tnad.numpy._dispatch import Axes, Shape, promoted, shape_tuple
from tnad.symmetric._data import data_of
from tnad.symmetric._matrices import SectorMatrices
from tnad.symmetric._tensor import Tensor, checked_tensor, twist


def add_leg(tensor: Any, axis: int, dual: bool = False) -> Any:
    """The tensor with a new leg at `axis`, of one state with no charge. It may be a dense array."""
    if not isinstance(tensor, Tensor):
        return tnp.expand_dims(tensor, index(axis))
    labels = list(range(-1, -tensor.ndim - 2, -1))
    new = labels.pop(normalize_axis_index(axis, len(labels)))
    symmetry = tensor.legs[0].symmetry
    leg = Leg(symmetry, [[0] * len(symmetry.moduli)], dual)
    return ncon([tensor, _one(leg, tensor)], [labels, [new]])


@overloads(tnp.expand_dims)
def _expand_dims(a: Tensor, axis: Shape) -> Tensor:
    axes = shape_tuple(axis)
    for new in sorted(normalize_axis_tuple(axes, a.ndim + len(axes))):
        a = add_leg(a, new)
    return a


@overloads(tnp.squeeze)
def _squeeze(a: Tensor, axis: Axes = None) -> Any:
    short = [i for i, size in enumerate(a.shape) if size == 1]
    axes = normalize_axis_tuple(short if axis is None else axis, a.ndim)
    for i in axes:
        if i not in short:
            raise ValueError(f"cannot squeeze leg {i}, as it has {a.shape[i]} states")
        if any(charge := a.legs[i].charges[0]):
            raise ValueError(
                f"cannot squeeze leg {i}, as its state has the charge {spelled(charge)}; "
                "move_charge can shift that to zero"
            )
    labels = [i + 1 if i in axes else -i - 1 for i in range(a.ndim)]
    return ncon([a, *(_one(a.legs[i].conj(), a) for i in axes)], [labels, *([i + 1] for i in axes)])


def resize(tensor: Any, axis: int, leg: Leg | int) -> Any:
    """The tensor with `leg` at `axis`: each sector is cut at its end, or padded there with zeros.

    The axis keeps its direction, so one `leg` serves both ends of a bond. For a dense array,
    `leg` is the new size.
    """
    axis = normalize_axis_index(axis, tnp.ndim(tensor))
    if not isinstance(tensor, Tensor):
        if not hasattr(leg, "__index__") or (size := index(leg)) < 0:
            raise ValueError(f"a dense array is resized to an integer from 0 up, not to {leg!r}")
        kept = tnp.asarray(tensor)[(slice(None),) * axis + (slice(size),)]
        return _padded(kept, axis, 0, size - kept.shape[axis])
    old = tensor.legs[axis]
    if not isinstance(leg, Leg) or leg.symmetry != old.symmetry:
        raise ValueError(f"this Tensor is resized to a Leg of {old.symmetry}, not to {leg!r}")
    return _placed(tensor, axis, leg if leg.dual == old.dual else leg.conj(), Counter())


def direct_sum(tensors: Sequence[Any], axes: int | Iterable[int]) -> Any:
    """The tensors, or dense arrays, as the blocks of a diagonal along these axes.

    Their other legs must be equal, and so must their charges. Each joined leg has the states of
    the first tensor, then those of the second, and so on.
    """
    if not (tensors := list(tensors)) or not (
        axes := normalize_axis_tuple(axes, tnp.ndim(tensors[0]))
    ):
        raise ValueError("direct_sum needs at least one tensor and one axis")
    if any(isinstance(x, Tensor) for x in tensors):
        return _joined(tensors, axes, "direct_sum")
    for axis in axes[1:]:
        ends = np.cumsum([0, *(tnp.shape(x)[axis] for x in tensors)]).tolist()
        tensors = [_padded(x, axis, ends[i], ends[-1] - ends[i + 1]) for i, x in enumerate(tensors)]
    return tnp.concatenate(tensors, axes[0])


@overloads(tnp.concatenate)
def _concatenate(arrays: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    if axis is None:
        raise ValueError("symmetric tensors are concatenated along an axis, and never flattened")
    return _joined(arrays, (normalize_axis_index(axis, arrays[0].ndim),), "concatenate")


def move_charge(tensor: Any, axis: int, charge: Any) -> Any:
    """The tensor with `charge` taken off its own, and that leg's charges shifted to suit.

    A plain leg's charges fall by it, and a dual leg's rise. Moving opposite charges at the two
    ends of a bond leaves their contraction as it was. For an odd charge that holds with the dual
    end's tensor listed first; the other order may change the overall sign. A dense array is
    returned as it is.
    """
    axis = normalize_axis_index(axis, tnp.ndim(tensor))
    if not isinstance(tensor, Tensor):
        return tnp.asarray(tensor)
    old, others = tensor.legs[axis], _others(tensor, axis)
    symmetry = old.symmetry
    code = code_of(symmetry, read_charge(symmetry, charge))
    if any(symmetry._spins(code)):
        raise ValueError(f"a tensor's charge has spin 0, so {charge!r} cannot be moved off it")
    if symmetry._is_odd(code) and old.dual:  # its parity changes behind the others, not before
        tensor = twist(tensor, others)
    shift = symmetry._add if old.dual else symmetry._subtract
    runs = tuple([(shift(q, code), size) for q, size in old._key[1]])
    check_range(symmetry, [q for q, _ in runs])
    leg = leg_of(symmetry, runs, old.dual) if code else old
    view = SectorMatrices(tensor, (axis,), others)
    total, rows = symmetry._subtract(view.code, code), symmetry._subtract(view.row_codes, code)
    return _moved_back(view.tensor([leg], view.columns, total, rows, view.matrices), axis)


def _joined(tensors: Sequence[Tensor], axes: tuple[int, ...], caller: str) -> Tensor:
    for number, x in enumerate(tensors):
        if fault := _join_fault(
            checked_tensor(tensors[0], caller), checked_tensor(x, caller), axes
        ):
            raise NetworkError(f"{caller} cannot join tensors 0 and {number}, as {fault}")
    data = promoted([x._checked_data() for x in tensors])[1]
    tensors = [x._with(entries) for x, entries in zip(tensors, data, strict=True)]
    for axis in axes[1:]:
        leg, starts = joined_leg([x.legs[axis] for x in tensors]), Counter[int]()
        for i, x in enumerate(tensors):
            tensors[i] = _placed(x, axis, leg, starts)
            starts.update(_sizes(x.legs[axis]))
    leg, parts = joined_leg([x.legs[axes[0]] for x in tensors]), dict[int, list[Array]]()
    for x in tensors:
        view = SectorMatrices(x, axes[:1], _others(x, axes[0]))
        for code, matrix in zip(view.row_codes.tolist(), view.matrices, strict=True):
            parts.setdefault(code, []).append(matrix)
    return _rebuilt(view, axes[0], leg, parts)


def _join_fault(first: Tensor, second: Tensor, axes: tuple[int, ...]) -> str | None:
    if first.ndim != second.ndim:
        return f"one has {first.ndim} legs and the other {second.ndim}"
    for axis, (ours, theirs) in enumerate(zip(first.legs, second.legs, strict=True)):
        may_differ = axis in axes and ours.symmetry == theirs.symmetry
        if not may_differ and (fault := difference(ours, theirs)):
            return f"they differ on leg {axis}: {fault}"
        if ours.dual != theirs.dual:
            return f"leg {axis} is dual on one and plain on the other"
    if first.charge != second.charge:
        return (
            f"one has the charge {spelled(first.charge)} and the other {spelled(second.charge)}; "
            "move_charge can put the difference on a joined leg"
        )
    return None


def joined_leg(legs: Sequence[Leg]) -> Leg:
    runs = groupby([run for leg in legs for run in leg._key[1]], lambda run: run[0])
    merged = tuple([(code, sum(size for _, size in run)) for code, run in runs])
    return leg_of(legs[0].symmetry, merged, legs[0].dual)


def _placed(tensor: Tensor, axis: int, leg: Leg, starts: Mapping[int, int]) -> Tensor:
    """With `leg` at `axis`, in whose sectors the old states that fit begin at `starts`."""
    view, sizes, parts = SectorMatrices(tensor, (axis,), _others(tensor, axis)), _sizes(leg), {}
    for code, matrix in zip(view.row_codes.tolist(), view.matrices, strict=True):
        room, width = sizes.get(code, 0) - starts[code], matrix.shape[1]
        before, after = (view.zeros((n, width)) for n in (starts[code], max(room - len(matrix), 0)))
        parts[code] = [before, matrix[:room], after]
    return _rebuilt(view, axis, leg, parts)


def _rebuilt(view: SectorMatrices, axis: int, leg: Leg, parts: dict[int, list[Array]]) -> Tensor:
    """With `leg` in place of the view's rows, and each matrix stacked from its parts."""
    matrices = [view.xp.concatenate(rows, 0) for rows in parts.values()]
    codes = as_codes(view.symmetry, list(parts))
    return _moved_back(view.tensor([leg], view.columns, view.code, codes, matrices), axis)


def _moved_back(tensor: Tensor, axis: int) -> Tensor:
    order = *range(1, axis + 1), 0, *range(axis + 1, tensor.ndim)
    return tensor.transpose(order) if axis else tensor


def _others(tensor: Tensor, axis: int) -> tuple[int, ...]:
    return *range(axis), *range(axis + 1, tensor.ndim)


def _sizes(leg: Leg) -> dict[int, int]:
    """By the codes that `SectorMatrices` gives to its rows."""
    return dict(zip(leg._flows, leg._sizes.tolist(), strict=True))


def _one(leg: Leg, like: Tensor) -> Tensor:
    xp, data = data_of(like)
    structure = structure_of(leg.symmetry, [leg], 0)
    return like._of(structure, xp.asarray(np.ones(1), xp.dtype_name(data), data))


def _padded(array: Array, axis: int, before: int, after: int) -> Array:
    return tnp.pad(
        array, [(before, after) if i == axis else (0, 0) for i in range(tnp.ndim(array))]
    )
