"""Constants that stay on an accelerator between calls, in a bounded share of its memory."""

from collections.abc import Callable, Hashable
from functools import cache

import torch

from tnad._backends.operation import Array, Arrays
from tnad._backends.torch import internals
from tnad._backends.workspace import SHARES, on_devices

_captured: set[Array] = set()  # a CUDA graph reads these at each replay, so they must stay


def place_key(like: Array) -> tuple[torch.device, type, bool]:
    """Constants that a tracer or `inference_mode` has made are of no use elsewhere."""
    return like.device, type(like), torch.is_inference_mode_enabled()


def kept(key: Hashable, like: Array, make: Callable[[], Arrays]) -> Arrays:
    key = key, place_key(like)
    if (found := on_devices.get(key)) is None:
        found = make()
        # A graph computes nothing until it is replayed, and a transform wraps what is made.
        if _is_capturing(like) or internals.has_transforms():
            return found
        on_devices.put(key, found, 1 + sum(x.nbytes for x in found) * SHARES // _room(like.device))
    return held(found)


def held(tables: Arrays) -> Arrays:
    """`tables`, which are never freed if a graph is being captured."""
    if _is_capturing(tables[0]):
        _captured.update(tables)
    return tables


def _is_capturing(x: Array) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


@cache
def _room(device: torch.device) -> int:
    """The bytes that constants may take."""
    if device.type != "cuda":
        return 1 << 30
    return torch.cuda.get_device_properties(device).total_memory // 16
