"""Chooses the order of every intermediate's axes in memory, so that operands are rarely copied.

An array feeds a matmul as it lies if its summed labels are adjacent. One run of its other labels
makes the matrix's second side, and the remaining runs are looped over as batch axes. Going up the
tree, each node keeps its few most promising orders, with the time it takes to reach them. Where
gradients are wanted, that time includes the two products that each step needs on the way back.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, permutations
from math import prod
from typing import NamedTuple

from tnad._planning.machine import Machine
from tnad._planning.network import Labels, Network
from tnad._planning.tree import node_labels

_WIDTH = 8  # orders kept for each node
_FEW_TENSORS = 40  # beyond this, only large steps get the full width
_LARGE_STEP = 1 << 16


class Operand(NamedTuple):
    """How a step sees one of its two nodes."""

    node: int
    source: Labels  # the order in which the node is made
    order: Labels  # the order in which it is used: another one means a copy
    side: Labels  # the run that makes the matrix's free side
    loops: tuple[Labels, ...]  # its other free runs
    time: float


class Step(NamedTuple):
    """A batched matmul, with the left operand's side as rows and the right one's as columns."""

    left: Operand
    right: Operand
    summed: Labels
    shared: Labels  # on both operands and on the result
    groups: tuple[Labels, ...]  # the result's runs, as they lie in memory
    time: float  # of the whole subtree

    @property
    def order(self) -> Labels:
        return tuple(chain(*self.groups))


class Layout(NamedTuple):
    steps: tuple[Step, ...]  # one for each pair of the tree; labels of size 1 are left out
    time: float


def lay_out(
    core: Network, machine: Machine, is_complex: tuple[bool, ...], wrt: tuple[int, ...] = ()
) -> Layout:
    """The layout of an ordered core network, with gradients for the tensors in `wrt`."""
    if len(core.inputs) > _FEW_TENSORS:
        return _Search(core, machine, is_complex, wrt).run()
    # Similar sizes share a layout, so a sweep whose bonds keep changing rarely needs a search.
    similar = replace(core, sizes=_rounded(core.sizes), names=())
    return _shared_layout(similar, machine, is_complex, wrt)


def _rounded(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size if size <= 32 else 3 << ((size - 1).bit_length() - 2) for size in sizes)


@lru_cache(maxsize=1024)
def _shared_layout(
    core: Network, machine: Machine, is_complex: tuple[bool, ...], wrt: tuple[int, ...]
) -> Layout:
    return _Search(core, machine, is_complex, wrt).run()


class _Search:
    def __init__(
        self, core: Network, machine: Machine, is_complex: tuple[bool, ...], wrt: tuple[int, ...]
    ) -> None:
        assert core.tree is not None
        self.machine, self.tree, self.count = machine, core.tree, len(core.inputs)
        self.sizes = [size or 2 for size in core.sizes]
        inputs = tuple(tuple([x for x in row if core.sizes[x] != 1]) for row in core.inputs)
        self.output = tuple(x for x in core.output if core.sizes[x] != 1)
        self.labels = node_labels(replace(core, inputs=inputs, output=self.output), self.tree)
        self.entries = [self.size(tuple(labels)) for labels in self.labels]
        self.is_complex, wanted = list(is_complex), set(wrt)
        self.wanted = [tensor in wanted for tensor in range(self.count)]
        # A label's fate is the node that sums it. Labels of one fate should travel together.
        self.fate = [len(self.labels)] * len(self.sizes)
        self.parent = {}
        for node, (a, b) in enumerate(self.tree, self.count):
            self.is_complex.append(self.is_complex[a] or self.is_complex[b])
            self.wanted.append(self.wanted[a] or self.wanted[b])
            self.parent[a] = self.parent[b] = node
            for label in (self.labels[a] & self.labels[b]) - self.labels[node]:
                self.fate[label] = node
        # Within a fate, copies follow the arrays that would cost the most to rearrange.
        anchors = dict.fromkeys(chain(self.output, *sorted(inputs, key=self.size, reverse=True)))
        self.rank = {label: position for position, label in enumerate(anchors)}
        self.times: list[dict[Labels, float]] = [{labels: 0.0} for labels in inputs]
        self.made_by: dict[int, dict[Labels, Step]] = {}

    def size(self, labels: Labels) -> int:
        return prod([self.sizes[label] for label in labels])

    def run(self) -> Layout:
        for node, (a, b) in enumerate(self.tree, self.count):
            large = max(self.entries[node], self.entries[a], self.entries[b]) >= _LARGE_STEP
            thorough = large or self.count <= _FEW_TENSORS
            steps = self.steps(node, a, b, thorough)
            kept = self.promising(node, steps, _WIDTH if thorough else 0)
            self.made_by[node] = {order: steps[order] for order in kept}
            self.times.append({order: steps[order].time for order in kept})
        root = len(self.labels) - 1
        time, order = min((t + self.finish_time(o), o) for o, t in self.times[root].items())
        orders, chosen = {root: order}, []
        for node in range(root, self.count - 1, -1):
            chosen.append(step := self.made_by[node][orders[node]])
            orders[step.left.node], orders[step.right.node] = step.left.source, step.right.source
        return Layout(tuple(reversed(chosen)), time)

    def finish_time(self, order: Labels) -> float:
        """A transposed result is copied by XLA, and so is a cotangent that arrives for it."""
        if order == self.output:
            return 0.0
        copies = (0.05 if self.machine.free_transpose else 1) + self.wanted[-1]
        return copies * self.copy_time(len(self.labels) - 1, order, self.output)

    def copy_time(self, node: int, source: Labels, order: Labels) -> float:
        position = source.index(order[-1])
        gathers, run = position != len(source) - 1, 1
        for label in reversed(order):
            if position < 0 or source[position] != label:
                break
            run, position = run * self.sizes[label], position - 1
        width = 1 + self.is_complex[node]
        return self.machine.copy(self.entries[node] * width, run * width, gathers)

    def promising(self, node: int, steps: dict[Labels, Step], width: int) -> list[Labels]:
        """The quickest order, to copy from, and the best of those that the parent can use."""
        if node not in self.parent:
            return [min(steps, key=lambda order: steps[order].time + self.finish_time(order))]
        quickest = min(steps, key=lambda order: steps[order].time)
        fate, parent = self.fate, self.parent[node]
        worry = 0.25 * self.machine.copy(self.entries[node], 16, False)
        usable = []
        for order, step in steps.items():
            fates = [fate[label] for label in order]
            runs = [
                f for position, f in enumerate(fates) if not position or f != fates[position - 1]
            ]
            if runs.count(parent) <= 1:
                usable.append((step.time + worry * len(runs), order))
        return [quickest, *(order for _, order in sorted(usable)[: width or 1])]

    def steps(self, node: int, a: int, b: int, thorough: bool) -> dict[Labels, Step]:
        """The quickest way found to each order of the node."""
        common = self.labels[a] & self.labels[b]
        kept = common & self.labels[node]
        direct_a, direct_b = (self.direct_operands(n, common, kept, thorough) for n in (a, b))
        larger = next(iter(self.times[max(a, b, key=self.entries.__getitem__)]))
        meetings = list(dict.fromkeys([*direct_a, *direct_b])) or [_meeting(larger, common, kept)]
        best: dict[Labels, Step] = {}
        for meeting in meetings:
            summed, shared = meeting
            firsts, seconds = direct_a.get(meeting, []), direct_b.get(meeting, [])
            if thorough or not firsts:
                firsts = firsts + self.copied_operands(a, summed, shared, thorough)
            if thorough or not seconds:
                seconds = seconds + self.copied_operands(b, summed, shared, thorough)
            for first in firsts:
                for second in seconds:
                    self.offer(best, node, first, second, summed, shared)
                    self.offer(best, node, second, first, summed, shared)
        if not best:  # each operand suits the machine, but no two do together
            summed, shared = meetings[0]
            first, second = (self.copied_operands(n, summed, shared, False)[0] for n in (a, b))
            self.offer(best, node, first, second, summed, shared)
        return best

    def direct_operands(
        self, node: int, common: frozenset[int], kept: frozenset[int], thorough: bool
    ) -> dict[tuple[Labels, Labels], list[Operand]]:
        """The ways to use the node with no copy, by the order of its summed and shared labels."""
        operands: dict[tuple[Labels, Labels], list[Operand]] = {}
        for order, time in self.times[node].items():
            summed, shared = _meeting(order, common, kept)
            if _adjacent(order, summed) and _adjacent(order, shared):
                for side, loops in self.matrices(order, summed, shared, thorough):
                    operand = Operand(node, order, order, side, loops, time)
                    operands.setdefault((summed, shared), []).append(operand)
        return operands

    def copied_operands(
        self, node: int, summed: Labels, shared: Labels, thorough: bool
    ) -> list[Operand]:
        source, time = next(iter(self.times[node].items()))
        free = tuple([label for label in source if label not in summed and label not in shared])
        fate, rank = self.fate, self.rank
        soonest_last = tuple(sorted(free, key=lambda label: (-fate[label], rank[label])))
        shapes: list[tuple[Labels, Labels]] = [(soonest_last, ())]  # before and after the summed
        if thorough:
            soonest_first = tuple(sorted(free, key=lambda label: (fate[label], rank[label])))
            for side in dict.fromkeys([soonest_last, soonest_first, free]):
                shapes += [(side, ()), ((), side)]
            # Leaving the innermost run in place makes for a quick copy.
            tail = _runs(source, summed + shared)[-1] if free and free[-1] == source[-1] else ()
            if tail and self.machine.broadcasts:
                shapes.append((tuple([x for x in soonest_last if x not in tail]), tail))
        copies = 2 if self.wanted[node] and node >= self.count else 1
        operands = []
        for before, after in dict.fromkeys(shapes):
            order = shared + before + summed + after
            if order != source or not thorough:
                extra = 0.0 if order == source else copies * self.copy_time(node, source, order)
                loops = (before,) if before and after else ()
                operands.append(Operand(node, source, order, after or before, loops, time + extra))
        return operands

    def matrices(
        self, order: Labels, summed: Labels, shared: Labels, thorough: bool
    ) -> Iterator[tuple[Labels, tuple[Labels, ...]]]:
        """Each choice of a free side and loops. BLAS needs one side to be innermost."""
        if summed and order[-1] in shared:
            return
        runs = _runs(order, summed + shared)
        if not runs:
            yield (), ()
            return
        any_run = order[-1] != runs[-1][-1]
        side = max(runs, key=self.size) if any_run else runs[-1]
        loops = tuple([run for run in runs if run is not side])
        yield side, loops
        if thorough and self.machine.broadcasts and len(loops) < self.machine.batch_axes:
            # Looping over part of the side lets the other operand's labels come in between.
            cuts = [i for i in range(1, len(side)) if self.fate[side[i]] != self.fate[side[i - 1]]]
            for cut in cuts[-2:]:
                yield side[cut:], (*loops, side[:cut])
                if any_run:
                    yield side[:cut], (*loops, side[cut:])

    def offer(
        self,
        best: dict[Labels, Step],
        node: int,
        left: Operand,
        right: Operand,
        summed: Labels,
        shared: Labels,
    ) -> None:
        """Records this step for each order of the result that it reaches first."""
        machine = self.machine
        loops = left.loops + right.loops
        batch = (shared, *loops) if shared else loops
        if len(batch) > machine.batch_axes or (loops and not machine.broadcasts):
            return
        time = left.time + right.time + self.step_time(node, left, right, summed, shared)
        outer = (*batch, left.side)
        if not batch or not machine.strided_results or not left.side or not right.side:
            arrangements = [outer]
        elif len(outer) <= 3:
            arrangements = list(permutations(outer))
        else:
            by_fate = tuple(sorted(outer, key=lambda run: self.fate[run[0]]))
            arrangements = [outer, by_fate, by_fate[::-1]]
        for groups in arrangements:
            order = sum(groups, ()) + right.side
            # Rows that lie apart are slower to write.
            total = time if groups[-1] is left.side else time + machine.stream(self.entries[node])
            if order not in best or total < best[order].time:
                best[order] = Step(left, right, summed, shared, (*groups, right.side), total)

    def step_time(
        self, node: int, left: Operand, right: Operand, summed: Labels, shared: Labels
    ) -> float:
        machine, entries = self.machine, self.entries
        m, k, n = self.size(left.side), self.size(summed), self.size(right.side)
        batch = entries[node] // (m * n)
        transposed = bool(summed) and right.order[-1] == summed[-1]
        traffic = sum(map(machine.stream, (entries[node], entries[left.node], entries[right.node])))
        time = machine.matmul(batch, m, k, n, transposed) + traffic
        if self.is_complex[left.node] and self.is_complex[right.node]:
            time *= 3
        elif self.is_complex[node]:
            # A real matrix multiplies a complex one's rows as they are, seen as real numbers.
            time *= 2 if self.is_complex[right.node] and not transposed else 4
        for operand, other, rows, inner in ((left, right, m, n), (right, left, n, m)):
            if self.wanted[operand.node]:
                back = machine.matmul(batch, rows, inner, k, operand is left) + traffic
                if other.loops:  # one partial gradient for each turn of the loops, then their sum
                    back += machine.copy(batch * rows * k, rows * k, False)
                time += back * (3 if self.is_complex[node] else 1)
        return time


def _meeting(order: Labels, common: frozenset[int], kept: frozenset[int]) -> tuple[Labels, Labels]:
    """The summed labels and the shared ones, as they follow each other in `order`."""
    summed = tuple([label for label in order if label in common and label not in kept])
    return summed, tuple([label for label in order if label in kept]) if kept else ()


def _adjacent(order: Labels, part: Labels) -> bool:
    return len(part) < 2 or order.index(part[-1]) - order.index(part[0]) == len(part) - 1


def _runs(order: Labels, breaks: Labels) -> list[Labels]:
    """The stretches of `order` between the labels in `breaks`."""
    runs, start = [], 0
    for position, label in enumerate(order):
        if label in breaks:
            if start < position:
                runs.append(order[start:position])
            start = position + 1
    return [*runs, order[start:]] if start < len(order) else runs
