"""Contraction while torch.compile reads the caller: planning runs outside the graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import index
from typing import Any

import torch

from tnad._backends.host import NUMBERS, common_dtype
from tnad._backends.protocol import Array
from tnad._backends.selection import backend_for
from tnad._backends.torch import arrays
from tnad._contraction.dispatch import Reader, blueprint_for, current_options, signature_of
from tnad._execution.runner import make_runner

# Compiled graphs name their runners by number, so these must outlive any cache's entries.
_runners: dict[int, Callable] = {}

outside_graph = torch.compiler.disable

# With the next two functions, this module stands in for torch's `Backend`.
name, dtype_name = arrays.name, arrays.dtype_name


def asarray(x: Any, dtype: Any = None, like: Array = None) -> Array:
    x = _as_tensor(x, None if like is None else like.device)
    return x if dtype is None else x.to(getattr(torch, dtype))


def result_dtype(operands: Sequence[Any]) -> str:
    return _common_dtype(
        tuple([dtype_name(x) if isinstance(x, torch.Tensor) else _like(x) for x in operands])
    )


@torch.compiler.assume_constant_result
def _common_dtype(kinds: tuple[Any, ...]) -> str:
    return common_dtype(frozenset([x if isinstance(x, str) else type(x) for x in kinds]))


def _like(number: complex) -> complex:
    """A constant of the same type, as the number itself may vary from call to call."""
    if isinstance(number, bool):
        return True
    return 1j if isinstance(number, complex) else 1.0 if isinstance(number, float) else 1


def call_unread(make: Callable[..., Callable], arguments: tuple[Any, ...], *tensors: Array) -> Any:
    """`make(*arguments)(*tensors)`, where torch.compile reads neither function."""
    return _run(_made(make, arguments), *tensors)


@torch.compiler.assume_constant_result
def _made(make: Callable[..., Callable], arguments: tuple[Any, ...]) -> int:
    run = make(*arguments)
    _runners[id(run)] = run
    return id(run)


def as_tensors(operands: Sequence[Any]) -> list[Any]:
    devices = [x.device for x in operands if isinstance(x, torch.Tensor)] + [None]
    return [
        x if isinstance(x, (torch.Tensor, *NUMBERS)) else _as_tensor(x, devices[0])
        for x in operands
    ]


def _as_tensor(x: Any, device: Any) -> Array:
    if isinstance(x, list | tuple):
        return torch.stack([_as_tensor(item, device) for item in x])
    dtype = {float: torch.float64, complex: torch.complex128}.get(type(x))
    return torch.as_tensor(x, dtype=dtype, device=device)


def contract_while_compiling(
    read: Reader, notation: Hashable, tensors: Sequence[Any], given: Mapping[str, Any] | None
) -> Any:
    operands = as_tensors(tensors)
    kinds = tuple(
        [
            (tuple([index(size) for size in x.shape]), x.dtype)
            if isinstance(x, torch.Tensor)
            else ((), _like(x))
            for x in operands
        ]
    )
    number, dtypes = _planned(read, notation, kinds, tuple((given or {}).items()))
    devices = [x.device for x in operands if isinstance(x, torch.Tensor)] + [None]
    return _run(
        number,
        *[
            x if isinstance(x, torch.Tensor) else torch.ones((), dtype=dtype, device=devices[0]) * x
            for x, dtype in zip(operands, dtypes, strict=True)
        ],
    )


@torch.compiler.allow_in_graph
def _run(number: int, *tensors: Array) -> Any:
    return _runners[number](*tensors)


@torch.compiler.assume_constant_result
def _planned(
    read: Reader, notation: Hashable, kinds: tuple[Any, ...], given: tuple[tuple[str, Any], ...]
) -> tuple[int, tuple[torch.dtype, ...]]:
    options = current_options(dict(given))
    stand_ins: list[Any] = [
        torch.ones((1,) * len(shape), dtype=kind) if isinstance(kind, torch.dtype) else kind
        for shape, kind in kinds
    ]
    backend_for([torch.ones(())], options.backend)  # raises if another backend was chosen
    signature = signature_of(arrays, stand_ins, traced=True)
    shapes = tuple(shape for shape, _ in kinds)
    blueprint = blueprint_for(read, notation, shapes, signature.dtype, options)
    run = make_runner(blueprint, signature, options)
    _runners[id(run)] = run
    return id(run), tuple(map(arrays.native_dtype, signature.dtypes))
