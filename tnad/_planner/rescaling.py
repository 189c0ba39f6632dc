"""Gives each array of a sliced program a decimal exponent, for `strip_exponent`."""

from tnad._program.program import Instruction, Program, Register, View, whole


def rescaled(program: Program, is_scaled: bool) -> Program:
    """The program, with the results' common exponent as one more result. It may be given too."""
    registers, instructions, starts = list(program.registers), list[Instruction](), []
    exponents: dict[int, View] = {}

    def new_exponent() -> View:
        registers.append(Register((), "float64", has_memory=False))
        return whole(len(registers) - 1, ())

    def rescale(register: int, factors: list[View]) -> None:
        x, exponents[register] = whole(register, registers[register].shape), new_exponent()
        instructions.append(Instruction("rescale", (x, *factors), (x, exponents[register])))

    for x in program.instructions:
        starts.append(len(instructions))
        register, factors = x.target.register, [exponents[r] for r in x.reads if r in exponents]
        if x.kind == "add":
            x = x._replace(operands=(*x.operands, *factors), targets=(x.target, factors[0]))
        if x.kind == "cast":  # the narrower type may not hold the sum
            rescale(x.reads[0], factors)
            factors = [exponents[x.reads[0]]]
        instructions.append(x)
        if x.kind in ("zeros", "load", "matmul", "multiply", "product", "sum"):
            rescale(register, factors)
        elif factors:  # its entries are about as large as its first operand's
            exponents[register] = factors[0]
    starts.append(len(instructions))

    results = [whole(x.register, registers[x.register].shape) for x in program.results]
    given, common = [new_exponent()] * is_scaled, new_exponent()
    operands = *results, *(exponents[x.register] for x in results), *given
    instructions.append(Instruction("align", operands, (*results, common), len(results)))
    assert program.loop
    span = range(starts[program.loop.span.start], starts[program.loop.span.stop])
    return Program(
        registers,
        (*program.arguments, *(x.register for x in given)),
        tuple(instructions),
        (*program.results, common),
        loop=program.loop._replace(span=span),
    )
