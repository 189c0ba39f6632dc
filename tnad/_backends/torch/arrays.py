"""Looking at torch's tensors, and at the numpy arrays that they are made of."""

from typing import Any

import numpy as np
import torch
from torch._C import _functorch

from tnad._backends.operation import Array

_DTYPES = {str(x).removeprefix("torch."): x for x in vars(torch).values() if type(x) is torch.dtype}


def native_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    return _DTYPES[dtype if isinstance(dtype, str) and dtype in _DTYPES else np.dtype(dtype).name]


def can_share(x: np.ndarray) -> bool:
    """torch has no read-only or reversed tensors, and crashes on unaligned ones."""
    flags, size = x.flags, x.itemsize
    if not (flags.writeable and flags.aligned) or any([s < 0 or s % size for s in x.strides]):
        return False
    # In a view, numpy aligns a complex number only as it does one of its parts.
    return flags.owndata or x.dtype.kind != "c" or x.ctypes.data % size == 0


def unwrapped_values(x: Array, whole_batch: bool = False) -> np.ndarray | None:
    """From under torch.func's wrappers. None for a batch, unless all of it is wanted."""
    while _functorch.is_functorch_wrapped_tensor(x):
        if _functorch.is_batchedtensor(x) and not whole_batch:
            return None
        x = _functorch.get_unwrapped(x)
    with torch._C._DisableFuncTorch():
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
