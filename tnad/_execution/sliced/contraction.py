"""A contraction under a limit: it plans each pass that is asked of it, and picks who runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tnad._backends.autodiff import Arrays, ArrayType, Autodiff, Operation, tracing_for
from tnad._backends.protocol import Array, Backend
from tnad._errors import NetworkError
from tnad._execution.sliced.eager import Manner, run_eagerly
from tnad._execution.sliced.exponents import largest_power
from tnad._execution.sliced.kernels import Kernels, NumpyKernels
from tnad._execution.sliced.rules import Slots
from tnad._planning.blueprint import Blueprint
from tnad._planning.figures import in_bytes
from tnad._planning.limits import Limit
from tnad._planning.machine import NUMPY, TORCH, XLA, Machine
from tnad._planning.peaks import itemsize_of
from tnad._planning.slicing import fit
from tnad._planning.stages import Stages, Task, paired, result_entries, slot_labels

_REMEMBERED_PASSES = 64
_XLA_ATTEMPTS = 6
_XLA_SLACK = 16384  # bytes of counters and padding, which no slicing removes


class Planner:
    """The passes of one blueprint, for operands of these types. It holds no arrays."""

    def __init__(self, blueprint: Blueprint, dtypes: tuple[str, ...], strips: bool, progress: bool):
        self.blueprint, self.network = blueprint, paired(blueprint.network)
        self.dtypes, self.dtype = dtypes, dtypes[-1]  # by slot, and the one to work in
        self.strips, self.progress = strips, progress
        self.shapes = [self.network.shape(labels) for labels in slot_labels(self.network)]
        self.fitted = lru_cache(_REMEMBERED_PASSES)(self._fit)
        self.compiled = lru_cache(_REMEMBERED_PASSES)(self._compile)

    def stages(
        self, wanted: tuple[int, ...], machine: Machine, limit: Limit, copied: frozenset[int]
    ) -> Stages:
        is_complex, result_slot = "complex" in self.dtype, len(self.network.inputs)
        if self.strips:
            copied = frozenset(range(result_slot + 1))
        elif is_complex and wanted != (result_slot,):
            copied |= {result_slot}  # the cotangent is conjugated as it is loaded
        itemsize = max(itemsize_of(self.dtype), 4 * (self.dtype == "bfloat16"))
        return self.fitted(Task(wanted, machine, is_complex, itemsize, copied), limit)

    def _fit(self, task: Task, limit: Limit) -> Stages:
        cuts, may_reorder = self.blueprint.cuts, self.blueprint.may_reorder
        return fit(self.network, cuts, task, limit, may_reorder, progress=self.progress)

    def _compile(self, wanted: tuple[int, ...], limit: Limit, types: Any, power_type: Any) -> Any:
        """The pass as a jitted loop, sliced until XLA's own count is within the limit."""
        from tnad._execution.sliced.traced import allocated_bytes, compile_pass

        dtypes = [self.dtypes[slot] for slot in wanted]
        copied = frozenset(slot for slot, x in types if x.dtype.name != self.dtype)
        results = result_entries(self.network, wanted) * itemsize_of(self.dtype)
        # XLA may not share memory between a value's loop and its gradient's, so each gets half.
        aim, allowed = limit, results + (limit.nbytes - results) // 2 + _XLA_SLACK
        for _ in range(_XLA_ATTEMPTS):
            stages = self.stages(wanted, XLA, aim, copied)
            compiled = compile_pass(stages, self.dtype, dtypes, self.strips)
            if 64 * stages.array_bytes <= limit.nbytes:
                return compiled
            needed = allocated_bytes(compiled, dict(types), power_type)
            if needed <= allowed:
                return compiled
            share = min(0.7, (allowed - results) / max(needed - results, 1))
            aim = limit._replace(nbytes=results + int((stages.array_bytes - results) * share))
        raise NetworkError(
            f"XLA needs {in_bytes(needed)} for this contraction however it is sliced, too much for "
            f"{limit}; outside jit, tnad lays out the memory itself"
        )


