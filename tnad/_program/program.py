"""A program: instructions that read and write registers, through views.

An instruction's kind names a method of each backend's table of instructions, which says what it
means. Nothing else needs to know the kinds.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from tnad._network.network import Shape
from tnad._program.types import is_complex, itemsize_of


class Register(NamedTuple):
    """A contiguous array, unless it has no memory of its own: a diagonal, or a few numbers."""

    shape: Shape
    dtype: str
    has_memory: bool = True

    @property
    def is_complex(self) -> bool:
        return is_complex(self.dtype)

    @property
    def words(self) -> int:
        """Its size in real numbers."""
        return prod(self.shape) * (1 + self.is_complex)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * itemsize_of(self.dtype) * self.has_memory


class View(NamedTuple):
    """A register reshaped, then transposed."""

    register: int
    shape: Shape
    axes: tuple[int, ...]

    @property
    def seen(self) -> Shape:
        return tuple([self.shape[axis] for axis in self.axes])


def whole(register: int, shape: Shape) -> View:
    return View(register, shape, tuple(range(len(shape))))


class Instruction(NamedTuple):
    """A target that is also an operand is overwritten. Every other is written just once."""

    kind: str
    operands: tuple[View, ...]
    targets: tuple[View, ...]
    how: Any = None  # what else its kind needs

    @property
    def target(self) -> View:
        return self.targets[0]

    @property
    def reads(self) -> list[int]:
        return [view.register for view in self.operands]


class Loop(NamedTuple):
    """Instructions that run once for each slice."""

    span: range
    pieces: int  # the register that says which piece of each cut label the slice has
    counts: tuple[int, ...]  # of those pieces; the last changes fastest

    @property
    def slices(self) -> int:
        return prod(self.counts)

    def pieces_of(self, number: int) -> list[int]:
        pieces = []
        for count in reversed(self.counts):
            number, piece = divmod(number, count)
            pieces.append(piece)
        return pieces[::-1]


class Program(NamedTuple):
    registers: Sequence[Register]
    arguments: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    results: tuple[View, ...]
    saved: tuple[int, ...] = ()  # returned after the results, for the backward pass
    loop: Loop | None = None
    semiring: str | None = None

    def are_complex(self, instruction: Instruction) -> list[bool]:
        return [self.registers[view.register].is_complex for view in instruction.operands]

    def dtype_of(self, instruction: Instruction) -> str:
        return self.registers[instruction.targets[0].register].dtype
