"""Choosing how many values to keep."""

import math
import numbers
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad.linalg._matrices import positions
from tnad.linalg._ties.resolution import (
    Resolution,
    are_tied,
    lowered,
    multiplet_width,
    noise_floor,
    resolution,
)

# Within this factor of the cutoff, a value stays on the side where the step before left it.
_HOVERING = 2.0


class TruncationInfo(NamedTuple):
    """What a truncation kept and dropped.

    Attributes:
        values: All the values as a vector, the most wanted first, the dropped ones too. The
            iterative method finds only the first `max_rank`.
        rank: How many were kept, not counting padding. It is an array if it is being traced.
        discarded_weight: Σ dropped s² / Σ s².
    """

    values: Array
    rank: Any
    discarded_weight: Array


class Cut(NamedTuple):
    """Where a list of values is cut."""

    rank: Any  # an int, or an array if the values are being traced
    columns: int  # that the result has, with its padding
    splits_tie: Any  # whether it falls between values that are tied, and not zero


@dataclass(frozen=True)
class Truncation:
    """The options of the truncated decompositions, checked.

    Attributes:
        old_rank: The rank of `like`, to which the cutoff yields a little.
        zero_level: Values up to this, or to the matrix's own rounding noise, are dropped.
    """

    max_rank: int | None = None
    cutoff: float | None = None
    max_discarded: float | None = None
    keep_multiplets: bool = False
    pad: bool = False
    return_info: bool = False
    method: str = "dense"
    multiplet_width: float | None = None
    old_rank: Any = field(default=None, kw_only=True)
    zero_level: Any = field(default=None, kw_only=True)

    @classmethod
    def of(cls, max_rank: Any, cutoff: Any, how: dict[str, Any]) -> "Truncation":
        if unknown := sorted(how.keys() - set(cls.__match_args__)):
            options = ", ".join(cls.__match_args__)
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {options}")
        return cls(max_rank, cutoff, **how)

    def __post_init__(self) -> None:
        if self.max_rank is not None:
            if isinstance(self.max_rank, bool) or not hasattr(self.max_rank, "__index__"):
                raise TypeError(f"max_rank must be an integer or None, not {self.max_rank!r}")
            object.__setattr__(self, "max_rank", operator.index(self.max_rank))
            if self.max_rank < 1:
                raise ValueError(f"max_rank must be at least 1, not {self.max_rank}")
        for name in ("cutoff", "max_discarded", "multiplet_width"):
            if (share := getattr(self, name)) is None:
                continue
            if not isinstance(share, numbers.Real):
                raise TypeError(f"{name} must be a number or None, not {share!r}")
            if not 0 <= float(share) <= 1:
                raise ValueError(f"{name} is a share, so it must be from 0 to 1, not {share}")
            object.__setattr__(self, name, float(share))
        if settings.rerun.lowers_cutoffs:
            weight = self.max_discarded
            object.__setattr__(self, "cutoff", self.cutoff and lowered(self.cutoff))
            object.__setattr__(self, "max_discarded", weight and lowered(weight**0.5) ** 2)
        if self.method not in ("dense", "iterative"):
            raise ValueError(f"method must be 'dense' or 'iterative', not {self.method!r}")
        if self.method == "iterative" and self.max_rank is None:
            raise ValueError("method='iterative' needs max_rank, the number of values to find")

    @property
    def depends_on_values(self) -> bool:
        limited = self.cutoff is not None or self.max_discarded is not None
        return limited or bool(self.keep_multiplets) or self.zero_level is not None

    def width(self, like: Array) -> float:
        return multiplet_width(like) if self.multiplet_width is None else self.multiplet_width

    def resolution(self, like: Array) -> Resolution:
        return resolution(like, self.multiplet_width)

    @property
    def lowest_kept(self) -> float | None:
        """The share of the largest value below which `cutoff` or `max_discarded` may drop one."""
        if self.cutoff is None and self.max_discarded is None:
            return None
        return max(self.cutoff or 0, math.sqrt(self.max_discarded or 0))

    def threshold(self, sizes: Array, is_eligible: Any = True) -> Array:
        """The magnitude below which `cutoff` drops one of these, which may be in any order."""
        xp, level = backend_owning(sizes), (self.cutoff or 0.0) * sizes.max()
        if self.old_rank is None:
            return level
        places, sizes = positions(len(sizes), sizes), sizes * is_eligible
        last = (sizes[xp.argsort(-sizes, 0)] * (places + 1 == self.old_rank)).max()
        held = xp.minimum(xp.maximum(last, level / _HOVERING), level * _HOVERING)
        rank = (places < (sizes >= level).sum())[: self.max_rank].sum()
        return xp.where((rank == self.old_rank) | (self.old_rank == 0), level, held)

    def cut(self, values: Array, size: int, unlisted_norm: float = 0.0) -> Cut:
        """Where to cut a list of values.

        Args:
            values: Constants, the most wanted first; any that `cutoff` drops must come last.
                They are magnitudes if that is what they are ranked by.
            size: The longer side of their matrix, which sets the level of its rounding noise.
            unlisted_norm: The 2-norm of any further values, which are all dropped.
        """
        xp = backend_owning(values)
        known = xp.known_value(values)
        if not all(
            x is None or isinstance(x, numbers.Real) for x in (self.old_rank, self.zero_level)
        ):
            known = None
        if known is None and self.depends_on_values and not self.pad:
            raise ValueError(
                "under jit or vmap the values are not known, so neither is the rank that cutoff, "
                "max_discarded or keep_multiplets gives; pass pad=True to fix the shapes"
            )
        values = values if known is None else known
        floor = noise_floor(values, size)
        ranks = positions(len(values), values) + 1
        # A cut among zeros loses nothing, if only zeros follow.
        before_zeros = ranks[:-1] < ((abs(values) > 32 * floor) * ranks).max()

        rank = self._rank_allowed(values, floor, unlisted_norm)
        if self.keep_multiplets and len(values) > 1:
            apart = ~are_tied(values[:-1], values[1:], self.width(values), floor)
            lower = (apart * (ranks[:-1] <= rank) * ranks[:-1]).max()
            # If the first multiplet is too large to keep whole, one value is kept.
            rank = rank + (lower + (lower == 0) - rank) * (rank < len(values))
        rank = rank if known is None else int(rank)
        columns = (self.max_rank or len(values)) if self.pad else rank
        tied = are_tied(values[:-1], values[1:], self.resolution(values).tie, floor)
        return Cut(rank, columns, (tied & before_zeros & (ranks[:-1] == rank)).any())

    def _rank_allowed(self, values: Array, floor: Array, unlisted_norm: float) -> Any:
        """The rank that the limits give. It is at least 1."""
        most = min(self.max_rank or math.inf, len(values))
        if not self.depends_on_values:
            return most
        xp = backend_owning(values)
        largest = abs(values).max()
        keep = positions(len(values), values) < most
        if self.cutoff is not None:
            keep = keep & (abs(values) >= self.threshold(abs(values)))
        if self.zero_level is not None:
            keep = keep & (abs(values) > floor) & (abs(values) > self.zero_level)
        if self.max_discarded is not None:
            unit = largest + (largest == 0)
            tails = xp.flip(xp.flip((values / unit) ** 2, (0,)).cumsum(0), (0,))
            tails = tails + (unlisted_norm / unit) ** 2
            keep = keep & (tails > self.max_discarded * tails[0])
        return keep.sum() + ~keep.any()


def discarded_weight(a: Array, approximation: Array) -> Array:
    """‖a − approximation‖² / ‖a‖², with its derivatives."""
    xp = backend_owning(a)
    largest = abs(xp.stop_gradient(a)).max()
    unit = largest + (largest == 0)
    lost, total = (xp.real(x * xp.conj(x)).sum() for x in ((a - approximation) / unit, a / unit))
    return lost / (total + (largest == 0))
