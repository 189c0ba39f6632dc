"""Symmetries, which do all arithmetic on charges. Elsewhere a charge is only compared.

Planning works on arrays of *codes*: each packs a charge into one integer, a digit for each factor,
so that codes add and sort as their charges do. A spin is its own negative. The sum of two spins is
the largest that they couple to, and so is the only one if either is zero.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from operator import index
from typing import Any, TypeVar

import numpy as np

Charge = tuple[int, ...]
Codes = TypeVar("Codes", int, np.ndarray)
Value = TypeVar("Value")
TEXTS = str | bytes | bytearray  # which can be iterated, but are no lists of charges

_CODE_BITS = 62  # past these, codes are Python's integers
_HEADROOM = 8  # bits for a sign, and for the sum over a tensor's legs
_U1_BITS = range(24, 41)
_SU2, _SPIN_BITS = "SU2", 16


class Symmetry:
    """A product of U(1), Z_n and SU(2) factors. A charge is a tuple, with an integer for each.

    Args:
        moduli: 0 for U(1), n for Z_n, or "SU2", whose charge is twice the spin; or a list of those.
        parity: For fermions: the component, or components, whose sum is odd on odd states.
    """

    __module__ = "tnad.symmetric"
    __slots__ = "_bias", "_cycles", "_cyclic", "_digits", "_dtype", "_hash", "_key", "_su2"

    def __init__(
        self, moduli: int | str | Iterable[int | str], parity: int | Iterable[int] | None = None
    ):
        factors = _read_moduli(moduli)
        odd = () if parity is None else _integers(parity, "parity, the position of a component,")
        for i in odd:
            if not 0 <= i < len(factors) or odd.count(i) > 1:
                raise ValueError(
                    f"parity={parity!r} must name distinct components, 0 to {len(factors) - 1}"
                )
            if factors[i] != _SU2 and factors[i] % 2:
                raise ValueError(f"component {i} is a Z_{factors[i]} charge, which has no parity")
        self._key = factors, tuple(sorted(odd))
        self._hash = hash(self._key)

        widths = [_SPIN_BITS if n == _SU2 else n and n.bit_length() + _HEADROOM for n in factors]
        share = (_CODE_BITS - sum(widths)) // max(factors.count(0), 1)
        widths = [x or min(max(share, _U1_BITS[0]), _U1_BITS[-1]) for x in widths]
        self._digits = [(sum(widths[i + 1 :]), 1 << (x - 1)) for i, x in enumerate(widths)]
        self._bias = sum(half << shift for shift, half in self._digits)
        self._dtype = np.int64 if sum(widths) <= _CODE_BITS else object
        self._cyclic = [(i, n) for i, n in enumerate(factors) if n and n != _SU2]
        self._su2 = [i for i, n in enumerate(factors) if n == _SU2]
        # The factors but U(1), for block_sparse/layout.hpp, unless the codes are too long for it.
        others = self._cyclic + [(i, 0) for i in self._su2]
        cycles = [(n, *self._digits[i], self._bias) for i, n in others]
        self._cycles = None if self._dtype is object else np.array(cycles, np.int64).tobytes()

    @property
    def moduli(self) -> tuple[int | str, ...]:
        """The modulus of each factor, which is 0 for U(1) and "SU2" for SU(2)."""
        return self._key[0]

    @property
    def parity(self) -> tuple[int, ...] | None:
        """The components that give the fermionic parity, or None for bosons."""
        return self._key[1] or None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symmetry) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Symmetry, (self.moduli, self.parity)

    def __repr__(self) -> str:
        parity = f", parity={list(self.parity)}" if self.parity else ""
        return f"Symmetry({list(self.moduli)}{parity})"

    def __str__(self) -> str:
        factors = " × ".join({0: "U(1)", _SU2: "SU(2)"}.get(n, f"Z{n}") for n in self.moduli)
        return f"fermionic {factors}" if self.parity else factors

    # The arithmetic, which is private to tnad. Arrays of codes broadcast.

    def _add(self, a: Codes, b: Codes) -> Codes:
        return self._reduced(a + b)

    def _subtract(self, a: Codes, b: int | Codes) -> Codes:
        return self._reduced(a - b)

    def _negate(self, a: Codes) -> Codes:
        return self._reduced(-a)

    def _total(self, codes: Sequence[int]) -> int:
        """The sum of any number of codes. It adds their charges, as a digit might overflow."""
        sums = map(sum, zip(*charges_of(self, codes), strict=True))
        return code_of(self, read_charge(self, sums))

    def _shift(self, offset: int, sign: int, codes: Iterable[int]) -> list[int]:
        """offset ± each of a few codes, for which an array would be slower."""
        sums = [offset + sign * code for code in codes]
        return list(map(self._reduced, sums)) if self._cyclic or self._su2 else sums

    def _is_odd(self, a: Any) -> Any:
        return sum([self._component(a, i) for i in self._key[1]], a * 0) % 2 == 1

    def _coupled(self, a: int, b: int) -> list[int]:
        """The charges in the product of two, in rising order."""
        found = [self._add(a, b)]
        for i in self._su2:
            steps = range(2 * min(self._component(a, i), self._component(b, i)), -1, -2)
            found = [x - (step << self._digits[i][0]) for x, step in product(found, steps)]
        return found

    def _spins(self, code: int) -> tuple[int, ...]:
        return tuple([self._component(code, i) for i in self._su2])

    def _factors(self, codes: Sequence[int]) -> tuple[tuple[int, ...], ...]:
        """For each SU(2), the spins of these codes."""
        return tuple([tuple([self._component(x, i) for x in codes]) for i in self._su2])

    def _without_spins(self, a: Codes) -> Codes:
        return a - sum([self._component(a, i) << self._digits[i][0] for i in self._su2])

    def _multiplet_size(self, a: Any) -> Any:
        return prod([self._component(a, i) + 1 for i in self._su2], start=a * 0 + 1)

    def _reduced(self, a: Any) -> Any:
        """The proper codes of sums and differences of codes."""
        for i, n in self._cyclic:
            a = a - ((self._component(a, i) // n * n) << self._digits[i][0])
        for i in self._su2:
            a = a + (abs(spin := self._component(a, i)) - spin << self._digits[i][0])
        return a

    def _component(self, a: Any, i: int) -> Any:
        shift, half = self._digits[i]
        return ((a + self._bias) >> shift & (2 * half - 1)) - half


def _items(given: Any) -> tuple[Any, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    is_list = isinstance(given, Iterable) and not isinstance(given, TEXTS)
    return tuple(given) if is_list else (given,)


def _read_moduli(given: Any) -> tuple[Any, ...]:
    factors = [x if isinstance(x, str) else _integers([x], "a modulus")[0] for x in _items(given)]
    if not factors or any(n != _SU2 if isinstance(n, str) else n < 0 or n == 1 for n in factors):
        raise ValueError(
            f'a modulus is 0 for U(1), n from 2 up for Z_n, or "SU2" for SU(2); got {given!r}'
        )
    return tuple(factors)


def _integers(given: Any, what: str) -> tuple[int, ...]:
    for x in (items := _items(given)):
        if isinstance(x, bool) or not hasattr(x, "__index__"):
            raise TypeError(f"{what} must be an integer, not {x!r}")
    return tuple(map(index, items))


def read_charge(symmetry: Symmetry, given: Any) -> Charge:
    """A charge, from a tuple or a plain integer."""
    moduli = symmetry.moduli
    parts = _integers(given, "a charge's component (double it if it is a half)")
    if len(parts) != len(moduli):
        raise ValueError(f"a charge of {symmetry} has {len(moduli)} components, unlike {given!r}")
    if any([parts[i] < 0 for i in symmetry._su2]):
        raise ValueError(f"a charge of SU(2) is twice the spin, and not negative as in {given!r}")
    pairs = zip(parts, moduli, strict=True)
    return tuple([q % n if n and isinstance(n, int) else q for q, n in pairs])


def spelled(charge: Charge) -> str:
    return str(charge[0] if len(charge) == 1 else charge)


def code_of(symmetry: Symmetry, charge: Charge) -> int:
    for q, n, (_, half) in zip(charge, symmetry.moduli, symmetry._digits, strict=True):
        if n in (0, _SU2) and abs(q) >= (most := half >> (_HEADROOM - 1)):
            raise _too_large(symmetry, charge, most)
    return sum([q << shift for q, (shift, _) in zip(charge, symmetry._digits, strict=True)])


def check_range(symmetry: Symmetry, codes: Sequence[int]) -> None:
    """Raises if a charge is so large that further sums could wrap around."""
    bias = symmetry._bias
    for n, (shift, half) in zip(symmetry.moduli, symmetry._digits, strict=True):
        mask, most = 2 * half - 1, half >> (_HEADROOM - 1)
        for code in codes if n in (0, _SU2) else ():
            if abs((code + bias >> shift & mask) - half) >= most:
                raise _too_large(symmetry, charges_of(symmetry, [code])[0], most)


def _too_large(symmetry: Symmetry, charge: Charge, most: int) -> ValueError:
    limit = f"its components must be smaller than {most} in size"
    return ValueError(f"the charge {spelled(charge)} is too large for {symmetry}: {limit}")


def as_codes(symmetry: Symmetry, codes: Sequence[int]) -> np.ndarray:
    return np.array(codes, symmetry._dtype)


def charges_of(symmetry: Symmetry, codes: Any) -> list[Charge]:
    parts = [symmetry._component(as_codes(symmetry, codes), i) for i in range(len(symmetry.moduli))]
    return list(zip(*[x.tolist() for x in parts], strict=True))


class ByCharge(Mapping[Any, Value]):
    """A mapping whose keys are charges, or tuples of them, in any of their spellings."""

    def __init__(self, symmetry: Symmetry, items: Mapping[Any, Value], per_leg: bool = False):
        self._symmetry, self._items, self._per_leg = symmetry, items, per_leg

    def _read(self, key: Any) -> Any:
        try:
            if self._per_leg:
                return tuple([read_charge(self._symmetry, x) for x in key])
            return read_charge(self._symmetry, key)
        except (TypeError, ValueError):
            raise KeyError(key) from None

    def __getitem__(self, key: Any) -> Value:
        return self._items[self._read(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping) or not all(key in self for key in other):
            return False
        return self._items == {self._read(key): x for key, x in other.items()}

    def __repr__(self) -> str:
        return repr(self._items)
