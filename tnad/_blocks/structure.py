"""Where a tensor's blocks lie in its one flat array."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tnad._blocks.charges import Charge, Symmetry, charges_of, code_of, reduced
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Axes, pattern_of
from tnad._errors import NetworkError

_structures: WeakValueDictionary[Any, "Structure"] = WeakValueDictionary()
MOST_LEGS, _MOST_ENTRIES = 64, 1 << 56


class Places(NamedTuple):
    """Of each block in a flat array."""

    starts: np.ndarray
    strides: np.ndarray  # [axis, block]


class Structure:
    """Legs and a total charge. Equal ones are one object."""

    def __init__(self, symmetry: Symmetry, legs: tuple[Leg, ...], code: int) -> None:
        self.symmetry, self.legs, self.code = symmetry, legs, code
        self.pattern = pattern_of(symmetry, tuple([leg._flows for leg in legs]), code)
        self._layouts: dict[tuple[Axes, Axes], Layout] = {}

    @cached_property
    def charge(self) -> Charge:
        return charges_of(self.symmetry, [self.code])[0]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple([leg.dim for leg in self.legs])

    def dims(self) -> np.ndarray:
        """[axis, block]. It is not kept, as plans hold many structures."""
        dims = np.empty(self.pattern.sectors.shape, np.int64)
        for leg, sectors, row in zip(self.legs, self.pattern.sectors, dims, strict=True):
            leg._sizes.take(sectors, out=row, mode="clip")
        return dims

    def layout(self, rows: Axes, columns: Axes) -> "Layout":
        if (found := self._layouts.get((rows, columns))) is None:
            found = self._layouts[rows, columns] = Layout(self, rows, columns)
        return found

    @cached_property
    def stored(self) -> "Layout":
        """That of a Tensor's data."""
        axes, half = tuple(range(len(self.legs))), (len(self.legs) + 1) // 2
        return self.layout(axes[:half], axes[half:])

    def conj(self) -> "Structure":
        legs = tuple([leg.conj() for leg in self.legs])
        return structure_of(self.symmetry, legs, reduced(self.symmetry, -self.code))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.symmetry, self.legs, self.charge)


def structure_of(symmetry: Symmetry, legs: Sequence[Leg], code: int) -> Structure:
    if (found := _structures.get(key := (symmetry, tuple(legs), code))) is None:
        if len(legs) > MOST_LEGS:
            raise ValueError(f"a tensor has at most {MOST_LEGS} legs, not {len(legs)}")
        found = _structures.setdefault(key, Structure(*key))
    return found


def _unpickled(symmetry: Symmetry, legs: tuple[Leg, ...], charge: Charge) -> Structure:
    return structure_of(symmetry, legs, code_of(symmetry, charge))


class Layout:
    """A structure's entries as one row-major matrix for each charge that its rows add up to.

    Such a matrix is the tensor's whole coupling between those rows and columns, so a contraction
    is one product for each.
    """

    def __init__(self, structure: Structure, rows: Axes, columns: Axes) -> None:
        self.rows, self.columns = rows, columns
        self.grouping = grouping = structure.pattern.grouping(rows, columns)
        order, _, row_starts, sector_starts, self.codes = grouping
        dims = structure.dims().take(order, 1)
        if prod(structure.shape) > _MOST_ENTRIES < dims.prod(0, float).sum():
            raise NetworkError(f"a tensor of shape {structure.shape} is too large for any memory")
        widths = np.multiply.reduce(dims.take(columns, 0))
        heights = np.multiply.reduce(dims.take(rows, 0).take(row_starts[:-1], 1))
        self._lefts = _running(widths)
        edges = self._lefts[row_starts]
        self._row_widths = edges[1:] - edges[:-1]
        tops = _running(heights * self._row_widths)
        self._row_bases = tops[:-1] - edges[:-1]

        first_rows = row_starts.searchsorted(sector_starts)
        bounds = tops[first_rows]
        self.size = int(tops[-1])
        # Of each matrix.
        self.starts, self.widths = bounds[:-1], self._row_widths[first_rows[:-1]]
        self.heights = (bounds[1:] - self.starts) // self.widths

    def places(self, dims: np.ndarray) -> Places:
        order, row_of = self.grouping[:2]
        starts, stride, strides = np.empty_like(order), np.empty_like(order), np.empty_like(dims)
        starts[order] = self._row_bases[row_of] + self._lefts[:-1]
        stride[order] = self._row_widths[row_of]
        fill_strides(strides, dims, self.columns, 1)
        fill_strides(strides, dims, self.rows, stride)
        return Places(starts, strides)


def fill_strides(strides: np.ndarray, dims: np.ndarray, axes: Axes, innermost: Any) -> None:
    """Those of axes that lie row-major."""
    if axes:
        strides[axes[-1]] = innermost
    for outer, inner in zip(axes[-2::-1], axes[::-1], strict=False):
        np.multiply(strides[inner], dims[inner], out=strides[outer])


def _running(sizes: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=totals[1:])
    return totals


def identity_data(leg: Leg) -> np.ndarray:
    """Of the matrix with the legs `[leg, leg.conj()]`."""
    return np.concatenate([np.zeros(0), *(np.eye(size).ravel() for size in leg._sizes)])


class BlockSparse:
    """What the lower layers know of a `Tensor`."""

    __slots__ = "_data", "_structure"
    _data: Any
    _structure: Structure

    @classmethod
    def _of(cls, structure: Structure, data: Any) -> Any:
        """Unchecked, since transforms put all kinds of things in the place of the data."""
        made = object.__new__(cls)
        made._structure, made._data = structure, data
        return made

    def _with(self, data: Any) -> Any:
        return self._of(self._structure, data)

    def _checked_data(self) -> Any:
        if (shape := tuple(self._data.shape)) != (self._structure.stored.size,):
            raise ValueError(
                f"this Tensor holds a batch, as vmap returns: its data have shape {shape}. "
                "Pass it to vmap again"
            )
        return self._data

    @property
    def _kind(self) -> tuple[Any, ...]:
        """With the data's type of numbers, all that a runner depends on."""
        return self._structure, type(self._data), self._data.shape
