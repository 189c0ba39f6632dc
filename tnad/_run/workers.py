"""Runs slices on an executor. The result does not depend on who runs which, or when."""

import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from tnad._backends.exponents import Scale
from tnad._program.interpret import Frame, Interpreter
from tnad._program.program import Instruction, Program, Register, whole
from tnad._program.table import Mode
from tnad._schedule.limits import usable_cores

# A task is a run of slices: long enough to be worth sending, short enough to wait for on Ctrl-C.
_FEWEST_TASKS, _TASK_MULTIPLICATIONS = 16, 10**10

# For each addition's position in the program: a slice that it is for, a sum, and any scale.
PartialSums = list[tuple[int, list[int], np.ndarray, Scale | None]]


class Work:
    """What every task needs. It is never changed, so threads can share it."""

    def __init__(self, backend: Any, frame: Frame, keeps_views: bool) -> None:
        self.backend, self.keeps_views = backend, keeps_views
        self.program = _loop_alone(frame.interpreter.program)
        self.shared = [frame.values[register] for register in self.program.arguments[1:]]

    def run(self, numbers: range) -> PartialSums:
        table, sums = self.backend.table(self.program, Mode.IN_PLACE), dict[Any, Any]()
        with table.running():
            Interpreter(table).frame([sums, *self.shared]).run_slices(numbers, self.keeps_views)
        return [(key[0], *found) for key, found in sums.items()]


def _loop_alone(program: Program) -> Program:
    """The program's loop alone. It takes a dictionary for its sums, and what the slices share."""
    registers, loop = [*program.registers, Register((), "object", False)], program.loop
    assert loop
    sums, pieces, instructions = whole(len(registers) - 1, ()), whole(loop.pieces, ()), []
    for position in loop.span:
        if (x := program.instructions[position]).kind == "add":
            term = whole(x.reads[1], registers[x.reads[1]].shape)
            operands = sums, term, pieces, *x.operands[-1:] * (len(x.targets) > 1)
            x = Instruction("collect", operands, (sums,), (position, x.how, program.dtype_of(x)))
        instructions.append(x)
    made = {loop.pieces, *(view.register for x in instructions for view in x.targets)}
    shared = sorted({register for x in instructions for register in x.reads} - made)
    loop = loop._replace(span=range(len(instructions)))
    arguments = sums.register, *shared
    return Program(registers, arguments, tuple(instructions), (sums,), (), loop, program.semiring)


def _add(frame: Frame, sums: PartialSums) -> None:
    program = frame.interpreter.program
    assert program.loop
    for position, pieces, x, scale in sums:
        add = program.instructions[position]
        frame.values |= {add.reads[-1]: scale, program.loop.pieces: pieces}
        frame.values[add.reads[1]] = x if x.flags.writeable else x.copy()
        frame.run([position])


class Pool(Protocol):
    """A queue of tasks on some workers."""

    def window(self) -> int:
        """How many tasks to keep in flight."""

    def submit(self, numbers: range) -> None: ...

    def oldest_result(self) -> PartialSums: ...

    def close(self) -> None:
        """Cancels what is left, and frees the workers' copies of the work."""


def run_on_executor(
    executor: Any, backend: Any, frame: Frame, multiplications: int, keeps_views: bool, bar: Any
) -> None:
    """In place of `frame.run_slices`."""
    work, loop = Work(backend, frame, keeps_views), frame.interpreter.program.loop
    assert loop
    slices = loop.slices
    # It depends on the plan alone, so that the sums are grouped alike on any number of workers.
    length = max(1, min(slices // _FEWEST_TASKS, _TASK_MULTIPLICATIONS * slices // multiplications))
    pool: Pool
    if hasattr(executor, "scatter"):
        from tnad._backends.other.dask_pool import DaskPool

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
            _add(frame, pool.oldest_result())
            if bar is not None:
                bar.update(min(length, slices - start))
    finally:
        pool.close()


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
    """An Executor cannot broadcast, so each worker keeps the work, and asks for it if need be."""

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