@dataclass(unsafe_hash=True)  # jax and torch.compile look operations up by value
class SlicedContraction:
    """A planner with the settings of one call, which hold for that call's derivatives too."""

    planner: Planner
    backend: Backend
    autodiff: Autodiff
    apply: Callable[[Operation, Arrays], Arrays]
    limit: Limit
    executor: Any

    def __post_init__(self) -> None:
        self.result_slot, self.strips = len(self.planner.network.inputs), self.planner.strips

    def slot_type(self, slot: int) -> ArrayType:
        return self.planner.shapes[slot], self.planner.dtypes[slot]

    def exponent_type(self) -> ArrayType:
        return (), "float64" if largest_power(self.planner.dtype) > 100 else "float32"

    def evaluate(self, wanted: tuple[int, ...], slots: Slots, exponent: Array) -> Arrays:
        like, name = next(iter(slots.values())), self.backend.name
        types = [self.slot_type(slot) for slot in wanted]
        types += [self.exponent_type()] * (self.strips and exponent is None)
        if 0 in self.planner.network.sizes:
            return [self.backend.asarray(np.zeros(shape), dtype, like) for shape, dtype in types]
        needs_numpy = self.executor is not None or self.planner.dtype.startswith(("bool", "uint"))
        if name == "torch" and not needs_numpy:
            from tnad._execution.sliced.torch_kernels import TorchKernels

            device = max(slots.values(), key=lambda x: x.ndim).device
            kernels = TorchKernels(self.planner.dtype, device)
            found = self._eagerly(kernels, TORCH, wanted, slots, exponent)
        elif name == "jax":
            return self._on_jax(wanted, slots, exponent, types)
        else:
            found = self._on_host(wanted, slots, exponent)
        pairs = zip(found, types, strict=True)
        return [self.backend.asarray(x, dtype, like) for x, (_, dtype) in pairs]

    def _on_jax(
        self, wanted: tuple[int, ...], slots: Slots, exponent: Array, types: list[ArrayType]
    ) -> Arrays:
        import jax

        xs = [*slots.values(), *[exponent] * (exponent is not None)]
        is_traced = any(isinstance(x, jax.core.Tracer) for x in xs)

        def on_host(xs: Arrays) -> Arrays:
            power = None if exponent is None else xs[-1]
            found = self._on_host(wanted, dict(zip(slots, xs, strict=False)), power)
            return [np.asarray(x, t) for x, (_, t) in zip(found, types, strict=True)]

        if self.executor is not None and is_traced:
            self.planner.stages(wanted, NUMPY, self.limit, frozenset())  # refuses while tracing
            return list(tracing_for(self.backend).call_on_host(on_host, xs, types))
        if self.executor is not None or (not is_traced and jax.default_backend() == "cpu"):
            # Nothing to compile, the memory is laid out exactly, and Ctrl-C is heard.
            return [jax.device_put(x, may_alias=True) for x in on_host(xs)]
        shaped = partial(jax.tree.map, lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype))
        slot_types = tuple(shaped(slots).items())
        compiled = self.planner.compiled(wanted, self.limit, slot_types, shaped(exponent))
        results, power = compiled(slots, exponent)
        return [*results, power.astype(self.exponent_type()[1])][: len(types)]

    def _on_host(self, wanted: tuple[int, ...], slots: Slots, exponent: Array) -> Arrays:
        is_jax = self.backend.name == "jax"
        convert = np.asarray if is_jax else self.backend.to_numpy
        arrays = {slot: convert(x) for slot, x in slots.items()}
        kernels = NumpyKernels(_on_numpy(self.planner.dtype), aligned=is_jax)
        return self._eagerly(kernels, NUMPY, wanted, arrays, exponent)

    def _eagerly(
        self,
        kernels: Kernels,
        machine: Machine,
        wanted: tuple[int, ...],
        slots: Slots,
        exponent: Array,
    ) -> Arrays:
        copied = frozenset(slot for slot, x in slots.items() if not kernels.is_ready(x))
        stages = self.planner.stages(wanted, machine, self.limit, copied)
        manner = Manner(self.limit.nbytes, self.strips, self.executor, self.planner.progress)
        dtypes = [self.planner.dtypes[slot] for slot in wanted]
        dtypes = list(map(_on_numpy, dtypes)) if machine is NUMPY else dtypes
        power = None if exponent is None else float(exponent)
        results, power = run_eagerly(stages, kernels, slots, dtypes, power, manner)
        return results + [np.array(float(power))] * (self.strips and exponent is None)


def _on_numpy(dtype: str) -> str:
    return "float32" if dtype == "bfloat16" else dtype
