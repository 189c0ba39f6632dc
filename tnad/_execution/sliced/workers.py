"""Runs slices on an executor. The result does not depend on who runs which, or when."""

import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from copy import copy
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from tnad._execution.sliced.exponents import Sum
from tnad._execution.sliced.interpreter import Interpreter, Sink
from tnad._planning.cuts import slice_count
from tnad._planning.limits import usable_cores
from tnad._planning.program import Operation
from tnad._planning.stages import Load, Stages, reads

# A task is a run of slices: long enough to be worth sending, short enough to wait for on Ctrl-C.
_FEWEST_TASKS, _TASK_MULTIPLICATIONS = 16, 10**10
_PER_ENTRY, _PER_INSTRUCTION = 40, 60_000

PartialSums = list[tuple[int, tuple[int, ...], np.ndarray, float]]  # the arguments of a Sink


class Work:
    """What every task needs. It is never changed, so threads can share it."""

    def __init__(self, interpreter: Interpreter, keep_views: bool) -> None:
        self.keep_views, self.interpreter = keep_views, copy(interpreter)
        instructions = interpreter.stages.within.instructions
        slots = {x.slot for x in instructions if isinstance(x, Load)}
        registers = {register for x in instructions for register in reads(x)}
        self.interpreter.inputs = {slot: interpreter.inputs[slot] for slot in slots}
        self.interpreter.kept = {r: x for r, x in interpreter.kept.items() if r in registers}

    def run(self, numbers: range) -> PartialSums:
        kernels, slots = self.interpreter.kernels, self.interpreter.slots
        sums: dict[tuple[int, tuple[int, ...]], Sum] = {}

        def add(slot: int, block: tuple[int, ...], x: np.ndarray, exponent: float) -> None:
            if (slot, block) not in sums:
                array = kernels.zeros(x.shape, slots.sum_dtype(slot, kernels.dtype))
                sums[slot, block] = Sum(kernels, array, array)
            sums[slot, block].add((...,), x, exponent)

        self.interpreter.run(self.interpreter.stages.within, numbers, add, self.keep_views)
        return [(*key, total.array, total.exponent) for key, total in sums.items()]


class Pool(Protocol):
    """A queue of tasks on some workers."""

    def window(self) -> int:
        """How many tasks to keep in flight."""

    def submit(self, numbers: range) -> None: ...

    def oldest_result(self) -> PartialSums: ...

    def close(self) -> None:
        """Cancels what is left, and frees the workers' copies of the work."""


def run_on_executor(
    executor: Any, interpreter: Interpreter, keep_views: bool, sink: Sink, bar: Any
) -> None:
    stages, work = interpreter.stages, Work(interpreter, keep_views)
    slices = slice_count(stages.network, stages.cuts)
    length = _task_length(stages, slices)
    pool: Pool
    if hasattr(executor, "scatter"):
        from tnad._execution.sliced.dask_pool import DaskPool

        pool = DaskPool(executor, work)
    else:
        pool = ExecutorPool(executor, work)
    try:
        submitted = 0
        for start in range(0, slices, length):
            end = min(slices, start + pool.window() * length)
            while submitted < end:
                pool.submit(range(submitted, min(submitted + length, slices)))
                submitted += length
            for slot, block, x, exponent in pool.oldest_result():
                sink(slot, block, x if x.flags.writeable else x.copy(), exponent)
            if bar is not None:
                bar.update(min(length, slices - start))
    finally:
        pool.close()


def _task_length(stages: Stages, slices: int) -> int:
    """It depends on the plan alone, so that the sums are grouped alike on any number of workers."""
    one_slice = _PER_INSTRUCTION * len(stages.within.instructions)
    for x in stages.within.instructions:
        if isinstance(x, Operation):
            summed = x.operands[0].seen[-1] if x.kind == "matmul" else 1
            one_slice += prod(x.target.shape) * (summed + _PER_ENTRY)
    return max(1, min(slices // _FEWEST_TASKS, _TASK_MULTIPLICATIONS // one_slice))


# The work that this process has been sent, by key.
_received: dict[str, Work] = {}
_own: dict[str, Work] = {}  # and that of its own running calls, which its threads need not be sent


def _run_task(key: str, numbers: range, work: Work | None) -> PartialSums | None:
    """None if the work must be sent after all."""
    work = work or _own.get(key) or _received.get(key)
    if work is None:
        return None
    if key not in _own and key not in _received:
        _received.clear()
        _received[key] = work
    return work.run(numbers)


def _forget(key: str) -> None:
    _received.pop(key, None)


class _Task(NamedTuple):
    numbers: range
    future: Future


class ExecutorPool:
    """An Executor cannot broadcast, so workers keep the work, and say when they lack it."""

    def __init__(self, executor: Any, work: Work) -> None:
        self.executor, self.work, self.key = executor, work, uuid.uuid4().hex
        self.workers = getattr(executor, "_max_workers", None) or usable_cores()
        self.tasks: deque[_Task] = deque()
        self.submitted = 0
        _own[self.key] = work

    def window(self) -> int:
        # One task a worker at first, so that each is sent the work once. Then one more waits.
        return self.workers * (2 if self.submitted else 1)

    def submit(self, numbers: range) -> None:
        self.tasks.append(self._task(numbers, with_work=self.submitted < self.workers))
        self.submitted += 1

    def _task(self, numbers: range, with_work: bool) -> _Task:
        work = self.work if with_work else None
        with _explaining_lost_workers():
            return _Task(numbers, self.executor.submit(_run_task, self.key, numbers, work))

    def oldest_result(self) -> PartialSums:
        while True:
            with _explaining_lost_workers():
                results = {
                    i: x.future.result() for i, x in enumerate(self.tasks) if x.future.done()
                }
            for i, result in results.items():
                if result is None:
                    self.tasks[i] = self._task(self.tasks[i].numbers, with_work=True)
            if (oldest := results.get(0)) is not None:
                self.tasks.popleft()
                return oldest
            running = [x.future for i, x in enumerate(self.tasks) if results.get(i) is None]
            # Without a timeout, Ctrl-C goes unnoticed on some systems, and so does a cancellation.
            wait(running, timeout=0.5, return_when=FIRST_COMPLETED)

    def close(self) -> None:
        try:
            wait([task.future for task in self.tasks if not task.future.cancel()])
            if not isinstance(self.executor, ThreadPoolExecutor):
                with suppress(RuntimeError):  # it is broken, or shut down
                    for _ in range(self.workers):
                        self.executor.submit(_forget, self.key)
        finally:
            del _own[self.key]


@contextmanager
def _explaining_lost_workers() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise type(error)(
            "a worker died, perhaps for lack of memory, so some slices are missing and there is "
            "no result. Start a new executor, with a lower memory_limit or fewer workers; "
            "a Dask client would have run the lost slices again"
        ) from error
