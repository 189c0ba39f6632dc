"""A tensor's leg: its charges, their sizes and its direction."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import index
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tnad._blocks.charges import (
    TEXTS,
    ByCharge,
    Charge,
    Symmetry,
    as_codes,
    charges_of,
    check_range,
    code_of,
    read_charge,
    spelled,
)

Runs = tuple[tuple[int, int], ...]  # of the dense basis: a code, and so many states that have it

_legs: WeakValueDictionary[Hashable, "Leg"] = WeakValueDictionary()
_MOST_SHOWN = 12


class Leg:
    """The charges of one axis, and its direction. It is immutable and hashable.

    Args:
        symmetry: What the charges belong to.
        sectors: A list with each basis state's charge, or a dict with each charge's size. The dense
            basis is in that order. With SU(2) both count multiplets, in each of which m falls.
        dual: Whether the leg counts its charges negatively. A bond joins a leg to its dual.
    """

    __module__ = "tnad.symmetric"
    __slots__ = "__weakref__", "_dim", "_flows", "_key", "_sizes", "_spins", "_words"
    _key: tuple[Symmetry, Runs, bool, tuple["Leg", ...]]  # the last are what it was fused from
    # By sector, in the order of the charges: what each adds to a block's code, and its size.
    _flows: tuple[int, ...]
    _sizes: np.ndarray
    _dim: int
    _spins: frozenset[tuple[int, ...]]  # that occur, if the symmetry has any
    _words: bytes  # the sectors, as block_sparse/layout.hpp reads them

    def __new__(cls, symmetry: Symmetry, sectors: Any, dual: bool = False) -> "Leg":
        if not isinstance(symmetry, Symmetry):
            raise TypeError(f"a Leg takes a Symmetry first, not {symmetry!r}")
        if not isinstance(dual, bool | np.bool_):
            raise TypeError(f"dual must be True or False, not {dual!r}")
        return leg_of(symmetry, _read_runs(symmetry, sectors), bool(dual))

    @property
    def symmetry(self) -> Symmetry:
        """What its charges belong to."""
        return self._key[0]

    @property
    def dual(self) -> bool:
        """Whether it counts its charges negatively."""
        return self._key[2]

    @property
    def charges(self) -> list[Charge]:
        """Each state's charge, or with SU(2) each multiplet's, in the order of the dense basis."""
        return [charge for charge, size in _spelled_runs(self) for _ in range(size)]

    @property
    def sectors(self) -> Mapping[Any, int]:
        """Each charge's number of states, or of multiplets, in the order of the dense basis."""
        sizes = _sizes_by_code(self._key[1])
        charges = charges_of(self.symmetry, list(sizes))
        return ByCharge(self.symmetry, dict(zip(charges, sizes.values(), strict=True)))

    @property
    def dim(self) -> int:
        """The size of the dense axis."""
        return self._dim

    def conj(self) -> "Leg":
        """The same leg in the other direction."""
        symmetry, runs, dual, parts = self._key
        return leg_of(symmetry, runs, not dual, tuple([part.conj() for part in parts]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.symmetry, _spelled_runs(self), self.dual, parts_of(self))

    def __repr__(self) -> str:
        return f"<Leg of {self.symmetry}: {self}>"

    def __str__(self) -> str:
        runs = [f"{spelled(charge)}: {size}" for charge, size in _spelled_runs(self)]
        if len(runs) > _MOST_SHOWN:
            runs[_MOST_SHOWN - 2 : -1] = [f"… {len(runs) - _MOST_SHOWN + 1} more …"]
        return f"{'dual ' * self.dual}{{{', '.join(runs)}}}"


def leg_of(symmetry: Symmetry, runs: Runs, dual: bool, parts: tuple[Leg, ...] = ()) -> Leg:
    """Equal legs are one object, which makes them quick to compare."""
    if (leg := _legs.get(key := (symmetry, runs, dual, parts))) is None:
        leg, sectors = object.__new__(Leg), sorted(_sizes_by_code(runs).items())
        codes = as_codes(symmetry, [code for code, _ in sectors])
        leg._key, leg._sizes = key, np.array([size for _, size in sectors], np.int64)
        flows = symmetry._negate(codes) if dual else codes
        leg._flows, leg._dim = tuple(flows.tolist()), sum([size for _, size in sectors])
        if symmetry._su2:
            leg._dim = sum([size * symmetry._multiplet_size(code) for code, size in sectors])
            leg._spins = frozenset(map(symmetry._spins, leg._flows))
        if symmetry._cycles is not None:
            leg._words = np.array([flows, leg._sizes, symmetry._is_odd(flows)]).T.tobytes()
        leg = _legs.setdefault(key, leg)
    return leg


def new_leg(
    symmetry: Symmetry, codes: np.ndarray, sizes: Any, dual: bool, parts: tuple[Leg, ...] = ()
) -> Leg:
    """With these distinct codes, sorted, and without those of size 0."""
    runs = sorted([run for run in zip(codes.tolist(), map(int, sizes), strict=True) if run[1]])
    check_range(symmetry, [code for code, _ in runs])
    return leg_of(symmetry, tuple(runs), dual, parts)


def parts_of(leg: Leg) -> tuple[Leg, ...]:
    return leg._key[3]


def codes_of(leg: Leg) -> np.ndarray:
    flows = as_codes(leg.symmetry, leg._flows)
    return leg.symmetry._negate(flows) if leg.dual else flows


def dense_positions(leg: Leg) -> np.ndarray:
    """Each multiplet's place in the leg's list of them, taken sector by sector."""
    runs = leg._key[1]
    codes = as_codes(leg.symmetry, [code for code, _ in runs])
    return np.argsort(np.repeat(codes, [size for _, size in runs]), kind="stable")


def multiplet_sizes(leg: Leg) -> np.ndarray:
    """How many states each multiplet has, in the leg's order."""
    sizes = [leg.symmetry._multiplet_size(code) for code, _ in leg._key[1]]
    return np.array(sizes, np.int64).repeat([count for _, count in leg._key[1]])


def difference(first: Leg, second: Leg) -> str | None:
    """The first way in which two legs differ, apart from their directions."""
    if first.symmetry != second.symmetry:
        return f"one has the symmetry {first.symmetry} and the other {second.symmetry}"
    if first._key[1] != second._key[1]:
        ours, theirs = first.sectors, second.sectors
        for charge in sorted({*ours, *theirs}):
            if (here := ours.get(charge, 0)) != (there := theirs.get(charge, 0)):
                return f"charge {spelled(charge)} has size {here} on one and {there} on the other"
        return f"their basis states are in different orders: {first} and {second}"
    alike = second if first.dual == second.dual else second.conj()
    if parts_of(first) and parts_of(alike) and parts_of(first) != parts_of(alike):
        return "they were fused from legs that do not match"
    return None


def are_plain_partners(first: Leg, second: Leg) -> bool:
    return first._key == (*second._key[:2], not second._key[2], ()) and not second._key[3]


def bond_fault(first: Leg, second: Leg) -> str | None:
    if first.dual == second.dual and first.symmetry == second.symmetry:
        both = "are dual" if first.dual else "are plain"
        return f"both {both}; a bond joins a leg to its dual, which leg.conj() gives"
    return difference(first, second)


def _read_runs(symmetry: Symmetry, sectors: object) -> Runs:
    if isinstance(sectors, Mapping):
        pairs = [(read_charge(symmetry, q), _read_size(q, size)) for q, size in sectors.items()]
        if len(dict(pairs)) < len(pairs):
            raise ValueError(f"the sectors {dict(sectors)} name one charge of {symmetry} twice")
    elif isinstance(sectors, Iterable) and not isinstance(sectors, TEXTS | set | frozenset):
        pairs = [(read_charge(symmetry, q), 1) for q in sectors]
    else:
        raise TypeError(f"sectors must be a list of charges, or a dict of sizes, not {sectors!r}")
    runs = groupby([pair for pair in pairs if pair[1]], lambda pair: pair[0])
    return tuple([(code_of(symmetry, q), sum(size for _, size in run)) for q, run in runs])


def _read_size(charge: object, size: Any) -> int:
    if isinstance(size, bool) or not hasattr(size, "__index__") or not 0 <= size < 2**56:
        raise ValueError(
            f"charge {charge!r} has the size {size!r}; a size is an integer from 0 up, below 2⁵⁶"
        )
    return index(size)


def _sizes_by_code(runs: Runs) -> dict[int, int]:
    if len(sizes := dict(runs)) < len(runs):
        sizes = dict.fromkeys(sizes, 0)
        for code, size in runs:
            sizes[code] += size
    return sizes


def _spelled_runs(leg: Leg) -> list[tuple[Charge, int]]:
    runs = leg._key[1]
    charges = charges_of(leg.symmetry, [code for code, _ in runs])
    return [(charge, size) for charge, (_, size) in zip(charges, runs, strict=True)]


def _unpickled(symmetry: Symmetry, runs: Sequence[Any], dual: bool, parts: tuple[Leg, ...]) -> Leg:
    return leg_of(symmetry, tuple([(code_of(symmetry, q), n) for q, n in runs]), dual, parts)
