"""Where a bond is cut, and what that means for the derivative."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tnad._flags import Severity, flag
from tnad.linalg._pipeline.cut import Truncation

# A value below this share of the largest may be a zero, which the least change would lift.
_TINY = {8: 1e-7, 4: 1e-4}  # by the bytes of a number
_ABOVE_ROUNDING = 1e-14

_TIE = flag(
    Severity.GRAVE, "approximate cuts a bond through many tied values", "pass another max_bond"
)


class Cut(NamedTuple):
    shares: list[int]  # of the new bond, for each sector; all are 0 if all values are
    states: int  # on the new bond
    discarded_weight: float
    flag: int
    is_delicate: bool  # a tiny value is kept, or there is room for one
    volume: float  # Σ ln s of the kept values, from the level of rounding
    overlap: float  # of the two sides: the largest value, as their weights have norm 1


def limits(max_bond: int, cutoff: float | None) -> Truncation:
    """A cut through a multiplet would depend on rounding, so a small one is dropped whole."""
    how: dict[str, Any] = {"multiplet_width": 1e-3, "most_lowered": 3, "zero_level": 0.0}
    return Truncation(max_bond, cutoff, keep_multiplets=True, **how)


def cut_of(spectra: Sequence[np.ndarray], size: int, truncation: Truncation) -> Cut:
    """For each sector's singular values, of matrices with no side longer than `size`."""
    if not spectra:
        return Cut([], 0, 0.0, 0, False, 0.0, 0.0)
    each = [*map(np.repeat, spectra, truncation.repeats)] or spectra
    values = each[0] if len(each) == 1 else -np.sort(-np.concatenate(each))
    if not (overlap := float(values[0])) > np.finfo(values.dtype).tiny:
        return Cut([0] * len(spectra), 0, 0.0, 0, True, 0.0, 0.0)
    cuts = truncation.cut_across(list(spectra), size)
    shares, values = [x.rank for x in cuts], values / overlap
    allowed, dropped = values[: truncation.max_rank], values[truncation.states(shares) :]
    return Cut(
        shares,
        truncation.states(shares),
        float(dropped @ dropped / (values @ values)),
        _TIE * bool(cuts[0].splits_tie),
        bool(max(allowed[-1], truncation.cutoff or 0) <= _TINY[values.itemsize]),
        float(np.log(np.maximum(allowed, _ABOVE_ROUNDING) / _ABOVE_ROUNDING).sum()),
        overlap,
    )
