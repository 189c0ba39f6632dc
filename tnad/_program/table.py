"""What the runners of a program ask of a backend's table of instructions."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple, Protocol

from tnad._program.program import Instruction, Program, View


class Mode(Enum):
    TRACED = "a framework follows each step, so nothing is overwritten"
    FRESH = "each result is new memory"
    IN_PLACE = "results are written where the runner says, if the library allows it"


class Output(Enum):
    RETURNED, LAST_ARGUMENT, OUT_KEYWORD = range(3)


class Call(NamedTuple):
    """`function(*arrays, *constants)`. Runners call it directly, so it may be a built-in."""

    function: Callable[..., Any]
    constants: tuple[Any, ...] = ()
    output: Output = Output.RETURNED


class Table(Protocol):
    """Besides these, it has a method from an `Instruction` to a `Call` for each kind."""

    program: Program

    def seen(self, view: View, instruction: Instruction | None) -> list[Call]:
        """The steps from a register to what an instruction, or the caller, is to be given."""

    def stored(self, register: int, instruction: Instruction | None) -> list[Call]:
        """The steps from what an instruction returns, or the caller passes, to a register."""

    def empty(self, register: int) -> Callable[[], Any]:
        """A function that allocates a register."""

    def block(self, nbytes: int) -> Callable[[int, int], Any]:
        """New memory, as a function from a register and an offset to an array that lies there."""
