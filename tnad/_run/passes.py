"""A contraction under a limit: it plans each pass that is asked of it, and has a backend run it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.exponents import largest_power
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._backends.selection import backend_named
from tnad._kernel.requests import KernelMissing
from tnad._network.network import BACKTRACKING, Network, Shape
from tnad._planner.device import Device
from tnad._planner.staging import Task, paired, slot_labels
from tnad._program.interpret import Interpreter
from tnad._program.program import Program
from tnad._program.table import Mode
from tnad._program.types import is_complex, itemsize_of
from tnad._run.signature import Signature
from tnad._run.tape import Tape, suits_a_tape
from tnad._run.workers import run_on_executor
from tnad._schedule.limits import Limit
from tnad._schedule.progress import progress_bar
from tnad._schedule.schedule import Schedule
from tnad._schedule.slicing import Fitted, fit

_REMEMBERED_PASSES = 64
_VIEWS = 3  # of an instruction


class Passes:
    """The passes of one schedule, for operands of these types. It holds no arrays."""

    def __init__(self, schedule: Schedule, dtypes: tuple[str, ...], strips: bool, progress: bool):
        self.schedule, self.network = schedule, paired(schedule.network)
        self.dtypes, self.dtype = dtypes, dtypes[-1]  # by slot, and the one to work in
        self.strips, self.progress = strips, progress
        self.exponent_shape = _exponent_shape(self.network) if strips else ()
        self.exponent_dtype = "float64" if largest_power(self.dtype) > 100 else "float32"
        self.shapes = [self.network.shape(labels) for labels in slot_labels(self.network)]
        if self.network.semiring == BACKTRACKING:
            self.shapes[-1] = (1 + len(self.network.sizes), *self.shapes[-1])
        self.fitted = lru_cache(_REMEMBERED_PASSES)(self._fit)
        self._interpreter = lru_cache(_REMEMBERED_PASSES)(self._bind)
        self._tape = lru_cache(_REMEMBERED_PASSES)(self._record)

    @cached_property
    def in_double(self) -> "Passes":
        """The same, with every slot of one type, in double precision at least."""
        dtype = max(
            self.dtype, "complex128" if is_complex(self.dtype) else "float64", key=itemsize_of
        )
        return Passes(self.schedule, (dtype,) * len(self.dtypes), self.strips, self.progress)

    def _fit(self, task: Task, limit: Limit) -> Fitted:
        cuts, may_reorder = self.schedule.cuts, self.schedule.may_reorder
        return fit(self.network, cuts, task, limit, may_reorder, progress=self.progress)

    def _bind(self, task: Task, limit: Limit, backend: Any, place: Hashable) -> Interpreter:
        return Interpreter(backend.table(self.fitted(task, limit).program, Mode.IN_PLACE, place))

    def _record(self, task: Task, interpreter: Interpreter) -> Tape | None:
        if not (task.strips and task.device.kernel_below and suits_a_tape(interpreter.program)):
            return None
        pairs = zip(task.given, interpreter.program.arguments, strict=False)
        return Tape(interpreter, {r for slot, r in pairs if slot not in task.copied})

    def run(
        self,
        task: Task,
        limit: Limit,
        backend: Any,
        xs: Arrays,
        executor: Any,
        place: Hashable = None,
    ) -> Arrays:
        """By the interpreter. All that is asked of `backend` is its `table`."""
        fitted = self.fitted(task, limit)
        interpreter = self._interpreter(task, limit, backend, place)
        table: Any = interpreter.table
        # The kernel trusts addresses, and torch does not notice when `.data` is replaced.
        if (tape := self._tape(task, interpreter)) and [x.shape for x in xs] == tape.shapes:
            with table.running():
                return tape(xs)
        frame, loop = interpreter.frame(xs), fitted.program.loop
        assert loop
        views = _VIEWS * len(loop.span) * table.view_bytes
        keeps_views = loop.slices > 1 and 2 * views <= limit.nbytes - fitted.peak
        bar = progress_bar(self.progress and loop.slices > 1, "Contracting", loop.slices)
        with table.running(), nullcontext() if bar is None else closing(bar):
            frame.run(range(loop.span.start))
            if executor is not None and loop.slices > 1:
                run_on_executor(executor, backend, frame, fitted.time, keeps_views, bar)
            else:
                frame.run_slices(_counted(range(loop.slices), bar), keeps_views)
            frame.run(range(loop.span.stop, len(interpreter.steps)))
        return frame.results()


def _exponent_shape(network: Network) -> Shape:
    """The exponent's shape: full along open labels that several tensors share, else no axes."""
    tensors = Counter([x for labels in network.inputs for x in set(labels) if x in network.output])
    if max(tensors.values(), default=0) < 2:
        return ()
    return tuple([network.sizes[x] if tensors[x] > 1 else 1 for x in network.output])


