"""Reporting a flag when a tensor is differentiated, in either mode and to any order."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tnad import _flags as flags
from tnad._backends.operation import Array
from tnad._backends.torch import internals
from tnad._backends.torch.arrays import layers, unwrapped_values


def raise_if(x: Array, code: flags.Code, action: Callable[[int], None]) -> Array:
    if torch.compiler.is_compiling():
        internals.assert_in_graph(
            ~code.any(), "a check of tnad's failed; run without torch.compile"
        )
    elif worst := _largest(code):
        action(worst)
    return x


def report_flag(x: Array, code: flags.Code) -> Array:
    return raise_if(x, code, partial(_report, []))


def _report(of_forward_pass: list[flags.Recorder], code: int) -> None:
    # On an accelerator, the backward pass has a thread of its own.
    flags.report(code, (flags.running.recorders or of_forward_pass)[-1:])


def on_derivative(x: Array, order: int, code: flags.Code) -> Array:
    if not (code := _largest(code)):
        return x
    # Forward mode is counted here, as torch does not nest it through a custom function.
    order -= forward_orders(x)
    if order <= 0:
        return report_flag(x, code)
    if any(layer.requires_grad for layer in layers(x)):
        return x + _DerivativeHook.apply(x, order, partial(_report, flags.running.recorders, code))
    return x


def _largest(code: flags.Code) -> int:
    if isinstance(code, torch.Tensor):
        *_, code = layers(code)
        for level in itertools.count(1):
            if not internals.is_batch_of_gradients(code):
                break
            code = internals.unbatched(code, level)
        if code.is_meta or not code.numel():
            return 0
        return internals.outside_transforms(lambda: int(code.max()))
    return code if type(code) is int else int(np.max(code, initial=0))


class _DerivativeHook(torch.autograd.Function):
    """Zero, with zero derivatives. Taking `order` of them in reverse mode calls `action`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Array, order: int, action: Callable[[], None]) -> Array:
        return x.new_zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
        x, ctx.order, ctx.action = inputs
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> tuple[Array | None, None, None]:
        if ctx.order == 1:
            ctx.action()
        elif torch.is_grad_enabled():
            (x,) = ctx.saved_tensors
            slope = _DerivativeHook.apply(x, ctx.order - 1, ctx.action)
            return (cotangent * slope).expand_as(x), None, None
        return None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Array, *_: None) -> Array:
        return tangent.new_zeros(())


def whole_batch(x: Array) -> np.ndarray:
    """The values of `x` for all entries of any running `vmap`."""
    return np.asarray(unwrapped_values(x, whole_batch=True))


def forward_orders(x: Array) -> int:
    if not internals.has_forward_mode():
        return 0
    # torch's own dual tensors have no wrappers, and do not nest.
    return sum(map(internals.is_jvp_wrapper, layers(x))) or has_tangent(x)


def has_tangent(x: Array) -> bool:
    """Forward mode is on for all threads at once, so that alone does not tell."""
    *_, plain = layers(x)
    return forward_ad.unpack_dual(plain).tangent is not None
