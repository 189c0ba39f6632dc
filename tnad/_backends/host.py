"""Turning numbers, lists and numpy arrays of every kind into plain numpy arrays."""

from typing import Any

import numpy as np

NUMBERS = (bool, int, float, complex)


def host_array(x: Any) -> np.ndarray:
    """A numeric `ndarray` in this machine's byte order, copied only if need be."""
    if type(x) is not np.ndarray:
        if _is_masked(x):
            raise TypeError(
                "masked arrays are not supported, as the mask would be lost; pass array.filled(0)"
            )
        try:
            x = np.asarray(x)
        except ValueError as error:
            raise ValueError(
                "a ragged list is not an array: its rows must all have one length"
            ) from error
    if x.dtype.kind not in "biufc" and x.dtype.name != "bfloat16":
        raise TypeError(f"expected an array of numbers, but its entries have type {x.dtype}")
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def _is_masked(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(type(item) not in NUMBERS and _is_masked(item) for item in x)
    # The exact test would import numpy.ma on every first call.
    return isinstance(x, np.ndarray) and hasattr(x, "mask")


def holds(x: Any, kinds: type | tuple[type, ...]) -> bool:
    """Whether `x` is a nested list with an instance of `kinds` inside."""
    return isinstance(x, list | tuple) and any(
        isinstance(item, kinds) or holds(item, kinds) for item in x
    )
