"""Runs the stages of a sliced contraction in memory that is allocated once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from typing import Any

from tnad._backends.protocol import Array
from tnad._execution.sliced.exponents import strip
from tnad._execution.sliced.kernels import Kernels
from tnad._execution.sliced.slots import Slots, unpadded
from tnad._planning.program import Operation, View
from tnad._planning.stages import Add, Load, Stage, Stages, reads

# Takes a slot, the block of it, an array to add there, and that array's exponent.
Sink = Callable[[int, tuple[int, ...], Array, float], None]
_Call = tuple[Callable, tuple]


class Interpreter:
    """Holds what outlives a stage. Once the first stage has run, it is all that a worker needs."""

    def __init__(
        self, stages: Stages, kernels: Kernels, inputs: dict[int, Array], strips: bool
    ) -> None:
        self.stages, self.kernels, self.strips = stages, kernels, strips
        self.slots = Slots(stages)
        self.inputs = inputs  # by slot
        self.kept = {register: inputs[slot] for register, slot in stages.aliases.items()}
        self.exponents: dict[int, float] = {}

    def prepare(self) -> None:
        """Does the work that no slice changes."""
        shapes = self.stages.shapes
        self.kept |= {r: self.kernels.empty(prod(shapes[r])) for r in self.stages.carried}
        exponents = self.run(self.stages.before, range(1), sink=None)
        self.exponents = {r: exponents[r] for r in self.stages.carried if r in exponents}

    def run(
        self,
        stage: Stage,
        numbers: Iterable[int],
        sink: Sink | None,
        keep_views: bool = False,
    ) -> dict[int, float]:
        """Runs a stage for these slices, and gives its registers' last exponents.

        `keep_views` is quicker, but takes memory in proportion to the instructions.
        """
        frame = _Frame(self, stage, sink)
        with self.kernels.running():
            calls = list(frame.calls()) if keep_views else None
            for number in numbers:
                frame.pieces = self.slots.pieces(number)
                for function, arguments in calls or frame.calls():
                    function(*arguments)
        return frame.exponents


class _Frame:
    """The memory of one stage."""

    def __init__(self, interpreter: Interpreter, stage: Stage, sink: Any) -> None:
        self.kernels, self.slots = interpreter.kernels, interpreter.slots
        self.inputs, self.kept = interpreter.inputs, interpreter.kept
        self.strips, self.exponents = interpreter.strips, dict(interpreter.exponents)
        self.shapes, self.stage, self.sink = interpreter.stages.shapes, stage, sink
        self.block = self.kernels.empty(stage.entries)
        self.pieces: list[int] = []
        # The programs apply the plain transpose, and tnad's gradients are the conjugate one's.
        is_complex = interpreter.stages.task.is_complex
        self.conjugated_slot = len(interpreter.stages.network.inputs) if is_complex else None

    def calls(self) -> Iterator[_Call]:
        for instruction in self.stage.instructions:
            if isinstance(instruction, Add):
                yield self.add, (instruction, self.view(instruction.source))
            elif isinstance(instruction, Load):
                yield from self.load_calls(instruction)
            else:
                yield from self.operation_calls(instruction)

    def load_calls(self, load: Load) -> Iterator[_Call]:
        source = self.slots.view(self.kernels, load.slot, self.inputs[load.slot])
        target = self.register(load.register, self.shapes[load.register])
        yield self.load, (load.slot, source, target)
        if load.slot == self.conjugated_slot:
            yield self.kernels.conj, (target, target)
        if self.strips:
            yield self.strip, (load.register, target, ())

    def operation_calls(self, operation: Operation) -> Iterator[_Call]:
        kernel, target = getattr(self.kernels, operation.kind), operation.target
        if operation.kind == "sum":
            kernel = partial(kernel, operation.axes)
        yield kernel, (*map(self.view, operation.operands), self.view(target))
        if self.strips:
            made = self.register(target.register, target.shape)
            yield self.strip, (target.register, made, reads(operation))

    def register(self, register: int, shape: tuple[int, ...]) -> Array:
        offset = self.stage.offsets.get(register)
        if offset is None:
            return self.kept[register].reshape(shape)
        return self.block[offset : offset + prod(shape)].reshape(shape)

    def view(self, view: View) -> Array:
        return self.kernels.transpose(self.register(view.register, view.shape), view.axes)

    def load(self, slot: int, source: Array, target: Array) -> None:
        source = source[self.slots.index(slot, self.slots.block(slot, self.pieces))]
        lone = source.ndim - target.ndim
        if source.shape[lone:] != target.shape:
            target[...] = 0
            target = unpadded(target, source.shape)
        if lone:
            self.kernels.sum(tuple(range(lone)), source, target)
        else:
            self.kernels.copy(source, target)

    def strip(self, register: int, x: Array, factors: Iterable[int]) -> None:
        exponent = sum([self.exponents[factor] for factor in factors])
        self.exponents[register] = strip(self.kernels, x, exponent)

    def add(self, add: Add, x: Array) -> None:
        block = self.slots.block(add.slot, self.pieces)
        self.sink(add.slot, block, x, self.exponents.get(add.source.register, 0))
