"""Splits a sliced contraction's operations into those before, within and after the slices.

The tensors are slots 0..n-1. Slot n is the result: it is written when the value is wanted, and
read, as the cotangent, when gradients are. Later slots hold sums over slices that are not results.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from tnad._planning.cuts import Cuts, one_slice
from tnad._planning.layout import lay_out
from tnad._planning.machine import Machine
from tnad._planning.network import Labels, Network, Shape
from tnad._planning.packing import Life, pack
from tnad._planning.program import Operation, View, gradient_programs, value_program
from tnad._planning.reduction import reduce_network


class Task(NamedTuple):
    """What is to be computed, and on what. Every array is cast to one type."""

    wanted: tuple[int, ...]  # the result's slot, or those of some tensors
    machine: Machine
    is_complex: bool
    itemsize: int
    copied: frozenset[int] = frozenset()  # the slots whose arrays cannot be used as they lie


class Load(NamedTuple):
    """Copies the current slice of a slot into a register."""

    slot: int
    register: int


class Add(NamedTuple):
    """Adds to the current slice of a slot. Nothing reads the source afterwards."""

    source: View
    slot: int


Instruction = Operation | Load | Add


class Stage(NamedTuple):
    instructions: tuple[Instruction, ...]
    offsets: dict[int, int]  # of its temporary registers, in one block
    entries: int  # of that block


class Stages(NamedTuple):
    network: Network
    cuts: Cuts
    task: Task
    labels: tuple[Labels, ...]  # of slots 0..n, after taking diagonals and summing lone labels
    shapes: list[Shape]  # of the registers
    aliases: dict[int, int]  # the registers that are a slot's own memory, and that slot
    carried: tuple[int, ...]  # the registers that are made before the slices, for them
    sums: dict[int, int]  # the slots past n, and the register that each one sums
    before: Stage
    within: Stage
    after: Stage

    @property
    def array_bytes(self) -> int:
        """The most that its arrays take at one time, the results included."""
        held = [self.shapes[register] for register in (*self.carried, *self.sums.values())]
        block = max(self.before.entries, self.within.entries, self.after.entries)
        entries = sum(map(prod, held)) + block + result_entries(self.network, self.task.wanted)
        return entries * self.task.itemsize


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


def plan_stages(network: Network, cuts: Cuts, task: Task) -> Stages:
    """The network is ordered, and has at least two tensors."""
    core = one_slice(reduce_network(network).core, cuts)
    labels, cut = slot_labels(core), {label for label, _ in cuts}
    given = slot_labels(network)
    operations, shapes, sources, results = _lower(core, task)
    # With no cuts there is one slice, and everything belongs to it.
    sliced = {slot for slot, row in enumerate(labels) if not cuts or cut.intersection(row)}
    aliases = {
        register: slot
        for register, slot in sources.items()
        if slot not in task.copied and labels[slot] == given[slot] and cut.isdisjoint(labels[slot])
    }
    makers: dict[int, Operation | Load] = {r: Load(slot, r) for r, slot in sources.items()}
    makers |= {operation.target.register: operation for operation in operations}
    varying = {register for register, slot in sources.items() if slot in sliced}
    for operation in operations:
        if not varying.isdisjoint(reads(operation)):
            varying.add(operation.target.register)

    repeated = _repeated(operations, varying, [x for x in results if x.slot in sliced])
    repeated.update(varying.intersection(sources))
    late_results = [x for x in results if x.source.register not in repeated]
    early_results = [x for x in results if x.source.register in repeated]
    deferred = _ancestors(makers, late_results, known=repeated)
    summed = sorted(repeated.intersection(r for x in deferred for r in reads(x)))
    sums = {register: slot for slot, register in enumerate(summed, len(labels))}
    partial_sums = [Add(_whole(r, shapes[r]), slot) for r, slot in sums.items()]

    fixed = (makers.keys() - varying) | aliases.keys()
    within = _ancestors(makers, early_results + partial_sums, known=fixed)
    carried = sorted(fixed.intersection(r for x in within for r in reads(x)) - aliases.keys())
    before = _ancestors(makers, [makers[r] for r in carried], known=set(aliases))
    # What the slices do not read is made again afterwards, rather than held all the while.
    after = _ancestors(makers, late_results, known={*aliases, *carried, *sums})
    read = {register for x in (*before, *within, *after) for register in reads(x)}
    return Stages(
        network,
        cuts,
        task,
        labels,
        shapes,
        {register: slot for register, slot in aliases.items() if register in read},
        tuple(carried),
        {slot: register for register, slot in sums.items()},
        _placed(before, shapes, set(carried)),
        _placed(within, shapes, set()),
        _placed(after, shapes, set()),
    )


def reads(instruction: Instruction) -> list[int]:
    if isinstance(instruction, Operation):
        return [view.register for view in instruction.operands]
    return [instruction.source.register] if isinstance(instruction, Add) else []


def writes(instruction: Operation | Load) -> int:
    return instruction.register if isinstance(instruction, Load) else instruction.target.register


def _lower(
    core: Network, task: Task
) -> tuple[tuple[Operation, ...], list[Shape], dict[int, int], list[Add]]:
    """One slice's operations, the registers' shapes, the slot behind each argument, the results."""
    tensors = len(core.inputs)
    kinds, sources = (task.is_complex,) * tensors, {i: i for i in range(tensors)}
    if task.wanted == (tensors,):
        last = value_program(core, lay_out(core, task.machine, kinds), kinds)
        operations = last.operations
    else:
        layout = lay_out(core, task.machine, kinds, task.wanted)
        forward, last = gradient_programs(core, layout, kinds, task.wanted)
        operations = forward.operations + last.operations
        sources[last.arguments[0]] = tensors
    shapes = [register.shape for register in last.registers]
    return operations, shapes, sources, list(map(Add, last.results, task.wanted))


def _repeated(operations: tuple[Operation, ...], varying: set[int], sliced: list[Add]) -> set[int]:
    """The registers to compute for every slice.

    An operation with one varying operand is linear in it, so it can wait for the sum over slices,
    unless another operation needs its result slice by slice.
    """
    repeated = varying.intersection(result.source.register for result in sliced)
    for operation in reversed(operations):
        operands = [register for register in reads(operation) if register in varying]
        if operation.target.register in repeated or len(operands) > 1:
            repeated.update([operation.target.register, *operands])
    return repeated


def _ancestors(
    makers: dict[int, Operation | Load], ends: Sequence[Instruction], known: set[int]
) -> list[Instruction]:
    """`ends`, and all that they depend on short of the `known` registers, in a running order."""
    adds = [end for end in ends if isinstance(end, Add)]
    needed = {writes(end) for end in ends if not isinstance(end, Add)}
    pending = [register for end in ends for register in reads(end)]
    while pending:
        register = pending.pop()
        if register not in needed and register not in known:
            needed.add(register)
            pending += reads(makers[register])
    # Loads come as late, and additions as early, as they can: both shorten lives.
    loads = {r: x for r, x in makers.items() if r in needed and isinstance(x, Load)}
    ordered: list[Operation | Load] = []
    for register, maker in makers.items():
        if register in needed and isinstance(maker, Operation):
            ordered += [loads.pop(r) for r in reads(maker) if r in loads]
            ordered.append(maker)
    ordered += loads.values()
    last_use = {r: i for i, x in enumerate(ordered) for r in (writes(x), *reads(x))}
    following = defaultdict(list)
    for add in adds:
        following[last_use[add.source.register]].append(add)
    return [x for i, maker in enumerate(ordered) for x in (maker, *following[i])]


def _placed(instructions: list[Instruction], shapes: list[Shape], carried: set[int]) -> Stage:
    last_read = {register: i for i, x in enumerate(instructions) for register in reads(x)}
    lives = {
        register: Life(born, last_read[register], prod(shapes[register]))
        for born, x in enumerate(instructions)
        if not isinstance(x, Add) and (register := writes(x)) not in carried
    }
    return Stage(tuple(instructions), *pack(lives))


def _whole(register: int, shape: Shape) -> View:
    return View(register, shape, tuple(range(len(shape))))
