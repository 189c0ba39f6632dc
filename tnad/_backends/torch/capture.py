"""What a function closes over, on torch: the recorded tensors that reach torch's functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tnad._backends.operation import Array, Arrays, Opened
from tnad._backends.torch import graph
from tnad._errors import DerivativeError


class _Swapping(TorchFunctionMode):
    def __init__(self, swap: Callable[[Array], Array]) -> None:
        super().__init__()
        self.swap = swap

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, self.swap, (args, kwargs or {}))
        return f(*args, **kwargs)


class _Watching(TorchDispatchMode):
    """A watched contraction runs as torch's own steps. Its `Function` would escape the swap."""

    def __torch_dispatch__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return f(*args, **kwargs or {})


def opened(f: Callable[[Array], Array], x: Array) -> Opened:
    captured: dict[int, Array] = {}

    def noted(y: Array) -> Array:
        if y.requires_grad:
            captured[id(y)] = y
            return y.detach()
        return y

    def replayed(x: Array, arrays: Arrays) -> Array:
        others = dict(zip(captured, arrays, strict=True))
        with _Watching(), _Swapping(lambda y: others.get(id(y), y)):
            return f(x)

    with _Watching(), _Swapping(noted):
        f(x)
    stand_ins = [y.detach().requires_grad_() for y in captured.values()]
    for y in stand_ins:
        y.tnad_leaf = "stand-in"
    if set(graph.leaf_kinds([replayed(x, stand_ins)])) - {"stand-in"}:
        raise DerivativeError(
            "matvec closes over a differentiated tensor and hands it straight to a "
            "torch.autograd.Function, where tnad cannot follow it; pass all such tensors in params"
        )
    return replayed, list(captured.values())
