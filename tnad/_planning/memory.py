"""When a program's registers live, where they go in a workspace, and the peak that results.

Sizes are in words: real numbers, of which a complex entry takes two.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from tnad._planning.packing import Life, pack
from tnad._planning.program import Program

_WORTH_PLACING = 4096  # the allocator serves smaller arrays quickly


class Placement(NamedTuple):
    """Offsets by register into two blocks: scratch for this run, and kept for the way back."""

    scratch: dict[int, int]
    scratch_words: int
    kept: dict[int, int]
    kept_words: int


def last_reads(program: Program) -> dict[int, int]:
    """For each register that the program makes and does not return, the last step to read it."""
    last = _last_reads_of_all(program)
    for register in (*program.arguments, *program.saved, *(v.register for v in program.results)):
        last.pop(register, None)
    return last


def _last_reads_of_all(program: Program) -> dict[int, int]:
    return {view.register: i for i, x in enumerate(program.operations) for view in x.operands}


def place(program: Program, elsewhere: Container[int] = ()) -> Placement:
    """Packs the large registers, so that those whose lives do not overlap share memory."""
    lives = {r: life for r, life in _large_lives(program).items() if r not in elsewhere}
    saved = set(program.saved)
    scratch, scratch_words = pack({r: life for r, life in lives.items() if r not in saved})
    kept, kept_words = pack({r: life for r, life in lives.items() if r in saved})
    return Placement(scratch, scratch_words, kept, kept_words)


def intermediates(forward: Program) -> list[int]:
    """The saved registers that are sure to be the program's own: a conjugate may be an alias."""
    made = {x.target.register for x in forward.operations if x.kind != "conj"}
    return [register for register in forward.saved if register in made]


def heirs(program: Program, donors: Sequence[int]) -> dict[int, int]:
    """For large registers, an argument among `donors` whose memory they can take over."""
    registers, found = program.registers, {}
    last = _last_reads_of_all(program)
    busy_until = {r: last[r] for r in sorted(donors, key=lambda r: registers[r].words)}
    for register, life in _large_lives(program).items() if donors else ():
        for donor, until in busy_until.items():
            if until < life.born and registers[donor].words >= life.entries:
                found[register], busy_until[donor] = donor, life.dies
                break
    return found


def _large_lives(program: Program) -> dict[int, Life]:
    """Of the registers that the program makes, apart from its results."""
    dies = last_reads(program) | dict.fromkeys(program.saved, len(program.operations))
    made = [operation.target.register for operation in program.operations]
    return {
        register: Life(born, dies[register], words)
        for born, register in enumerate(made)
        if register in dies and (words := program.registers[register].words) >= _WORTH_PLACING
    }


def peak_words(program: Program, placement: Placement | None = None) -> int:
    """The most that one run holds beyond its arguments: workspace, temporaries and results."""
    placement = placement or Placement({}, 0, {}, 0)
    placed = placement.scratch.keys() | placement.kept.keys()
    dies = last_reads(program)
    live = peak = placement.scratch_words + placement.kept_words
    for position, operation in enumerate(program.operations):
        if operation.target.register not in placed:
            live += program.registers[operation.target.register].words
        peak = max(peak, live)
        for register in {view.register for view in operation.operands} - placed:
            if dies.get(register) == position:
                live -= program.registers[register].words
    return peak
