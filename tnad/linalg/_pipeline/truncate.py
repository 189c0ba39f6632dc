"""Every truncation: one matrix for each sector, an algorithm, one cut across them, and a rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import accumulate, pairwise
from operator import matmul, sub
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad._flags import running
from tnad.linalg._algorithms import spectra_of
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import adjoint, padded, positions
from tnad.linalg._pipeline.cut import Cut, Truncation, TruncationInfo
from tnad.linalg._pipeline.factors import leading_factors, whole
from tnad.linalg._pipeline.like import continued, remembering
from tnad.linalg._pipeline.sectors import DenseSectors, Factors, TensorSectors
from tnad.linalg._ties.bond import Bond, Form
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import are_tied, noise_floor


class Truncated(NamedTuple):
    factors: list[Factors]
    sizes: list[int]  # each sector's share of the new bond
    info: TruncationInfo | None


def truncated(
    sectors: DenseSectors | TensorSectors,
    max_rank: Any,
    cutoff: float | None,
    how: dict[str, Any],
    which: str | None = None,
    absorb: str | None = None,
    like: Any = None,
) -> tuple[Any, ...]:
    """The factors as arrays or tensors, and the info if it is wanted."""
    truncation, roles = Truncation.of(max_rank, cutoff, how), _roles(which, absorb)
    shares = sectors.shares(truncation.bond, truncation.pad)
    old = sectors.old_columns(like, roles[::-1] if which else roles)  # `like` is (w, v)
    limits = remembering(truncation, *old).for_sectors(sectors.repeats)
    name, matrices = sectors.caller, sectors.matrices
    factors, sizes, info = Pipeline(name, matrices, limits, which, absorb, shares).run()
    if like is not None:
        width = truncation.width(matrices[0])
        factors = [x and continued(x, roles, y, width) for x, y in zip(factors, old, strict=True)]
    return *sectors.joined(factors, roles, sizes, truncation.bond), *[info] * bool(info)


@cache
def _roles(which: str | None, absorb: str | None) -> tuple[Role, ...]:
    return Role.COLUMNS, *[Role.MATRIX] * (not absorb), *[Role.ROWS] * (not which)


@dataclass
class Pipeline:
    """`[u, s, vh]` of each matrix, or two factors if one absorbs `s`; with `which`, `[v, w]`."""

    name: str
    matrices: Arrays
    truncation: Truncation
    which: str | None = None
    absorb: str | None = None
    shares: list[int] | None = None  # of the new bond, if they are fixed
    ranks: Sequence[int] = ()  # of the matrices, if no change can raise them further
    found: Sequence[Spectrum] = ()  # the whole spectra, if the caller has them already

    def run(self) -> Truncated:
        running.truncations += 1
        self.xp, self.how = backend_owning(a := self.matrices[0]), self.truncation.resolution(a)
        self.repeats = self.truncation.repeats or [1] * len(self.matrices)
        self.size = max([max(a.shape) for a in self.matrices])
        self.is_differentiated = any([self.xp.orders(a) for a in self.matrices])
        self.spectra = self._spectra()
        self.cuts = self._cuts()
        is_partial = any([x.following is not None for x in self.spectra])
        if is_partial and self.truncation.method == "auto" and any(x.splits_tie for x in self.cuts):
            # Which part of the multiplet is kept must not depend on the algorithm.
            return replace(self, truncation=replace(self.truncation, method="dense")).run()
        self.sizes = [cut.columns for cut in self.cuts]
        bonds = self._bonds() if self.is_differentiated else [None] * len(self.cuts)
        matrices = self._watched(bonds) if self.is_differentiated else self.matrices
        factors = [*map(self._factors, matrices, self.spectra, self.cuts, bonds)]
        info = self._info(factors, is_partial) if self.truncation.return_info else None
        return Truncated(factors, self.sizes, info)

    def _spectra(self) -> list[Spectrum]:
        """Each with the values that `cutoff` drops last."""
        truncation, xp = self.truncation, self.xp
        # Cutoffs and ties are measured by the largest magnitude, which is at either end.
        is_by_sign = self.which in ("smallest", "largest")
        is_scattered = is_by_sign and truncation.cutoff is not None
        needs_all = is_scattered or (
            truncation.method == "auto" and (is_by_sign or truncation.return_info)
        )
        counts = self.shares or [
            -(-(truncation.max_rank or self.size * n) // n) for n in self.repeats
        ]
        counts = [] if needs_all else [n or 1 for n in counts]
        spectra = [*self.found] or spectra_of(self.matrices, counts, truncation.method, self.which)
        if not is_scattered:
            return spectra
        level = truncation.threshold(abs(xp.concatenate([x.values for x in spectra], 0)))
        pairs = [(x, xp.argsort((abs(x.values) < level) * 1, 0)) for x in spectra]
        return [Spectrum(x.u[:, order], x.values[order], x.vh[order]) for x, order in pairs]

    def _cuts(self) -> list[Cut]:
        values = [
            x.values if x.following is None else self.xp.concatenate([x.values, x.following], 0)
            for x in self.spectra
        ]
        if self.shares:
            return self.truncation.cut_at(self.shares, values, self.size, self.which)
        norms = map(_unlisted_norm, self.matrices, self.spectra, self.repeats)
        norm = 0.0 if self.truncation.max_discarded is None else math.hypot(*norms)
        return self.truncation.cut_across(values, self.size, self.which, norm)

    def _factors(self, a: Array, spectrum: Spectrum, cut: Cut, bond: Bond | None) -> Factors:
        if not cut.columns:
            return None
        count, roles = min(cut.columns, len(spectrum.values)), _roles(self.which, self.absorb)
        rank = cut.rank if _is_padded(cut, count) else None
        absorbing = {"absorb": self.absorb, "carries": bool(bond and bond.form.carries)}
        found = leading_factors(a, spectrum, self.how, count, rank, bool(self.which), **absorbing)
        found = bond.guarded(found, roles) if bond else found
        for i, role in enumerate(roles) if count < cut.columns else ():
            found[i] = found[i] if role is Role.ROWS else padded(found[i], 1, cut.columns)
            found[i] = found[i] if role is Role.COLUMNS else padded(found[i], 0, cut.columns)
        return found

    def _bonds(self) -> list[Any]:
        truncation, xp, bonds = self.truncation, self.xp, []
        sectors = list(zip(self.matrices, self.spectra, self.cuts, strict=True))
        is_whole = all(min(cut.columns, len(x.values)) == min(a.shape) for a, x, cut in sectors)
        room = (truncation.max_rank or math.inf) - truncation.states(self.sizes)
        room = 0 if self.shares else max(room, 0)  # for further values on the bond
        # The largest value of all stands behind a sector's own, to set what is tiny there.
        largest = [2 * abs(self._values()).max().reshape(1)] if len(sectors) > 1 else []
        has_rivals = bool(self.which and largest and not (self.shares or is_whole))
        if has_rivals:
            dropped = xp.concatenate([x.values[cut.rank :] for _, x, cut in sectors], 0)
            floor = self.how.tiny * largest[0] + noise_floor(largest[0], self.size)
            has_rivals = bool((abs(dropped) < floor).any())
        for i, (a, x, cut) in enumerate(sectors):
            rows, columns = a.shape
            most = int(min(cut.columns + room / self.repeats[i], *a.shape, *self.ranks[i : i + 1]))
            is_exact = is_whole and not self.absorb and rows == columns
            is_exact = is_exact or bool(self.which and not largest and x.following is None)
            carries = min(a.shape) == {"right": rows, "left": columns}.get(self.absorb or "")
            form = Form(self.name, self.size, self.how, most, truncation.lowest_kept)._replace(
                is_signed=bool(self.which),
                has_rivals=has_rivals,
                only_zeros=truncation.only_zeros,
                refuses_drops=truncation.only_zeros and not running.recorders,
                is_exact_at_zeros=is_exact and truncation.zero_level is None,
                carries=carries and is_whole and not _is_padded(cut, min(a.shape)),
            )
            values = xp.concatenate([x.values, *largest], 0) if largest else x.values
            bonds.append(Bond(form, values, cut.rank, cut.splits_tie))
        return bonds

    def _watched(self, bonds: list[Any]) -> Arrays:
        """The matrices, with their flags. A dropped sector is checked through one that is kept."""
        found = [*map(Bond.watched, bonds, self.matrices, self.spectra, self._tilts())]
        kept = next((i for i, size in enumerate(self.sizes) if size), 0)
        for a, given, size in zip(found[:], self.matrices, self.sizes, strict=True):
            if not size and a is not given:
                found[kept] = found[kept] + 0 * a[0, 0]
        return found

    def _tilts(self) -> Arrays:
        """Weights that add up to zero, for the values of all sectors that tie at the cut."""
        if not (settings.rerun.measures_rates and self.cuts[0].splits_tie is True):
            return [0] * len(self.cuts)
        values = abs(self._values()) if self.which == "magnitude" else self._values()
        last = values[self._order()[sum(x.rank for x in self.cuts) - 1]]
        tied = are_tied(values, last, self.how.tie, noise_floor(values, self.size))
        heights = tied * self.xp.astype(tied.cumsum(0), values.dtype) ** 0.5
        tilt = tied * (heights - heights.sum() / tied.sum())
        ends = accumulate([len(x.values) for x in self.spectra], initial=0)
        return [tilt[start:stop] for start, stop in pairwise(ends)]

    def _values(self) -> Array:
        return self.xp.concatenate([x.values for x in self.spectra], 0)

    def _order(self) -> Array:
        return self.truncation.order(self._values(), self.which or "magnitude", self.size)

    def _order_of_states(self) -> Array:
        """As `_order`, with each multiplet's value once for each of its states."""
        if not self.truncation.repeats:
            return self._order()
        repeats = np.repeat(self.repeats, [len(x.values) for x in self.spectra])
        owners = self.xp.constant(np.arange(len(repeats)).repeat(repeats), order := self._order())
        return owners[self.xp.argsort(self.xp.argsort(order, 0)[owners], 0)]

    def _weighted(self, parts: Arrays) -> Array:
        """One vector, whose norm counts all states."""
        pairs = zip(parts, self.repeats, strict=True)
        return self.xp.concatenate([(x * n**0.5 if n > 1 else x).reshape(-1) for x, n in pairs], 0)

    def _info(self, factors: list[Factors], is_partial: bool) -> TruncationInfo:
        xp, is_signed, values = self.xp, bool(self.which), self._values()
        if self.is_differentiated:
            pairs = zip(self.matrices, self.spectra, strict=True)
            values = xp.concatenate([whole(self.name, *x, is_signed, True)[1] for x in pairs], 0)
        if self.is_differentiated or is_partial:
            totals = self.matrices
            kept = [
                reduce(matmul, [*x, adjoint(x[0])] if is_signed else x) if x else 0 for x in factors
            ]
        else:
            totals = [x.values for x in self.spectra]
            kept = [
                x * (positions(len(x), x) < y.rank) for x, y in zip(totals, self.cuts, strict=True)
            ]
        total, lost = self._weighted(totals), self._weighted([*map(sub, totals, kept)])
        values = (
            values[self._order_of_states()]
            if self.truncation.repeats or len(factors) > 1
            else values
        )
        rank = self.truncation.states([cut.rank for cut in self.cuts])
        known = rank if isinstance(rank, int) else xp.known_value(rank)
        values = values[: self.truncation.max_rank] if is_partial else values
        return TruncationInfo(values, rank if known is None else int(known), _share(lost, total))


def _is_padded(cut: Cut, count: int) -> bool:
    """Whether some of so many columns may have to be zero."""
    return type(cut.rank) is not int or cut.rank < count


def _unlisted_norm(a: Array, spectrum: Spectrum, repeats: int) -> float:
    """The 2-norm of the values beyond the `following` one."""
    u, values, vh, following = spectrum
    if following is None:
        return 0.0
    rest = abs(backend_owning(a).stop_gradient(a) - (u * values) @ vh)
    unit = float(rest.max()) or 1.0
    weight = float(((rest / unit) ** 2).sum() - (following[0] / unit) ** 2)
    return unit * max(weight * repeats, 0) ** 0.5


def _share(part: Array, total: Array) -> Array:
    """‖part‖² / ‖total‖², at any scale."""
    xp = backend_owning(total)
    largest = abs(xp.stop_gradient(total)).max()
    unit = largest + (largest == 0)
    lost, weight = (xp.real(x * xp.conj(x)).sum() for x in (part / unit, total / unit))
    return lost / (weight + (largest == 0))
