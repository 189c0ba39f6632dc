"""Reverse mode on plain tensors, which is several times cheaper to enter than `torch.func`."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from tnad._backends.operation import Array, Arrays, Function, FunctionWithAux
from tnad._backends.selection import in_full_precision
from tnad._backends.torch import internals


class _Thread(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # of the calls to `vjp` that are running
        self.is_checkpointed = False


running = _Thread()


@contextmanager
def at_depth(depth: int, is_checkpointed: bool = False) -> Iterator[None]:
    before = running.depth, running.is_checkpointed
    running.depth, running.is_checkpointed = depth, is_checkpointed or before[1]
    try:
        yield
    finally:
        running.depth, running.is_checkpointed = before


def keeping() -> AbstractContextManager:
    """Saves tensors for the backward pass, whatever hooks are in force."""
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)


def vjp(f: FunctionWithAux, xs: Arrays, once: bool) -> tuple[Arrays, Arrays, Function]:
    recording = torch.is_grad_enabled()
    # When a checkpoint runs again, the leaves of the transform around it are already spent.
    nested = recording and (running.is_checkpointed or any(x.requires_grad for x in xs))
    # An enclosing checkpoint would recompute itself for each backward pass in here.
    with _recording(), keeping() if running.is_checkpointed else nullcontext():
        # A view is a node of its own, so `f` may also close over the tensor that it is given.
        inputs = [x.view_as(x) if recording and x.requires_grad else _new_leaf(x) for x in xs]
        with at_depth(running.depth + 1):
            outputs, aux = f(inputs)
    for x in inputs:
        x.tnad_leaf = "spent"
    nested = nested or (recording and any(kind != "spent" for kind in leaf_kinds(outputs + aux)))
    reached = [i for i, y in enumerate(outputs) if y.requires_grad]

    def pull_back(cotangents: Arrays) -> Arrays:
        seeds = [cotangents[i] for i in reached]
        again = torch.is_grad_enabled() and (nested or any(g.requires_grad for g in seeds))
        if not reached or not inputs:
            return [torch.zeros_like(x) for x in inputs]
        found = _gradients(
            [outputs[i] for i in reached],
            inputs,
            seeds,
            retain_graph=again or not once,
            create_graph=again,
            allow_unused=True,
        )
        gradients = [
            torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
        ]
        if internals.has_transforms():
            return gradients
        taken = {g.untyped_storage() for g in seeds}
        return [_in_own_memory(g, taken) for g in gradients]

    if nested:
        return outputs, aux, pull_back
    return [y.detach() for y in outputs], [y.detach() for y in aux], pull_back


@in_full_precision
def _gradients(*args: Any, **kwargs: Any) -> tuple[Array, ...]:
    """On this thread, which has the caller's settings, rather than on an accelerator's own."""
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(*args, **kwargs)


def leaf_kinds(tensors: Arrays) -> Iterator[str]:
    """Who differentiates each leaf that these tensors depend on.

    That is a "running" call to `vjp`, a "spent" one, or the "user" with torch's own tools.
    """
    for x in tensors:
        if x.requires_grad and x.grad_fn is None:
            yield getattr(x, "tnad_leaf", "user")
    seen = {x.grad_fn for x in tensors}
    pending = [node for node in seen if node is not None]
    while pending:
        node = pending.pop()
        if not (edges := node.next_functions) and hasattr(node, "variable"):
            yield getattr(node.variable, "tnad_leaf", "user")
        for child, _ in edges:
            if child is not None and child not in seen:
                seen.add(child)
                pending.append(child)


@contextmanager
def _recording() -> Iterator[None]:
    inferring = torch.is_inference_mode_enabled()
    with torch.inference_mode(False) if inferring else nullcontext(), torch.enable_grad():
        yield


def _new_leaf(x: Array) -> Array:
    leaf = (x.clone() if x.is_inference() else x).detach().requires_grad_()
    leaf.tnad_leaf = "running"
    return leaf


def _in_own_memory(gradient: Array, taken: set[torch.UntypedStorage]) -> Array:
    """Copied if a rule has passed on a view of the seed, or of another argument's gradient."""
    memory = gradient.untyped_storage()
    if memory in taken or 0 in gradient.stride():
        return gradient.clone()
    taken.add(memory)
    return gradient.resolve_conj()
