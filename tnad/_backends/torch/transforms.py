"""Transforms on torch: by its plain autograd where that is sound, and else by `torch.func`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Function, FunctionWithAux, loop_over_batch
from tnad._backends.torch import graph, internals
from tnad._backends.torch.arrays import unwrapped_values
from tnad._backends.torch.flags import on_derivative, raise_if, report_flag
from tnad._backends.torch.internals import NeedsPlainTensors
from tnad._backends.torch.operations import apply


class _ForwardMode:
    """torch has one forward mode for all threads, and the first to leave it erases all tangents."""

    def __init__(self) -> None:
        self._lock, self.claims = threading.RLock(), 0

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        if not self._lock.acquire(blocking=False):
            yield False
            return
        self.claims += 1
        try:
            yield True
        finally:
            self.claims -= 1
            self._lock.release()


_forward_mode = _ForwardMode()


def inside_torch_func() -> bool:
    has_own_duals = internals.has_forward_mode() and not _forward_mode.claims
    return has_own_duals or internals.has_transforms()


def is_differentiated(x: Array) -> bool:
    return (x.requires_grad and torch.is_grad_enabled()) or inside_torch_func()


def known_value(x: Array, whole_batch: bool = False) -> np.ndarray | None:
    return None if torch.compiler.is_compiling() or x.is_meta else unwrapped_values(x, whole_batch)


def _in_forward_mode(f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    # A dual tensor cannot be made of one whose entries share memory.
    outputs, pushed, *_ = torch.func.jvp(f, ([x.contiguous() for x in xs],), (tangents,))
    return outputs, pushed


class TorchTransforms(Backend):
    order_is_exact, batches = False, True
    apply, on_derivative = staticmethod(apply), staticmethod(on_derivative)
    raise_if, report_flag = staticmethod(raise_if), staticmethod(report_flag)
    is_differentiated, known_value = staticmethod(is_differentiated), staticmethod(known_value)

    def vjp(
        self, f: FunctionWithAux, xs: Arrays, once: bool = False
    ) -> tuple[Arrays, Arrays, Function]:
        if not (torch.compiler.is_compiling() or inside_torch_func()):
            return graph.vjp(f, xs, once)
        outputs, pull_back, aux = torch.func.vjp(f, xs, has_aux=True)  # type: ignore[misc]
        return outputs, aux, lambda cotangents: pull_back(cotangents)[0]

    def jvp(self, f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        try:
            if torch.compiler.is_compiling():
                return _in_forward_mode(f, xs, tangents)
            with _forward_mode.claimed() as is_ours:
                # A checkpoint's two runs must take one way, whatever other threads are doing.
                if is_ours and not graph.running.is_checkpointed:
                    return _in_forward_mode(f, xs, tangents)
        except NeedsPlainTensors:
            if inside_torch_func():
                raise
        # Jᴴ is linear, so its own pullback is J.
        outputs, _, pull_back = self.vjp(lambda xs: (f(xs), []), xs)
        zeros = [torch.zeros_like(y) for y in outputs]
        return outputs, self.vjp(lambda cotangents: (pull_back(cotangents), []), zeros)[2](tangents)

    def vmap(self, f: Function, xs: Arrays) -> Arrays:
        try:
            if xs[0].shape[0]:
                return torch.func.vmap(f)(xs)
        except NeedsPlainTensors:
            if inside_torch_func():
                raise
        return loop_over_batch(f, xs, torch.stack)

    def map_pullback(self, pull_back: Function, cotangents: Arrays) -> Arrays:
        # A graph that was recorded on plain tensors expects plain cotangents.
        return loop_over_batch(pull_back, cotangents, torch.stack)

    def stop_gradient(self, x: Array) -> Array:
        return x.detach()

    def is_differentiable(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())

    def derivative_order(self, xs: Arrays) -> int:
        kinds = set(graph.leaf_kinds(xs)) if torch.is_grad_enabled() else set()
        if "user" in kinds:
            # Nothing says how often the user will call `backward`.
            return max(graph.running.depth + 1, 2)
        # Outside any transform of this thread, another thread's must be recording.
        return (graph.running.depth or 2) if kinds else 0

    def in_last_pass(self) -> bool:
        return not torch.is_grad_enabled()

    def linearized(self, f: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
        # Without recording, the graph is not counted as part of an outer one. Its own hooks keep an
        # enclosing `checkpoint` from recomputing it on each use.
        with torch.no_grad(), graph.keeping(), graph.at_depth(0):
            pull_back = graph.vjp(lambda xs: ([f(xs[0])], []), [x], once=False)[2]
        return lambda cotangent: pull_back([cotangent])[0]

    def checkpoint(self, f: Function, xs: Arrays) -> Arrays:
        if inside_torch_func() or not torch.is_grad_enabled():
            return f(xs)
        from torch.utils.checkpoint import checkpoint as recomputed
        from torch.utils.checkpoint import set_checkpoint_early_stop

        depth = graph.running.depth

        def as_first_called(*arrays: Array) -> Arrays:
            with graph.at_depth(depth, is_checkpointed=True):
                return f(list(arrays))

        with set_checkpoint_early_stop(False):  # `f` compares its two results
            return recomputed(as_first_called, *xs, use_reentrant=False)

    def with_control_flow(self, f: Callable[..., Any], name: str) -> Callable[..., Any]:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(f)
        if inside_torch_func():
            raise NeedsPlainTensors(
                f"{name} cannot run inside torch.func or torch's forward mode; use tnad.grad, "
                "tnad.jvp, tnad.vmap and tnad.hessian, or backward()"
            )
        return f
