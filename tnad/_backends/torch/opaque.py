"""A pass as an operator that torch.compile keeps whole, rather than unrolling its slices."""

import secrets
from typing import Any

import torch

from tnad._backends.operation import Arrays, Operation
from tnad._backends.torch.arrays import native_dtype

# Graphs name their operations by number. These are random, as graphs are also cached on disk.
_operations: dict[int, Operation] = {}
_numbers: dict[Operation, int] = {}


def apply(operation: Operation, xs: Arrays) -> Arrays:
    number = _numbers.setdefault(operation, secrets.randbits(62))
    _operations[number] = operation
    return _run(xs, number)


@torch.library.custom_op(
    "tnad::sliced_pass", mutates_args=(), schema="(Tensor[] xs, int number) -> Tensor[]"
)
def _run(xs: Arrays, number: int) -> Arrays:
    return _operations[number].evaluate(xs)


@_run.register_fake
def _outputs(xs: Arrays, number: int) -> Arrays:
    types = _operations[number].output_types([])  # type: ignore[attr-defined]
    return [xs[0].new_empty(shape, dtype=native_dtype(dtype)) for shape, dtype in types]


def _save(ctx: Any, inputs: tuple[Arrays, int], output: Arrays) -> None:
    xs, ctx.number = inputs
    ctx.count, ctx.wanted = len(xs), [x.requires_grad for x in xs]
    ctx.save_for_backward(*xs, *output)


def _backward(ctx: Any, cotangents: Arrays) -> tuple[Arrays, None]:
    saved = list(ctx.saved_tensors)
    xs, outputs = saved[: ctx.count], saved[ctx.count :]
    return _operations[ctx.number].vjp(cotangents, outputs, xs, ctx.wanted), None


_run.register_autograd(_backward, setup_context=_save)
