"""The in-place operations that slices are made of, on torch tensors of one device."""

from contextlib import AbstractContextManager
from math import prod
from typing import Any

import torch

from tnad._backends.protocol import Array
from tnad._backends.torch.arrays import native_dtype
from tnad._planning.network import Shape

_FEW_ENTRIES = 16


class TorchKernels:
    view_bytes = 0  # torch's views are too slow to make again for each slice
    transpose: Any = staticmethod(torch.permute)

    def __init__(self, dtype: str, device: Any) -> None:
        self.dtype, self.device = dtype, device
        self._native = native_dtype(dtype)

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        if out.ndim == 2:
            torch.mm(a, b, out=out)
        else:
            torch.bmm(a.expand(len(out), -1, -1), b.expand(len(out), -1, -1), out=out)

    def multiply(self, a: Array, b: Array, out: Array) -> None:
        torch.mul(a, b, out=out)

    def conj(self, x: Array, out: Array) -> None:
        if x is not out:
            out.copy_(x)
        out.conj_physical_()

    def copy(self, x: Array, out: Array) -> None:
        out.copy_(x)

    def sum(self, axes: tuple[int, ...], x: Array, out: Array) -> None:
        torch.sum(x, axes, dtype=out.dtype, out=out)

    def add(self, x: Array, out: Array) -> None:
        out.add_(x if out.is_complex() else x.real)

    def empty(self, entries: int) -> Array:
        return torch.empty(entries, dtype=self._native, device=self.device)

    def zeros(self, shape: Shape, dtype: str) -> Array:
        kind = native_dtype(dtype)
        is_inexact = kind.is_floating_point or kind.is_complex
        if prod(shape) <= _FEW_ENTRIES and is_inexact and self.device.type == "cpu":
            kind = torch.promote_types(kind, torch.float64)
        return torch.zeros(shape, dtype=kind, device=self.device)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(native_dtype(dtype))

    def merged(self, x: Array, groups: list[list[int]]) -> Array:
        shape = [x.shape[axes[0]] for axes in groups]
        return x.as_strided(shape, [sum(map(x.stride, axes)) for axes in groups])

    def is_ready(self, x: Array) -> bool:
        is_plain = x.dtype == self._native and not x.is_conj() and not x.is_neg()
        return is_plain and x.is_contiguous() and x.device == self.device

    def largest(self, x: Array) -> float:
        low, high = torch.aminmax(torch.view_as_real(x) if x.is_complex() else x)
        return max(float(high), -float(low))

    def running(self) -> AbstractContextManager:
        return torch.no_grad()
