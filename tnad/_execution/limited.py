"""Decides at each call whether a contraction fits whole, and runs it in slices if not."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from autograd.core import VJPNode

from tnad._backends.autodiff import autodiff_for
from tnad._backends.protocol import Array
from tnad._backends.selection import backend_named, contractor_named
from tnad._backends.workspace import kept_bytes
from tnad._execution.signature import Signature
from tnad._execution.sliced.contraction import Planner, SlicedContraction
from tnad._execution.sliced.rules import run_pass
from tnad._planning.blueprint import Blueprint
from tnad._planning.limits import UNLIMITED, Limit, free_limit
from tnad._planning.options import Options
from tnad._planning.peaks import itemsize_of, recorded_bound, whole_peak
from tnad._planning.slicing import usable_bytes


class LimitedRunner:
    """`whole` makes the runner for the contraction in one piece."""

    def __init__(
        self,
        blueprint: Blueprint,
        signature: Signature,
        options: Options,
        whole: Callable[[], Callable],
    ) -> None:
        self.network, self.signature, self.options = blueprint.network, signature, options
        self.backend = backend_named(signature.backend)
        self.ops, self.autodiff = contractor_named(signature.backend), autodiff_for(self.backend)
        self.given_limit = options.memory_limit or blueprint.limit
        self.always_sliced = bool(blueprint.cuts) or options.strip_exponent
        self.whole = cache(whole)
        network = self.network
        self.whole_peak = cache(lambda machine: whole_peak(network, machine, signature.dtype))
        traceable = self.ops.machine.without_kernel()
        self.recorded_bound = cache(lambda: recorded_bound(network, traceable, signature.dtype))

        dtype = signature.dtype
        if options.strip_exponent and not _is_inexact(dtype):
            dtype = self.backend.dtype_name(self.backend.asarray(np.zeros(())))
        # An environment has the result's type, where a gradient has its tensor's.
        dtypes = [
            dtype if i in self.network.environments else t for i, t in enumerate(signature.dtypes)
        ]
        dtypes += [dtype] * (2 if len(dtypes) == 1 else 1)
        self.planner = Planner(blueprint, tuple(dtypes), options.strip_exponent, options.progress)
        self.apply = self.autodiff.apply
        if signature.backend == "torch" and signature.traced:
            from tnad._execution.sliced import torch_compile

            self.apply = torch_compile.apply

    def __call__(self, *tensors: Array) -> Any:
        limit = self.given_limit or self._default_limit(tensors)
        if not self.always_sliced and self._fits_whole(tensors, limit):
            return self.whole()(*tensors)
        if recorded := self._awaiting_gradients(tensors):  # to refuse before the forward pass
            usable_bytes(self.planner.network, recorded, itemsize_of(self.planner.dtype), limit)
        executor = self.options.executor and self.options.executor()
        contraction = SlicedContraction(
            self.planner, self.backend, self.autodiff, self.apply, limit, executor
        )
        slots = dict(enumerate(tensors))
        if self.network.environments:
            return self._environments(contraction, slots)
        if len(tensors) == 1:
            slots[1] = self._one(tensors[0])
        value, *exponent = run_pass(contraction, (contraction.result_slot,), slots)
        return self._returned(value, exponent)

    def _environments(self, contraction: SlicedContraction, slots: dict[int, Array]) -> list[Any]:
        wanted, dtype = self.network.environments, self.planner.dtype
        for slot in wanted if len(wanted) > 1 else ():
            if self.signature.dtypes[slot] != dtype:
                slots[slot] = self.ops.cast(slots[slot], dtype)
        slots[contraction.result_slot] = self._one(slots[0])
        found = run_pass(contraction, tuple(sorted(wanted)), slots)
        exponent = found[len(wanted) :]
        by_slot = dict(zip(sorted(wanted), found, strict=False))
        del found
        for slot in wanted:
            # A gradient is the conjugate of the environment, unless the tensor is conjugated too.
            if "complex" in dtype and not self.network.conj[slot]:
                by_slot[slot] = self.ops.copy(self.ops.conj(by_slot[slot]))
        return [self._returned(by_slot[slot], exponent) for slot in wanted]

    def _returned(self, x: Array, exponent: list[Array]) -> Any:
        # Without axes, a copy is what the backend's own `sum` would give.
        x = x if x.shape else self.ops.copy(x)
        return (x, self.ops.copy(self.autodiff.stop_gradient(exponent[0]))) if exponent else x

    def _one(self, like: Array) -> Array:
        if self.backend.name == "torch":
            return self.ops.cast(like.new_ones(()), self.planner.dtype)
        return self.backend.asarray(np.ones(()), self.planner.dtype)

    def _default_limit(self, tensors: tuple[Array, ...]) -> Limit:
        """Accelerators get none: they raise when they are full, where a host kills the process."""
        if self.backend.name == "torch" and not all(x.is_cpu for x in tensors):
            return UNLIMITED
        if self.backend.name == "jax":
            import jax

            if jax.default_backend() != "cpu":
                return UNLIMITED
        return free_limit(reclaimable=kept_bytes())

    def _fits_whole(self, tensors: tuple[Array, ...], limit: Limit) -> bool:
        if 0 in self.network.sizes:
            return False
        is_plain = (
            self.backend.name != "jax"
            and not self.signature.traced
            and len(set(self.signature.dtypes)) == 1
            and not any(map(self.autodiff.is_differentiated, tensors))
        )
        if not is_plain:
            return self.recorded_bound() <= limit.nbytes
        copied = sum(x.nbytes for x in tensors if not _is_contiguous(x))
        return self.whole_peak(self.ops.machine_for(tensors)) + 2 * copied <= limit.nbytes

    def _awaiting_gradients(self, tensors: tuple[Array, ...]) -> tuple[int, ...]:
        """The tensors that reverse mode is known to be recording."""
        if self.backend.name == "torch":
            is_on = any(map(self.autodiff.is_differentiated, tensors))
            return tuple(i for i, x in enumerate(tensors) if is_on and x.requires_grad)
        nodes = (getattr(x, "_node", None) for x in tensors)
        return tuple(i for i, node in enumerate(nodes) if isinstance(node, VJPNode))


def _is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def _is_contiguous(x: Array) -> bool:
    if isinstance(x, np.ndarray):
        return x.flags.c_contiguous
    return x.is_contiguous() and not x.is_conj()
