"""The projectors that truncate the bond between two matrices, or two symmetric tensors."""

from typing import Any

from tnad._backends.operation import Array
from tnad._blocks.charges import as_codes
from tnad._blocks.leg import bond_fault, new_leg
from tnad._errors import NetworkError
from tnad.linalg._input import checked_matrix, public_linalg
from tnad.linalg._matrices import padded
from tnad.linalg._pipeline.cut import Truncation, TruncationInfo
from tnad.linalg._pipeline.like import old_columns
from tnad.linalg._pipeline.projectors import ROLES, projector_pairs
from tnad.linalg._pipeline.sectors import (
    matrices_of,
    old_sectors,
    refuse_leg,
    refuse_padding,
    small_sectors_on_numpy,
)
from tnad.numpy._dispatch import promoted
from tnad.symmetric._tensor import Tensor, checked_tensor

_Projectors = tuple[Array, Array, TruncationInfo | None]


@public_linalg
@small_sectors_on_numpy
def projectors(
    left: Any,
    right: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    *,
    like: Any = None,
    **how: Any,
) -> tuple[Any, ...]:
    """The best way to truncate the bond between two matrices, as a pair to insert in it.

    Singular values of `left @ right` that are zero, up to its rounding, are always dropped.

    Args:
        left: A matrix whose columns are the bond, or a symmetric tensor with two legs.
        right: A matrix whose rows are the bond.
        max_rank: The largest size of the new bond.
        cutoff: Drop singular values of `left @ right` below this share of the largest.
        like: What this call returned in the step before, as in `truncated_svd`.
        **how: The further options of `truncated_svd`.

    Returns:
        `(p, q)`, and then a `TruncationInfo` if it was asked for. `left @ p @ q @ right` is the
        best approximation of `left @ right` of its rank, and `q @ p` is the identity, but for the
        zeros of any padding. `left @ right` may lie beyond the range of the floats; then only
        the info's `values` do too.
    """
    of_kind = _of_tensors if isinstance(left, Tensor) else _of_arrays
    p, q, info = of_kind(left, right, Truncation.of(max_rank, cutoff, how), like)
    return (p, q, info) if info else (p, q)


def _of_arrays(left: Any, right: Any, truncation: Truncation, like: Any) -> _Projectors:
    refuse_leg(truncation.bond)
    left, right = (
        checked_matrix(x, "projectors") for x in promoted([left, right], inexact=True)[1]
    )
    if left.shape[1] != len(right):
        raise ValueError(
            "projectors needs matrices that can be multiplied, but their shapes are "
            f"{tuple(left.shape)} and {tuple(right.shape)}"
        )
    old = old_columns(like, ROLES, left, "projectors")
    (pair,), _, info = projector_pairs([(left, right)], truncation, [old])
    p, q = pair or (right[:, :0], left[:0])
    size = (truncation.pad and truncation.max_rank) or len(q)
    return padded(p, 1, size), padded(q, 0, size), info


def _of_tensors(left: Tensor, right: Any, truncation: Truncation, like: Any) -> _Projectors:
    """The new bond has charges of the old one, and its direction.

    So p and q have no charge, and among fermions bring no sign into a network that they join.
    """
    refuse_padding(fixed := truncation.bond, truncation.pad)
    tensors = left, checked_tensor(right, "projectors, if left is one,")
    lefts, rights = (
        matrices_of(x._with(data), "projectors")
        for x, data in zip(tensors, promoted([x.data for x in tensors])[1], strict=True)
    )
    inner = right.legs[0]
    if fault := bond_fault(left.legs[1], inner):
        raise NetworkError(f"projectors joins leg 1 of left to leg 0 of right, but {fault}")
    if fixed and fixed.symmetry != inner.symmetry:
        raise ValueError(f"max_rank is a leg of {fixed.symmetry}, not of {inner.symmetry}")
    on_left = dict(zip(lefts.bond_codes.tolist(), lefts.matrices, strict=True))
    on_right = zip(rights.row_codes.tolist(), rights.matrices, strict=True)
    halves = {code: (on_left[code], x) for code, x in on_right if code in on_left}
    if not halves:
        raise ValueError("projectors has nothing to keep: no charge of the bond has blocks in both")

    bond = fixed and (fixed if fixed.dual == inner.dual else fixed.conj())
    room = dict(zip(bond._flows, bond._sizes.tolist(), strict=True)) if bond else {}
    shares = [room.get(code, 0) for code in halves] if bond else None
    old = old_sectors(like, ROLES, lefts, "projectors")
    columns = [old.get(code, []) for code in halves]
    symmetry, codes = inner.symmetry, as_codes(inner.symmetry, list(halves))
    truncation = truncation.for_sectors(symmetry._multiplet_size(codes).tolist())
    pairs, sizes, info = projector_pairs(list(halves.values()), truncation, columns, shares)
    bond = bond or new_leg(
        symmetry, symmetry._negate(codes) if inner.dual else codes, sizes, inner.dual
    )
    p = rights.tensor([inner], [bond.conj()], 0, codes, [x and x[0] for x in pairs])
    q = rights.tensor([bond], [left.legs[1]], 0, codes, [x and x[1] for x in pairs])
    return p, q, info
