"""The private names of torch that tnad uses, each with a slower way if a release lacks it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from math import inf
from operator import attrgetter, methodcaller
from typing import Any

import torch
from torch.autograd import forward_ad

from tnad._backends.operation import Array

FALLBACKS: dict[str, Callable] = {}
_kept: list[Callable[[], None]] = []


class NeedsPlainTensors(NotImplementedError):
    """Something cannot run inside `torch.func`. tnad's `jvp` and `vmap` then do without that."""


def _unless_torch_has(*paths: str, adapted: Callable = lambda found: found) -> Callable:
    """Puts torch's own function, or what `adapted` makes of several, in a fallback's place."""

    def choose(fallback: Callable) -> Callable:
        FALLBACKS[fallback.__name__] = fallback
        try:
            return adapted(*(attrgetter(path)(torch) for path in paths))
        except AttributeError:
            return fallback

    return choose


def _raises(f: Callable[[], object]) -> bool:
    try:
        f()
    except (RuntimeError, NotImplementedError):
        return True
    return False


class _OldStyle(torch.autograd.Function):
    """torch.func refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


@_unless_torch_has("_C._are_functorch_transforms_active")
def has_transforms() -> bool:
    return _raises(_OldStyle.apply)


@_unless_torch_has(
    "autograd.forward_ad._current_level", adapted=lambda _: lambda: forward_ad._current_level >= 0
)
def has_forward_mode() -> bool:
    return not _raises(lambda: forward_ad.make_dual(torch.zeros(()), torch.zeros(())))


@_unless_torch_has(
    *("_C._len_torch_dispatch_stack", "_C._is_any_autocast_enabled", "_C._is_tracing"),
    adapted=lambda modes, autocast, tracing: lambda: modes() or autocast() or tracing(),
)
def is_intercepted() -> bool:
    """Whether a mode or a tracer may be watching torch's operations."""
    return True


def _idle_mode(base: Any) -> Callable:
    class Idle(base):
        def __torch_dispatch__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return f(*args, **kwargs or {})

    return Idle


@_unless_torch_has("utils._python_dispatch.TorchDispatchMode", adapted=_idle_mode)
def watching() -> AbstractContextManager:
    """A mode that changes no result, and in which `is_intercepted` holds."""
    from torch.utils.flop_counter import FlopCounterMode

    return FlopCounterMode(display=False)


@_unless_torch_has("utils._pytree.register_pytree_node")
def register_container(kind: type, flatten: Callable, unflatten: Callable) -> None:
    """Only torch's own transforms need this: tnad's take containers apart themselves."""


@_unless_torch_has("_C._autograd._get_current_graph_task_keep_graph")
def keeps_graph() -> bool:
    return True


@_unless_torch_has("Tensor._is_zerotensor")
def has_no_memory(x: Array) -> bool:
    return _raises(x.data_ptr) or not x.data_ptr()


@_unless_torch_has("_C._functorch.is_legacy_batchedtensor")
def is_batch_of_gradients(x: Array) -> bool:
    """Of the older vmap, which `is_grads_batched` uses."""
    return _raises(x.data_ptr)


@_unless_torch_has(
    "_remove_batch_dim", adapted=lambda remove: lambda x, level: remove(x, level, 1, 0)
)
def unbatched(x: Array, level: int) -> Array:
    raise NeedsPlainTensors("with this torch, tnad cannot check a batch of gradients; use a loop")


@_unless_torch_has(
    *("_C._functorch.is_functorch_wrapped_tensor", "_C._functorch.get_unwrapped"),
    adapted=lambda is_wrapped, unwrap: lambda x: unwrap(x) if is_wrapped(x) else x,
)
def unwrapped_once(x: Array) -> Array:
    return torch.func.debug_unwrap(x, recurse=False)


def _disabling(disabled: Callable) -> Callable:
    def call(f: Callable[[], Any]) -> Any:
        with disabled():
            return f()

    return call


@_unless_torch_has("_C._DisableFuncTorch", adapted=_disabling)
def outside_transforms(f: Callable[[], Any]) -> Any:
    if not has_transforms():
        return f()
    with ThreadPoolExecutor(1) as other_thread:  # as each thread has transforms of its own
        return other_thread.submit(f).result()


def _by_level(running: Callable, level_of: Callable, jvp: object) -> Callable:
    return lambda x: any(y.key() == jvp and y.level() == level_of(x) for y in running() or ())


@_unless_torch_has(
    *("_C._functorch.get_interpreter_stack", "_C._functorch.maybe_get_level"),
    "_C._functorch.TransformType.Jvp",
    adapted=_by_level,
)
def is_jvp_wrapper(x: Array) -> bool:
    return (inner := unwrapped_once(x)) is not x and inner.ndim == x.ndim and not x.requires_grad


@_unless_torch_has("autograd.forward_ad._set_fwd_grad_enabled")
def forward_mode_enabled(is_enabled: bool) -> AbstractContextManager:
    raise NeedsPlainTensors("with this torch, tnad's rules need tnad.jvp in place of torch's own")


@_unless_torch_has("_assert_async")
def assert_in_graph(holds: Array, message: str) -> None:
    if not holds:  # which breaks the graph
        raise RuntimeError(message)


@_unless_torch_has("_C._get_fp32_precision_getter")
def precision_flag(backend: str, operation: str) -> str:
    """Older releases have only `set_float32_matmul_precision`."""
    return "none"


@_unless_torch_has("_C._set_fp32_precision_setter")
def set_precision_flag(backend: str, operation: str, value: str) -> None:
    pass


@_unless_torch_has("autograd._get_sequence_nr")
def next_node_number() -> int:
    return 0


@_unless_torch_has(
    "autograd.graph.Node._sequence_nr", adapted=lambda _: methodcaller("_sequence_nr")
)
def node_number(node: Any) -> float:
    """Each thread numbers its nodes in order. Without that, any may be new."""
    return inf


@_unless_torch_has("autograd.Variable._execution_engine.queue_callback")
def after_backward_pass(f: Callable[[], None]) -> None:
    _kept[:] = [f]  # until the next such call
