"""`split` of a block-sparse array: an SVD of each block, and one cut across them all."""

from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._bond import Bond, Form
from tnad.linalg._input import checked_matrix
from tnad.linalg._svd import svdvals, truncate
from tnad.linalg._truncation import Truncation, TruncationInfo

Blocks = dict[tuple[Any, Any], Array]


def split_blocks(matrix: Any, truncation: Truncation, absorb: str | None) -> tuple[Any, ...]:
    """`matrix` has `blocks` by sector, and can be `assembled` from their factors."""
    if truncation.pad or truncation.method != "dense":
        option = "pad" if truncation.pad else f"method={truncation.method!r}"
        raise TypeError(f"{option} is not available for symmray arrays")
    blocks = {sector: checked_matrix(block, "split") for sector, block in matrix.blocks.items()}
    ranks, bond = _ranks(blocks, truncation)
    factors = {}
    for sector, rank in ranks.items():
        by_rank = Truncation(max_rank=rank, multiplet_width=truncation.multiplet_width)
        block = bond.watched(blocks[sector]) if bond else blocks[sector]
        factors[sector] = truncate("split", block, by_rank, absorb)[0]
    parts = matrix.assembled(factors)
    return (*parts, _info(blocks, ranks)) if truncation.return_info else tuple(parts)


def _ranks(
    blocks: Blocks, truncation: Truncation
) -> tuple[dict[tuple[Any, Any], int], Bond | None]:
    """How many values each sector keeps, if any, and the bond of them all if any is cut."""
    whole = {sector: min(block.shape) for sector, block in blocks.items()}
    most = truncation.max_rank
    if not truncation.depends_on_values and (most is None or most >= sum(whole.values())):
        return whole, None
    xp = backend_owning(next(iter(blocks.values())))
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


def _info(blocks: Blocks, ranks: dict[tuple[Any, Any], int]) -> TruncationInfo:
    spectra = {sector: svdvals(block) for sector, block in blocks.items()}
    xp = backend_owning(next(iter(blocks.values())))
    values = xp.concatenate(list(spectra.values()), 0)
    values = values[(-xp.stop_gradient(values)).argsort()]
    largest = xp.stop_gradient(values)[0]
    unit = largest + (largest == 0)
    lost = sum(((s[ranks.get(sector, 0) :] / unit) ** 2).sum() for sector, s in spectra.items())
    total = ((values / unit) ** 2).sum() + (largest == 0)
    return TruncationInfo(values, sum(ranks.values()), lost / total)
