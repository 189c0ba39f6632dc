"""Runs a program one instruction at a time: in slices, or where compiling it would take longer."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from tnad._program.memory import last_reads, place_all
from tnad._program.table import Call, Output, Table

_Read = tuple[int, list[Call]]  # a register, and the steps to the view of it


class _Step(NamedTuple):
    call: Call
    operands: list[_Read]
    targets: list[int]
    written: list[Call]  # the steps to the array to fill, or from the one returned
    dead: list[int]


class Interpreter:
    """A program bound to a table. It holds no arrays: each run has a `Frame` for those."""

    def __init__(self, table: Table) -> None:
        self.table, self.program = table, table.program
        dies, self.steps = last_reads(self.program), []
        for position, x in enumerate(self.program.instructions):
            call = getattr(table, x.kind)(x)
            is_returned = call.output is Output.RETURNED
            written = table.stored(x.target.register, x) if is_returned else table.seen(x.target, x)
            operands = [(view.register, table.seen(view, x)) for view in x.operands]
            dead = [r for r in x.reads if dies.get(r) == position]
            self.steps.append(_Step(call, operands, [y.register for y in x.targets], written, dead))
        self.results = [(view.register, table.seen(view, None)) for view in self.program.results]

    @cached_property
    def placement(self) -> tuple[dict[int, int], int]:
        return place_all(self.program)

    def frame(self, arguments: Sequence[Any]) -> "Frame":
        pairs = zip(self.program.arguments, arguments, strict=True)
        return Frame(self, {r: _through(x, self.table.stored(r, None)) for r, x in pairs})

    def __call__(self, *arguments: Any) -> Any:
        """As generated code would, for a program with no loop."""
        frame = self.frame(arguments)
        frame.run(range(len(self.steps)))
        results = frame.results()
        return results[0] if len(results) == 1 else tuple(results)


class Frame:
    """The registers of one run. Those that are filled in place share one block of memory."""

    def __init__(self, interpreter: Interpreter, values: dict[int, Any]) -> None:
        self.interpreter, self.steps, self.values = interpreter, interpreter.steps, values

    def run(self, span: Iterable[int]) -> None:
        for position in span:
            self._execute(self.steps[position])

    def run_slices(self, numbers: Iterable[int], keeps_views: bool) -> None:
        """Keeping the views is quicker, but takes memory in proportion to the instructions."""
        loop = self.interpreter.program.loop
        assert loop
        pieces = self.values[loop.pieces] = [0] * len(loop.counts)
        steps = [self.steps[position] for position in loop.span]
        calls = self._bound(steps) if keeps_views else None
        for number in numbers:
            pieces[:] = loop.pieces_of(number)
            for call in calls or ():
                call()
            for step in () if calls else steps:
                self._execute(step)

    def results(self) -> list[Any]:
        return self._read(self.interpreter.results)

    def _execute(self, step: _Step) -> None:
        call, values = step.call, self.values
        if call.output is not Output.RETURNED:
            self._filling(step)()
        else:
            found = call.function(*self._read(step.operands), *call.constants)
            if len(step.targets) > 1:
                values.update(zip(step.targets, found, strict=True))
                found = found[0]
            values[step.targets[0]] = _through(found, step.written)
        for register in step.dead:
            values.pop(register, None)

    def array(self, register: int) -> Any:
        """The register's array, in its place if it has none yet."""
        if register not in self.values:
            offset = self.interpreter.placement[0].get(register)
            empty = self.interpreter.table.empty
            self.values[register] = (
                empty(register)() if offset is None else self._block(register, offset)
            )
        return self.values[register]

    def _filling(self, step: _Step) -> Callable[[], object]:
        """The step, with the arrays that it reads and fills."""
        (function, constants, output), target = step.call, self.array(step.targets[0])
        out, operands = _through(target, step.written), self._read(step.operands)
        if output is Output.OUT_KEYWORD:
            return partial(function, *operands, *constants, out=out)
        return partial(function, *operands, *constants, out)

    @cached_property
    def _block(self) -> Callable[..., Any]:
        return self.interpreter.table.block(self.interpreter.placement[1])

    def _bound(self, steps: list[_Step]) -> list[Callable[[], object]]:
        """A step whose arrays are the same objects in every slice needs no look-ups."""
        calls, changing = list[Callable[[], object]](), set[int]()
        for step in steps:
            reads = [register for register, _ in step.operands]
            if step.call.output is Output.RETURNED:
                changing.update(set(step.targets).difference(reads))
            if step.call.output is Output.RETURNED or not changing.isdisjoint(reads):
                calls.append(partial(self._execute, step._replace(dead=[])))
            else:
                calls.append(self._filling(step))
        return calls

    def _read(self, operands: list[_Read]) -> list[Any]:
        return [_through(self.values[register], steps) for register, steps in operands]


def _through(x: Any, steps: list[Call]) -> Any:
    for function, constants, _ in steps:
        x = function(x, *constants)
    return x
