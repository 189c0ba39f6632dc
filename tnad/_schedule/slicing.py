"""Chooses cuts that bring a contraction under a memory limit, and the order along with them.

Cuts are added one at a time: that which shrinks the large arrays most for the time that it adds.
After each, the tree is annealed for the sizes that are left. Several such trials compete.
Slicing and reordering in turns follows Huang et al., Nature Computational Science 1, 578 (2021).
"""

from collections.abc import Callable
from dataclasses import replace
from math import exp, inf, log, log2, prod
from random import Random
from typing import NamedTuple

from tnad._errors import NetworkError
from tnad._network.cuts import Cuts, one_slice, repeated_steps, slice_count, step_costs
from tnad._network.network import Network, Tree
from tnad._network.reduction import core_of
from tnad._network.tree import node_labels
from tnad._planner.fusion import fused
from tnad._planner.peaks import sliced_peak
from tnad._planner.staging import Task, result_entries, sliced_program
from tnad._program.program import Program
from tnad._program.types import itemsize_of
from tnad._schedule.formatting import in_bytes, scientific
from tnad._schedule.limits import Limit
from tnad._schedule.search.annealing import Cooling, anneal
from tnad._schedule.search.effort import Effort
from tnad._schedule.search.steps import essentials

MOST_SLICES = 10**10
MOST_COST = 10**21  # years on any machine

# What else takes time, in multiplications: reading or writing an entry, and starting a step.
_PER_ENTRY, _PER_STEP = 20, 60_000
_NEGLIGIBLE_BYTES = 50_000  # gradients this small weigh less than the objects that record them
_MOST_OF_LIMIT = 0.8  # and are not counted if they would take this share of the limit
_CANDIDATES = 10  # labels whose cut is priced in full
_SWEEPS = 128  # of annealing, after each cut
# What other work is worth in sweeps, by profiles of the search on the large benchmark networks.
_LOWERING_SWEEPS, _PRICING_SWEEPS, _STARTING_SWEEPS = 500, 4, 40
_FROM_BEST, _MOST_NOISE = 0.7, 0.7  # the share of trials that start from the best, and their spread
_FREE_CUT = 0.05  # added to the logarithm of each cut's slow-down, so that none has infinite merit
_NEGLIGIBLE_WEIGHT = 1e-4  # of an array, against the largest
_HURRY = 0.6  # the share of a search's seconds by which its first trial should have all its cuts


class Fitted(NamedTuple):
    network: Network
    cuts: Cuts
    program: Program
    peak: int  # in bytes
    time: int  # in multiplications


def fit(
    network: Network,
    cuts: Cuts,
    task: Task,
    limit: Limit,
    may_reorder: bool,
    seconds: float | None = None,
    progress: bool = False,
) -> Fitted:
    """A pass within the limit, from the network's order and these cuts if they suffice."""
    nbytes = usable_bytes(network, task.wanted, itemsize_of(task.dtype), limit)
    search = _Search(network, task, nbytes, may_reorder)
    start = _Choice(search.core, cuts)
    best = start if search.fits(start) else search.run(start, seconds, progress)
    _refuse_if_hopeless(best, limit, search)
    return search.finished(best)


def peak_in_slices(network: Network, cuts: Cuts, task: Task, limit: Limit) -> int:
    search = _Search(network, task, limit.nbytes, may_reorder=False)
    return search.finished(_Choice(search.core, cuts)).peak


