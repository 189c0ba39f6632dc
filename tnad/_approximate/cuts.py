"""Where a bond is cut, and what that means for the derivative."""

from typing import NamedTuple

import numpy as np

from tnad._doubts import Severity, doubt
from tnad.linalg._ties import Resolution, noise_floor

# Kept values this near the first dropped one go with it, if they are so few. A cut through a
# multiplet would depend on rounding, and have no derivative.
_MULTIPLET_WIDTH, _LARGEST_MULTIPLET = 1e-3, 4
# As for decompositions, a probe lifts zeros past the first, and with a long step past the second.
_FINE_CUTOFF, _COARSE_CUTOFF = 1e-7, 1e-5

_DROP = "pass a cutoff of 1e-10 or more, if the small values are to stay dropped"
_DROPPED = "approximate drops values below its cutoff", "raise the cutoff"
_TINY = doubt(Severity.MILD, "approximate keeps values of a bond that are tiny", _DROP)
_ZEROS = doubt(Severity.GRAVE, "approximate cuts a bond among values that are zero or tiny", _DROP)
_BELOW_CUTOFF = doubt(Severity.MILD, *_DROPPED)
_BELOW_COARSE_CUTOFF = doubt(Severity.COARSE, *_DROPPED)
_TIE = doubt(
    Severity.GRAVE, "approximate cuts a bond through many tied values", "pass another max_bond"
)
DEPENDENT = doubt(
    Severity.GRAVE,
    "approximate weighs a bond by a tensor of low rank, which a second derivative may raise",
    "take finite differences of the first derivative",
)


class Cut(NamedTuple):
    rank: int  # which is 0 if all values are
    discarded_weight: float
    doubt: int  # about a first derivative


class Limits(NamedTuple):
    max_bond: int
    cutoff: float | None
    resolution: Resolution
    is_fine: bool  # this is a rerun that is to doubt only what rounding hides

    def cut(self, values: np.ndarray, size: int) -> Cut:
        """For singular values in falling order, of a matrix whose longer side has this size."""
        most, largest = min(self.max_bond, len(values)), float(values[0])
        least = max(noise_floor(values[:1], size), np.nextafter((self.cutoff or 0) * largest, 0))
        rank = most if values[most - 1] > least else int(np.count_nonzero(values > least))
        code = self._doubt(float(values[most - 1]) / (largest or 1), is_short=rank < most)
        if rank == most < len(values):
            apart = np.count_nonzero(values[:most] > values[most] * (1 + _MULTIPLET_WIDTH))
            if apart > max(most - _LARGEST_MULTIPLET, 0):
                rank = int(apart)
            elif values[most - 1] <= values[most] * (1 + self.resolution.tie):
                code = max(code, _TIE)
        weights = (values / (largest or 1)) ** 2
        return Cut(rank, float(weights[rank:].sum() / (weights.sum() or 1)), code)

    def _doubt(self, last: float, is_short: bool) -> int:
        """A change may lift a tiny value past `max_bond` or the cutoff, in a direction not kept."""
        cutoff, how = self.cutoff or 0, self.resolution
        if is_short and cutoff >= how.lost:
            if self.is_fine or cutoff > _COARSE_CUTOFF:
                return 0
            return _BELOW_CUTOFF if cutoff <= _FINE_CUTOFF else _BELOW_COARSE_CUTOFF
        return _ZEROS if is_short or last < how.lost else _TINY if last < how.tiny else 0
