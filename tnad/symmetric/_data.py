"""Working on a tensor's flat data: rearranging it, and finding its entries."""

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
from tnad._blocks.layout import Layout, Places, fill_strides
from tnad._blocks.leg import codes_of, dense_positions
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


def block_keys(structure: Structure) -> list[tuple[Charge, ...]]:
    charges = [charges_of(structure.symmetry, codes_of(leg)) for leg in structure.legs]
    by_block = structure.pattern.sectors.T.tolist()
    return [
        tuple([row[i] for row, i in zip(charges, sectors, strict=True)]) for sectors in by_block
    ]


def block_positions(structure: Structure) -> np.ndarray:
    """Where the entries are in the data, block after block."""
    dims = structure.dims()
    return entry_positions(dims, structure.stored.places(dims))


def dense_indices(structure: Structure) -> np.ndarray:
    """Where each entry of the data is in the flattened dense array."""
    dims, shape = structure.dims(), structure.shape
    strides, starts = np.empty_like(dims), np.zeros(dims.shape[1], np.int64)
    fill_strides(strides, np.array(shape)[:, None], tuple(range(len(shape))), 1)
    by_leg = structure.pattern.sectors
    for leg, sectors, stride in zip(structure.legs, by_leg, strides, strict=True):
        starts += (leg._sizes.cumsum() - leg._sizes)[sectors] * stride
    # From the bases sorted by charge to the given ones. numpy's raveling ends below 64 axes.
    rest, stride = entry_positions(dims, Places(starts, strides)), 1
    given = np.zeros_like(rest)
    for leg in reversed(structure.legs):
        rest, state = np.divmod(rest, leg.dim)
        given += dense_positions(leg)[state] * stride
        stride *= leg.dim
    indices = np.empty(structure.stored.size, np.int64)
    indices[block_positions(structure)] = given
    return indices


def scattered(xp: Backend, values: Array, indices: np.ndarray, shape: Sequence[int]) -> Array:
    """Zeros, but for these values at these flat indices."""
    sources = np.full(prod(shape), len(indices))
    sources[indices] = np.arange(len(indices))
    zero = values[:0].sum().reshape(1)
    return xp.concatenate([values, zero], 0)[sources].reshape(tuple(shape))
