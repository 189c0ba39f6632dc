"""Runs a pass of `strip_exponent` over small real arrays in a few calls to the kernel.

The interpreter would take longer to start their steps and rescale them than they take to multiply.
So loads, products and rescalings are lines of a tape, and it is left only the other instructions.
"""

from array import array
from typing import Any

import numpy as np

from tnad._backends.exponents import Scale, largest_power
from tnad._backends.operation import Arrays
from tnad._kernel import requests
from tnad._program.interpret import Interpreter
from tnad._program.program import Instruction, Program
from tnad._program.types import itemsize_of

_COPY, _RESCALE = -1, -2  # in dense/tape.hpp as well
_MOST_ENTRIES = 1 << 18  # a larger array is worth a library's threads


def suits_a_tape(program: Program) -> bool:
    """Whether it has one slice, and works on small arrays of one real type."""
    made = [program.registers[x.target.register] for x in program.instructions]
    return (
        {x.dtype for x in made} in ({"float32"}, {"float64"})
        and max(x.words for x in made) <= _MOST_ENTRIES
        and all(x.kind != "add" for x in program.instructions)
    )


class Tape:
    """`dense` are the arguments that can be copied as they lie."""

    def __init__(self, interpreter: Interpreter, dense: set[int]) -> None:
        self.interpreter, self.dense, self.requests = interpreter, dense, bytearray()
        self.program = program = interpreter.program
        self.shapes = [program.registers[r].shape for r in program.arguments]
        self.stretches: list[tuple[array, int]] = []  # of lines, and the instruction that follows
        lines = array("q")
        for position, x in enumerate(program.instructions):
            if line := self._line(x):
                lines.extend(line)
            else:
                self.stretches.append((lines, position))
                lines = array("q")
        self.offsets, placed = np.zeros(len(program.registers), np.int64), interpreter.placement[0]
        self.offsets[list(placed)] = list(placed.values())

    def _line(self, x: Instruction) -> list[int] | None:
        target, source = x.target.register, x.operands[0]
        register = self.program.registers[target]
        if x.kind == "rescale":  # the last scale stays 0, for the factors that an array lacks
            a, b, *_ = *x.reads[1:], *[len(self.program.registers)] * 2
            return [_RESCALE, register.words, target, a, b, x.targets[1].register]
        if x.kind == "load" and source.register in self.dense and source[1:] == x.target[1:]:
            return [_COPY, register.words, target, source.register, 0, 0]
        if x.kind != "product":
            return None
        start = len(self.requests)
        self.requests += requests.request(x.how, (False, False), register.dtype)
        return [start, 0, target, *x.reads, 0]

    def __call__(self, xs: Arrays) -> Arrays:
        xs = [np.asarray(x) if isinstance(x, np.generic) else x for x in xs]  # to have an address
        program, frame = self.program, self.interpreter.frame(xs)
        table: Any = self.interpreter.table
        placed, offset = next(iter(self.interpreter.placement[0].items()))
        addresses = self.offsets + (table.address(frame.array(placed)) - offset)
        own = [*self.dense, *[x.register for x in program.results[:-1]]]
        addresses[own] = [table.address(frame.array(r)) for r in own]
        scales, dtype = np.zeros((len(addresses) + 1, 2)), table.working_dtype
        powers = largest_power(dtype), table.exponents.lowest, table.exponents.slack
        how = self.requests, addresses, scales, itemsize_of(dtype), *powers, table.team
        for lines, position in self.stretches:
            requests.kernel().run_tape(lines, *how)
            for r in program.instructions[position].reads:
                if r not in frame.values:
                    is_array = program.registers[r].has_memory
                    frame.values[r] = frame.array(r) if is_array else Scale(*scales[r].tolist())
            frame.run([position])
        return frame.results()