def _counted(numbers: Iterable[int], bar: Any) -> Iterator[int]:
    for number in numbers:
        yield number
        if bar is not None:
            bar.update()


@dataclass(unsafe_hash=True)  # jax and torch.compile look operations up by value
class SlicedContraction:
    """Passes with the settings of one call, which hold for that call's derivatives too."""

    passes: Passes
    signature: Signature
    limit: Limit
    executor: Any

    def __post_init__(self) -> None:
        self.result_slot, self.strips = len(self.passes.network.inputs), self.passes.strips
        self.backend, self.apply = self.signature.backend, self.signature.apply

    def types(self, wanted: tuple[int, ...], is_scaled: bool) -> list[ArrayType]:
        return [(self.passes.shapes[slot], self.passes.dtypes[slot]) for slot in wanted]

    def exponent_of(self, slot: int, exponent: Array) -> Array:
        return exponent

    def evaluate(self, wanted: tuple[int, ...], xs: Arrays, is_scaled: bool) -> Arrays:
        """The gradients times 10**-exponent, and then the exponent if it had to be found."""
        if 0 in self.passes.network.sizes:
            types = self.types(wanted, is_scaled)
            return [self.backend.asarray(np.zeros(shape), dtype, xs[0]) for shape, dtype in types]
        return self.run(wanted, xs, is_scaled)

    def run(self, wanted: tuple[int, ...], xs: Arrays, is_scaled: bool) -> Arrays:
        return self.backend.run_sliced(_SlicedPass(self, wanted, is_scaled), xs)


@dataclass(unsafe_hash=True)
class _SlicedPass:
    contraction: SlicedContraction
    wanted: tuple[int, ...]
    is_scaled: bool

    def __post_init__(self) -> None:
        self.passes, self.limit = self.contraction.passes, self.contraction.limit
        self.dtype, self.has_executor = self.passes.dtype, self.contraction.executor is not None
        self.types = self.contraction.types(self.wanted, is_scaled=True)
        self.types += [((), self.passes.exponent_dtype)] * self.passes.strips

    def program(self, device: Device, limit: Limit, dtypes: Iterable[str]) -> Program:
        task = self._task(device, self.passes.dtypes, [(dtype, True) for dtype in dtypes])
        return self.passes.fitted(task, limit).program

    def interpreted(self, backend: Backend, xs: Arrays, device: Device) -> Arrays:
        found = self._run(backend, xs, device, self.passes.dtypes)
        pairs = zip(found, self.types, strict=True)
        return [backend.asarray(x, dtype, xs[0]) for x, (_, dtype) in pairs]

    def on_host(self, xs: list[np.ndarray]) -> list[np.ndarray]:
        numpy = backend_named("numpy")
        may_transpose = self.contraction.backend.device().free_transpose
        device = numpy.device()._replace(free_transpose=may_transpose)
        dtypes = tuple([dtype.replace("bfloat16", "float32") for dtype in self.passes.dtypes])
        try:
            return self._run(numpy, xs, device, dtypes)
        except KernelMissing:  # on a worker
            return self._run(numpy, xs, device.without_kernel(), dtypes)

    def _run(self, backend: Backend, xs: Arrays, device: Device, dtypes: tuple[str, ...]) -> Arrays:
        given = [(backend.dtype_name(x), backend.is_dense(x)) for x in xs]
        task = self._task(device, dtypes, given)
        executor = self.contraction.executor
        return self.passes.run(task, self.limit, backend, xs, executor, backend.place_of(xs))

    def _task(self, device: Device, dtypes: tuple[str, ...], given: list[tuple[str, bool]]) -> Task:
        """`given` has the type of each argument, and whether it is dense."""
        task = Task(self.wanted, dtypes, device, frozenset(), self.passes.strips, self.is_scaled)
        pairs = zip(task.given, given, strict=False)
        return task._replace(copied=frozenset([i for i, x in pairs if x != (task.dtype, True)]))
