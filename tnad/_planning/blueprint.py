"""The decisions about a contraction that hold on every backend: its order and its cuts."""

from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from tnad._errors import NetworkError
from tnad._planning.cuts import Cuts, repeated_steps, slice_count, step_costs
from tnad._planning.limits import Limit, machine_limit
from tnad._planning.machine import NUMPY, Machine
from tnad._planning.network import Labels, Network
from tnad._planning.options import Options
from tnad._planning.ordering import choose_tree
from tnad._planning.peaks import itemsize_of, sliced_peak, surely_fits, whole_peak
from tnad._planning.stages import Task, paired, plan_stages


class Blueprint(NamedTuple):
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

    def peak_bytes(self, dtype: str, machine: Machine, strip_exponent: bool) -> int:
        """Of a call on contiguous numpy arrays of this type. `machine` is numpy's."""
        if not self.cuts and not strip_exponent:
            peak = whole_peak(self.network, machine, dtype)
            if self.limit is None or peak <= self.limit.nbytes:
                return peak
        task = _task(self.network, dtype, strip_exponent)
        return sliced_peak(plan_stages(paired(self.network), self.cuts, task))


def draw_up(network: Network, dtype: str, machine: Machine, options: Options) -> Blueprint:
    optimize, given = options.optimize, options.memory_limit
    seconds = optimize if isinstance(optimize, float) else None
    may_reorder = network.tree is None and (optimize == "auto" or seconds is not None)
    began = perf_counter()

    def ordered(how: object) -> Network:
        return replace(network, tree=choose_tree(network, how, options.progress))

    def fits_whole(candidate: Network) -> bool:
        if surely_fits(candidate, given):
            return True
        peak = Blueprint(candidate).peak_bytes(dtype, machine, options.strip_exponent)
        return peak <= (given or machine_limit()).nbytes

    # If a short search shows that slices are needed, half of the time goes to choosing them.
    shares_time = bool(seconds and given and may_reorder and not fits_whole(ordered(seconds / 10)))
    if seconds:
        optimize = (
            seconds / 2 if shares_time else seconds - min(perf_counter() - began, seconds / 2)
        )
    best = ordered(optimize)
    if 0 in network.sizes or fits_whole(best):
        return Blueprint(best, (), given, may_reorder)

    from tnad._planning.slicing import fit

    task = _task(best, dtype, options.strip_exponent)
    left = max(began + seconds - perf_counter(), 0) if seconds and shares_time else None
    try:
        limit = given or machine_limit()
        stages = fit(paired(best), (), task, limit, may_reorder, left, options.progress)
    except NetworkError:
        if given:
            raise
        return Blueprint(best, (), None, may_reorder)  # it can be looked at; only a call is refused
    return Blueprint(stages.network if best.tree else best, stages.cuts, given, may_reorder)


def _task(network: Network, dtype: str, strip_exponent: bool) -> Task:
    tensors = max(len(network.inputs), 2)
    if strip_exponent and "float" not in dtype and "complex" not in dtype:
        dtype = "float64"
    copied = frozenset(range(tensors + 1) if strip_exponent else ())
    wanted = network.environments or (tensors,)
    return Task(wanted, NUMPY, "complex" in dtype, itemsize_of(dtype), copied)
