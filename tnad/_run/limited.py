"""Decides at each call whether a contraction fits whole, and runs it in slices if not."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.workspace import kept_bytes, release_workspaces
from tnad._planner.device import Device
from tnad._planner.peaks import recorded_bound, surely_fits, whole_peak
from tnad._program.types import is_complex, is_inexact, itemsize_of
from tnad._run.pass_rules import run_pass
from tnad._run.passes import Passes, SlicedContraction
from tnad._run.signature import Signature
from tnad._run.stripping import StrippedContraction
from tnad._schedule.limits import UNLIMITED, free_limit
from tnad._schedule.options import Options
from tnad._schedule.schedule import Schedule
from tnad._schedule.slicing import usable_bytes


class SlicedRunner:
    def __init__(self, schedule: Schedule, signature: Signature, options: Options) -> None:
        self.network, self.signature, self.options = schedule.network, signature, options
        self.backend, self.given_limit = signature.backend, options.memory_limit or schedule.limit
        network, dtype = self.network, signature.dtype
        if options.strip_exponent and not is_inexact(dtype):
            dtype = self.backend.result_dtype([1.0])
        # An environment has the result's type, where a gradient has its tensor's.
        dtypes = [dtype if i in network.environments else t for i, t in enumerate(signature.dtypes)]
        dtypes += [dtype] * (2 if len(dtypes) == 1 else 1)
        how = tuple(dtypes), options.strip_exponent, options.progress
        self.passes = Passes(schedule, *how)
        # Cuts that were made for the host's memory are of no use on an accelerator.
        uncut = schedule if self.given_limit else schedule._replace(cuts=())
        self.passes_on_accelerator = Passes(uncut, *how)

    def contraction(self, tensors: Sequence[Array]) -> SlicedContraction:
        """The passes for these arrays, under the limit that holds now."""
        device = self.backend.device(self.backend.place_of(tensors))
        passes = self.passes if device.is_host else self.passes_on_accelerator
        # Accelerators raise when they are full, where a host kills the process.
        limit = self.given_limit or (free_limit(kept_bytes()) if device.is_host else UNLIMITED)
        executor = self.options.executor and self.options.executor()
        kind = StrippedContraction if passes.strips else SlicedContraction
        return kind(passes, self.signature, limit, executor)


class LimitedRunner(SlicedRunner):
    """`whole` makes the runner for the contraction in one piece."""

    def __init__(
        self,
        schedule: Schedule,
        signature: Signature,
        options: Options,
        whole: Callable[[], Callable],
    ) -> None:
        super().__init__(schedule, signature, options)
        network, self.whole = self.network, cache(whole)
        self.whole_peak = cache(lambda device: whole_peak(network, device, signature.dtype))
        self.recorded_bound = cache(lambda device: recorded_bound(network, device, signature.dtype))
        self.is_large = not surely_fits(network, None)

    def __call__(self, *tensors: Array) -> Any:
        backend, contraction = self.backend, self.contraction(tensors)
        passes, limit = contraction.passes, contraction.limit
        device = backend.device(backend.place_of(tensors))
        peak = inf if passes.schedule.cuts or passes.strips else self._peak(tensors, device)
        if not limit.is_given and peak > limit.nbytes - kept_bytes() and self.is_large:
            release_workspaces()  # which the limit has counted as free
        if peak <= limit.nbytes:
            return self.whole()(*tensors)
        if recorded := tuple([i for i, x in enumerate(tensors) if backend.awaits_gradient(x)]):
            usable_bytes(passes.network, recorded, itemsize_of(passes.dtype), limit)  # may refuse
        slots = dict(enumerate(tensors))
        if self.network.environments:
            return self._environments(contraction, slots)
        if len(tensors) == 1:
            slots[1] = self._one(tensors[0])
        value, *exponent = run_pass(contraction, (contraction.result_slot,), slots)
        return self._returned(value, exponent)

    def _environments(self, contraction: SlicedContraction, slots: dict[int, Array]) -> list[Any]:
        wanted, dtype = self.network.environments, self.passes.dtype
        for slot in wanted if len(wanted) > 1 else ():
            if self.signature.dtypes[slot] != dtype:
                slots[slot] = self.backend.astype(slots[slot], dtype)
        slots[contraction.result_slot] = self._one(slots[0])
        found = run_pass(contraction, tuple(sorted(wanted)), slots)
        exponent = found[len(wanted) :]
        by_slot = dict(zip(sorted(wanted), found, strict=False))
        del found
        for slot in wanted:
            # A gradient is the conjugate of the environment, unless the tensor is conjugated too.
            if is_complex(dtype) and not self.network.conj[slot]:
                by_slot[slot] = self.backend.conj(by_slot[slot])
        return [self._returned(by_slot[slot], exponent) for slot in wanted]

    def _returned(self, x: Array, exponent: list[Array]) -> Any:
        fresh = self.backend.fresh
        x = x if x.shape else fresh(x)
        return (x, fresh(self.backend.stop_gradient(exponent[0]))) if exponent else x

    def _one(self, like: Array) -> Array:
        return self.backend.astype(
            self.backend.constant(np.ones((), bool), like), self.passes.dtype
        )

    def _peak(self, tensors: tuple[Array, ...], device: Device) -> float:
        """The peak memory without slices."""
        if 0 in self.network.sizes:
            return inf
        is_laid_out = (  # by tnad, which then knows the peak
            device.writes_in_place
            and not self.signature.is_traced
            and len(set(self.signature.dtypes)) == 1
            and not any(map(self.backend.is_differentiated, tensors))
        )
        if not is_laid_out:
            return self.recorded_bound(device)
        copied = sum(x.nbytes for x in tensors if not self.backend.is_dense(x))
        return self.whole_peak(device) + 2 * copied
