"""All of a symmetric tensor but its entries."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tnad._blocks.charges import Charge, Symmetry, charges_of, check_range, code_of, spelled
from tnad._blocks.layout import MOST_ENTRIES, Layout
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Axes, Pattern, pattern_of
from tnad._blocks.recoupling import MOST_COEFFICIENTS, coefficient_count
from tnad._errors import NetworkError

_structures: WeakValueDictionary[Hashable, "Structure"] = WeakValueDictionary()
_MOST_LEGS, MOST_BLOCKS = 64, 1 << 25


class Structure:
    """Legs and a total charge. Equal ones from `structure_of` are one object."""

    def __init__(self, symmetry: Symmetry, legs: tuple[Leg, ...], code: int) -> None:
        self.symmetry, self.legs, self.code = symmetry, legs, code
        self.shape = tuple([leg._dim for leg in legs])
        self._layouts: dict[tuple[Axes, Axes], Layout] = {}
        if code:
            check_range(symmetry, [code])
            if any(symmetry._spins(code)):
                raise ValueError(
                    f"a tensor's charge has spin 0, unlike {spelled(self.charge)}; give it one "
                    "more leg, with that spin"
                )
        if len(legs) > _MOST_LEGS:
            raise ValueError(f"a tensor has at most {_MOST_LEGS} legs, not {len(legs)}")
        self.most_blocks = blocks = most_blocks(legs)
        if blocks > MOST_BLOCKS:
            raise NetworkError(
                f"a tensor with {len(legs)} legs would have up to {blocks:,} blocks, and the "
                f"limit is {MOST_BLOCKS:,}; fuse some of its legs"
            )
        if not can_recouple(legs):
            axis = max(range(len(legs)), key=lambda i: max(map(max, legs[i]._spins), default=0))
            raise NetworkError(
                f"recoupling a tensor with {len(legs)} legs would take over {MOST_COEFFICIENTS:,} "
                f"coefficients. Its largest spin is 2S = {max(map(max, legs[axis]._spins))}, on "
                f"leg {axis}; fuse some of its legs, or drop the high spins"
            )

    @property
    def pattern(self) -> Pattern:
        return pattern_of(self.symmetry, self.legs, self.code)

    @cached_property
    def charge(self) -> Charge:
        return charges_of(self.symmetry, [self.code])[0]

    def dims(self) -> np.ndarray:
        """[axis, block]. It is not kept, as plans hold many structures."""
        dims = np.empty((by_leg := self.pattern.sectors).shape, np.int64)
        for leg, sectors, row in zip(self.legs, by_leg, dims, strict=True):
            leg._sizes.take(sectors, out=row, mode="clip")
        return dims

    def layout(self, rows: Axes, columns: Axes) -> Layout:
        if (found := self._layouts.get((rows, columns))) is None:
            found = Layout(self.symmetry, self.legs, self.code, rows, columns)
            if found.size > MOST_ENTRIES:
                raise NetworkError(f"a tensor of shape {self.shape} is too large for any memory")
            found = self._layouts.setdefault((rows, columns), found)
        return found

    @cached_property
    def stored(self) -> Layout:
        """The layout of a Tensor's data."""
        return self.layout(*stored_split(tuple(range(len(self.legs)))))

    def conj(self) -> "Structure":
        legs = tuple([leg.conj() for leg in self.legs])
        return structure_of(self.symmetry, legs, self.symmetry._negate(self.code))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.symmetry, self.legs, self.charge)


def most_blocks(legs: Iterable[Leg]) -> int:
    """A bound: the sectors of the other legs fix that of the leg with the most."""
    counts = [len(leg._flows) for leg in legs]
    return prod(counts) // (max(counts, default=1) or 1)


def can_recouple(legs: Sequence[Leg]) -> bool:
    if len(legs) < 4 or not legs[0].symmetry._su2:
        return True
    return (
        coefficient_count(tuple(sorted([leg._spins for leg in legs], key=hash)))
        <= MOST_COEFFICIENTS
    )


def stored_split(axes: Axes) -> tuple[Axes, Axes]:
    half = (len(axes) + 1) // 2
    return axes[:half], axes[half:]


def structure_of(symmetry: Symmetry, legs: Sequence[Leg], code: int) -> Structure:
    if (found := _structures.get(key := (symmetry, tuple(legs), code))) is None:
        found = _structures.setdefault(key, Structure(*key))
    return found


def _unpickled(symmetry: Symmetry, legs: tuple[Leg, ...], charge: Charge) -> Structure:
    return structure_of(symmetry, legs, code_of(symmetry, charge))


def identity_data(leg: Leg) -> np.ndarray:
    """The data of the identity with the legs `[leg, leg.conj()]`."""
    weights = [leg.symmetry._multiplet_size(flow) ** 0.5 for flow in leg._flows]
    blocks = [np.eye(size).ravel() * x for size, x in zip(leg._sizes, weights, strict=True)]
    return np.concatenate([np.zeros(0), *blocks])


class BlockSparse:
    """What the lower layers know of a `Tensor`."""

    __slots__ = "_data", "_structure"
    _data: Any
    _structure: Structure

    @classmethod
    def _of(cls, structure: Structure, data: Any) -> Any:
        """A new tensor, unchecked, as transforms put all kinds of things in place of the data."""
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
    def _kind(self) -> tuple:
        """With the data's type of numbers, all that a runner depends on."""
        return self._structure, type(self._data), self._data.shape
