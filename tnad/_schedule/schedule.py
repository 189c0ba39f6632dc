"""The decisions about a contraction that hold on every backend: its order and its cuts."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

from tnad._errors import NetworkError
from tnad._network.cuts import Cuts, repeated_steps, slice_count, step_costs
from tnad._network.network import Labels, Network, Shapes
from tnad._network.tree import tree_cost
from tnad._planner.device import Device
from tnad._planner.peaks import peak_range, surely_fits, whole_peak
from tnad._planner.staging import Task, paired
from tnad._program.types import is_inexact
from tnad._schedule.limits import Limit, machine_limit
from tnad._schedule.options import Options
from tnad._schedule.ordering import choose_tree
from tnad._schedule.slicing import fit, peak_in_slices

# Shares of a search's seconds: for a first look, and for an order that may yet need slices.
_GLANCE, _BEFORE_SLICING = 0.05, 0.45


class Schedule(NamedTuple):
    network: Network  # with its tree
    cuts: Cuts = ()
    limit: Limit | None = None  # the one that the user gave
    may_reorder: bool = False  # whether slicing it further, as for a gradient, may change the order

    @property
    def sliced(self) -> Labels:
        return tuple(label for label, _ in self.cuts)

    @property
    def slices(self) -> int:
        return slice_count(self.network, self.cuts)

    @property
    def repeated(self) -> list[bool]:
        """For each step, whether it runs for every slice."""
        return repeated_steps(self.network, self.cuts)

    @property
    def cost(self) -> int:
        return sum(step_costs(self.network, self.cuts))

    def peak_bytes(self, dtype: str, device: Device, strip_exponent: bool) -> int:
        """Of a call on contiguous numpy arrays of this type. `device` is numpy's."""
        if not self.cuts and not strip_exponent:
            peak = whole_peak(self.network, device, dtype)
            if self.limit is None or peak <= self.limit.nbytes:
                return peak
        task = _task(self.network, dtype, device, strip_exponent)
        return peak_in_slices(paired(self.network), self.cuts, task, self.limit or machine_limit())


# Parses and checks a notation against the shapes. A plan gives its finished schedule instead.
Reader = Callable[[Any, Shapes], Network | Schedule]


def scheduled(network: Network, dtype: str, device: Device, options: Options) -> Schedule:
    optimize, given = options.optimize, options.memory_limit
    seconds = optimize if isinstance(optimize, float) else None
    may_reorder = network.tree is None and (optimize == "auto" or seconds is not None)
    deadline = perf_counter() + (seconds or 0)

    def ordered(how: object) -> Network:
        return replace(network, tree=choose_tree(network, how, options.progress))

    def clearly_fits(candidate: Network) -> bool:
        if 0 in network.sizes or surely_fits(candidate, given and given.nbytes):
            return True
        return peak_range(candidate, dtype)[1] <= (given or machine_limit()).nbytes

    @cache
    def fits_whole(candidate: Network) -> bool:
        """The bounds spare laying it out, which is slow."""
        if clearly_fits(candidate):
            return True
        nbytes = (given or machine_limit()).nbytes
        return (
            peak_range(candidate, dtype)[0] <= nbytes
            and Schedule(candidate).peak_bytes(dtype, device, options.strip_exponent) <= nbytes
        )

    if seconds and may_reorder:
        best = _ordered_in_time(ordered, clearly_fits, fits_whole, deadline)
    else:
        best = ordered(optimize)
    if fits_whole(best):
        return Schedule(best, (), given, may_reorder)

    task = _task(best, dtype, device, options.strip_exponent)
    left = _time_until(deadline) if seconds else None
    try:
        limit = given or machine_limit()
        fitted = fit(paired(best), (), task, limit, may_reorder, left, options.progress)
    except NetworkError:
        if given:
            raise
        return Schedule(best, (), None, may_reorder)  # it can be looked at; only a call is refused
    return Schedule(fitted.network if best.tree else best, fitted.cuts, given, may_reorder)


def _ordered_in_time(
    ordered: Callable[[float], Network],
    clearly_fits: Callable[[Network], bool],
    fits_whole: Callable[[Network], bool],
    deadline: float,
) -> Network:
    """The best order found by the deadline, or in half of the time if it needs slices."""

    def cost(network: Network) -> int:
        return tree_cost(network, network.tree or ())

    best = ordered(_GLANCE * _time_until(deadline))
    began = perf_counter()
    if not clearly_fits(best):
        best = min(best, ordered(_BEFORE_SLICING * _time_until(deadline)), key=cost)
        began = perf_counter()
        if not fits_whole(best):
            return best
    checking = perf_counter() - began
    if (spare := _time_until(deadline) - checking) <= 0:
        return best
    rival = ordered(spare)
    return rival if cost(rival) < cost(best) and fits_whole(rival) else best


def _time_until(deadline: float) -> float:
    return max(deadline - perf_counter(), 1e-9)  # a search takes 0 seconds for no stated time


def _task(network: Network, dtype: str, device: Device, strips: bool) -> Task:
    tensors = max(len(network.inputs), 2)
    dtypes = ("float64" if strips and not is_inexact(dtype) else dtype,) * (tensors + 1)
    return Task(tuple(sorted(network.environments)) or (tensors,), dtypes, device, strips=strips)
