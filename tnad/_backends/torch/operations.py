"""Operations with their own rules, as one `torch.autograd.Function`."""

from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from tnad._backends.operation import Array, Arrays, Operation, loop_over_batch, of_some
from tnad._backends.torch import internals
from tnad._config import restored, snapshot


def apply(operation: Operation, xs: Arrays) -> Arrays:
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(apply)(operation, xs)
    if torch.compiler.is_compiling():  # a call that is in the graph whole runs on stand-ins
        from tnad._backends.torch import opaque

        return opaque.apply(operation, xs)
    if internals.is_intercepted():  # a mode sees no Function, so it is shown the inputs
        xs = [x.view_as(x) for x in xs]
    return list(_Apply.apply(operation, *xs))


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, *xs: Array) -> tuple[Array, ...]:
        return tuple(operation.evaluate([x.detach() for x in xs]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Array, ...]) -> None:
        ctx.operation, ctx.count = inputs[0], len(output)
        ctx.settings = snapshot()  # on an accelerator, the backward pass has a thread of its own
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output, *inputs[1:])
        ctx.save_for_forward(*output, *inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        saved, wanted = list(ctx.saved_tensors), list(ctx.needs_input_grad[1:])
        if all(g is None for g in cotangents):
            return (None,) * (1 + len(wanted))
        outputs, xs = saved[: ctx.count], saved[ctx.count :]
        with restored(ctx.settings):
            return None, *ctx.operation.vjp(list(cotangents), outputs, xs, wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array) -> tuple[Array, ...]:
        # torch turns forward mode off in here, so an outer `jvp` would silently get zeros.
        saved = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        outputs, xs = saved[: ctx.count], saved[ctx.count :]
        with internals.forward_mode_enabled(True):
            pushed = ctx.operation.jvp(list(tangents), outputs, xs)
        pairs = zip(outputs, pushed, strict=True)
        return tuple(torch.zeros_like(y) if t is None else t for y, t in pairs)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], operation: Operation, *xs: Array) -> Any:
        mapped = {
            i: xs[i].movedim(axis, 0) for i, axis in enumerate(in_dims[1:]) if axis is not None
        }

        if getattr(operation, "broadcasts", False):
            whole = [mapped.get(i, x.expand(info.batch_size, *x.shape)) for i, x in enumerate(xs)]
            return tuple(apply(operation, whole)), 0
        one = of_some(partial(apply, operation), xs, mapped)
        return tuple(loop_over_batch(one, list(mapped.values()), torch.stack)), 0
