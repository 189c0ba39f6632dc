"""Leaving the modes in which torch multiplies at less than its tensors' precision."""

import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from tnad._backends.backend import Caller, Result, called_within
from tnad._backends.torch import internals
from tnad._backends.torch.arrays import layers
from tnad._blocks.structure import BlockSparse

_AUTOCAST = [x for x in ("cpu", "cuda", "mps", "xpu") if torch.amp.is_autocast_available(x)]
_PRODUCTS = [("cuda", "matmul"), ("mkldnn", "matmul")]
_PARENTS = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")]
# The names of nodes that may multiply matrices. Only those of torch's own rules end in a digit.
_MULTIPLIES = re.compile(r"mm|mv|dot|linalg|solve|\D$", re.IGNORECASE)


class _Flags:
    """torch's switches for TF32 and bfloat16. Threads share them, so the last one restores them."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.RLock(), 0

    def are_lowered(self) -> bool:
        """Whether the user has lowered the precision."""
        with self.lock:
            return bool(
                self.holders
                or internals.precision_flag(*_PRODUCTS[0]) == "tf32"
                or internals.precision_flag(*_PRODUCTS[1]) in ("tf32", "bf16")
                or torch.get_float32_matmul_precision() != "highest"
            )

    @contextmanager
    def suspended(self) -> Iterator[None]:
        with self.lock:
            if not self.holders:
                self._suspend()
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    self._restore()

    def _suspend(self) -> None:
        # A flag at "none" reads as its parent does, so the parents are cleared to read it.
        parents = _exchanged(dict.fromkeys(_PARENTS, "none"))
        self.newer = _exchanged(dict.fromkeys(_PRODUCTS, "ieee"))
        _exchanged(parents)
        # torch refuses to read the older setting while the newer flags contradict it.
        self.older = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")

    def _restore(self) -> None:
        torch.set_float32_matmul_precision(self.older)
        _exchanged(self.newer)


def _exchanged(flags: dict[tuple[str, str], str]) -> dict[tuple[str, str], str]:
    """Sets these in turn, and gives what each was."""
    before = {}
    for name, value in flags.items():
        before[name] = internals.precision_flag(*name)
        internals.set_precision_flag(*name, value)
    return before


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_precise = False


_flags, _running = _Flags(), _Thread()


def full_precision() -> Caller | None:
    if internals.is_intercepted():
        for kind in filter(torch.is_autocast_enabled, _AUTOCAST):
            return partial(called_within, torch.autocast(kind, enabled=False))
    if torch.compiler.is_compiling() or _running.is_precise or not _flags.are_lowered():
        return None
    return _call_precisely


def _call_precisely(f: Callable[[], Result]) -> Result:
    first, _running.is_precise = internals.next_node_number(), True
    try:
        with _flags.suspended():
            results = f()
    finally:
        _running.is_precise = False
    _guard_nodes(results, first)
    return results


def _guard_nodes(results: object, first: int) -> None:
    """Suspends the flags for the backward steps of these results, back to the node `first`."""
    pending, seen = [y.grad_fn for x in _tensors(results) for y in layers(x)], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and internals.node_number(node) >= first:
            seen.add(node)
            pending += [child for child, _ in node.next_functions]
            if node.next_functions and _MULTIPLIES.search(node.name()):
                step = _BackwardStep()
                node.register_prehook(step.begin)
                node.register_hook(step.end)


class _BackwardStep:
    def begin(self, _: object) -> None:
        # If the step raises, `end` is not called. The pass then drops the context, which ends it.
        stack = ExitStack()
        stack.enter_context(_flags.suspended())
        internals.after_backward_pass(stack.close)
        self.stack, self.first = weakref.ref(stack), internals.next_node_number()

    def end(self, gradients: object, _: object) -> None:
        if stack := self.stack():
            stack.close()
        _guard_nodes(gradients, self.first)  # for a further derivative


def _tensors(tree: object) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, BlockSparse):
        yield from _tensors(tree._data)
    elif isinstance(tree, list | tuple | dict):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _tensors(part)
