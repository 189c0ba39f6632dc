"""Lowers a sliced contraction to a program: the work before the slices, their loop, and the rest.

The tensors are slots 0..n-1. Slot n is the result: it is written when the value is wanted, and
read, as the cotangent, when gradients are. Work that no slice changes is done before the loop, and
work that is linear in a sum over the slices after it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from tnad._network.cuts import Cuts, one_slice, piece_counts
from tnad._network.network import BACKTRACKING, Labels, Network
from tnad._network.reduction import core_of
from tnad._planner.device import Device
from tnad._planner.layout import lay_out
from tnad._planner.layout.steps import Layout
from tnad._planner.lowering import Lowering
from tnad._planner.programs import usable
from tnad._planner.rescaling import rescaled
from tnad._program.program import Instruction, Loop, Program, View, whole
from tnad._program.types import is_complex, is_inexact, summing_dtype

_FEW_ENTRIES = 16  # so small a sum is always in double precision


class Task(NamedTuple):
    """One pass. Its arguments are the `given` slots, and then an exponent if it `is_scaled`."""

    wanted: tuple[int, ...]  # the result's slot, or those of some tensors
    dtypes: tuple[str, ...]  # of the slots; every array is cast to the last
    device: Device
    copied: frozenset[int] = frozenset()  # the slots whose arrays cannot be used as they lie
    strips: bool = False  # whether the results share an exponent, which follows them
    is_scaled: bool = False

    @property
    def dtype(self) -> str:
        return self.dtypes[-1]

    @property
    def is_value(self) -> bool:
        return self.wanted == (len(self.dtypes) - 1,)

    @property
    def given(self) -> list[int]:
        """The gradient for one slot does not depend on that slot."""
        return [slot for slot in range(len(self.dtypes)) if (slot,) != self.wanted]


def paired(network: Network) -> Network:
    """A network with at least one step: a lone tensor is multiplied by a second one, of value 1."""
    if len(network.inputs) > 1:
        return network
    inputs, conj = (*network.inputs, ()), (*network.conj, False)
    return replace(network, inputs=inputs, conj=conj, tree=((0, 1),))


def slot_labels(network: Network) -> tuple[Labels, ...]:
    return (*network.inputs, network.output)


def result_entries(network: Network, wanted: Iterable[int]) -> int:
    labels = slot_labels(network)
    return sum(network.size(labels[slot]) for slot in wanted)


def sliced_program(network: Network, cuts: Cuts, task: Task) -> Program:
    """The network is ordered, and has at least two tensors."""
    kind = _Backtracking if network.semiring == BACKTRACKING else _Staging
    program = kind(network, cuts, task).staged()
    return rescaled(program, task.is_scaled) if task.strips else program


class _Staging(Lowering):
    def __init__(self, network: Network, cuts: Cuts, task: Task) -> None:
        super().__init__(network, task.dtype, task.device.most_axes)
        self.cuts, self.task, self.counts = cuts, task, piece_counts(network, cuts)
        self.part = one_slice(core_of(network), cuts)
        self.given, self.labels = slot_labels(network), slot_labels(self.part)
        self.pieces = self.new((), "int64", has_memory=False)
        # The programs apply the plain transpose, and tnad's gradients are the conjugate one's.
        self.conjugates = is_complex(task.dtype) and not task.is_value

    def staged(self) -> Program:
        task, part, count = self.task, self.part, len(self.network.inputs)
        shapes = map(self.network.shape, self.given)
        slots = list(map(self.new, shapes, task.dtypes))
        windows = {i: self.window(slots[i], self.given[i], self.labels[i]) for i in task.given}
        opening, self.instructions = self.instructions, []
        loaded = [self.loaded(i, windows.get(i, x)) for i, x in enumerate(slots)]
        wrt = () if task.is_value else task.wanted
        device = usable(task.device, part, self.dtype)
        layout = lay_out(part, device, (is_complex(self.dtype),) * count, wrt)
        found = [self.forward(part, layout, loaded[:count])]
        found = self.backward(wrt, loaded[count]) if wrt else found

        stages = _Stages(self.instructions, fixed={x.register for x in windows.values()})
        self.instructions = opening
        if is_whole := task.strips and self.needs_no_sums():
            self.instructions += stages.needed([stages.makers[x.register] for x in found], set())
            totals, loop = found, Loop(range(0), self.pieces.register, ())
        else:
            totals, added_to = map(list, zip(*map(self.total, task.wanted, found), strict=True))
            loop = stages.split(list(map(self.adding, found, added_to, task.wanted)), self)
        labels = self.given if task.device.writes_in_place and not is_whole else self.labels
        results = [self.finished(x, i, labels[i]) for x, i in zip(totals, task.wanted, strict=True)]
        return self.program([slots[i].register for i in task.given], results)._replace(loop=loop)

    def needs_no_sums(self) -> bool:
        """Whether there is one slice, whose terms need only be repeated to make the results."""
        is_plain = all(len(set(self.given[i])) == len(self.given[i]) for i in self.task.wanted)
        return is_plain and self.task.device.free_transpose and not (self.cuts or self.conjugates)

    def cuts_of(self, slot: int) -> tuple[tuple[int, int, int], ...]:
        """For each of the slot's cut labels: its axis from the end, which cut it is, the width."""
        labels = self.labels[slot]
        found = [(x, cut, width) for cut, (x, width) in enumerate(self.cuts) if x in labels]
        return tuple([(labels.index(x) - len(labels), cut, width) for x, cut, width in found])

    def loaded(self, slot: int, window: View) -> int:
        """The register that holds one slice of a slot, of the working type."""
        is_seed = self.conjugates and slot == len(self.network.inputs)
        is_plain = self.given[slot] == self.labels[slot] and self.task.dtypes[slot] == self.dtype
        cuts, is_copied = self.cuts_of(slot), slot in self.task.copied or self.task.strips
        if is_plain and not (cuts or is_seed or is_copied):
            return window.register
        target = self.new(self.part.shape(self.labels[slot]), self.dtype)
        self.run("load", [window, *[self.pieces] * bool(cuts)], target, (cuts, is_seed))
        return target.register

    def zeros(self, shape: tuple[int, ...], dtype: str, terms: int) -> View:
        count = inf if prod(shape) <= _FEW_ENTRIES else terms
        dtype = summing_dtype(dtype, count, self.task.device.has_doubles)
        return self.run("zeros", [], self.new(shape, dtype))

    def total(self, slot: int, term: View) -> tuple[View, View]:
        """The sum for a wanted slot, and the window on it that is added to."""
        terms = prod(self.counts) // prod([self.counts[cut] for _, cut, _ in self.cuts_of(slot)])
        labels = self.given[slot] if self.task.device.writes_in_place else self.labels[slot]
        dtype = self.task.dtypes[slot] if is_inexact(self.task.dtypes[slot]) else self.dtype
        if labels == self.labels[slot] and self.task.device.free_transpose:
            # It lies as the terms do, with the cut labels outermost, so each adds to one stretch.
            cut, axes = dict(self.cuts), range(len(labels))
            order = sorted(axes, key=lambda axis: (labels[axis] not in cut, term.axes[axis]))
            total = self.zeros(self.network.shape([labels[axis] for axis in order]), dtype, terms)
            return (total._replace(axes=tuple(map(order.index, axes))),) * 2
        total = self.zeros(self.network.shape(labels), dtype, terms)
        return total, self.window(total, labels, self.labels[slot])

    def adding(self, x: View, window: View, slot: int | None) -> Instruction:
        cuts = () if slot is None else self.cuts_of(slot)
        operands = window, x, *[self.pieces] * bool(cuts)
        return Instruction("add", operands, (window,), cuts)

    def finished(self, total: View, slot: int, labels: Labels) -> View:
        if self.conjugates and is_complex(self.type_of(total)):
            self.run("conj", [total], total)
        return self.spread(self.cast(total, self.task.dtypes[slot]), labels, self.given[slot])


