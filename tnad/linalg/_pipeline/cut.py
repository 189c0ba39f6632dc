"""Choosing how many values to keep."""

import math
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._blocks.leg import Leg
from tnad._config import settings
from tnad.linalg._algorithms import ALGORITHMS
from tnad.linalg._matrices import positions
from tnad.linalg._ties.resolution import (
    ZERO_CUTOFF,
    Resolution,
    are_tied,
    lowered,
    multiplet_width,
    noise_floor,
    ranking,
    resolution,
)

# Within this factor of the cutoff, a value stays on the side where the step before left it.
_HOVERING = 2.0


class TruncationInfo(NamedTuple):
    """What a truncation kept and dropped.

    Attributes:
        values: All the values as a vector, the most wanted first, the dropped ones too; or the
            first `max_rank` only, if `method="iterative"` is asked for.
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
        bond: It fixes each sector's share, in place of `max_rank`.
        repeats: With SU(2), how many states each value stands for: by sector, or in `cut` by value.
        most_lowered: `keep_multiplets` cuts through one rather than drop more values than this.
    """

    max_rank: int | None = None
    cutoff: float | None = None
    max_discarded: float | None = None
    keep_multiplets: bool = False
    pad: bool = False
    return_info: bool = False
    method: str = "auto"
    multiplet_width: float | None = None
    only_zeros: bool = False
    old_rank: Any = field(default=None, kw_only=True)
    zero_level: Any = field(default=None, kw_only=True)
    bond: Leg | None = field(default=None, kw_only=True)
    repeats: Sequence[int] = field(default=(), kw_only=True)
    most_lowered: float = field(default=math.inf, kw_only=True)

    @classmethod
    def of(cls, max_rank: Any, cutoff: Any, how: dict[str, Any]) -> "Truncation":
        """A `Leg` as `max_rank` is also kept as `bond`."""
        if unknown := sorted(how.keys() - set(cls.__match_args__)):
            options = ", ".join(cls.__match_args__)
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {options}")
        if not isinstance(max_rank, Leg):
            return cls(max_rank, cutoff, **how)
        if how.get("max_discarded") is not None or how.get("keep_multiplets"):
            raise TypeError("with a Leg as max_rank, only cutoff can drop further values")
        return cls(None, cutoff, bond=max_rank, **how)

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
        if self.only_zeros:
            if not 0 < (self.lowest_kept or 0) <= ZERO_CUTOFF:
                raise ValueError(f"only_zeros needs a cutoff above 0 and at most {ZERO_CUTOFF:g}")
            if self.zero_level is None:
                object.__setattr__(self, "zero_level", 0.0)
        if settings.rerun.lowers_cutoffs:
            weight, cutoff = self.max_discarded, self.cutoff
            object.__setattr__(self, "cutoff", cutoff and lowered(cutoff, self.only_zeros))
            object.__setattr__(self, "max_discarded", weight and lowered(weight**0.5) ** 2)
        if self.method != "auto" and self.method not in ALGORITHMS:
            known = ", ".join(map(repr, ["auto", *ALGORITHMS]))
            raise ValueError(f"method must be one of {known}, not {self.method!r}")
        if self.method == "iterative" and not (self.max_rank or self.bond):
            raise ValueError("method='iterative' needs max_rank, the number of values to find")

    def for_sectors(self, repeats: Sequence[int]) -> "Truncation":
        return replace(self, repeats=repeats) if max(repeats, default=1) > 1 else self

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

    def order(self, values: Array, which: str, size: int) -> Array:
        """The most wanted values first, but for those that `cutoff` drops."""
        xp = backend_owning(values)
        order = xp.argsort(ranking(values, which, size), 0)
        if self.cutoff is None or which == "magnitude":
            return order
        sizes = abs(values[order])
        return order[xp.argsort((sizes < self.threshold(sizes)) * 1, 0)]

    def cut_across(
        self, spectra: Arrays, size: int, which: str | None = None, unlisted_norm: float = 0.0
    ) -> list[Cut]:
        """One cut through the values of all sectors: singular values, or eigenvalues by `which`."""
        xp, lengths = backend_owning(spectra[0]), [len(x) for x in spectra]
        if len(spectra) == 1:
            values = abs(spectra[0]) if which == "magnitude" else spectra[0]
            return [self._in_multiplets(lengths).cut(values, size, unlisted_norm)]
        if not self.depends_on_values and (self.max_rank or math.inf) >= self.states(lengths):
            return [Cut(n, n, False) for n in lengths]
        if (values := xp.known_value(xp.concatenate(spectra, 0))) is None:
            raise ValueError(
                "under jit or vmap the values are not known, so neither is the share of the new "
                "bond that each sector gets; truncate outside them, or for a Tensor pass a Leg as "
                "max_rank"
            )
        order = self.order(values, which or "magnitude", size)
        values = abs(values[order]) if which == "magnitude" else values[order]
        rank, _, splits_tie = self._in_multiplets(lengths, order).cut(values, size, unlisted_norm)
        owners = np.arange(len(lengths)).repeat(lengths)[order[:rank]]
        shares = np.bincount(owners, minlength=len(lengths)).tolist()
        return [Cut(n, n, bool(splits_tie)) for n in shares]

    def states(self, counts: Sequence[Any]) -> Any:
        """The size of a bond with so many multiplets of each sector."""
        return sum(map(operator.mul, counts, self.repeats) if self.repeats else counts)

    def _in_multiplets(self, lengths: list[int], order: Any = ...) -> "Truncation":
        """For the sectors' values in this order. It stops at the first that does not fit."""
        if not self.repeats:
            return self
        repeats = np.repeat(self.repeats, lengths)[order]
        most = self.max_rank and max(int((repeats.cumsum() <= self.max_rank).sum()), 1)
        return replace(self, max_rank=most, repeats=repeats.tolist())

    def cut_at(self, shares: list[int], spectra: Arrays, size: int, which: str | None) -> list[Cut]:
        """Each sector keeps its share of columns, with zeros for the values that are dropped."""
        xp, cuts = backend_owning(spectra[0]), []
        fits = [positions(len(x), x) < n for x, n in zip(spectra, shares, strict=True)]
        every = xp.concatenate(spectra, 0)
        level, floor = self.threshold(abs(every), xp.concatenate(fits, 0)), noise_floor(every, size)
        for values, is_kept, share in zip(spectra, fits, shares, strict=True):
            if self.cutoff is not None:
                is_kept = is_kept & (abs(values) >= level)
            if self.zero_level is not None:
                is_kept = is_kept & (abs(values) > floor) & (abs(values) > self.zero_level)
            rank = is_kept.sum() if self.depends_on_values else min(share, len(values))
            sizes = abs(values) if which == "magnitude" else values
            tied = are_tied(sizes[:-1], sizes[1:], self.resolution(values).tie, floor)
            at_cut = (positions(len(values), values)[1:] == rank) & (abs(values[1:]) > 32 * floor)
            cuts.append(Cut(rank, share, (tied & at_cut).any()))
        return cuts

    def cut(self, values: Array, size: int, unlisted_norm: float = 0.0) -> Cut:
        """Where to cut a list of values.

        Args:
            values: Constants, the most wanted first; any that `cutoff` drops must come last.
                They are magnitudes if that is what they are ranked by.
            size: The longer side of their matrix, which sets the level of its rounding noise.
            unlisted_norm: The 2-norm of any further values, which are all dropped.
        """
        limits = self.old_rank, self.zero_level
        is_traced = not all([x is None or isinstance(x, (int, float)) for x in limits])
        known = None if is_traced else backend_owning(values).known_value(values)
        if known is None and self.depends_on_values and not self.pad:
            raise ValueError(
                "under jit or vmap the values are not known, so neither is the rank that cutoff, "
                "max_discarded or keep_multiplets gives; pass pad=True to fix the shapes"
            )
        values = values if known is None else known
        floor = noise_floor(values, size)
        rank = self._rank_allowed(values, floor, unlisted_norm)
        columns = (self.max_rank or len(values)) if self.pad else None
        if known is not None:  # the usual case, of a cut at a clear gap, needs no more
            pair, width = values[(rank := int(rank)) - 1 : rank + 1].tolist(), self.width(values)
            if len(pair) < 2 or not are_tied(pair[0], pair[1], width, float(floor)):
                return Cut(rank, columns or rank, False)
        ranks = positions(len(values), values) + 1
        # A cut among zeros loses nothing, if only zeros follow.
        before_zeros = ranks[:-1] < ((abs(values) > 32 * floor) * ranks).max()
        if self.keep_multiplets and len(values) > 1:
            apart = ~are_tied(values[:-1], values[1:], self.width(values), floor)
            lower = (apart * (ranks[:-1] <= rank) * ranks[:-1]).max()
            # If the first multiplet is too large to keep whole, one value is kept.
            lower = lower + (lower == 0) * (1 if self.most_lowered == math.inf else rank)
            is_lowered = (rank < len(values)) & (rank - lower <= self.most_lowered)
            rank = rank + (lower - rank) * is_lowered
        rank = rank if known is None else int(rank)
        tied = are_tied(values[:-1], values[1:], self.resolution(values).tie, floor)
        return Cut(rank, columns or rank, (tied & before_zeros & (ranks[:-1] == rank)).any())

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
            weights = (values / unit) ** 2
            if self.repeats:
                weights = weights * xp.asarray(self.repeats, xp.dtype_name(weights), weights)
            tails = xp.flip(xp.flip(weights, (0,)).cumsum(0), (0,))
            tails = tails + (unlisted_norm / unit) ** 2
            keep = keep & (tails > self.max_discarded * tails[0])
        return keep.sum() + ~keep.any()
