"""Truncating a block-diagonal matrix: a decomposition of each block, and one cut across them."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import matmul
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._config import settings
from tnad.linalg import _eigh, _svd
from tnad.linalg._matrices import adjoint, padded, positions
from tnad.linalg._pipeline.cut import Cut, Truncation, TruncationInfo, discarded_weight
from tnad.linalg._rules.svd_series import svd_series
from tnad.linalg._ties.bond import Bond, Form
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import are_tied, noise_floor, ranking

Factors = list[Array] | None  # of one block; None if it has no share of the new bond


class Truncated(NamedTuple):
    factors: list[Factors]
    sizes: list[int]  # each block's share of the new bond
    info: TruncationInfo | None


def svd_of_blocks(
    name: str,
    blocks: Arrays,
    truncation: Truncation,
    absorb: str | None,
    shares: Sequence[int] | None,
    ranks: Sequence[int] | None = None,
) -> Truncated:
    """`[u, s, vh]` of each block, or two factors.

    `shares` fixes the new bond. No change can raise a block's rank beyond its entry in `ranks`.
    """
    xp, how = backend_owning(blocks[0]), truncation.resolution(blocks[0])
    triples = xp.each(xp.svd, [xp.stop_gradient(a) for a in blocks])
    across = _Across(name, blocks, [x[1] for x in triples], "magnitude", truncation, shares, ranks)

    def form(i: int) -> dict[str, bool]:
        (rows, columns), is_whole = blocks[i].shape, across.cuts_nothing
        carries = is_whole and min(rows, columns) == {"right": rows, "left": columns}.get(
            absorb or ""
        )
        is_exact_at_zeros = is_whole and absorb is None and truncation.zero_level is None
        return {"is_exact_at_zeros": is_exact_at_zeros and rows == columns, "carries": carries}

    def factors(i: int, a: Array, count: int, rank: Any) -> list[Array]:
        if type(a) is np.ndarray:
            u, s, vh = triples[i]
            return list(svd_series(None, 0, u, s, vh, how, rank, count=count, absorb=absorb))
        options = {"count": count, "absorb": absorb, "carries": form(i)["carries"]}
        return list(xp.expand(svd_series, a, *triples[i], how, rank, None, **options))

    roles = Role.COLUMNS, *[Role.MATRIX] * (not absorb), Role.ROWS
    found = across.expanded(factors, form, roles, lambda i: triples[i][::2])
    return across.finished(
        found, lambda i: _svd._whole(name, blocks[i], triples[i])[1], lambda x: reduce(matmul, x)
    )


def eigh_of_blocks(
    blocks: Arrays, truncation: Truncation, which: str, shares: Sequence[int] | None
) -> Truncated:
    """`[v, w]` of each Hermitian block."""
    xp, how, name = backend_owning(blocks[0]), truncation.resolution(blocks[0]), "truncated_eigh"
    ranked = partial(xp.compiled(_eigh._ranked_eigenpairs), which=which)
    pairs = xp.each(ranked, [xp.stop_gradient(a) for a in blocks])
    if truncation.cutoff is not None and which != "magnitude":
        level = truncation.threshold(abs(xp.concatenate([w for w, _ in pairs], 0)))
        orders = [xp.argsort((abs(w) < level) * 1, 0) for w, _ in pairs]
        pairs = [(w[order], v[:, order]) for (w, v), order in zip(pairs, orders, strict=True)]
    across = _Across(name, blocks, [w for w, _ in pairs], which, truncation, shares)

    def factors(i: int, a: Array, count: int, rank: Any) -> list[Array]:
        return list(xp.expand(_eigh._series, a, *pairs[i], how, rank, None, count=count))[::-1]

    form = {"is_signed": True, "is_exact_at_zeros": across.cuts_nothing}
    found = across.expanded(
        factors,
        lambda _: form,
        (Role.COLUMNS, Role.MATRIX),
        lambda i: (pairs[i][1], adjoint(pairs[i][1])),
    )
    return across.finished(
        found,
        lambda i: _eigh._whole(name, blocks[i], *pairs[i])[0],
        lambda x: x[0] @ x[1] @ adjoint(x[0]),
    )


class _Across:
    """One cut through the constant values of all the blocks, each with its most wanted first."""

    def __init__(
        self,
        name: str,
        blocks: Arrays,
        spectra: Arrays,
        which: str,
        truncation: Truncation,
        shares: Sequence[int] | None,
        ranks: Sequence[int] | None = None,
    ) -> None:
        self.xp = xp = backend_owning(blocks[0])
        self.name, self.blocks, self.spectra, self.truncation = name, blocks, spectra, truncation
        self.which, self.size = which, max(max(a.shape) for a in blocks)
        self.values = xp.concatenate(spectra, 0)
        lengths = [len(x) for x in spectra]
        self.ranks = ranks or lengths
        # Whether any value that is dropped would be kept, beside the others, if it grew.
        self.has_room = False
        if truncation.method != "dense" or (truncation.pad and shares is None):
            option = "pad" if truncation.pad else f"method={truncation.method!r}"
            raise TypeError(
                f"{option} is not available for block-sparse arrays; to fix the sectors of a "
                "Tensor's new bond, pass a Leg as max_rank"
            )
        if shares is not None:
            self.cuts = self._fixed(shares)
        elif not truncation.depends_on_values and (truncation.max_rank or np.inf) >= sum(lengths):
            self.cuts = [Cut(n, n, False) for n in lengths]
        else:
            self.cuts = self._by_values(lengths)
        self.cuts_nothing = all(
            isinstance(cut.rank, int) and cut.rank == n
            for cut, n in zip(self.cuts, lengths, strict=True)
        )

    def _order(self, values: Array) -> Array:
        xp = backend_owning(values)
        order = xp.argsort(ranking(values, self.which, self.size), 0)
        if self.truncation.cutoff is None or self.which == "magnitude":
            return order
        sizes = abs(values[order])
        return order[xp.argsort((sizes < self.truncation.threshold(sizes)) * 1, 0)]

    def _by_values(self, lengths: list[int]) -> list[Cut]:
        if (values := self.xp.known_value(self.values)) is None:
            raise ValueError(
                "under jit or vmap the values are not known, so neither is the share of the new "
                "bond that each sector gets; truncate outside them, or for a Tensor pass a Leg as "
                "max_rank"
            )
        order = self._order(values)
        ranked = abs(values[order]) if self.which == "magnitude" else values[order]
        rank, _, splits_tie = self.truncation.cut(ranked, self.size)
        self.has_room = rank < (self.truncation.max_rank or np.inf)
        owners = np.arange(len(lengths)).repeat(lengths)[order[:rank]]
        return [Cut(n, n, splits_tie) for n in np.bincount(owners, minlength=len(lengths)).tolist()]

    def _fixed(self, shares: Sequence[int]) -> list[Cut]:
        truncation, cuts = self.truncation, []
        if truncation.max_discarded is not None or truncation.keep_multiplets:
            raise TypeError("with a Leg as max_rank, only cutoff can drop further values")
        fits = [positions(len(x), x) < n for x, n in zip(self.spectra, shares, strict=True)]
        level = truncation.threshold(abs(self.values), self.xp.concatenate(fits, 0))
        floor = noise_floor(self.values, self.size)
        for values, share in zip(self.spectra, shares, strict=True):
            rank: Any = min(share, len(values))
            if truncation.cutoff is not None:
                rank = (abs(values[:rank]) >= level).sum()
            if truncation.zero_level is not None:
                is_kept = (abs(values) > floor) & (abs(values) > truncation.zero_level)
                rank = (is_kept & (positions(len(values), values) < rank)).sum()
            sizes = abs(values) if self.which == "magnitude" else values
            tied = are_tied(sizes[:-1], sizes[1:], truncation.resolution(values).tie, floor)
            at_cut = (positions(len(values), values)[1:] == rank) & (abs(values[1:]) > 32 * floor)
            cuts.append(Cut(rank, share, (tied & at_cut).any()))
        return cuts

    def expanded(
        self,
        factors: Callable[[int, Array, int, Any], list[Array]],
        form: Callable[[int], dict[str, bool]],
        roles: tuple[Role, ...],
        bases: Callable[[int], tuple[Array, Array]],
    ) -> list[Factors]:
        """`factors(block's number, block, count, rank)` of each, with their flags."""
        differentiated = any(map(self.xp.orders, self.blocks))
        bonds = [self._bond(i, form(i)) for i in range(len(self.blocks))] if differentiated else []
        blocks = self._watched(bonds, bases) if bonds else self.blocks
        found: list[Factors] = []
        for i, (a, (rank, columns, _)) in enumerate(zip(blocks, self.cuts, strict=True)):
            if not columns:
                found.append(None)
                continue
            made = factors(i, a, min(columns, *a.shape), None if isinstance(rank, int) else rank)
            made = bonds[i].guarded(made, roles) if bonds else made
            for j, role in enumerate(roles) if columns > min(a.shape) else ():
                made[j] = made[j] if role is Role.ROWS else padded(made[j], 1, columns)
                made[j] = made[j] if role is Role.COLUMNS else padded(made[j], 0, columns)
            found.append(made)
        return found

    def _watched(self, bonds: list[Bond], bases: Callable[[int], tuple[Array, Array]]) -> Arrays:
        """The blocks. One that is left out is tied to one that is kept, so it is still checked."""
        tilts = self._tilts() if settings.rerun.is_tapped else [0] * len(bonds)
        found = [x.watched(self.blocks[i], *bases(i), tilt=tilts[i]) for i, x in enumerate(bonds)]
        kept = next((i for i, cut in enumerate(self.cuts) if cut.columns), 0)
        for a, given, cut in zip(found[:], self.blocks, self.cuts, strict=True):
            if not cut.columns and a is not given:
                found[kept] = found[kept] + 0 * a[0, 0]
        return found

    def _tilts(self) -> Arrays:
        """Weights that add up to zero, for the values that tie with the last one kept."""
        xp, spectra = self.xp, self.spectra
        if not any(cut.splits_tie is True or cut.splits_tie is np.True_ for cut in self.cuts):
            return [0] * len(spectra)
        values = abs(self.values) if self.which == "magnitude" else self.values
        last = values[self._order(self.values)[sum(cut.rank for cut in self.cuts) - 1]]
        width, floor = self.truncation.resolution(values).tie, noise_floor(values, self.size)
        tied = xp.astype(are_tied(values, last, width, floor), values.dtype)
        heights = tied.cumsum(0) ** 0.5
        tilt = tied * (heights - (tied * heights).sum() / tied.sum())
        ends = np.cumsum([len(x) for x in spectra]).tolist()
        return [tilt[end - len(x) : end] for x, end in zip(spectra, ends, strict=True)]

    def _bond(self, i: int, traits: dict[str, bool]) -> Bond:
        values, truncation = self.spectra[i], self.truncation
        rank, columns, splits_tie = self.cuts[i]
        most = min(len(values) if self.has_room else columns, len(values), self.ranks[i])
        form = Form(
            self.name,
            self.size,
            truncation.resolution(values),
            most,
            truncation.lowest_kept,
            **traits,
        )
        # With the largest value of all among those dropped, it sets what is tiny in this block too.
        largest = 2 * abs(self.values).max().reshape(1)
        if self.xp.known_value(values) is not None:  # Bond judges these on the host
            rank, splits_tie = int(rank), bool(splits_tie)
        return Bond(form, self.xp.concatenate([values, largest], 0), rank, splits_tie)

    def finished(
        self,
        factors: list[Factors],
        spectrum: Callable[[int], Array],
        product: Callable[[Arrays], Array],
    ) -> Truncated:
        sizes = [cut.columns for cut in self.cuts]
        if not self.truncation.return_info:
            return Truncated(factors, sizes, None)
        xp, values = self.xp, self.values
        if any(map(xp.orders, self.blocks)):
            values = xp.concatenate([spectrum(i) for i in range(len(factors))], 0)
            whole = [a.reshape(-1) for a in self.blocks]
            kept = [
                0 * a if x is None else product(x).reshape(-1)
                for a, x in zip(whole, factors, strict=True)
            ]
        else:
            whole = self.spectra
            kept = [
                x * (positions(len(x), x) < cut.rank)
                for x, cut in zip(whole, self.cuts, strict=True)
            ]
        weight = discarded_weight(xp.concatenate(whole, 0), xp.concatenate(kept, 0))
        rank = sum(cut.rank for cut in self.cuts)
        known = rank if isinstance(rank, int) else xp.known_value(rank)
        info = TruncationInfo(
            values[self._order(self.values)], rank if known is None else int(known), weight
        )
        return Truncated(factors, sizes, info)
