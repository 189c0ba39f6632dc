"""One call of `approximate`, run where its arrays suit."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tnad._approximate.contraction import Contraction, Report
from tnad._approximate.cuts import Limits
from tnad._approximate.graph import simple_tensors
from tnad._approximate.host import on_host
from tnad._approximate.operands import structure_of_result, wrapped
from tnad._approximate.scale import in_standard_form, scaled
from tnad._approximate.sectors import entries_of
from tnad._approximate.sketch import Move
from tnad._approximate.zeros import Outcome, with_zeros_lifted
from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays
from tnad._backends.selection import backend_owning
from tnad._blocks.structure import Structure
from tnad._network.network import Network
from tnad._program.types import real_dtype
from tnad._schedule.progress import progress_bar


class Order(NamedTuple):
    network: Network
    simple: Network
    moves: list[Move]
    peak: int
    uncut_bond: int  # the `bond` to report if nothing is cut


class Call:
    """It takes and gives plain arrays, which for symmetric tensors are their data."""

    def __init__(
        self,
        order: Order,
        structures: tuple[Structure, ...] | None,
        limits: Limits,
        strips: bool,
        progress: bool,
    ) -> None:
        self.order, self.limits, self.strips, self.progress = order, limits, strips, progress
        self.structures = structures or (None,) * len(order.network.inputs)
        self.structure = structure_of_result(order.network, structures) if structures else None
        whole = order.network.shape(order.network.output)
        self.shape = (self.structure.stored.size,) if self.structure else whole

    def run(self, xp: Backend, arrays: Arrays) -> Outcome:
        return self._in_place(arrays) if self._suits(xp, arrays) else self._by_numpy(xp, arrays)

    def _suits(self, xp: Backend, arrays: Arrays) -> bool:
        """numpy does. So does an accelerator, unless it is traced or a derivative meets a zero."""
        if xp.name == "numpy":
            return True
        if xp.device(xp.place_of(arrays)).is_host or any(xp.known_value(x) is None for x in arrays):
            return False
        if not any(map(xp.is_differentiated, arrays)):
            return True
        return not self._contracted(self.limits, [*map(xp.stop_gradient, arrays)])[1].second_doubt

    def _by_numpy(self, xp: Backend, arrays: Arrays) -> Outcome:
        def packed(xs: Arrays) -> Arrays:
            result, report = self._in_place(xs)
            return [result, np.array(report, float)]

        dtype = xp.dtype_name(arrays[0])
        types = [(self.shape, dtype), ((len(Report._fields),), real_dtype(dtype))]
        result, numbers = on_host(xp, packed, arrays, types)
        known = xp.known_value(numbers := xp.stop_gradient(numbers))
        exponent, weight, volume, *counts = numbers if known is None else known.tolist()
        whole = (xp.astype(x, "int32") if known is None else int(x) for x in counts)
        return result, Report(exponent, weight, volume, *whole)

    def _in_place(self, arrays: Arrays) -> Outcome:
        xp = backend_owning(arrays[0])
        result, report = outcome = self._contracted(self.limits, arrays)
        if report.is_delicate and xp.name == "numpy" and xp.derivative_order(arrays) == 1:
            result, report = with_zeros_lifted(self._contracted, self.limits, arrays, outcome)
        result, report = (
            xp.fresh(result),
            report._replace(bond=report.bond or self.order.uncut_bond),
        )
        if not self.strips:
            return scaled(result, report.exponent), report
        mantissa, exponent = in_standard_form(result, report.exponent)
        return mantissa, report._replace(exponent=exponent)

    def _contracted(self, limits: Limits, arrays: Arrays) -> Outcome:
        xp, (network, simple, *_) = backend_owning(arrays[0]), self.order
        is_quick = xp.name == "numpy" and xp.derivative_order(arrays) < 2
        tensors = simple_tensors(network, simple, [*map(wrapped, self.structures, arrays)])
        contraction = Contraction(simple, tensors, limits, is_quick)
        result, report = contraction.run(self._shown_moves(), simple.output)
        if self.structure and result._structure is not self.structure:
            # A closed part has vanished for its charge, and has taken that charge with it.
            return xp.asarray(np.zeros(self.shape), xp.dtype_name(arrays[0]), arrays[0]), report
        return entries_of(result), report

    def _shown_moves(self) -> Iterable[Move]:
        moves = self.order.moves
        if (
            bar := progress_bar(self.progress, "approximate", len(moves), percent_only=True)
        ) is None:
            yield from moves
            return
        with bar:
            for move in moves:
                yield move
                bar.update()
