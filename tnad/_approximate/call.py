"""One call of `approximate`, run where its arrays suit."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from tnad._api.ncon import ncon
from tnad._approximate.batches import Batch
from tnad._approximate.contraction import Contraction, Outcome, Report
from tnad._approximate.crosscheck import crosschecked
from tnad._approximate.graph import simple_tensors
from tnad._approximate.host import on_host
from tnad._approximate.operands import structure_of_result, wrapped
from tnad._approximate.scale import in_full, in_standard_form
from tnad._approximate.sectors import entries_of
from tnad._approximate.sketch import Move
from tnad._approximate.zeros import with_zeros_checked
from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays
from tnad._backends.selection import backend_owning
from tnad._blocks.structure import Structure
from tnad._config import settings
from tnad._network.network import Network
from tnad._network.tree import Path
from tnad._program.types import real_dtype
from tnad._schedule.progress import progress_bar
from tnad.linalg._algorithms import host
from tnad.linalg._pipeline.cut import Truncation

Item = TypeVar("Item")


class Order(NamedTuple):
    batch: Batch
    simple: Network  # of one entry
    moves: list[Move]  # none if all is left to `ncon`
    peak: int
    uncut_bond: int  # the `bond` to report if nothing is cut
    exact_path: Path | None  # the same order for `ncon`, if it has no cuts
    crosswise: Callable[[], list[Move]]  # a second order, planned when it is first needed


class Wanted(NamedTuple):
    exponent: bool
    info: bool
    progress: bool


class Call:
    """It takes and gives plain arrays, which for symmetric tensors are their data."""

    def __init__(
        self,
        order: Order,
        structures: tuple[Structure, ...] | None,
        limits: Truncation,
        wanted: Wanted,
    ) -> None:
        self.order, self.limits, self.wanted = order, limits, wanted
        whole = order.batch.whole
        self.structures = structures or (None,) * len(whole.inputs)
        self.structure = structure_of_result(whole, structures) if structures else None
        self.shape = (self.structure.stored.size,) if self.structure else whole.shape(whole.output)

    def run(self, xp: Backend, arrays: Arrays) -> Outcome:
        return self._in_place(arrays) if self._suits(xp, arrays) else self._by_numpy(xp, arrays)

    def _suits(self, xp: Backend, arrays: Arrays) -> bool:
        """numpy does, and an accelerator for large, known arrays if no derivative meets a zero."""
        if xp.name == "numpy":
            return True
        if xp.device(xp.place_of(arrays)).is_host or self._is_small:
            return False
        if any(xp.known_value(x[None][:0]) is None for x in arrays):
            return False
        if not any(map(xp.is_differentiated, arrays)):
            return True
        return not self._in_place([*map(xp.stop_gradient, arrays)])[1].second_flag

    @property
    def _is_small(self) -> bool:
        """Whether an accelerator would spend its time on launches and waits."""
        return self.order.peak * math.prod(self.order.batch.shape) <= 16 * host.MOST_ENTRIES

    def _by_numpy(self, xp: Backend, arrays: Arrays) -> Outcome:
        def packed(xs: Arrays) -> Arrays:
            result, (exponent, *numbers) = self._in_place(xs)
            return [result, np.array(exponent, float), np.array(numbers, float)]

        real = real_dtype(dtype := xp.dtype_name(arrays[0]))
        shapes = self.order.batch.exponent_shape, (len(Report._fields) - 1,)
        types = [(self.shape, dtype), *[(shape, real) for shape in shapes]]
        result, exponent, numbers = on_host(xp, packed, arrays, types)
        known = xp.known_value(numbers := xp.stop_gradient(numbers))
        *reals, bond, is_delicate, flag, second = numbers if known is None else known.tolist()
        counts = bond, is_delicate, flag, second
        whole = (xp.astype(x, "int32") if known is None else int(x) for x in counts)
        return result, Report(xp.stop_gradient(exponent), *reals, *whole)

    def _in_place(self, arrays: Arrays) -> Outcome:
        batch = self.order.batch
        if self.order.exact_path and (batch.labels or not self.order.moves):
            result, report = self._by_ncon(arrays)
        elif not batch.labels:
            result, report = self._entry(arrays)
        else:
            indices = _shown([*np.ndindex(batch.shape)], self.wanted.progress)
            result, report = batch.joined(
                [self._entry(batch.arrays_at(i, arrays)) for i in indices]
            )
        result = backend_owning(result).fresh(result)
        report = report._replace(bond=report.bond or self.order.uncut_bond)
        if not self.wanted.exponent:
            return in_full(result, report.exponent), report
        mantissa, exponent = in_standard_form(result, report.exponent)
        return mantissa, report._replace(exponent=exponent)

    def _entry(self, arrays: Arrays) -> Outcome:
        xp, run = backend_owning(arrays[0]), partial(self._contracted, self.order.moves)
        result, report = run(arrays)
        if self.order.exact_path:
            return result, report

        def crosswise(arrays: Arrays) -> Outcome:
            return self._contracted(self.order.crosswise(), arrays)

        dense = None if self.structures[0] else self.order.batch.entry
        report = crosschecked((result, report), crosswise, arrays, self.wanted.info, dense)
        is_checked = settings.check_ties and xp.name == "numpy" and xp.derivative_order(arrays) == 1
        if report.is_delicate and is_checked:
            result = with_zeros_checked(run, arrays, (result, report))
        return result, report

    def _contracted(self, moves: list[Move], arrays: Arrays) -> Outcome:
        xp, (batch, simple, *_) = backend_owning(arrays[0]), self.order
        is_quick = xp.name == "numpy" and xp.derivative_order(arrays) < 2
        tensors = simple_tensors(batch.entry, simple, [*map(wrapped, self.structures, arrays)])
        contraction = Contraction(
            simple, tensors, self.limits, is_quick, bool(self.order.exact_path)
        )
        shown = _shown(moves, self.wanted.progress and not batch.labels)
        result, report = contraction.run(shown, simple.output)
        if contraction.may_underflow:
            return self._by_ncon(arrays)
        if self.structure and result._structure is not self.structure:
            # A closed part has vanished for its charge, and has taken that charge with it.
            return xp.asarray(np.zeros(self.shape), xp.dtype_name(arrays[0]), arrays[0]), report
        return entries_of(result), report

    def _by_ncon(self, arrays: Arrays) -> Outcome:
        """It plans for longer, but takes a batch at once, and guards against underflow."""
        batch, whole = self.order.batch, self.order.batch.whole
        number = {label: -1 - axis for axis, label in enumerate(whole.output)}
        result, exponent = ncon(
            [*map(wrapped, self.structures, arrays)],
            [[number.get(label, label + 1) for label in row] for row in whole.inputs],
            conj=whole.conj,
            hyper=True,
            strip_exponent=True,
            optimize=self.order.exact_path,
        )
        exponent = backend_owning(arrays[0]).to_numpy(exponent).astype(int)
        report = Report.of(np.broadcast_to(exponent, batch.exponent_shape), [], False)
        return entries_of(result), report


def _shown(items: Sequence[Item], has_bar: bool) -> Iterable[Item]:
    if (bar := progress_bar(has_bar, "approximate", len(items), percent_only=True)) is None:
        yield from items
        return
    with bar:
        for item in items:
            yield item
            bar.update()
