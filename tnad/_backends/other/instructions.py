"""The instructions of a pairwise program, which the arrays' own library carries out."""

from tnad._backends.instructions import Instructions
from tnad._program.program import Instruction
from tnad._program.table import Call


class LibraryInstructions(Instructions):
    def multiply(self, instruction: Instruction) -> Call:
        return Call(self.xp.scale)

    def tensordot(self, instruction: Instruction) -> Call:
        return Call(self.xp.tensordot, (instruction.how,))

    def einsum(self, instruction: Instruction) -> Call:
        return Call(lambda *xs: self.xp.einsum(xs, *instruction.how))
