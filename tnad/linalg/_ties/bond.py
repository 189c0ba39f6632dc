"""What the values on a decomposition's new bond mean for its derivative."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad._flags import Severity, flag, needs_guards, note, with_severity, worst
from tnad._transforms.ties.rates import Rates, measured
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import positions
from tnad.linalg._ties.guard import Role, guarded
from tnad.linalg._ties.openings import lifting, opening
from tnad.linalg._ties.resolution import (
    ZERO_CUTOFF,
    Resolution,
    are_tied,
    multiplet_width,
    noise_floor,
    within_spread,
)


class Form(NamedTuple):
    """What is known of a decomposition before its values are.

    Attributes:
        name: The public function.
        size: The matrix's longer side.
        most: How many values `max_rank` allows. None stands for a full form.
        cutoff: The share of the largest value below which the options drop one, if they do.
        is_signed: The values are eigenvalues, of which one zero is nothing special.
        has_rivals: Some sector drops a zero, so that even one is tied at the cut.
        only_zeros: Even a value just below the cutoff may be a zero that is rising.
        refuses_drops: With `only_zeros`, none of tnad's transforms is there to check that.
        is_exact_at_zeros: Once no zero is cut, a matrix of values follows every change among them.
        carries: Nothing is cut, and one factor is the other's adjoint times the matrix.
    """

    name: str
    size: int
    resolution: Resolution
    most: int | None = None
    cutoff: float | None = None
    is_signed: bool = False
    is_exact_at_zeros: bool = False
    carries: bool = False
    has_rivals: bool = False
    only_zeros: bool = False
    refuses_drops: bool = False

    @property
    def allows_one_zero(self) -> bool:
        return self.is_signed and not self.has_rivals


class Bond:
    """The constant values of a differentiated matrix, the most wanted first."""

    def __init__(self, form: Form, values: Array, rank: Any = None, splits_tie: Any = False):
        xp = backend_owning(values)
        known = xp.known_value(values)
        self.xp, self.form, self.is_known = xp, form, known is not None
        self.values, self.like = values if known is None else known, values
        self.rank = len(values) if rank is None else rank
        if known is not None and type(values) is not np.ndarray:  # they are judged on the host
            self.rank, splits_tie = int(self.rank), bool(splits_tie)
        self.first = self.second = 0
        if (form.cutoff or 0) > ZERO_CUTOFF:
            note("has_high_cutoff")
        if settings.check_ties and (
            known is None or splits_tie or not _is_plain(known, self.rank, form)
        ):
            judge = backend_owning(self.values).compiled(_judged)
            flags = judge(self.values, self.rank, splits_tie, form=form)
            self.first, self.second = flags

    def watched(self, a: Array, spectrum: Spectrum, tilt: Any = 0) -> Array:
        """The matrix, which reports the bond's flags when it is differentiated.

        A `tilt` of the values, added to that of other sectors, opens a tie at the cut between them.
        """
        xp, first, second = self.xp, self.first, self.second
        if not self.is_known or first or second:
            a = xp.on_derivative(xp.on_derivative(a, 1, first), 2, second)
        elif (self.form.cutoff or 0) <= ZERO_CUTOFF:
            return a
        has_flag = first + second > 0

        def cotangents(noise: Array) -> Rates:
            largest = abs(self.like).max()
            largest, form = largest + (largest == 0), self.form
            tied, is_zero, is_cut = _at_stake(self.like, self.rank, form, len(spectrum.values))
            lost = opening(spectrum, noise, tied, largest, tilt)
            level = form.only_zeros * (form.cutoff or 0) / 100
            lost = lost + lifting(spectrum, noise, is_zero, largest, level)
            cut = lifting(spectrum, noise, is_cut) / (form.cutoff or 1)
            return Rates(*(x / largest for x in (noise * has_flag, lost * has_flag, cut)))

        return measured(a, has_flag, cotangents)

    def guarded(self, factors: Sequence[Array], roles: tuple[Role, ...]) -> list[Array]:
        """The factors, which report a grave flag if a loss is seen to tell tied values apart."""
        if not settings.check_ties or (self.is_known and not (self.first and needs_guards())):
            return list(factors)
        count = factors[0].shape[0 if roles[0] is Role.ROWS else -1]
        masks = backend_owning(self.values).compiled(_masks)(
            self.values, self.rank, form=self.form, count=count
        )
        tied, zero = [self.xp.constant(x, self.like) for x in masks] if self.is_known else masks
        has_values = Role.MATRIX in roles or Role.VECTOR in roles
        return guarded(factors, roles, tied, zero & has_values, _flags(self.form.name).told_apart)


class _Flags(NamedTuple):
    ties: int
    tiny: int
    dropped: int
    zeros: int
    cut: int
    close: int
    told_apart: int


@cache
def _flags(name: str) -> _Flags:
    as_matrix = (
        "use the values as the matrix that truncated_svd or truncated_eigh gives, and the "
        "vectors of tied ones only together"
    )
    drop = "pass a cutoff of 1e-10 or more, if the small values are to stay dropped"
    keep = "pass a cutoff above 1e-7, if the values below it are to count as zero nearby too"
    return _Flags(
        flag(Severity.MILD, f"{name} keeps values that are tied", as_matrix),
        flag(Severity.MILD, f"{name} keeps values that are zero or tiny", drop),
        flag(Severity.DROPPED, f"{name} drops values below its cutoff", keep),
        flag(Severity.GRAVE, f"{name} keeps, or cuts among, values that are zero or tiny", drop),
        flag(
            Severity.GRAVE,
            f"{name} cuts through a multiplet of tied values",
            "pass keep_multiplets=True or another max_rank",
        ),
        flag(
            Severity.GRAVE,
            f"{name} has values that are tied or too close for a second derivative",
            f"{as_matrix}; for a function of the values, use funm",
        ),
        flag(
            Severity.GRAVE,
            f"{name} has values that are tied or zero, and the loss may tell them apart",
            as_matrix,
        ),
    )


def _is_plain(values: np.ndarray, rank: int, form: Form) -> bool:
    """A quick test for the usual case: the kept values and the next are well apart, and large."""
    if form.cutoff is not None and rank < min(form.most or 0, len(values)):
        return False
    ranked = np.sort(values) if form.is_signed else values[rank::-1]
    width = 2 * max(form.resolution.multiplet, multiplet_width(values))
    least = 4 * form.resolution.tiny * max(-ranked[0], ranked[-1]) + noise_floor(values, form.size)
    are_apart = (ranked[1:] - ranked[:-1] > width * abs(ranked[1:]) + least).all()
    return bool(are_apart and (form.allows_one_zero or abs(ranked).min() > least))


def _judged(values: Array, rank: Any, splits_tie: Any, *, form: Form) -> tuple[Any, Any]:
    """The worst flags about a first derivative, and about a second."""
    flags, how = _flags(form.name), form.resolution
    places, sizes = positions(len(values), values), abs(values)
    kept, floor, largest = places < rank, noise_floor(values, form.size), sizes.max()
    tiny, lost = sizes < how.tiny * largest + floor, sizes < how.lost * largest + floor
    is_zero = sizes <= floor

    order = backend_owning(values).argsort(values, 0) if form.is_signed else places
    ranked, is_kept = values[order], kept[order]
    gaps, means = abs(ranked[1:] - ranked[:-1]), (abs(ranked[1:]) + abs(ranked[:-1])) / 2
    close = (gaps <= means * multiplet_width(values) + floor) & (is_kept[1:] | is_kept[:-1])
    tied = (gaps <= means * _width(values, form) + floor) & is_kept[1:] & is_kept[:-1]
    are_tiny = (tiny & kept).any() & (tiny.sum() > form.allows_one_zero)
    mild = worst(tied.any() * flags.ties, are_tiny * flags.tiny)
    if form.most is None:
        # A singular value of zero is tied with its own negative.
        return mild, (close.any() | (is_zero.any() & (not form.is_signed))) * flags.close

    # The factors carry all that happens among kept ties, and among zeros that they hold.
    are_zeros = form.is_exact_at_zeros & ~(tiny & ~(is_zero & kept)).any()
    is_carried = (mild > 0) & (~are_tiny | are_zeros | form.carries)
    mild = mild + is_carried * (with_severity(mild, Severity.GAUGE) - mild)
    dropped = ~kept & (places < form.most)
    if form.cutoff is not None and form.cutoff <= ZERO_CUTOFF:
        severity = Severity.GRAVE if form.refuses_drops else Severity.DROPPED
        mild = worst(mild, dropped.any() * with_severity(flags.dropped, severity))
    at_stake = lost & (kept if form.cutoff is not None else kept | dropped)
    are_held = ~(lost & ~kept).any() & ((lost.sum() == 1) | ~(lost & ~is_zero).any())
    is_harmful = at_stake.any() & ~(are_held & form.is_exact_at_zeros) & (not form.carries)
    first = worst(mild, is_harmful * flags.zeros, splits_tie * flags.cut)
    return first, (close & ~tied).any() * flags.close


def _width(values: Array, form: Form) -> Any:
    if form.most is None:
        return form.resolution.tie
    return within_spread(values, form.resolution) if form.is_signed else form.resolution.multiplet


def _masks(values: Array, rank: Any, *, form: Form, count: int) -> tuple[Array, Array]:
    """Which pairs of columns do not turn, with lost values on the diagonal; and which are zero."""
    floor, largest, width = noise_floor(values, form.size), abs(values).max(), _width(values, form)
    values, places = values[:count], positions(count, values)
    kept, same = places < rank, places[:, None] == places
    tiny = abs(values) < form.resolution.tiny * largest + floor
    lost = abs(values) < form.resolution.lost * largest + floor
    tied = are_tied(values[:, None], values, width, floor) | (tiny[:, None] & tiny & form.carries)
    tied = (tied & ~same) | (same & lost & (lost.sum() > form.is_signed))
    return tied & kept & kept[:, None], (abs(values) <= floor) & kept & (not form.is_signed)


def _at_stake(values: Array, rank: Any, form: Form, count: int) -> tuple[Array, Array, Array]:
    """The pairs that tie; the values that may be zeros; and those below a high cutoff."""
    floor, largest, width = noise_floor(values, form.size), abs(values).max(), _width(values, form)
    values, places = values[:count], positions(count, values)
    kept, tiny = places < rank, abs(values) < form.resolution.tiny * largest + floor
    tied = are_tied(values[:, None], values, width, floor) & kept & kept[:, None]
    at_cut = are_tied(values[:, None], values, form.resolution.tie, floor) & (kept != kept[:, None])
    is_small = tiny | (abs(values) <= 2 * (form.cutoff or 0) * largest)
    is_below = ~kept & is_small & (rank < min(form.most or 0, count))
    is_cut = is_below & ((form.cutoff or 0) > ZERO_CUTOFF)
    is_zero = (tiny & (tiny & kept).any() & (tiny.sum() > form.allows_one_zero)) | is_below
    return (tied | at_cut) & ~is_zero & ~is_zero[:, None], is_zero & ~is_cut, is_cut
