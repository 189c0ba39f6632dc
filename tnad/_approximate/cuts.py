"""Where a bond is cut, and what that means for the derivative."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tnad._flags import Severity, flag
from tnad.linalg._ties.resolution import noise_floor, resolution

# Kept values this near the first dropped one go with it, if they are so few. A cut through a
# multiplet would depend on rounding, and have no derivative.
_MULTIPLET_WIDTH, _LARGEST_MULTIPLET = 1e-3, 4
# A value below this share of the largest may be a zero, which the least change would lift.
_TINY = {8: 1e-7, 4: 1e-4}  # by the bytes of a number
_ABOVE_ROUNDING = 1e-14

_TIE = flag(
    Severity.GRAVE, "approximate cuts a bond through many tied values", "pass another max_bond"
)


class Cut(NamedTuple):
    shares: list[int]  # of the new bond, for each sector; all are 0 if all values are
    discarded_weight: float
    flag: int
    is_delicate: bool  # a tiny value is kept, or there is room for one
    volume: float  # Σ ln s of the kept values, from the level of rounding
    overlap: float  # of the two sides: the largest value, as their weights have norm 1


class Limits(NamedTuple):
    max_bond: int
    cutoff: float

    def cut(self, spectra: Sequence[np.ndarray], size: int) -> Cut:
        """For each sector's singular values, of matrices with no side longer than `size`."""
        if len(spectra) == 1:
            return self._cut(spectra[0], size)
        if not spectra:
            return Cut([], 0.0, 0, False, 0.0, 0.0)
        values = np.concatenate(spectra)
        order = np.argsort(-values, kind="stable")
        cut = self._cut(values[order], size)
        owners = np.arange(len(spectra)).repeat([len(x) for x in spectra])[order[: cut.shares[0]]]
        return cut._replace(shares=np.bincount(owners, minlength=len(spectra)).tolist())

    def _cut(self, values: np.ndarray, size: int) -> Cut:
        floor = noise_floor(values[:1], size)
        if values[0] <= floor:
            return Cut([0], 0.0, 0, True, 0.0, 0.0)
        overlap, values, floor = float(values[0]), values / values[0], floor / values[0]
        most, code = min(self.max_bond, len(values)), 0
        rank = int(np.count_nonzero(values[:most] >= max(floor, self.cutoff)))
        if rank == most < len(values):
            apart = int(np.count_nonzero(values[:most] > values[most] * (1 + _MULTIPLET_WIDTH)))
            if apart > max(most - _LARGEST_MULTIPLET, 0):
                rank = apart
            elif values[most - 1] <= values[most] * (1 + resolution(values).tie):
                code = _TIE
        is_delicate = max(values[most - 1], self.cutoff) <= _TINY[values.itemsize]
        volume = np.log(np.maximum(values[:most], _ABOVE_ROUNDING) / _ABOVE_ROUNDING).sum()
        discarded = values[rank:] @ values[rank:] / (values @ values)
        return Cut([rank], float(discarded), code, bool(is_delicate), float(volume), overlap)
