"""Splitting a tensor in two across a truncated bond."""

import operator
from collections.abc import Iterable
from functools import partial
from typing import Any

from tnad._backends.other import SYMMRAY
from tnad._backends.selection import foreign_library
from tnad.linalg._input import inexact_array, public_linalg
from tnad.linalg._pipeline.sectors import sectors_of, small_sectors_on_numpy
from tnad.linalg._pipeline.truncate import truncated
from tnad.symmetric._symmray import split_array
from tnad.symmetric._tensor import Tensor


@public_linalg
@small_sectors_on_numpy
def split(
    tensor: Any,
    left_axes: int | Iterable[int],
    max_rank: Any = None,
    cutoff: float | None = None,
    absorb: str | None = "both",
    **how: Any,
) -> tuple[Any, ...]:
    """Split a tensor in two by a truncated SVD.

    Args:
        tensor: An array with any number of axes. A symmetric one is split sector by sector.
        left_axes: The axes of the left part, in the order it is to have them. The right part
            gets the others, in their own order.
        max_rank: The largest size of the new bond. For a `Tensor`, a `Leg` fixes its sectors.
        cutoff: Drop singular values below this share of the largest.
        absorb: Where the singular values go: their square root into "both" parts, or all into
            the "left" or the "right". With None they are returned as a matrix.
        **how: The further options of `truncated_svd`.

    Returns:
        `(left, right)`, or `(left, s, right)` if nothing absorbs `s`, and then a `TruncationInfo`
        if it was asked for. The new bond is the last axis of `left` and the first of `right`.
    """
    if absorb not in ("both", "left", "right", None):
        raise ValueError(f"absorb must be 'both', 'left', 'right' or None, not {absorb!r}")
    if foreign_library(tensor) == SYMMRAY:
        axes = sides(left_axes, tensor.ndim)
        how = {"max_rank": max_rank, "cutoff": cutoff, "absorb": absorb, **how}
        return split_array(tensor, *axes, partial(split, left_axes=axes[0], **how))
    tensor = tensor if isinstance(tensor, Tensor) else inexact_array(tensor)
    sectors = sectors_of(tensor, "split", sides(left_axes, tensor.ndim))
    return truncated(sectors, max_rank, cutoff, how, absorb=absorb)


def sides(left_axes: Any, ndim: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of the two parts, checked and non-negative."""
    try:
        given = list(left_axes) if isinstance(left_axes, Iterable) else [left_axes]
        given = [operator.index(axis) for axis in given]
    except TypeError:
        raise TypeError(f"left_axes must be a list of integers, not {left_axes!r}") from None
    for axis in given:
        if not -ndim <= axis < ndim:
            raise ValueError(f"left_axes names axis {axis}, but the tensor has {ndim} axes")
    on_left = tuple(axis % ndim for axis in given)
    if len(set(on_left)) < len(on_left):
        raise ValueError(f"left_axes {given} names an axis twice")
    if not 0 < len(on_left) < ndim:
        raise ValueError(
            f"left_axes must name some of the tensor's {ndim} axes and leave some for the right "
            f"part, but it is {given}"
        )
    return on_left, tuple(axis for axis in range(ndim) if axis not in on_left)
