"""Making symmetric tensors."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import name_of_dtype
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for
from tnad._blocks.charges import Charge, Symmetry, charges_of, code_of, read_charge, spelled
from tnad._blocks.leg import Leg, multiplet_sizes
from tnad._blocks.structure import Structure, identity_data, structure_of
from tnad._program.types import BLAS_DTYPES, is_complex, real_dtype
from tnad.numpy._dispatch import promoted
from tnad.numpy.random import default_rng
from tnad.symmetric._data import block_positions, block_shapes, scattered
from tnad.symmetric._dense import left_over, projected
from tnad.symmetric._tensor import Tensor, made

_NOISE = 1000  # roundings of the largest finite entry, up to which a forbidden one counts as zero


def zeros(legs: Iterable[Leg], charge: Any = None, dtype: Any = float) -> Tensor:
    """A tensor of zeros, on the current backend. `charge=None` is the zero charge."""
    structure = _structure(legs, charge)
    data = np.zeros(structure.stored.size, checked_dtype(dtype))
    return made(structure, backend_for().asarray(data))


def random(legs: Iterable[Leg], charge: Any = None, dtype: Any = float, seed: Any = None) -> Tensor:
    """A tensor of standard normal entries, which a seed makes the same on every backend.

    `seed` may also be a generator from `tnad.numpy.random.default_rng`.
    """
    structure, name = _structure(legs, charge), checked_dtype(dtype)
    rng, size = seed if hasattr(seed, "normal") else default_rng(seed), structure.stored.size
    data = rng.normal(size=size)
    if is_complex(name):
        data = (data + 1j * rng.normal(size=size)) * 0.5**0.5
    return made(structure, backend_for([data]).asarray(data, name))


def identity(leg: Leg) -> Tensor:
    """The identity matrix, with the legs `[leg, leg.conj()]`."""
    structure = _structure([*_legs([leg]), leg.conj()], None)
    return made(structure, backend_for().asarray(identity_data(leg)))


def from_dense(array: Any, legs: Iterable[Leg], charge: Any = None) -> Tensor:
    """The tensor with these entries. It can be differentiated by them.

    Args:
        array: Its axes are in the order of the legs' bases.
        legs: One for each axis.
        charge: By default it is read off the largest entry, and is zero if there is none.
            Under `jit` the entries are not known, and the default is zero.

    Raises:
        ValueError: If an entry that the symmetry forbids is more than rounding noise, or
            with SU(2) if the array is not invariant.
    """
    legs, (xp, (array,)) = _legs(legs), _as_floats([array])
    if tuple(array.shape) != (shape := tuple([leg.dim for leg in legs])):
        raise ValueError(f"the array has shape {tuple(array.shape)}, but the legs have {shape}")
    sizes = abs(xp.stop_gradient(array)).reshape(-1)
    known = xp.known_value(sizes)
    if charge is None and known is not None and known.any():
        charge = _entry(legs, int(known.argmax()))[2]
    structure = _structure(legs, charge)
    data = projected(xp, structure, array)
    if len(data) == len(sizes):
        return made(structure, data)

    def refuse(position: int) -> None:
        index, charges, total = _entry(legs, position - 1)
        if total == structure.charge:
            raise ValueError(
                f"the array is not invariant under {structure.symmetry}: it differs from its "
                f"average over rotations at entry {index}, where "
                + ", ".join(f"leg {i} has the charge {spelled(q)}" for i, q in enumerate(charges))
                + ". In each multiplet m must fall, and an operator such as Sᶻ needs a further leg"
            )
        raise ValueError(
            f"entry {index} is not zero, but the symmetry forbids it: its legs have the charges "
            f"{', '.join(map(spelled, charges))}, which give {spelled(total)}, and the tensor's "
            f"charge is {spelled(structure.charge)}"
        )

    rest = left_over(xp, structure, xp.stop_gradient(array), xp.stop_gradient(data))
    largest = xp.where(xp.isfinite(sizes), sizes, 0).max()
    floor = _NOISE * float(np.finfo(real_dtype(xp.dtype_name(array))).eps) * largest
    wrong = (rest != 0) & ~(rest < floor)
    code = ((wrong * 1).argmax() + 1) * wrong.any()
    return made(structure, xp.raise_if(data, code, xp.unless_probing(refuse)))


def from_blocks(blocks: Mapping[Any, Any], legs: Iterable[Leg], charge: Any = None) -> Tensor:
    """The tensor with these blocks, and zeros in the others. It can be differentiated by them.

    Args:
        blocks: Arrays, by one charge for each leg.
        legs: One for each axis.
        charge: By default that of the blocks, or zero if there are none.
    """
    legs = _legs(legs)
    if not blocks:
        return zeros(legs, charge)
    sectors = [set(leg.sectors) for leg in legs]
    keys = [_block_key(legs[0].symmetry, sectors, key) for key in blocks]
    structure = _structure(legs, _total(legs, keys[0]) if charge is None else charge)
    shapes = block_shapes(structure)
    starts = dict(zip(shapes, accumulate(map(prod, shapes.values()), initial=0), strict=False))
    (xp, arrays), entries = _as_floats(list(blocks.values())), []
    for given, key, array in zip(blocks, keys, arrays, strict=True):
        if (start := starts.pop(key, None)) is None:
            raise ValueError(
                f"the block {given!r} is given twice"
                if keys.count(key) > 1
                else f"the spins of the block {given!r} cannot add up to zero"
                if _total(legs, key) == structure.charge
                else f"the symmetry forbids the block {given!r}: its charges give "
                f"{spelled(_total(legs, key))}, and the tensor's is {spelled(structure.charge)}"
            )
        if tuple(array.shape) != (shape := shapes[key]):
            raise ValueError(f"the block {given!r} has shape {tuple(array.shape)}, not {shape}")
        entries.append(start + np.arange(prod(shape)))
    values = xp.concatenate([x.reshape(-1) for x in arrays], 0)
    indices = block_positions(structure)[np.concatenate(entries)]
    return made(structure, scattered(xp, values, indices, [structure.stored.size]))


def _legs(legs: object) -> tuple[Leg, ...]:
    found = tuple(legs) if isinstance(legs, Iterable) else ()
    if not found or not all(isinstance(leg, Leg) for leg in found):
        raise TypeError(f"legs must be a list of one Leg or more, not {legs!r}")
    for axis, leg in enumerate(found):
        if leg.symmetry != found[0].symmetry:
            raise ValueError(
                f"leg {axis} has the symmetry {leg.symmetry}, but leg 0 has {found[0].symmetry}"
            )
    return found


def _structure(legs: Iterable[Leg], charge: Any) -> Structure:
    symmetry = (legs := _legs(legs))[0].symmetry
    code = 0 if charge is None else code_of(symmetry, read_charge(symmetry, charge))
    return structure_of(symmetry, legs, code)


def checked_dtype(dtype: Any) -> str:
    if (name := name_of_dtype(dtype)) not in BLAS_DTYPES:
        raise TypeError(f"a symmetric Tensor holds one of {', '.join(BLAS_DTYPES)}, not {name}")
    return name


def _as_floats(arrays: list[Any]) -> tuple[Backend, list[Array]]:
    xp, arrays = promoted(arrays, inexact=True)
    checked_dtype(xp.dtype_name(arrays[0]))
    return xp, arrays


def _total(legs: tuple[Leg, ...], charges: Iterable[Charge]) -> Charge:
    symmetry, total = legs[0].symmetry, 0
    for leg, charge in zip(legs, charges, strict=True):
        combined = symmetry._subtract if leg.dual else symmetry._add
        total = combined(total, code_of(symmetry, charge))
    return charges_of(symmetry, [symmetry._without_spins(total)])[0]


def _entry(legs: tuple[Leg, ...], position: int) -> tuple[tuple[int, ...], list[Charge], Charge]:
    """The index of a flat position, the charges there, and what they add up to."""
    index = tuple(map(int, np.unravel_index(position, [leg.dim for leg in legs])))
    pairs = zip(legs, index, strict=True)
    charges = [x.charges[multiplet_sizes(x).cumsum().searchsorted(i, "right")] for x, i in pairs]
    return index, charges, _total(legs, charges)


def _block_key(symmetry: Symmetry, sectors: list[set[Charge]], key: object) -> tuple[Charge, ...]:
    if not isinstance(key, tuple) or len(key) != len(sectors):
        raise ValueError(f"a block's key is a tuple of {len(sectors)} charges, unlike {key!r}")
    charges = tuple([read_charge(symmetry, q) for q in key])
    for axis, (known, charge) in enumerate(zip(sectors, charges, strict=True)):
        if charge not in known:
            raise ValueError(
                f"the block {key!r} has charge {spelled(charge)} on leg {axis}, which lacks it"
            )
    return charges
