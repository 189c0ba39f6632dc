"""`projectors` of symmetric tensors: a pair for each sector, and one cut across them all."""

from dataclasses import replace
from typing import Any

import numpy as np

from tnad._blocks.charges import as_codes
from tnad._blocks.leg import Leg, bond_fault, new_leg
from tnad._errors import NetworkError
from tnad.linalg._input import checked_matrix
from tnad.linalg._on_tensors import for_tensors, matrices_of, old_sectors
from tnad.linalg._pipeline.cut import Truncation
from tnad.linalg._pipeline.like import remembering
from tnad.linalg._pipeline.truncate import svd_of_blocks
from tnad.linalg._projectors import ROLES, in_range, in_units, pair_from, projectors
from tnad.numpy._dispatch import promoted
from tnad.symmetric._tensor import Tensor, checked_tensor


@for_tensors(projectors)
def _projectors(
    left: Tensor,
    right: Any,
    max_rank: Any = None,
    cutoff: Any = None,
    *,
    like: Any = None,
    **how: Any,
) -> tuple[Any, ...]:
    """The new bond has charges of the old one, and its direction.

    So p and q have no charge, and among fermions bring no sign into a network that they join.
    """
    fixed = max_rank if isinstance(max_rank, Leg) else None
    truncation = Truncation.of(None if fixed else max_rank, cutoff, how)
    tensors = left, checked_tensor(right, "projectors, if left is one,")
    lefts, rights = (
        matrices_of(x._with(data), "projectors")
        for x, data in zip(tensors, promoted([x.data for x in tensors])[1], strict=True)
    )
    inner, xp = right.legs[0], lefts.xp
    if fault := bond_fault(left.legs[1], inner):
        raise NetworkError(f"projectors joins leg 1 of left to leg 0 of right, but {fault}")
    if fixed and fixed.symmetry != inner.symmetry:
        raise ValueError(f"max_rank is a leg of {fixed.symmetry}, not of {inner.symmetry}")
    on_left = dict(zip(lefts.bond_codes.tolist(), lefts.matrices, strict=True))
    on_right = zip(rights.row_codes.tolist(), rights.matrices, strict=True)
    halves = {code: (on_left[code], x) for code, x in on_right if code in on_left}
    if not halves:
        raise ValueError("projectors has nothing to keep: no charge of the bond has blocks in both")

    scaled, unit, level = in_range(list(halves.values()))
    products = [checked_matrix(a @ b, "projectors") for a, b in scaled]
    known, old = xp.known_value(level), old_sectors(like, ROLES, lefts, "projectors")
    limits = remembering(truncation, *old.values())
    limits = replace(limits, zero_level=level if known is None else float(known))
    bond = fixed and (fixed if fixed.dual == inner.dual else fixed.conj())
    room = dict(zip(bond._flows, bond._sizes.tolist(), strict=True)) if bond else {}
    shares = [room.get(code, 0) for code in halves] if bond else None
    ranks = [len(b) for _, b in halves.values()]
    factors, sizes, info = svd_of_blocks("projectors", products, limits, None, shares, ranks)
    if not fixed and not any(x and abs(xp.stop_gradient(x[1])[0, 0]) > level for x in factors):
        factors, sizes = [None] * len(sizes), [0] * len(sizes)
        info = info and info._replace(rank=0)

    pairs = [
        x and pair_from(*pair, x, level, old.get(code, []), truncation)
        for code, pair, x in zip(halves, scaled, factors, strict=True)
    ]
    codes = as_codes(inner.symmetry, list(halves))
    bond = bond or _bond_like(inner, codes, sizes)
    p = rights.tensor([inner], [bond.conj()], 0, codes, [x and x[0] for x in pairs])
    q = rights.tensor([bond], [left.legs[1]], 0, codes, [x and x[1] for x in pairs])
    return (p, q, in_units(info, unit)) if info else (p, q)


def _bond_like(leg: Leg, flows: np.ndarray, sizes: list[int]) -> Leg:
    codes = leg.symmetry._negate(flows) if leg.dual else flows
    return new_leg(leg.symmetry, codes, sizes, leg.dual)
