"""The programs that run block-sparse steps, and their adjoints. Every register is flat."""

from collections.abc import Callable, Collection, Sequence

from tnad._blocks.recipe import Step
from tnad._blocks.requests import BlockRequest, suits_kernel
from tnad._blocks.tables import Copy, Products
from tnad._kernel import requests
from tnad._planner.device import Device
from tnad._planner.programs import LARGE_ENTRIES
from tnad._program.program import Instruction, Program, Register, View

Kind = Callable[[Copy | Products], tuple[str, object]]  # a step's instruction, and its `how`


def _kind_on(device: Device) -> Kind:
    def kind(how: Copy | Products) -> tuple[str, object]:
        if device.kernel_below and suits_kernel(how):
            return "product", BlockRequest(how)
        return "copy_blocks" if isinstance(how, Copy) else "multiply_blocks", how

    return kind


def _with_rules(how: Copy | Products) -> tuple[str, object]:
    return "differentiable_blocks", how


def adjoint(
    steps: Sequence[Step], first: int, seed: int, wrt: Collection[int]
) -> tuple[list[Step], dict[int, int]]:
    """The steps that apply the plain transpose, and the arrays that hold each cotangent.

    The forward steps make the arrays from `first` on. These follow them, and the array `seed`.
    """
    moving = set(wrt)
    for array, step in enumerate(steps, first):
        if not moving.isdisjoint(step.operands):
            moving.add(array)
    last = first + len(steps) - 1
    back, cotangents = list[Step](), {last: seed}
    for array, (how, operands) in reversed(list(enumerate(steps, first))):
        for i, operand in enumerate(operands):
            if operand in moving:
                others = operands[:i] + operands[i + 1 :]
                back.append(Step(how.transposed(i), (cotangents[array], *others)))
                cotangents[operand] = max(seed, last) + len(back)
    return back, cotangents


def with_adjoint(
    steps: Sequence[Step], count: int, wrt: Collection[int]
) -> tuple[list[Step], dict[int, int]]:
    """As `adjoint`, after the forward steps. The seed is one more argument, after so many."""
    steps = [Step(how, tuple([x + (x >= count) for x in xs])) for how, xs in steps]
    back, cotangents = adjoint(steps, count + 1, count, wrt)
    return [*steps, *back], cotangents


class BlockPrograms:
    """As `Programs`, for arrays of one type. The results are the last array, or those given."""

    def __init__(
        self,
        arguments: Sequence[int],
        steps: Sequence[Step],
        dtype: str,
        results: Sequence[int] = (),
    ) -> None:
        """`arguments` are their sizes."""
        self.sizes, self.steps = [*arguments, *(step.how.size for step in steps)], steps
        self.dtype, self.dtypes = dtype, (dtype,) * len(arguments)
        self.only_reshapes, self.plans_gradient = False, len(arguments) > 1 and not results
        self.results = results or [len(self.sizes) - 1]
        self.is_large = max(self.sizes) >= LARGE_ENTRIES and bool(requests.VECTOR_BYTES)

    def value(self, device: Device) -> Program:
        return self._forward(_kind_on(device))

    def traceable(self, device: Device) -> Program:
        return self._forward(_with_rules)

    def gradient(self, device: Device, wrt: tuple[int, ...]) -> tuple[Program, Program]:
        seed, kind = len(self.sizes), _kind_on(device)
        back, cotangents = adjoint(self.steps, len(self.dtypes), seed, wrt)
        saved = tuple(sorted({x for step in back for x in step.operands if x < seed}))
        sizes = [*self.sizes, self.sizes[-1], *(step.how.size for step in back)]
        results = [cotangents[i] for i in wrt]
        backward = _program(sizes, self.dtype, (seed, *saved), back, results, kind)
        return self._forward(kind)._replace(saved=saved), backward

    def _forward(self, kind: Kind) -> Program:
        arguments = tuple(range(len(self.dtypes)))
        return _program(self.sizes, self.dtype, arguments, self.steps, self.results, kind)


def _program(
    sizes: Sequence[int],
    dtype: str,
    arguments: tuple[int, ...],
    steps: Sequence[Step],
    results: Sequence[int],
    kind: Kind,
) -> Program:
    """The steps make the last arrays. Those that no result needs are left out."""
    views = [View(i, (size,), (0,)) for i, size in enumerate(sizes)]
    needed, instructions = set(results), []
    for array, (how, operands) in zip(range(len(sizes) - 1, -1, -1), reversed(steps), strict=False):
        if array in needed:
            needed.update(operands)
            name, needs = kind(how)
            instructions.append(
                Instruction(name, tuple([views[i] for i in operands]), (views[array],), needs)
            )
    registers = [Register((size,), dtype) for size in sizes]
    return Program(
        registers, arguments, tuple(instructions[::-1]), tuple([views[i] for i in results])
    )


class OneStep(BlockPrograms):
    """The program of one differentiable step. A tracer sees it as gathers and matmuls."""

    def __init__(self, how: Copy | Products, arguments: Sequence[int], dtype: str) -> None:
        super().__init__(arguments, [Step(how, tuple(range(len(arguments))))], dtype)

    def traceable(self, device: Device) -> Program:
        return self.value(device.without_kernel())