def usable_bytes(network: Network, wanted: tuple[int, ...], itemsize: int, limit: Limit) -> int:
    """What a pass may take, its results included. Raises if they alone are too much."""
    nbytes, results = limit.nbytes, result_entries(network, wanted) * itemsize
    is_value = wanted == (len(network.inputs),)
    are_gradients = not is_value and not network.environments
    if are_gradients and _MOST_OF_LIMIT * nbytes < results <= _NEGLIGIBLE_BYTES:
        nbytes += results
    if results > nbytes:
        many = "gradients take" if are_gradients else "environments take"
        raise NetworkError(
            f"the {'result takes' if is_value else many} {in_bytes(results)}, more than {limit}; "
            "slicing cannot help with that"
        )
    # While gradients are computed the value, its cotangent and their copies are alive.
    held = 4 * network.size(network.output) * itemsize * are_gradients
    return nbytes - min(held, (nbytes - results) * 3 // 4)


def _refuse_if_hopeless(best: "_Choice", limit: Limit, search: "_Search") -> None:
    cost = sum(step_costs(best.core, best.cuts))
    if best.slices > MOST_SLICES or cost > MOST_COST:
        raise NetworkError(
            f"within {limit} this contraction needs {scientific(best.slices)} slices or more, and "
            f"{scientific(cost)} multiplications; tnad refuses over {scientific(MOST_SLICES)} "
            f"slices or {scientific(MOST_COST)} multiplications. Raise memory_limit, search "
            "for a better order with optimize=<seconds>, or cut its bonds with tnad.approximate"
        )
    if not search.fits(best):
        least = search.lowered(best).peak
        raise NetworkError(
            f"even with every label sliced this contraction needs {in_bytes(least)}, "
            f"too much for {limit}; tnad.approximate may need less"
        )


class _Choice:
    """An order and some cuts, with the sizes and the time that follow from them."""

    def __init__(self, core: Network, cuts: Cuts, like: "_Choice | None" = None) -> None:
        assert core.tree is not None
        self.core, self.tree, self.cuts = core, core.tree, cuts
        self.labels: list[frozenset[int]] = like.labels if like else node_labels(core, core.tree)
        self.sizes = one_slice(core, cuts).sizes
        self.slices = slice_count(core, cuts)
        size = self.sizes.__getitem__
        self.entries = entries = [prod(map(size, labels)) for labels in self.labels]
        self.largest = max(entries[len(core.inputs) : -1], default=0)  # of the intermediates
        self.lowered: Fitted | None = None  # laid out only if need be
        self.time = 0
        steps = zip(self.tree, repeated_steps(core, cuts), strict=True)
        for node, ((a, b), repeats) in enumerate(steps, len(core.inputs)):
            shared = prod(map(size, self.labels[a] & self.labels[b]))
            traffic = entries[a] + entries[b] + entries[node]
            time = entries[a] * entries[b] // shared + _PER_ENTRY * traffic + _PER_STEP
            self.time += time * self.slices if repeats else time

    def with_width(self, label: int, width: int) -> "_Choice":
        widths = {**dict(self.cuts), label: width}
        # Open labels change slowest, so that a run of slices adds to one block of the result.
        cuts = sorted(widths.items(), key=lambda cut: (cut[0] not in self.core.output, cut[0]))
        return _Choice(self.core, tuple(x for x in cuts if x[1] < self.core.sizes[x[0]]), self)

    def with_tree(self, tree: Tree) -> "_Choice":
        return _Choice(replace(self.core, tree=tree), self.cuts)


class _Search:
    def __init__(self, network: Network, task: Task, nbytes: int, may_reorder: bool) -> None:
        self.network, self.task, self.nbytes = network, task, nbytes
        self.core, self.tensors = core_of(network), len(network.inputs)
        self.may_reorder = may_reorder and self.tensors > 2
        self.room = nbytes // itemsize_of(task.dtype) - result_entries(network, task.wanted)
        self.keeps_all = len(task.wanted) > 2  # gradients need the intermediates to be kept
        self.random = Random(0)
        self.sweeps = 0  # a measure of the work done
        self.out_of_time: Callable[..., bool] = lambda share=1: False

    def lowered(self, choice: _Choice) -> Fitted:
        if choice.lowered is None:
            self.sweeps += _LOWERING_SWEEPS
            network = replace(self.network, tree=choice.tree)
            program = sliced_program(network, choice.cuts, self.task)
            peak = sliced_peak(program)
            choice.lowered = Fitted(network, choice.cuts, program, peak, choice.time)
        return choice.lowered

    def finished(self, choice: _Choice) -> Fitted:
        """With fused products, unless they hold their operands for too long."""
        fitted, device = self.lowered(choice), self.task.device
        peak = sliced_peak(program := fused(fitted.program, device.threads))
        return fitted._replace(program=program, peak=peak) if peak <= self.nbytes else fitted

    def fits(self, choice: _Choice) -> bool:
        # A cheap lower bound first. Gradients need not make the last two intermediates.
        if choice.largest > self.room and (self.task.is_value or self.keeps_all):
            return False
        return self.lowered(choice).peak <= self.nbytes

    def run(self, start: _Choice, seconds: float | None, progress: bool) -> _Choice:
        with Effort(max(self.tensors, 100), seconds, progress, "Slicing") as effort:
            self.out_of_time = effort.out_of_time
            best = self.trial(start, noise=0)
            while self.is_feasible(best) or seconds:
                effort.record(self.sweeps * self.tensors, best.time)
                self.sweeps = 0
                if effort.used() >= 1:
                    break
                origin = self.loosened(best) if self.random.random() < _FROM_BEST else start
                rival = self.trial(origin, self.random.uniform(0, _MOST_NOISE), best.time)
                if rival.time < best.time and self.fits_in_time(rival):
                    best = rival
        return best

    def fits_in_time(self, choice: _Choice) -> bool:
        """Once the time is up nothing more is laid out, as that is slow."""
        return (choice.lowered is not None or not self.out_of_time()) and self.fits(choice)

    def is_feasible(self, choice: _Choice) -> bool:
        return choice.slices <= 1000 * MOST_SLICES and self.fits(choice)

    def trial(self, choice: _Choice, noise: float, rival_time: float = inf) -> _Choice:
        """Adds cuts until it fits. The first trial must finish, so it skips work when late."""
        with_inputs = self.random.random() < 0.5
        is_first, first_excess = rival_time == inf, self.excess(choice)
        while choice.time < 2 * rival_time:
            if not is_first and self.out_of_time():
                return choice
            is_doubtful = is_first and self.out_of_time(_HURRY) and self.excess(choice) > 0
            if not is_doubtful and self.fits(choice):
                break
            narrower = self.next_cut(choice, noise, with_inputs) or self.next_cut(choice, 0, True)
            if narrower is None or choice.slices > MOST_SLICES**2:
                return choice
            done = 1 - self.excess(choice) / (first_excess + 1)
            is_behind = is_first and self.out_of_time(_HURRY * done)
            reorders = narrower.slices <= MOST_SLICES and not is_behind
            choice = self.reordered(narrower) if reorders else narrower
        is_promising = choice.time < 2 * rival_time and choice.slices <= 1000 * MOST_SLICES
        return self.widened(choice) if is_promising else choice

    def excess(self, choice: _Choice) -> float:
        """How often the largest intermediate must be halved before a slice is likely to fit."""
        return max(log2(max(choice.largest, 1)) - log2(max(self.room // 3, 1)), 0)

    def next_cut(self, choice: _Choice, noise: float, with_inputs: bool) -> _Choice | None:
        """About halves the width of one label. None if all the arrays are single numbers."""
        cut = {label for label, _ in choice.cuts}
        nodes = [
            (labels, choice.entries[node])
            for node, labels in enumerate(choice.labels)
            if with_inputs or node >= self.tensors or not cut.isdisjoint(labels)
        ]
        largest = max(entries for _, entries in nodes)
        # A value's peak is set by its few largest arrays, a gradient's by them all.
        weights = [(entries / largest) ** (1 if self.keeps_all else 2) for _, entries in nodes]
        shares: dict[int, float] = {}
        for (labels, _), weight in zip(nodes, weights, strict=True):
            for label in labels if weight > _NEGLIGIBLE_WEIGHT else ():
                if choice.sizes[label] > 1:
                    shares[label] = shares.get(label, 0) + weight
        total, best, best_merit = sum(weights), None, 0.0
        for label in sorted(shares, key=lambda x: -shares[x])[:_CANDIDATES]:
            width = _narrower(self.core.sizes[label], choice.sizes[label])
            rival = choice.with_width(label, width)
            gain = -log(1 - shares[label] / total * (1 - width / choice.sizes[label]))
            merit = gain / (max(log(rival.time) - log(choice.time), 0) + _FREE_CUT)
            merit *= exp(noise * self.random.gauss(0, 0.5))
            self.sweeps += _PRICING_SWEEPS
            if merit > best_merit:
                best, best_merit = rival, merit
        return best

    def reordered(self, choice: _Choice) -> _Choice:
        # Penalising large intermediates here, rather than leaving them to the cuts, does worse.
        if not self.may_reorder:
            return choice
        part = essentials(self.core.inputs, self.core.output, choice.sizes)
        cooling = Cooling(_SWEEPS, self.random.uniform(0.3, 1), 0, 2 * _PER_ENTRY)
        self.sweeps += cooling.sweeps + _STARTING_SWEEPS
        return choice.with_tree(anneal(part, choice.tree, cooling, self.random, self.out_of_time))

    def widened(self, choice: _Choice) -> _Choice:
        """Undoes cuts that later ones made needless."""
        for label, width in choice.cuts:
            rival = choice.with_width(label, _wider(self.core.sizes[label], width))
            if rival.time < choice.time and self.fits_in_time(rival):
                choice = rival
        return choice

    def loosened(self, choice: _Choice) -> _Choice:
        """A start for another trial: some of the cuts, and an order made for just those."""
        dropped = round(len(choice.cuts) * self.random.random())
        for label, _ in self.random.sample(choice.cuts, dropped):
            choice = choice.with_width(label, self.core.sizes[label])
        return self.reordered(choice)


def _narrower(size: int, width: int) -> int:
    """A width about half as large, which divides the size if one near it does."""
    fewest = -(-size // max(1, width * 2 // 3))
    for pieces in range(fewest, min(3 * size // width, fewest + 64) + 1):
        if size % pieces == 0:
            return size // pieces
    return -(-size // -(-size // -(-width // 2)))


def _wider(size: int, width: int) -> int:
    """The width from which `_narrower` came to this one."""
    wider = size
    while (narrower := _narrower(size, wider)) > width:
        wider = narrower
    return wider
