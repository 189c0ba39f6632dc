"""When a program's registers live, where they go in a workspace, and the peak that results.

Sizes are in words: real numbers, of which a complex entry takes two.
"""

from typing import NamedTuple

from tnad._planning.program import Program

_ALIGNMENT = 64  # words, so at least a cache line
_WORTH_PLACING = 4096  # the allocator serves smaller arrays quickly
_MOST_PLACED = 400  # packing takes quadratic time


class Placement(NamedTuple):
    """Offsets by register into two blocks: scratch for this run, and kept for the way back."""

    scratch: dict[int, int]
    scratch_words: int
    kept: dict[int, int]
    kept_words: int


def last_reads(program: Program) -> dict[int, int]:
    """For each register that the program makes and does not return, the last step to read it."""
    last = {
        view.register: position
        for position, operation in enumerate(program.operations)
        for view in operation.operands
    }
    for register in (*program.arguments, *program.saved, *(v.register for v in program.results)):
        last.pop(register, None)
    return last


def place(program: Program) -> Placement:
    """Packs the large registers, so that those whose lives do not overlap share memory."""
    words = {
        register: -(-size // _ALIGNMENT) * _ALIGNMENT
        for register in (operation.target.register for operation in program.operations)
        if (size := program.registers[register].words) >= _WORTH_PLACING
    }
    if len(words) > _MOST_PLACED:
        return Placement({}, 0, {}, 0)
    born = {operation.target.register: i for i, operation in enumerate(program.operations)}
    dies = last_reads(program)
    scratch: dict[int, int] = {}
    for register in sorted(words.keys() & dies.keys(), key=lambda r: (-words[r], r)):
        offset = 0
        for other in sorted(scratch, key=scratch.__getitem__):
            if born[other] <= dies[register] and born[register] <= dies[other]:
                if scratch[other] >= offset + words[register]:
                    break
                offset = max(offset, scratch[other] + words[other])
        scratch[register] = offset
    kept, kept_words = {}, 0
    for register in program.saved:
        if register in words:
            kept[register], kept_words = kept_words, kept_words + words[register]
    scratch_words = max((offset + words[r] for r, offset in scratch.items()), default=0)
    return Placement(scratch, scratch_words, kept, kept_words)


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
