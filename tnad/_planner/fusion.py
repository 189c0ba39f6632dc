"""Chooses which of the kernel's products in a program to fuse.

Small products are fused to save calls. Larger ones are fused in slices, so that each thread keeps
what it makes in its own caches. Intermediates beyond all caches are left alone: they stream as
quickly as slices run.

Only the cuts depend on the number of threads, so a program takes the same memory on any machine.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf, prod
from operator import itemgetter

from tnad._planner.device import UNCACHED_ENTRIES
from tnad._planner.kernel_costs import window_time
from tnad._program.products import BUFFER_BYTES, MOST_OPERANDS, Cut, Fusion
from tnad._program.program import Instruction, Program, View

_BUFFER_WORDS = BUFFER_BYTES // 8
_SMALL_WORDS = 1 << 15
_LONGEST_CHAIN = 5
_HANDING_OVER = 0.35  # nanoseconds for each real number passed between whole products
_STARTING = 0.25  # of a slice's time, for the threads to start and to finish unevenly
_USUAL_THREADS = 2  # for which it is decided what to fuse
_FEWEST_SLICES = 32  # that a fused chain must allow, or it would leave many cores idle
_FIRST_CUTS = 4  # labels that are tried as the outermost cut


def fused(program: Program, threads: int) -> Program:
    """The program with fewer instructions. Fused products stand where the last of them stood."""
    reads = Counter([register for x in program.instructions for register in x.reads])
    reads.update([*program.saved, *(view.register for view in program.results)])
    instructions, loop = program.instructions, program.loop
    if not loop:
        return program._replace(instructions=_Search(program, instructions, reads, threads).run())
    start, stop = loop.span.start, loop.span.stop
    before, within, after = (
        _Search(program, stage, reads, threads).run()
        for stage in (instructions[:start], instructions[start:stop], instructions[stop:])
    )
    loop = loop._replace(span=range(len(before), len(before) + len(within)))
    return program._replace(instructions=before + within + after, loop=loop)


class _Search:
    def __init__(
        self, program: Program, stage: Sequence[Instruction], reads: Counter[int], threads: int
    ) -> None:
        self.program, self.stage, self.threads = program, stage, threads
        self.sizes = [register.words for register in program.registers]
        products = [x for x in stage if x.kind == "product"]
        self.makers = {x.target.register: x for x in products if reads[x.target.register] == 1}
        self.absorbed: set[int] = set()

    def run(self) -> tuple[Instruction, ...]:
        kept = []
        for x in reversed(self.stage):
            if x.target.register not in self.absorbed:
                kept.append(self.ending_in(x) if x.kind == "product" else x)
        return tuple(reversed(kept))

    def ending_in(self, last: Instruction) -> Instruction:
        members, instruction = self.sliced_chain(last) or self.small_tree(last)
        self.absorbed.update([x.target.register for x in members[:-1]])
        return instruction

    def words(self, view: View) -> int:
        return self.sizes[view.register]

    def time(self, instruction: Instruction) -> float:
        return _time(instruction.how, instruction.how.kinds(self.program.are_complex(instruction)))

    def small_tree(self, last: Instruction) -> tuple[list[Instruction], Instruction]:
        members, pending, room = [], [last], _BUFFER_WORDS // 2  # the rest allows for padding
        while pending:
            members.append(pending.pop())
            for view in members[-1].operands:
                maker = self.makers.get(view.register)
                if not maker or len(members) + len(pending) + 2 > MOST_OPERANDS:
                    continue
                if max(map(self.words, (view, *maker.operands))) < min(room, _SMALL_WORDS):
                    pending.append(maker)
                    room -= self.words(view)
        members.reverse()
        return members, _joined(members) if len(members) > 1 else last

    def sliced_chain(self, last: Instruction) -> tuple[list[Instruction], Instruction] | None:
        """Of the chains that go back through the larger operands, the one that saves the most."""
        best, most, members, apart = None, 0.0, [last], 0.0
        while len(members) < _LONGEST_CHAIN:
            view = max(members[0].operands, key=self.words)
            maker = self.makers.get(view.register)
            if not maker or not _SMALL_WORDS <= self.words(view) < UNCACHED_ENTRIES:
                break
            apart = (apart or self.time(last)) + self.time(maker) + _HANDING_OVER * self.words(view)
            members = [maker, *members]
            instruction = _joined(members)
            whole = instruction.how
            kinds = whole.kinds(self.program.are_complex(instruction))
            time, fusion = self.best_slicing(whole, kinds, _USUAL_THREADS)
            if apart - time > most:
                if self.threads > _USUAL_THREADS:
                    fusion = self.best_slicing(whole, kinds, self.threads)[1]
                best, most = (members, instruction._replace(how=fusion)), apart - time
        return best

    def best_slicing(self, chain: Fusion, kinds: list[bool], threads: int) -> tuple[float, Fusion]:
        """The least time, summed over threads, and its cuts. Some threads may be left idle."""
        best, busy = (inf, chain), threads
        while busy >= _USUAL_THREADS:
            for fusion in self.slicings(chain, kinds, busy):
                slices = prod(fusion.slices())
                idle = -slices % threads  # in the last round
                time = _time(fusion, kinds) * (slices + idle + _STARTING)
                best = min(best, (time, fusion), key=itemgetter(0))
            busy = busy // 2 if busy != 3 else _USUAL_THREADS
        return best

    def slicings(self, chain: Fusion, kinds: list[bool], threads: int) -> Iterator[Fusion]:
        """For each label that runs through the chain, the coarsest cuts that begin with it."""
        lines, sizes = _through_lines(chain), chain.products[0].sizes
        if prod([sizes[labels[0]] for labels in lines]) < _FEWEST_SLICES:
            return
        least = max(2 * threads, chain.buffer(kinds)[1] / _BUFFER_WORDS)
        for first in range(min(len(lines), _FIRST_CUTS)):
            cuts, slices = [], 1
            for labels in lines[first:] + lines[:first]:
                size = sizes[labels[0]]
                width = max(int(size * slices / least), 1)
                while size % width:
                    width -= 1
                cuts.append(Cut(labels, width))
                slices *= size // width
                fusion = chain._replace(cuts=tuple(cuts))
                if slices >= least and fusion.buffer(kinds)[1] <= _BUFFER_WORDS:
                    yield fusion
                    break


def _joined(members: list[Instruction]) -> Instruction:
    """One instruction for these single products. The last is read by none of the others."""
    made = {x.target.register: len(members) + 1 + i for i, x in enumerate(members)}
    operands: list[View] = []

    def number(view: View) -> int:
        if view.register in made:
            return made[view.register]
        operands.append(view)
        return len(operands) - 1

    reads = tuple([(number(x.operands[0]), number(x.operands[1])) for x in members])
    fusion = Fusion(tuple([x.how.products[0] for x in members]), reads)
    return members[-1]._replace(operands=tuple(operands), how=fusion)


def _through_lines(chain: Fusion) -> list[tuple[int, ...]]:
    """The labels that every product's result has, as each product numbers them."""
    lines: list[tuple[int, ...]] = [(label,) for label in chain.products[0].orders[2]]
    for before, product, (a, b) in zip(
        chain.products, chain.products[1:], chain.reads[1:], strict=False
    ):
        renamed = dict(zip(before.orders[2], product.orders[b > a], strict=True))
        lines = [(*x, renamed[x[-1]]) for x in lines if renamed[x[-1]] in product.orders[2]]
    return lines


def _time(fusion: Fusion, kinds: list[bool]) -> float:
    """The time of one slice."""
    steps = fusion.steps()
    return sum([window_time(part, product, [kinds[x] for x in xs]) for product, xs, part in steps])
