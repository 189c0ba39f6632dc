"""Conversion and types on torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._C import _functorch

from tnad._backends.host import NUMBERS, common_dtype, holds, host_array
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
        common = native_dtype(result_dtype(items))
        x = torch.stack([item.to(common) for item in items])
    elif not isinstance(x, torch.Tensor):
        x = host_array(x)
        if not _can_share(x):
            x = x.copy()
        x = torch.as_tensor(x, device=settings.device if like is None else like.device)
    return x if dtype is None else x.to(native_dtype(dtype))


def _can_share(x: np.ndarray) -> bool:
    """torch has no read-only or reversed tensors, and crashes on unaligned ones."""
    flags, size = x.flags, x.itemsize
    if not (flags.writeable and flags.aligned) or any([s < 0 or s % size for s in x.strides]):
        return False
    # In a view, numpy aligns a complex number only as it does one of its parts.
    return flags.owndata or x.dtype.kind != "c" or x.ctypes.data % size == 0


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
    kinds = [type(x) if type(x) in NUMBERS else dtype_name(x) for x in operands]
    return common_dtype(frozenset(kinds))
