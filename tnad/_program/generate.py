"""Turns a program with no loop into a Python function with no branches or look-ups.

The source holds only the numbers of registers and constants. Shapes and functions are among those,
so programs that differ only in their sizes share one code object.
"""

from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any

from tnad._program.memory import last_reads
from tnad._program.program import Instruction, View
from tnad._program.table import Call, Output, Table

_CACHED_SOURCE_LENGTH = 20_000


def generated(table: Table, takes_allocator: bool = False) -> Callable:
    """A function from the program's arguments to its result, or to a tuple if it has several.

    With `takes_allocator` it first takes `new(register)`, which gives the arrays to write into.
    """
    writer = _Writer(table, takes_allocator)
    source = writer.source()
    code = (_compile if len(source) < _CACHED_SOURCE_LENGTH else _compile.__wrapped__)(source)
    namespace: dict[str, Any] = {"__name__": __name__, **writer.constants}
    exec(code, namespace)
    return namespace.pop("run")


@lru_cache(maxsize=1024)
def _compile(source: str) -> CodeType:
    return compile(source, "<tnad program>", "exec")


class _Writer:
    def __init__(self, table: Table, takes_allocator: bool) -> None:
        self.table, self.program, self.takes_allocator = table, table.program, takes_allocator
        self.constants: dict[str, object] = {}

    def source(self) -> str:
        program, dies = self.program, last_reads(self.program)
        arguments = ["new"] * self.takes_allocator + [f"r{r}" for r in program.arguments]
        lines = [f"def run({', '.join(arguments)}):"]
        for r in program.arguments:
            if steps := self.table.stored(r, None):
                lines.append(f"r{r} = {self.through(f'r{r}', steps)}")
        for position, instruction in enumerate(program.instructions):
            lines.append(self.statement(instruction))
            lines += [f"del r{r}" for r in set(instruction.reads) if dies.get(r) == position]
        results = [self.read(view, None) for view in program.results]
        lines.append("return " + ", ".join(results + [f"r{r}" for r in program.saved]))
        return "\n ".join(lines)

    def statement(self, instruction: Instruction) -> str:
        call, target = getattr(self.table, instruction.kind)(instruction), instruction.target
        operands, r = [self.read(x, instruction) for x in instruction.operands], target.register
        if call.output is Output.RETURNED:
            names = ", ".join([f"r{view.register}" for view in instruction.targets])
            steps = self.table.stored(r, instruction)
            storing = f"; r{r} = {self.through(f'r{r}', steps)}" if steps else ""
            return f"{names} = {self.called(call, operands)}{storing}"
        new = f"new({r})" if self.takes_allocator else f"{self.constant(self.table.empty(r))}()"
        out = "out=" * (call.output is Output.OUT_KEYWORD) + self.read(target, instruction)
        return f"r{r} = {new}; {self.called(call, operands, out)}"

    def read(self, view: View, instruction: Instruction | None) -> str:
        return self.through(f"r{view.register}", self.table.seen(view, instruction))

    def through(self, text: str, steps: list[Call]) -> str:
        for step in steps:
            text = self.called(step, [text])
        return text

    def called(self, call: Call, arrays: list[str], *out: str) -> str:
        arguments = ", ".join([*arrays, *map(self.constant, call.constants), *out])
        return f"{self.constant(call.function)}({arguments})"

    def constant(self, value: object) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name
