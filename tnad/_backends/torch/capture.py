"""What a function closes over, on torch: the recorded tensors that reach torch's functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tnad._backends.operation import Array, Arrays, Converted
from tnad._backends.torch import graph, internals
from tnad._errors import DerivativeError


class _Swapping(TorchFunctionMode):
    def __init__(self, swap: Callable[[Array], Array]) -> None:
        super().__init__()
        self.swap = swap

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return f(*self.swapped(args), **{k: self.swapped(x) for k, x in (kwargs or {}).items()})

    def swapped(self, x: Any) -> Any:
        if isinstance(x, list | tuple) and not isinstance(x, torch.Size):
            return (list if isinstance(x, list) else tuple)(map(self.swapped, x))
        return self.swap(x) if isinstance(x, torch.Tensor) else x

    def call(self, f: Callable[[Array], Array], x: Array) -> Array:
        # A watched contraction runs as torch's own steps. Its `Function` would escape the swap.
        with internals.watching(), self:
            return f(x)


def closure_convert(f: Callable[[Array], Array], x: Array) -> Converted:
    captured: dict[int, Array] = {}

    def noted(y: Array) -> Array:
        if y.requires_grad:
            captured[id(y)] = y
            return y.detach()
        return y

    def replayed(x: Array, arrays: Arrays) -> Array:
        others = dict(zip(captured, arrays, strict=True))
        return _Swapping(lambda y: others.get(id(y), y)).call(f, x)

    _Swapping(noted).call(f, x)
    stand_ins = [y.detach().requires_grad_() for y in captured.values()]
    for y in stand_ins:
        y.tnad_leaf = "stand-in"
    if set(graph.leaf_kinds([replayed(x, stand_ins)])) - {"stand-in"}:
        raise DerivativeError(
            "matvec closes over a differentiated tensor and hands it straight to a "
            "torch.autograd.Function, where tnad cannot follow it; pass all such tensors in params"
        )
    return replayed, list(captured.values())
