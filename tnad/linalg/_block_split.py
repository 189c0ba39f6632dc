"""`split` of a symmray array: an SVD of each block, and one cut across them all."""

from typing import Any

import numpy as np
from symmray import BlockIndex

from tnad._backends.decompositions import library_of
from tnad._backends.generic.symmetric import Symmray, has_block_table
from tnad._backends.protocol import Array
from tnad.linalg._bond import Bond, Form
from tnad.linalg._input import checked_matrix
from tnad.linalg._svd import svdvals, truncate
from tnad.linalg._truncation import Truncation, TruncationInfo

Blocks = dict[tuple[Any, Any], Array]


def split_blocks(
    tensor: Array,
    on_left: tuple[int, ...],
    on_right: tuple[int, ...],
    truncation: Truncation,
    absorb: str | None,
) -> tuple[Any, ...]:
    """The left part gets the tensor's charge, and the others have none."""
    _check(tensor, truncation)
    (tensor,) = Symmray("symmray").converted([tensor], None)
    matrix = tensor.fuse(on_left, on_right)
    if matrix.fermionic:
        matrix = matrix.phase_sync()
    blocks = {sector: checked_matrix(block, "split") for sector, block in matrix.blocks.items()}
    ranks, bond = _ranks(blocks, truncation)

    left, middle, right = {}, {}, {}
    for (row, column), rank in ranks.items():
        by_rank = Truncation(max_rank=rank, multiplet_width=truncation.multiplet_width)
        block = blocks[row, column]
        block = bond.watched(block) if bond else block
        (left[row, column], *s, right[column, column]), _ = truncate(
            "split", block, by_rank, absorb
        )
        middle[column, column] = s[0] if s else None

    rows, columns = matrix.indices
    new = BlockIndex({column: rank for (_, column), rank in ranks.items()}, dual=columns.dual)
    first = matrix.copy_with(indices=(rows, new), blocks=left)
    last = _uncharged(matrix, (new.conj(), columns), right)
    first = first.unfuse(0) if len(on_left) > 1 else first
    last = last.unfuse(1) if len(on_right) > 1 else last
    # Unfusing leaves out the sectors that are empty.
    parts = [
        first.copy_with(indices=(*(tensor.indices[axis] for axis in on_left), new)),
        last.copy_with(indices=(new.conj(), *(tensor.indices[axis] for axis in on_right))),
    ]
    if absorb is None:
        parts.insert(1, _uncharged(matrix, (new.conj(), new), middle))
    return (*parts, _info(blocks, ranks)) if truncation.return_info else tuple(parts)


def _check(tensor: Array, truncation: Truncation) -> None:
    if not has_block_table(tensor):
        raise TypeError(
            f"split cannot take a symmray {type(tensor).__name__}, as it sizes each sector of the "
            "new bond freely; pass an AbelianArray or a FermionicArray"
        )
    if truncation.pad or truncation.method != "dense":
        option = "pad" if truncation.pad else f"method={truncation.method!r}"
        raise TypeError(f"{option} is not available for symmray arrays")
    if not tensor.num_blocks:
        raise ValueError("split cannot take a symmray array that has no blocks")


def _ranks(
    blocks: Blocks, truncation: Truncation
) -> tuple[dict[tuple[Any, Any], int], Bond | None]:
    """How many values each sector keeps, if any, and the bond of them all if any is cut."""
    whole = {sector: min(block.shape) for sector, block in blocks.items()}
    most = truncation.max_rank
    if not truncation.depends_on_values and (most is None or most >= sum(whole.values())):
        return whole, None
    xp = library_of(next(iter(blocks.values())))
    spectra = [xp.known_value(svdvals(xp.stop_gradient(block))) for block in blocks.values()]
    if spectra[0] is None:
        raise ValueError(
            "under jit or vmap the values are not known, so neither is the share of the new bond "
            "that each sector of a symmray array gets; truncate outside them"
        )
    values = np.concatenate(spectra)
    order = np.argsort(-values, kind="stable")
    size = max(max(block.shape) for block in blocks.values())
    cut = truncation.cut(values[order], size)
    form = Form(
        "split", size, truncation.resolution(values), most or len(values), truncation.lowest_kept
    )
    like = next(iter(blocks.values()))
    bond = Bond(form, xp.constant(values[order], like), cut.rank, cut.splits_tie)
    owners = np.repeat(np.arange(len(blocks)), list(whole.values()))
    counts = np.bincount(owners[order[: cut.rank]], minlength=len(blocks)).tolist()
    return {s: n for s, n in zip(blocks, counts, strict=True) if n}, bond


def _uncharged(like: Array, legs: tuple[Any, Any], blocks: Blocks) -> Array:
    x = like.new_with(indices=legs, charge=like.symmetry.combine(), blocks=blocks)
    # Joining a fermionic ket to a bra costs a sign, which the two halves of a bond must undo.
    return x.phase_flip(0) if x.fermionic and legs[0].dual else x


def _info(blocks: Blocks, ranks: dict[tuple[Any, Any], int]) -> TruncationInfo:
    spectra = {sector: svdvals(block) for sector, block in blocks.items()}
    xp = library_of(next(iter(blocks.values())))
    values = xp.concatenate(list(spectra.values()), 0)
    values = values[(-xp.stop_gradient(values)).argsort()]
    largest = xp.stop_gradient(values)[0]
    unit = largest + (largest == 0)
    lost = sum(((s[ranks.get(sector, 0) :] / unit) ** 2).sum() for sector, s in spectra.items())
    total = ((values / unit) ** 2).sum() + (largest == 0)
    return TruncationInfo(values, sum(ranks.values()), lost / total)