class _Backtracking(_Staging):
    """The result has a leading axis, for each entry's score and then its value of each label."""

    def __init__(self, network: Network, cuts: Cuts, task: Task) -> None:
        self.rows = rows = len(network.sizes)
        super().__init__(replace(network, sizes=(*network.sizes, 1 + rows)), cuts, task)
        self.given = (*self.given[:-1], (rows, *self.given[-1]))
        self.labels = (*self.labels[:-1], (rows, *self.labels[-1]))

    def forward(self, core: Network, layout: Layout, tensors: Sequence[int]) -> View:
        scores = super().forward(core, layout, tensors)
        nodes = [self.used[node] for node in range(len(self.used))]
        arrays = [View(x.register, (core.size(x.order),), (0,)) for x in nodes]
        cuts = [(label, self.network.sizes[label]) for label, _ in self.cuts]
        how = replace(core, sizes=core.sizes[: self.rows]), [x.order for x in nodes], cuts
        target = self.new(core.shape(self.labels[-1]), self.dtype)
        return self.run("backtrack", [scores, *arrays, *[self.pieces] * bool(cuts)], target, how)


class _Stages:
    """Sorts the instructions of one slice. `fixed` are the registers that exist from the start."""

    def __init__(self, instructions: list[Instruction], fixed: set[int]) -> None:
        self.makers, self.fixed = {x.target.register: x for x in instructions}, fixed

    def split(self, adds: list[Instruction], out: _Staging) -> Loop:
        """Appends the three stages, which end in these additions, to a program."""
        varying = {out.pieces.register}
        for register, maker in self.makers.items():
            if not varying.isdisjoint(maker.reads):
                varying.add(register)
        early = [x for x in adds if x.how]
        repeated = self.repeated(varying, early)
        early += [x for x in adds if not x.how and x.reads[1] in repeated]
        late = [x for x in adds if not x.how and x.reads[1] not in repeated]

        # What the later work needs of the slices is summed over them, and read in their place.
        summed = repeated.intersection(r for x in self.needed(late, repeated) for r in x.reads)
        sums = {r: whole(r, out.registers[r].shape) for r in sorted(summed)}
        totals = {r: out.zeros(x.shape, out.dtype, prod(out.counts)) for r, x in sums.items()}
        early += [out.adding(sums[r], total, None) for r, total in totals.items()]

        within = self.needed(early, known=self.makers.keys() - varying)
        carried = {r for x in within for r in x.reads if r in self.makers and r not in varying}
        out.instructions += self.needed([self.makers[r] for r in sorted(carried)], known=set())
        span = range(len(out.instructions), len(out.instructions) + len(within))
        out.instructions += within
        renamed = {r: out.cast(total, out.dtype).register for r, total in totals.items()}
        # What the slices do not read is made again afterwards, rather than held all the while.
        for x in self.needed(late, known=carried | summed):
            if x.kind != "add":
                renamed[x.target.register] = out.new(*out.registers[x.target.register]).register
            out.instructions.append(_renamed(x, renamed))
        return Loop(span, out.pieces.register, tuple(out.counts))

    def repeated(self, varying: set[int], adds: list[Instruction]) -> set[int]:
        """The registers to compute for every slice.

        An instruction with one varying operand is linear in it, so it can wait for the sum over
        slices, unless another needs its result slice by slice.
        """
        repeated = varying.intersection(x.reads[1] for x in adds)
        for register, maker in reversed(self.makers.items()):
            operands = [r for r in maker.reads if r in varying]
            if register in repeated or len(operands) > (maker.kind != "load"):
                repeated.update([register, *operands])
        return repeated.intersection(self.makers)

    def needed(self, ends: Sequence[Instruction], known: set[int]) -> list[Instruction]:
        """`ends`, and all that they depend on short of the `known` registers, in running order."""
        adds = [end for end in ends if end.kind == "add"]
        needed = {end.target.register for end in ends if end.kind != "add"}
        pending = [register for end in ends for register in end.reads]
        while pending:
            if (r := pending.pop()) not in needed and r not in known and r in self.makers:
                needed.add(r)
                pending += self.makers[r].reads
        # Loads come as late, and additions as early, as they can: both shorten lives.
        makers = [x for register, x in self.makers.items() if register in needed]
        loads, ordered = {x.target.register: x for x in makers if x.kind == "load"}, []
        for maker in makers:
            if maker.kind != "load":
                ordered += [*(loads.pop(r) for r in maker.reads if r in loads), maker]
        ordered += loads.values()
        last_use = {r: i for i, x in enumerate(ordered) for r in (x.target.register, *x.reads)}
        following = defaultdict(list)
        for add in adds:
            following[last_use.get(add.reads[1], -1)].append(add)
        return following[-1] + [x for i, y in enumerate(ordered) for x in (y, *following[i])]


def _renamed(instruction: Instruction, registers: dict[int, int]) -> Instruction:
    operands, targets = (
        tuple([x._replace(register=registers.get(x.register, x.register)) for x in views])
        for views in (instruction.operands, instruction.targets)
    )
    return instruction._replace(operands=operands, targets=targets)
