"""The functions whose meaning in torch differs from numpy's."""

from typing import Any

import torch

from tnad._backends.protocol import Array
from tnad._backends.torch.arrays import native_dtype

LIBRARY = "torch"

transpose = torch.permute
concatenate = torch.cat
power = torch.pow
equal = torch.eq
copy = torch.clone
cumsum = torch.cumsum
flip = torch.flip
prod = torch.prod


def astype(x: Array, dtype: Any) -> Array:
    dtype = native_dtype(dtype)
    if x.is_complex() and not dtype.is_complex and dtype != torch.bool:
        x = x.real
    return x.to(dtype)


def conj(x: Array) -> Array:
    # Not torch's lazy bit, which `.numpy()` and `view_as_real` refuse.
    return x.conj().resolve_conj()


def imag(x: Array) -> Array:
    return x.imag.resolve_neg() if x.is_complex() else torch.zeros_like(x)


def argmax(x: Array, axis: int) -> Array:
    return torch.argmax(x.byte() if x.dtype == torch.bool else x, axis)


def argmin(x: Array, axis: int) -> Array:
    return torch.argmin(x.byte() if x.dtype == torch.bool else x, axis)


def argsort(x: Array, axis: int) -> Array:
    return torch.argsort(x, dim=axis, stable=True)


def add_at(a: Array, index: Array, values: Array) -> Array:
    return a.index_put((index,), values, accumulate=True)


def last_occurrences(indices: Array, size: int) -> Array:
    positions = torch.arange(indices.shape[0], device=indices.device)
    return positions.new_full((size,), -1).scatter_reduce(0, indices, positions, "amax")


def overwrite(buffer: Array, index: Any, value: Array) -> Array:
    buffer[index] = value
    return buffer


def _reduction(reduce: Any) -> Any:
    def over_axes(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        # torch takes no axes to mean all of them.
        return reduce(x, axis, keepdims) if axis else reduce(x[None], (0,), False)

    return over_axes


sum = _reduction(torch.sum)
max = _reduction(torch.amax)
min = _reduction(torch.amin)
all = _reduction(torch.all)
any = _reduction(torch.any)
