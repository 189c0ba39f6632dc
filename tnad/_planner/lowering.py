"""Lowers a layout to instructions: for the value, the backward pass, and environments."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tnad._network.network import Labels, Network
from tnad._network.reduction import take_diagonals
from tnad._planner.conjugation import conjugations
from tnad._planner.kernel_costs import renumbered
from tnad._planner.layout.steps import Layout, Operand, Step
from tnad._program.products import Fusion
from tnad._program.program import Instruction, Program, Register, View, whole
from tnad._program.types import is_complex, real_dtype

_FEW_AXES = 8  # up to here, the register of a kernel's product has an axis for each label


class Value(NamedTuple):
    register: int
    order: Labels  # without the labels of size 1
    is_conj: bool = False  # whether it is the register's conjugate; only the kernel reads such


class Builder:
    """A program under construction, for a network whose result has type `dtype`."""

    def __init__(self, network: Network, dtype: str, most_axes: int = 64) -> None:
        self.network, self.dtype, self.real = network, dtype, real_dtype(dtype)
        self.most_axes = most_axes
        self.registers: list[Register] = []
        self.instructions: list[Instruction] = []

    def new(self, shape: tuple[int, ...], dtype: str, has_memory: bool = True) -> View:
        self.registers.append(Register(shape, dtype, has_memory))
        return whole(len(self.registers) - 1, shape)

    def run(self, kind: str, operands: Sequence[View], target: View, how: object = None) -> View:
        self.instructions.append(Instruction(kind, tuple(operands), (target,), how))
        return target

    def program(self, arguments: Sequence[int], results: Sequence[View], start: int = 0) -> Program:
        instructions = tuple(self.instructions[start:])
        program = Program(self.registers, tuple(arguments), instructions, tuple(results))
        return program._replace(semiring=self.network.semiring)

    def window(self, x: View, given: Labels, labels: Labels) -> View:
        """A register with an axis for each distinct label: first any others, and then these."""
        distinct, diagonals = take_diagonals(given)
        for pair in diagonals:
            shape = (*[n for axis, n in enumerate(x.shape) if axis not in pair], x.shape[pair[0]])
            x = self.run("diagonal", [x], self.new(shape, self.type_of(x), False), pair)
        order = [*(label for label in distinct if label not in labels), *labels]
        return x._replace(axes=tuple(map(distinct.index, order)))

    def reduced(self, x: View, given: Labels, labels: Labels) -> View:
        """A tensor as the steps need it. A real one stays real, as that is less work."""
        dtype = self.dtype if is_complex(self.type_of(x)) else self.real
        if given == labels:
            return self.cast(x, dtype)
        x, target = self.window(x, given, labels), self.new(self.network.shape(labels), dtype)
        if lone := tuple(range(len(x.axes) - len(labels))):
            return self.run("sum", [x], target, lone)
        return self.run("copy" if self.type_of(x) == dtype else "cast", [x], target)

    def spread(self, x: View, labels: Labels, given: Labels) -> View:
        """The adjoint of `reduced`: repeated along labels that it lacks, and laid on diagonals."""
        if labels == given:
            return x
        have = [y for y in dict.fromkeys(given) if y not in labels] + list(labels)
        dtype = self.type_of(x)
        if len(have) > len(labels):
            x = self.run("broadcast", [x], self.new(self.network.shape(have), dtype))
        for position, label in enumerate(given):
            if label in given[:position]:
                others = [axis for axis in range(len(have)) if axis != have.index(label)]
                x = x._replace(axes=tuple([x.axes[i] for i in (*others, have.index(label))]))
                have = [have[axis] for axis in others] + [label, label]
                x = self.run("embed", [x], self.new(self.network.shape(have), dtype))
        axes: list[int] = []
        for label in given:
            axes.append(next(i for i, y in enumerate(have) if y == label and i not in axes))
        return x._replace(axes=tuple([x.axes[axis] for axis in axes]))

    def cast(self, x: View, dtype: str) -> View:
        return x if self.type_of(x) == dtype else self.run("cast", [x], self.new(x.seen, dtype))

    def type_of(self, x: View) -> str:
        return self.registers[x.register].dtype


class Lowering(Builder):
    """The pairwise steps of a core network, whose tensors are in the registers `tensors`."""

    def forward(self, core: Network, layout: Layout, tensors: Sequence[int]) -> View:
        self.core, self.steps, self.tensors = core, layout.steps, tensors
        self.used: dict[int, Value] = {}  # each node, as its step reads it
        kinds = tuple([self.registers[register].is_complex for register in tensors])
        self.conjugated = conjugations(core, layout, kinds)
        made = list(tensors)
        for step in self.steps:
            for operand in (step.left, step.right):
                source = Value(made[operand.node], operand.source)
                self.used[operand.node] = self.read_by(step, source, operand.order, operand.node)
            left, right = self.used[step.left.node], self.used[step.right.node]
            if step.in_kernel:
                made.append(self.kernel_product(left, right, step.order).register)
                continue
            sides = step.left.side, step.summed, step.right.side
            made.append(self.product(left, right, step.order, _batch(step), *sides).register)
        made_in = self.steps[-1].order if self.steps else self.significant(core.inputs[0])
        last = Value(made[-1], made_in)
        return self.handed_over(last, core.output, len(made) - 1, is_view=bool(self.steps))

    def backward(self, wrt: Sequence[int], cotangent: int | None) -> list[View]:
        """Applies the Jacobian's plain transpose to a register, or for a closed network to 1."""
        count = len(self.tensors)
        if cotangent is None:
            # The last step is a dot product, so each of its operands is the other's environment.
            a, b = self.steps[-1].left.node, self.steps[-1].right.node
            cotangents = {a: self.used[b], b: self.used[a]}
        else:
            root = count + len(self.steps) - 1
            cotangents = {root: Value(cotangent, self.significant(self.core.output))}
        wanted, found = set(wrt), {}
        for node, step in enumerate(self.steps, count):
            if step.left.node in wanted or step.right.node in wanted:
                wanted.add(node)
        for node in sorted(wanted, reverse=True):
            if node < count:
                found[node] = self.handed_over(cotangents[node], self.core.inputs[node], node)
            elif node in cotangents:
                step = self.steps[node - count]
                seed = self.read_by(step, cotangents[node], step.order, node)
                # Once the smaller operand has its cotangent, the larger one's memory is free.
                pair = sorted((step.left, step.right), key=lambda x: self.core.size(x.order))
                for operand, other in (pair, pair[::-1]):
                    if operand.node in wanted:
                        cotangents[operand.node] = self.pull_back(seed, step, operand, other)
        return [found[i] for i in wrt]

    def pull_back(self, cotangent: Value, step: Step, operand: Operand, other: Operand) -> Value:
        """The step with one operand and the result exchanged."""
        partner = self.used[other.node]
        if step.in_kernel:
            return self.kernel_product(cotangent, partner, operand.order)
        order = sum(other.loops, ()) + operand.order
        batch = sorted(_batch(step), key=lambda run: order.index(run[0]))
        if operand.side and order[-1] == operand.side[-1]:
            sides = step.summed, other.side, operand.side
            value = self.product(partner, cotangent, order, batch, *sides)
        else:
            sides = operand.side, other.side, step.summed
            value = self.product(cotangent, partner, order, batch, *sides)
        if not other.loops:
            return value
        partial = self.view(value, [sum(other.loops, ()), operand.order])
        return self.emit("sum", (partial,), operand.order, [operand.order], (0,))

    def product(
        self,
        left: Value,
        right: Value,
        order: Labels,
        batch: Sequence[Labels],
        rows: Labels,
        summed: Labels,
        columns: Labels,
    ) -> Value:
        a = self.view(left, [*_present(batch, left), rows, summed])
        b = self.view(right, [*_present(batch, right), summed, columns])
        return self.emit("matmul" if summed else "multiply", (a, b), order, [*batch, rows, columns])

    def kernel_product(self, a: Value, b: Value, order: Labels) -> Value:
        core = self.core
        product = renumbered((a.order, b.order, order), core.sizes, (a.is_conj, b.is_conj))
        product = product._replace(semiring=core.semiring)
        operands = tuple([View(x.register, (core.size(x.order),), (0,)) for x in (a, b)])
        shape = core.shape(order) if len(order) <= _FEW_AXES else (core.size(order),)
        target = self.new(shape, self.type_made_of(operands))
        return Value(self.run("product", operands, target, Fusion((product,))).register, order)

    def read_by(self, step: Step, value: Value, order: Labels, node: int) -> Value:
        """The kernel takes any order, and conjugates as it reads."""
        if step.in_kernel:
            return value._replace(is_conj=node in self.conjugated)
        return self.rearrange(value, order, node)

    def rearrange(self, value: Value, order: Labels, node: int) -> Value:
        """The value in this order, conjugated if the node is on its way to its parent."""
        conjugate = node in self.conjugated
        if order == value.order and not conjugate:
            return value
        while len(runs := _common_runs(value.order, order) or [()]) > self.most_axes:
            # Too many axes for one copy: a few more runs go to the front, and the rest stay.
            front = sum(runs[: self.most_axes // 2], ())
            nearer = front + tuple([label for label in value.order if label not in front])
            runs = _common_runs(value.order, nearer)
            value = self.emit("copy", (self.view(value, runs),), nearer, runs)
        return self.emit("conj" if conjugate else "copy", (self.view(value, runs),), order, runs)

    def emit(
        self,
        kind: str,
        operands: tuple[View, ...],
        order: Labels,
        groups: Sequence[Labels],
        how: object = None,
    ) -> Value:
        value = Value(len(self.registers), order)
        target = self.view(value, groups)
        self.registers.append(Register(target.shape, self.type_made_of(operands)))
        self.instructions.append(Instruction(kind, operands, (target,), how))
        return value

    def type_made_of(self, operands: tuple[View, ...]) -> str:
        types = self.type_of(operands[0]), self.type_of(operands[-1])
        return self.dtype if self.dtype in types else self.real

    def view(self, value: Value, groups: Sequence[Labels]) -> View:
        """One axis for each run of labels. An empty run makes an axis of size 1."""
        sizes, order = self.core.sizes, value.order
        if len(groups) == 2 and all(groups):  # the usual case, which long networks wait for
            axes = (0, 1) if order[0] == groups[0][0] else (1, 0)
            return View(value.register, tuple([self.core.size(groups[i]) for i in axes]), axes)
        filled = [axis for axis, group in enumerate(groups) if group]
        in_memory = sorted(filled, key=lambda axis: order.index(groups[axis][0]))
        shape, places = [1] * len(groups), list(range(len(groups)))
        for position, axis in zip(filled, in_memory, strict=True):
            places[axis] = position
            for label in groups[axis]:
                shape[position] *= sizes[label]
        return View(value.register, tuple(shape), tuple(places))

    def handed_over(self, value: Value, labels: Labels, node: int, is_view: bool = True) -> View:
        """A result, with an axis for each label. It may be a transposed view, if few axes move."""
        order = self.significant(labels)
        is_view = is_view and len(_common_runs(value.order, order)) <= self.most_axes
        value = self.rearrange(value, value.order if is_view else order, node)
        return self.view(value, [self.significant((label,)) for label in labels])

    def significant(self, labels: Labels) -> Labels:
        return tuple([label for label in labels if self.core.sizes[label] != 1])


def _batch(step: Step) -> list[Labels]:
    return [group for group in step.groups[:-1] if group and group != step.left.side]


def _present(batch: Sequence[Labels], value: Value) -> list[Labels]:
    """The batch axes as one operand has them: of size 1 where it lacks them, or none at all."""
    axes = [run if run[0] in value.order else () for run in batch]
    return axes if any(axes) else []


def _common_runs(source: Labels, order: Labels) -> list[Labels]:
    """`order`, cut wherever two neighbours are not neighbours in `source` too."""
    follower = dict(pairwise(source))
    runs: list[Labels] = []
    for label in order:
        if runs and follower.get(runs[-1][-1]) == label:
            runs[-1] += (label,)
        else:
            runs.append((label,))
    return runs
