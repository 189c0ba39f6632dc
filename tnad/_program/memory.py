"""When a program's registers live, where they go in a block, and the peak in bytes."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from tnad._program.packing import Life, pack
from tnad._program.program import Program
from tnad._program.types import itemsize_of

_WORTH_PLACING = 4096  # real numbers; the allocator serves smaller arrays quickly
_LARGE_ALIGNMENT, _LARGE_BYTES = 128, 8192


class Placement(NamedTuple):
    """Offsets by register into two blocks: scratch for this run, and kept for the backward pass."""

    scratch: dict[int, int]
    scratch_bytes: int
    kept: dict[int, int]
    kept_bytes: int


def last_reads(program: Program) -> dict[int, int]:
    """For each register that the program makes and does not return, the last step to read it."""
    last = _last_reads_of_all(program)
    for register in (*program.arguments, *program.saved, *(v.register for v in program.results)):
        last.pop(register, None)
    if loop := program.loop:
        # What the slices share outlives them all.
        before = program.instructions[: loop.span.start]
        for register in [loop.pieces, *(view.register for x in before for view in x.targets)]:
            if last.get(register, -1) in loop.span:
                last[register] = loop.span.stop
    return last


def _last_reads_of_all(program: Program) -> dict[int, int]:
    return {view.register: i for i, x in enumerate(program.instructions) for view in x.operands}


def place(program: Program, elsewhere: Container[int] = ()) -> Placement:
    """Packs the large registers, so that those whose lives do not overlap share memory."""
    lives = {r: x for r, x in _lives(program, _WORTH_PLACING).items() if r not in elsewhere}
    saved = set(program.saved)
    scratch, scratch_bytes = pack({r: life for r, life in lives.items() if r not in saved})
    kept, kept_bytes = pack({r: life for r, life in lives.items() if r in saved})
    return Placement(scratch, scratch_bytes, kept, kept_bytes)


def place_all(program: Program) -> tuple[dict[int, int], int]:
    """The offsets of all but the results in one block, and its size."""
    return pack(_lives(program, 0))


def sliced_bytes(program: Program) -> int:
    """What the interpreter allocates: one block, and the results."""
    return place_all(program)[1] + sum(
        program.registers[x.register].nbytes for x in program.results
    )


def intermediates(forward: Program) -> list[int]:
    """The saved registers that are sure to be the program's own: a conjugate may be an alias."""
    made = {x.target.register for x in forward.instructions if x.kind != "conj"}
    return [register for register in forward.saved if register in made]


def reused_donors(program: Program, donors: Sequence[int]) -> dict[int, int]:
    """For large registers, an argument among `donors` whose memory they can take over."""
    registers, found = program.registers, {}
    last = _last_reads_of_all(program)
    busy_until = {r: last[r] for r in sorted(donors, key=lambda r: registers[r].nbytes)}
    for register, life in _lives(program, _WORTH_PLACING).items() if donors else ():
        for donor, until in busy_until.items():
            if until < life.born and registers[donor].nbytes >= registers[register].nbytes:
                found[register], busy_until[donor] = donor, life.dies
                break
    return found


def _lives(program: Program, fewest_words: int) -> dict[int, Life]:
    """Of the registers that the program makes, apart from its results."""
    dies = last_reads(program) | dict.fromkeys(program.saved, len(program.instructions))
    lives: dict[int, Life] = {}
    widest = max(map(itemsize_of, {x.dtype for x in program.registers if x.has_memory}))
    for born, instruction in enumerate(program.instructions):
        register = program.registers[number := instruction.targets[0].register]
        if number in dies and register.has_memory and register.words >= fewest_words:
            nbytes = register.nbytes
            nbytes += -nbytes % (_LARGE_ALIGNMENT if nbytes > _LARGE_BYTES else widest)
            lives.setdefault(number, Life(born, dies[number], nbytes))
    return lives


def peak_bytes(program: Program, placement: Placement | None = None) -> int:
    """The most that generated code holds beyond its arguments: workspace, temporaries, results."""
    placement = placement or Placement({}, 0, {}, 0)
    placed = placement.scratch.keys() | placement.kept.keys()
    dies = last_reads(program)
    live = peak = placement.scratch_bytes + placement.kept_bytes
    for position, instruction in enumerate(program.instructions):
        if instruction.target.register not in placed:
            live += program.registers[instruction.target.register].nbytes
        peak = max(peak, live)
        for register in set(instruction.reads) - placed:
            if dies.get(register) == position:
                live -= program.registers[register].nbytes
    return peak
