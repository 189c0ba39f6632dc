"""The beam search up the tree, and the ways to run a step as a matmul."""

from collections.abc import Iterator
from itertools import chain, groupby, permutations, product
from operator import itemgetter

from tnad._network.network import Labels, Network
from tnad._planner import kernel_costs
from tnad._planner.device import Device
from tnad._planner.layout.kernel_search import KernelSearch
from tnad._planner.layout.nodes import Nodes
from tnad._planner.layout.steps import Layout, MatrixShape, Operand, Step

# How many orders a node keeps, by how much is at stake. It looks at eight times as many products.
_NARROW, _USUAL, _WIDE = 1, 6, 20
FEW_TENSORS = 40  # beyond this, small steps are searched narrowly
_LARGE_STEP = 1 << 16
# As shares of a copy: handing over a transposed view, and the risk in each run of an order.
_VIEW_SHARE, _RISK_SHARE = 0.05, 0.25
_USUAL_RUN, _SHORT_RUN = 16, 8  # contiguous entries, for pricing a copy that is not yet known
# A product of a real and a complex array, against a real one: as rows, cast, and backward.
_MIXED_AS_ROWS, _MIXED_CAST, _MIXED_BACK = 2, 4, 3

_Product = tuple[float, Operand, Operand, tuple[Labels, Labels]]  # time, left, right, meeting


