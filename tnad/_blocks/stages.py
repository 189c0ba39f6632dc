"""A copy that recouples spins, where no kernel runs: a gather, small products and a scatter."""

from typing import NamedTuple

import numpy as np

from tnad._blocks.layout import Matrices, Places, fill_strides
from tnad._blocks.structure import structure_of
from tnad._blocks.tables import COLUMNS, ROWS, SUMMED, Copy, Factor, Moves, Products, moves_table


class Stages(NamedTuple):
    gather: Copy
    products: Products  # of what was gathered, and the coefficients
    coefficients: np.ndarray
    scatter: Copy


def stages_of(copy: Copy) -> Stages:
    """In between, the blocks of each family are one matrix, with a row for each tree."""
    if copy.is_backwards:
        gather, products, coefficients, scatter = stages_of(copy.transposed(0))
        return Stages(
            scatter.transposed(0), products.transposed(0), coefficients, gather.transposed(0)
        )
    (source, target, signs), change = copy.moves.layouts, copy.moves.change
    structure = structure_of(source.symmetry, source.legs, source.code)
    pattern, dims = structure.pattern, structure.dims()
    between = Places(np.zeros_like(lengths := dims.prod(0)), np.empty_like(dims))
    fill_strides(between.strides, dims, target.rows + target.columns, 1)
    blocks, squares, matrices, start, used = Matrices(), Matrices(), [np.zeros(0)], 0, 0
    for i, (factors, count, which) in enumerate(pattern.families):
        ends = (own := lengths[which][::count]).cumsum()
        width = int(ends[-1])
        between.starts[which] = (start + (ends - own)[:, None] + width * np.arange(count)).ravel()
        blocks[i], squares[i] = (start, count, width), (used, count, count)
        start, used = start + count * width, used + count**2
        matrices.append(change.matrix(factors).ravel())

    negated = pattern.negated(signs)
    gathering = Moves(start, lambda: moves_table(dims, source.places(dims), between, negated))
    scattering = Moves(start, lambda: moves_table(dims, between, target.places(dims), None))
    operands = Factor(start, blocks, (SUMMED, COLUMNS)), Factor(used, squares, (ROWS, SUMMED))
    products = Products((*operands, Factor(start, blocks, (ROWS, COLUMNS))), {})
    return Stages(Copy(gathering), products, np.concatenate(matrices), Copy(scattering))
