"""What a symmray array is made of, in plain terms, and arrays made of such parts."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import symmray

from tnad._backends.operation import Array

Blocks = dict[tuple[Any, ...], Array]
Sectors = tuple[Mapping[Any, int], bool]  # each charge's size, and whether the leg is dual

_PRODUCTS = {(0,): "U1", (2, 2): "Z2Z2", (0, 0): "U1U1"}


class Kind(NamedTuple):
    moduli: tuple[int, ...]
    is_fermionic: bool  # then all components count towards the parity


def has_block_table(x: Array) -> bool:
    """Whether `x` keeps a dictionary of blocks, as all but the flat and packed arrays do."""
    return isinstance(x, symmray.AbelianArray | symmray.FermionicArray)


def kind_of(x: Array) -> Kind:
    if hasattr(x.symmetry, "N"):
        return Kind((x.symmetry.N,), x.fermionic)
    for moduli, name in _PRODUCTS.items():
        if name == type(x.symmetry).__name__:
            return Kind(moduli, x.fermionic)
    raise TypeError(f"tnad does not know symmray's symmetry {x.symmetry}")


def blocks_of(x: Array) -> Blocks:
    """The blocks, with any signs applied that symmray has deferred."""
    return (x.phase_sync() if x.fermionic else x).get_params()


def index_of(sectors: Sectors) -> Any:
    return symmray.BlockIndex(dict(sectors[0]), dual=sectors[1])


def new_array(kind: Kind, indices: Sequence[Any], charge: Any, blocks: Blocks, label: Any) -> Array:
    name = _PRODUCTS.get(kind.moduli) or (len(kind.moduli) == 1 and f"Z{kind.moduli[0]}")
    if not name:
        raise ValueError(f"symmray has no symmetry with the moduli {list(kind.moduli)}")
    family = "FermionicArray" if kind.is_fermionic else "Array"
    general = symmray.FermionicArray if kind.is_fermionic else symmray.AbelianArray
    make = getattr(symmray, name + family, general)
    return make(indices=tuple(indices), charge=charge, blocks=blocks, symmetry=name, label=label)


def refilled(like: Array, indices: Sequence[Any], charge: Any, blocks: Blocks) -> Array:
    """It keeps the class of `like`, and the labels that an odd fermionic array carries."""
    synced = like.phase_sync() if like.fermionic else like
    return synced.copy_with(indices=tuple(indices), charge=charge, blocks=blocks)


def labels_merged(arrays: Sequence[Array]) -> tuple[int, Array]:
    """The sign that the labels of odd arrays give a product, and an array with those it keeps.

    symmray is asked, with a stand-in of one entry for each array that has any.
    """
    labelled = [x for x in arrays if x.fermionic and (x.parity or x.dummy_modes)]
    if not labelled:
        return 1, arrays[0]
    stand_ins = [
        refilled(x, [index_of(({x.charge: 1}, False))], x.charge, {(x.charge,): np.ones(1)})
        for x in labelled
    ]
    product = reduce(lambda a, b: a.tensordot(b, ((), ()), preserve_array=True), stand_ins)
    (entry,) = blocks_of(product).values()
    return int(entry.sum()), product
