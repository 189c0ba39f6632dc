"""From a tensor's data to its dense array, and back."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._blocks.layout import Places, fill_strides
from tnad._blocks.leg import dense_positions, multiplet_sizes
from tnad._blocks.recoupling import invariants
from tnad._blocks.structure import Structure
from tnad._blocks.tables import entry_positions
from tnad.symmetric._data import block_positions, scattered


class _Expansion(NamedTuple):
    """For one family of blocks: dense[in_dense] = data[in_data] @ trees."""

    in_data: np.ndarray
    in_dense: np.ndarray
    trees: np.ndarray


def dense_of(xp: Backend, structure: Structure, data: Array) -> Array:
    if not (structure.symmetry._su2 and len(data)):
        return scattered(xp, data, dense_indices(structure), structure.shape)
    parts = list(_expansions(structure))
    values = [data[x.in_data] @ xp.asarray(x.trees, xp.dtype_name(data), data) for x in parts]
    return _placed(xp, values, [x.in_dense for x in parts], structure.shape)


def projected(xp: Backend, structure: Structure, array: Array) -> Array:
    """The data of the nearest symmetric tensor."""
    flat, size = array.reshape(-1), structure.stored.size
    if not (structure.symmetry._su2 and size):
        return flat[dense_indices(structure)]
    parts = list(_expansions(structure))
    values = [flat[x.in_dense] @ xp.asarray(x.trees.T, xp.dtype_name(flat), flat) for x in parts]
    return _placed(xp, values, [x.in_data for x in parts], [size])


def left_over(xp: Backend, structure: Structure, array: Array, data: Array) -> Array:
    """The magnitudes of what the projection `data` has lost, as a vector."""
    if structure.symmetry._su2:
        return abs(array - dense_of(xp, structure, data)).reshape(-1)
    is_forbidden = np.ones(prod(structure.shape), bool)
    is_forbidden[dense_indices(structure)] = False
    return xp.where(xp.constant(is_forbidden, array), abs(array).reshape(-1), 0)


def dense_indices(structure: Structure) -> np.ndarray:
    """Where each entry of the data is in the flat dense array; with SU(2), at the highest m."""
    firsts = [(sizes := multiplet_sizes(leg)).cumsum() - sizes for leg in structure.legs]
    return indices_in(structure, firsts, structure.shape)


def indices_in(structure: Structure, spots: Sequence[np.ndarray], shape: Sequence[int]) -> Array:
    """Where the data are in a flattened array that has each leg's multiplets at these spots."""
    dims, counts = structure.dims(), [len(x) for x in spots]
    strides, starts = np.empty_like(dims), np.zeros(dims.shape[1], np.int64)
    fill_strides(strides, np.array(counts)[:, None], tuple(range(len(shape))), 1)
    by_leg = structure.pattern.sectors
    for leg, sectors, stride in zip(structure.legs, by_leg, strides, strict=True):
        starts += (leg._sizes.cumsum() - leg._sizes)[sectors] * stride
    # From the bases sorted by charge to the given ones. numpy's raveling ends below 64 axes.
    rest, stride = entry_positions(dims, Places(starts, strides)), 1
    given = np.zeros_like(rest)
    for axis, leg in reversed([*enumerate(structure.legs)]):
        rest, multiplet = np.divmod(rest, counts[axis])
        given += spots[axis][dense_positions(leg)][multiplet] * stride
        stride *= shape[axis]
    indices = np.empty(structure.stored.size, np.int64)
    indices[entry_positions(dims, structure.stored.places(dims))] = given
    return indices


def _expansions(structure: Structure) -> Iterator[_Expansion]:
    indices, shape, stored = dense_indices(structure), structure.shape, structure.stored
    positions, lengths = block_positions(structure), structure.dims().prod(0)
    strides, start = [prod(shape[axis + 1 :]) for axis in range(len(shape))], 0
    duals = tuple([leg.dual for leg in structure.legs])
    for factors, count, blocks in structure.pattern.families:
        in_data = positions[start : (start := start + lengths[blocks].sum())].reshape(-1, count)
        states, trees = invariants(factors, (stored.rows, stored.columns), duals)
        yield _Expansion(in_data, indices[in_data[:, :1]] + strides @ states, trees)


def _placed(xp: Backend, values: list[Array], indices: list[Array], shape: Sequence[int]) -> Array:
    joined = xp.concatenate([x.reshape(-1) for x in values], 0)
    return scattered(xp, joined, np.concatenate(indices, None), shape)
