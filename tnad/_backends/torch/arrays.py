"""Conversion and types on torch."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch._C import _functorch

from tnad._backends.host import NUMBERS, holds, host_array
from tnad._backends.protocol import Array
from tnad._config import settings

name = "torch"


def native_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    return getattr(torch, dtype if dtype == "bfloat16" else np.dtype(dtype).name)


def asarray(x: Any, dtype: Any = None, like: Array = None) -> Array:
    if holds(x, torch.Tensor):
        like = next((item for item in x if isinstance(item, torch.Tensor)), like)
        items = [asarray(item, like=like) for item in x]
        x = torch.stack(items)
    elif not isinstance(x, torch.Tensor):
        x = host_array(x)
        # torch has no read-only or reversed tensors.
        if not x.flags.writeable or any(s < 0 or s % x.itemsize for s in x.strides):
            x = x.copy()
        x = torch.as_tensor(x, device=settings.device if like is None else like.device)
    return x if dtype is None else x.to(native_dtype(dtype))


def to_numpy(x: Array) -> np.ndarray:
    if not isinstance(x, torch.Tensor):
        return host_array(x)
    values = unwrapped_values(x)
    if values is None:
        raise TypeError("inside vmap, an array stands for a whole batch and has no one value")
    return values


def unwrapped_values(x: Array, whole_batch: bool = False) -> np.ndarray | None:
    """From under torch.func's wrappers. None for a batch, unless all of it is wanted."""
    while _functorch.is_functorch_wrapped_tensor(x):
        if _functorch.is_batchedtensor(x) and not whole_batch:
            return None
        x = _functorch.get_unwrapped(x)
    with torch._C._DisableFuncTorch():
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)


def dtype_name(x: Array) -> str:
    return str(x.dtype).removeprefix("torch.")


def result_dtype(operands: Sequence[Any]) -> str:
    if all(type(x) in NUMBERS for x in operands):
        return np.result_type(*set(operands)).name
    # torch ranks tensors with axes over those without, and those over numbers. Stand-ins of the
    # same rank and type let it apply its own rule.
    kinds = dict.fromkeys(
        type(x)(1) if type(x) in NUMBERS else (min(x.ndim, 1), x.dtype) for x in operands
    )
    tensors = [torch.ones((1,) * k[0], dtype=k[1]) for k in kinds if isinstance(k, tuple)]
    numbers = {type(x): type(x)(1) for x in operands if type(x) in NUMBERS}
    return dtype_name(reduce(torch.mul, [*tensors, *numbers.values()]))
