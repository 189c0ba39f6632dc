"""Transforms on torch: by its plain autograd where that is sound, and else by `torch.func`."""

import numpy as np
import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from tnad._backends.autodiff import Arrays, Function, FunctionWithAux
from tnad._backends.protocol import Array
from tnad._backends.torch import graph


def inside_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def vjp(f: FunctionWithAux, xs: Arrays, once: bool = False) -> tuple[Arrays, Arrays, Function]:
    if not (torch.compiler.is_compiling() or inside_torch_func()):
        return graph.vjp(f, xs, once)
    outputs, pull_back, aux = torch.func.vjp(f, xs, has_aux=True)  # type: ignore[misc]
    return outputs, aux, lambda cotangents: pull_back(cotangents)[0]


def jvp(f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    # A dual tensor cannot be made of one whose entries share memory.
    outputs, pushed, *_ = torch.func.jvp(f, ([x.contiguous() for x in xs],), (tangents,))
    return outputs, pushed


def stop_gradient(x: Array) -> Array:
    return x.detach()


def known_value(x: Array) -> np.ndarray | None:
    if torch.compiler.is_compiling() or x.is_meta:
        return None
    while _functorch.is_functorch_wrapped_tensor(x):
        if _functorch.is_batchedtensor(x):
            return None
        x = _functorch.get_unwrapped(x)
    with torch._C._DisableFuncTorch():
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)


def is_differentiated(x: Array) -> bool:
    return (x.requires_grad and torch.is_grad_enabled()) or inside_torch_func()