class Search(Nodes):
    def __init__(
        self, core: Network, device: Device, is_complex: tuple[bool, ...], wrt: tuple[int, ...]
    ) -> None:
        super().__init__(core, is_complex, wrt)
        self.device = device
        self.complex_device = device.in_complex() if any(is_complex) else device
        self.made_by: dict[int, dict[Labels, Step]] = {}
        self.in_kernel: dict[int, KernelSearch] = {}
        for node, (a, b) in enumerate(self.tree if device.kernel_below else (), self.count):
            search = KernelSearch(self, (a, b, node))
            n, m, k, batch = search.extents
            parts = 1 + (self.is_complex[a] and self.is_complex[b])
            summed = (self.labels[a] & self.labels[b]) - self.labels[node]
            given = [next(iter(self.times[x])) for x in (a, b) if x < self.count]
            saves_copy = any(not _adjacent(x, _meeting(x, summed, frozenset())[0]) for x in given)
            fat, is_real = device.kernel_below // parts, not self.is_complex[node]
            if core.semiring or kernel_costs.suits(batch, m, n, k, fat, saves_copy, is_real):
                self.in_kernel[node] = search

    def run(self) -> Layout:
        for node, (a, b) in enumerate(self.tree, self.count):
            large = max(self.entries[node], self.entries[a], self.entries[b]) >= _LARGE_STEP
            few = self.count <= FEW_TENSORS
            width = _WIDE if large and few else _USUAL if large or few else _NARROW
            search = self.in_kernel.get(node)
            steps = search.steps(large) if search else self.steps(node, a, b, width)
            kept = self.promising(node, steps, width)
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
        copies = (_VIEW_SHARE if self.device.free_transpose else 1) + self.wanted[-1]
        return copies * self.copy_time(len(self.labels) - 1, order, self.output)

    def copy_time(self, node: int, source: Labels, order: Labels) -> float:
        position = source.index(order[-1])
        gathers, run = position != len(source) - 1, 1
        for label in reversed(order):
            if position < 0 or source[position] != label:
                break
            run, position = run * self.sizes[label], position - 1
        width = 1 + self.is_complex[node]
        return self.device.copy(self.entries[node] * width, run * width, gathers)

    def promising(self, node: int, steps: dict[Labels, Step], width: int) -> list[Labels]:
        """The quickest order, to copy from, and the best of those that the parent can use."""
        if node not in self.parent:
            return [min(steps, key=lambda order: steps[order].time + self.finish_time(order))]
        quickest = min(steps, key=lambda order: steps[order].time)
        summed_at, parent = self.summed_at, self.parent[node]
        if parent in self.in_kernel:
            return self.in_kernel[parent].distinct(node, steps)
        risk = _RISK_SHARE * self.device.copy(self.entries[node], _USUAL_RUN, False)
        usable = []
        for order, step in steps.items():
            runs = [at for at, _ in groupby([summed_at[label] for label in order])]
            if runs.count(parent) <= 1:
                usable.append((step.time + risk * len(runs), order))
        return [quickest, *(order for _, order in sorted(usable)[:width])]

    def steps(self, node: int, a: int, b: int, width: int) -> dict[Labels, Step]:
        """The quickest way found to each order of the node."""
        thorough = width > _NARROW
        common = self.labels[a] & self.labels[b]
        kept = common & self.labels[node]
        ready_a, ready_b = (self.operands_in_place(n, common, kept, thorough) for n in (a, b))
        larger = next(iter(self.times[max(a, b, key=self.entries.__getitem__)]))
        meetings = list(dict.fromkeys([*ready_a, *ready_b])) or [_meeting(larger, common, kept)]
        products: list[_Product] = []
        known: dict[tuple[MatrixShape, MatrixShape, int], float] = {}
        for meeting in meetings:
            firsts, seconds = ready_a.get(meeting, []), ready_b.get(meeting, [])
            # A copy is also the way out where a loop does not suit the device.
            if thorough or all([operand.loops for operand in firsts]):
                firsts = firsts + self.copied_operands(a, *meeting, thorough)
            if thorough or all([operand.loops for operand in seconds]):
                seconds = seconds + self.copied_operands(b, *meeting, thorough)
            most_loops = self.device.batch_axes - bool(kept)
            for left, right in chain(product(firsts, seconds), product(seconds, firsts)):
                if len(left.loops) + len(right.loops) <= most_loops:
                    key = left.shape, right.shape, left.node
                    if key not in known:
                        known[key] = self.step_time(node, left, right, self.size(meeting[0]))
                    products.append((left.time + right.time + known[key], left, right, meeting))
        products.sort(key=itemgetter(0))
        # Past this, copying the quickest result into any order would do better.
        too_slow = products[0][0] + 2 * self.device.copy(self.entries[node], _SHORT_RUN, True)
        best: dict[Labels, Step] = {}
        for found in products[: 8 * width]:
            if found[0] <= too_slow:
                self.arrange(best, node, found)
        return best

    def operands_in_place(
        self, node: int, common: frozenset[int], kept: frozenset[int], thorough: bool
    ) -> dict[tuple[Labels, Labels], list[Operand]]:
        """The ways to use the node with no copy, by the order of its summed and shared labels."""
        operands: dict[tuple[Labels, Labels], list[Operand]] = {}
        for order, time in self.times[node].items():
            summed, shared = _meeting(order, common, kept)
            if _adjacent(order, summed) and _adjacent(order, shared):
                for side, loops in self.matrices(order, summed, shared, thorough):
                    batch = sum(loops, shared)
                    if not self.device.strided_operands and order[: len(batch)] != batch:
                        continue
                    operand = self.operand(node, order, order, summed, side, loops, time)
                    operands.setdefault((summed, shared), []).append(operand)
        return operands

    def copied_operands(
        self, node: int, summed: Labels, shared: Labels, thorough: bool
    ) -> list[Operand]:
        source, time = next(iter(self.times[node].items()))
        free = tuple([label for label in source if label not in summed and label not in shared])
        summed_at, rank = self.summed_at, self.rank
        soonest_last = tuple(sorted(free, key=lambda label: (-summed_at[label], rank[label])))
        shapes: list[tuple[Labels, Labels]] = [(soonest_last, ())]  # before and after the summed
        if thorough:
            soonest_first = tuple(sorted(free, key=lambda label: (summed_at[label], rank[label])))
            for side in dict.fromkeys([soonest_last, soonest_first, free]):
                shapes += [(side, ()), ((), side)]
            # Leaving the innermost run in place makes for a quick copy.
            tail = _runs(source, summed + shared)[-1] if free and free[-1] == source[-1] else ()
            if tail:
                shapes.append((tuple([x for x in soonest_last if x not in tail]), tail))
        copies = 2 if self.wanted[node] and node >= self.count else 1
        operands = []
        for before, after in dict.fromkeys(shapes):
            order = shared + before + summed + after
            loops = (before,) if before and after else ()
            side = after or before
            if node in self.in_kernel:  # it can be made in that order at once
                step = self.made_by[node].setdefault(order, self.in_kernel[node].step(order))
                operands.append(self.operand(node, order, order, summed, side, loops, step.time))
            elif order != source or not thorough or not (summed or after):
                extra = 0.0 if order == source else copies * self.copy_time(node, source, order)
                operands.append(
                    self.operand(node, source, order, summed, side, loops, time + extra)
                )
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
        if thorough and len(loops) < self.device.batch_axes:
            # Looping over part of the side lets the other operand's labels come in between.
            nodes = [self.summed_at[label] for label in side]
            cuts = [i for i in range(1, len(side)) if nodes[i] != nodes[i - 1]]
            for cut in cuts[-2:]:
                yield side[cut:], (*loops, side[:cut])
                if any_run:
                    yield side[:cut], (*loops, side[cut:])

    def arrange(self, best: dict[Labels, Step], node: int, found: _Product) -> None:
        """Records the product for each order of its result that it reaches first."""
        time, left, right, (summed, shared) = found
        outer = (shared, *left.loops, *right.loops, left.side)[0 if shared else 1 :]
        if not self.device.strided_results or not left.side or not right.side:
            arrangements = [outer]
        elif len(outer) <= 3:
            arrangements = list(permutations(outer))
        else:
            by_node = tuple(sorted(outer, key=lambda run: self.summed_at[run[0]]))
            arrangements = [outer, by_node, by_node[::-1]]
        scattering = self.device.streaming(self.entries[node])  # rows apart are slower to write
        for groups in arrangements:
            order = sum(groups, ()) + right.side
            total = time if groups[-1] is left.side else time + scattering
            if order not in best or total < best[order].time:
                best[order] = Step(left, right, summed, shared, (*groups, right.side), total)

    def step_time(self, node: int, left: Operand, right: Operand, k: int) -> float:
        both_complex = self.is_complex[left.node] and self.is_complex[right.node]
        device, entries = self.complex_device if both_complex else self.device, self.entries
        (m, left_dots, _), (n, right_dots, _) = left.shape, right.shape
        batch = entries[node] // (m * n)
        traffic = device.streaming(entries[left.node]) + device.streaming(entries[right.node])
        traffic += device.streaming(entries[node]) / 2
        traffic *= 1 + both_complex
        time = device.matmul(batch, m, k, n, not left_dots, right_dots) + traffic
        is_mixed = self.is_complex[node] and not both_complex
        if is_mixed:
            # A real matrix multiplies a complex one's rows as they are, seen as real numbers.
            time *= (
                _MIXED_AS_ROWS if self.is_complex[right.node] and not right_dots else _MIXED_CAST
            )
        for operand, other in ((left, right), (right, left)):
            if other.loops and device.writes_broadcasts:
                time += device.copy(batch * operand.shape.side * k, k, False)
            if self.wanted[operand.node]:
                side, inner, is_left = operand.shape.side, other.shape.side, operand is left
                other_dots = other.shape.summed_innermost
                if operand.shape.summed_innermost:
                    back = device.matmul(batch, side, inner, k, not is_left, not other_dots)
                else:
                    back = device.matmul(batch, k, inner, side, other_dots, is_left)
                if other.loops:  # one partial gradient for each turn of the loops, then their sum
                    back += device.copy(batch * side * k, side * k, False)
                time += (back + traffic) * (_MIXED_BACK if is_mixed else 1)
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
