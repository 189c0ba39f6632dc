"""One pass over the slices, on arrays whose values are known."""

from collections.abc import Iterator
from math import inf
from typing import Any, NamedTuple

from tnad._backends.protocol import Array
from tnad._execution.sliced.exponents import Sum, magnitude, strip
from tnad._execution.sliced.interpreter import Interpreter
from tnad._execution.sliced.kernels import Kernels
from tnad._execution.sliced.slots import Slots, unpadded
from tnad._execution.sliced.workers import run_on_executor
from tnad._planning.cuts import slice_count
from tnad._planning.peaks import sliced_peak
from tnad._planning.progress import progress_bar
from tnad._planning.stages import Stages


class Manner(NamedTuple):
    limit_bytes: int
    strips: bool
    executor: Any
    progress: bool


def run_eagerly(
    stages: Stages,
    kernels: Kernels,
    inputs: dict[int, Array],
    dtypes: list[str],
    exponent: float | None,
    manner: Manner,
) -> tuple[list[Array], float]:
    """The wanted arrays in these types, and their common exponent: the given one, if any."""
    interpreter = Interpreter(stages, kernels, inputs, manner.strips)
    interpreter.prepare()
    sums = _Sums(stages, kernels, interpreter.slots, dtypes)
    _run_slices(interpreter, sums, manner)
    for slot, register in stages.sums.items():
        total = sums.by_slot.pop(slot)
        if manner.strips:
            interpreter.exponents[register] = strip(kernels, total.array, total.exponent)
        interpreter.kept[register] = kernels.cast(total.array, kernels.dtype)
    interpreter.run(stages.after, range(1), sums.add)

    results = [sums.by_slot[slot] for slot in stages.task.wanted]
    if manner.strips:
        if exponent is None:
            exponent = max(magnitude(kernels, x.array) + x.exponent for x in results)
            exponent = 0 if exponent == -inf else exponent
        for result in results:
            result.move_to(exponent)
    if stages.task.is_complex and stages.task.wanted != (len(stages.network.inputs),):
        for result in results:
            kernels.conj(result.array, result.array)
    return [kernels.cast(x.array, t) for x, t in zip(results, dtypes, strict=True)], exponent or 0


def _run_slices(interpreter: Interpreter, sums: "_Sums", manner: Manner) -> None:
    stages = interpreter.stages
    slices = slice_count(stages.network, stages.cuts)
    view_bytes = (3 + manner.strips) * interpreter.kernels.view_bytes
    spare = manner.limit_bytes - sliced_peak(stages)
    keep_views = slices > 1 and view_bytes * len(stages.within.instructions) <= spare // 2
    bar = progress_bar(manner.progress and slices > 1, "Contracting", slices)
    try:
        if manner.executor is not None and slices > 1:
            run_on_executor(manner.executor, interpreter, keep_views, sums.add, bar)
        else:
            numbers = range(slices) if bar is None else _counted(slices, bar)
            interpreter.run(stages.within, numbers, sums.add, keep_views)
    finally:
        if bar is not None:
            bar.close()


def _counted(slices: int, bar: Any) -> Iterator[int]:
    for number in range(slices):
        yield number
        bar.update()


class _Sums:
    def __init__(self, stages: Stages, kernels: Kernels, slots: Slots, dtypes: list[str]) -> None:
        self.slots = slots
        self.by_slot: dict[int, Sum] = {}
        for slot, dtype in zip(stages.task.wanted, dtypes, strict=True):
            array = kernels.zeros(
                stages.network.shape(slots.given[slot]), slots.sum_dtype(slot, dtype)
            )
            self.by_slot[slot] = Sum(kernels, array, slots.view(kernels, slot, array))
        for slot, register in stages.sums.items():
            array = kernels.zeros(stages.shapes[register], slots.sum_dtype(slot, kernels.dtype))
            self.by_slot[slot] = Sum(kernels, array, array)

    def add(self, slot: int, block: tuple[int, ...], x: Array, exponent: float) -> None:
        total, index = self.by_slot[slot], self.slots.index(slot, block)
        if block and (shape := total.view[index].shape) != x.shape:
            x = unpadded(x, shape)
        total.add(index, x, exponent)
