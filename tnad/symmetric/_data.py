"""Working on a tensor's flat data: rearranging it, and finding its entries."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.blocks import BlockStep
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for
from tnad._backends.torch.compiling import never_compiled
from tnad._blocks.charges import Charge, charges_of
from tnad._blocks.layout import Layout
from tnad._blocks.leg import codes_of
from tnad._blocks.pattern import Signs
from tnad._blocks.structure import BlockSparse, Structure
from tnad._blocks.tables import Copy, entry_positions, rearrangement


def data_of(tensor: BlockSparse) -> tuple[Backend, Array]:
    """The backend that is to work on a tensor, and the data on it."""
    data = tensor._checked_data()
    backend = backend_for([data])
    return backend, backend.asarray(data)


@never_compiled
def copied(xp: Backend, copy: Copy | None, data: Array) -> Array:
    return data if copy is None else BlockStep(xp, copy, xp.dtype_name(data))(data)


@lru_cache(maxsize=32)
def copy_between(structure: Structure, source: Layout, target: Layout, signs: Signs) -> Copy | None:
    if source is target and not signs.matter_to(structure.symmetry):
        return None
    return Copy(rearrangement(structure, source, target, signs))


def signed(xp: Backend, structure: Structure, data: Array, signs: Signs) -> Array:
    return copied(xp, copy_between(structure, structure.stored, structure.stored, signs), data)


def block_shapes(structure: Structure) -> dict[tuple[Charge, ...], tuple[int, ...]]:
    """By one charge for each leg. With SU(2), a last axis runs over the trees."""
    charges = [charges_of(structure.symmetry, codes_of(leg)) for leg in structure.legs]
    trees, shapes = Counter(map(tuple, structure.pattern.sectors.T.tolist())), {}
    for sectors, count in trees.items():
        shape = [int(leg._sizes[i]) for leg, i in zip(structure.legs, sectors, strict=True)]
        key = tuple([row[i] for row, i in zip(charges, sectors, strict=True)])
        shapes[key] = (*shape, *[count] * bool(structure.symmetry._su2))
    return shapes


def block_positions(structure: Structure) -> np.ndarray:
    """Where the entries are in the data, in the order of `block_shapes`."""
    dims = structure.dims()
    positions = entry_positions(dims, structure.stored.places(dims))
    if structure.symmetry._su2:  # they come tree after tree
        shapes = block_shapes(structure).values()
        parts = np.split(positions, np.cumsum([*map(prod, shapes)], dtype=int))
        for part, shape in zip(parts, shapes, strict=False):
            part[:] = part.reshape(shape[-1], -1).T.ravel()
    return positions


def scattered(xp: Backend, values: Array, indices: np.ndarray, shape: Sequence[int]) -> Array:
    """Zeros, but for these values at these flat indices."""
    sources = np.full(prod(shape), len(indices))
    sources[indices] = np.arange(len(indices))
    zero = values[:0].sum().reshape(1)
    return xp.concatenate([values, zero], 0)[sources].reshape(tuple(shape))
