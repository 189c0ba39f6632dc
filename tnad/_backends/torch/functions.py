"""The functions whose meaning in torch differs from numpy's."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tnad._backends.operation import Array
from tnad._backends.torch.arrays import native_dtype
from tnad._backends.torch.flags import forward_orders
from tnad._backends.torch.transforms import is_differentiated, known_value

transpose = torch.permute
concatenate = torch.cat
power = torch.pow
equal = torch.eq
copy = torch.clone
cumsum = torch.cumsum
flip = torch.flip
prod = torch.prod
unstack = torch.unbind


def astype(x: Array, dtype: Any) -> Array:
    dtype = native_dtype(dtype)
    if x.is_complex() and not dtype.is_complex and dtype != torch.bool:
        x = x.real
    return x.to(dtype)


def matmul(a: Array, b: Array) -> Array:
    if a.is_floating_point() or a.is_complex():
        return torch.matmul(a, b)
    if a.dtype == torch.bool:
        return torch.matmul(a.float(), b.float()) > 0
    return torch.matmul(a.cpu(), b.cpu()).to(a.device)  # CUDA cannot multiply integer matrices


def conj(x: Array) -> Array:
    # Not torch's lazy bit, which `.numpy()` and `view_as_real` refuse.
    return x.conj().resolve_conj()


def imag(x: Array) -> Array:
    return x.imag.resolve_neg() if x.is_complex() else torch.zeros_like(x)


def expm1(x: Array) -> Array:
    return _with_tails(torch.expm1, x, lambda x: -x.real / 2, torch.exp)


def tanh(x: Array) -> Array:
    return _with_tails(torch.tanh, x, lambda x: abs(x.real), _tanh_less_sign)


def tan(x: Array) -> Array:
    if not x.is_complex():
        return torch.tan(x)
    return _with_tails(torch.tan, x, lambda x: abs(x.imag), lambda x: -1j * _tanh_less_sign(1j * x))


def _tanh_less_sign(x: Array) -> Array:
    side = torch.sign(x.real.detach())
    decay = torch.exp(-2 * side * x)
    return -2 * side * decay / (1 + decay)


def _with_tails(f: Callable, x: Array, depth: Callable, tail: Callable) -> Array:
    """f(x), with the derivatives of `tail` where its slope is about exp(−2 depth), and tiny.

    torch works such a slope out from the result, which has rounded it away.
    """
    if not is_differentiated(x) and not forward_orders(x):
        return f(x)
    plain = x.detach()
    is_tail = depth(plain) > -math.log(torch.finfo(x.dtype).eps) / 4
    if (
        x.is_cpu
        and (known := known_value(is_tail, whole_batch=True)) is not None
        and not known.any()
    ):
        return f(x)
    varying = tail(torch.where(is_tail, x, 0))
    return f(torch.where(is_tail, plain, x)) + (varying - varying.detach())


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


def _reduction(reduce: Callable) -> Callable:
    def over_axes(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        # torch takes no axes to mean all of them.
        return reduce(x, axis, keepdims) if axis else reduce(x[None], (0,), False)

    return over_axes


sum = _reduction(torch.sum)
max = _reduction(torch.amax)
min = _reduction(torch.amin)
all = _reduction(torch.all)
any = _reduction(torch.any)
