"""Looking at torch's tensors, and at the numpy arrays that they are made of."""

import re
from functools import cache
from typing import Any

import numpy as np
import torch

from tnad._backends.operation import Array
from tnad._backends.torch import internals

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


@cache
def has_doubles(device: torch.device) -> bool:
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError) as error:
        # Only a refusal of the type, as on Apple's MPS, means no. A device may just be full.
        if isinstance(error, TypeError) or re.search("float64|double|fp64", str(error), re.I):
            return False
        raise
    return True


def layers(x: Array) -> list[Array]:
    """`x` as each running `torch.func` transform sees it, and last the plain tensor."""
    found = [x]
    while (x := internals.unwrapped_once(x)) is not found[-1]:
        found.append(x)
    return found


def unwrapped_values(x: Array, whole_batch: bool = False) -> np.ndarray | None:
    """The values inside torch.func's wrappers. None for a batch, unless all of it is wanted."""
    plain = layers(x)[-1]
    if plain.ndim > x.ndim and not whole_batch:
        return None
    return internals.outside_transforms(
        lambda: (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy(force=True)
    )
