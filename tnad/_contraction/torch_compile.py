"""Contraction while torch.compile reads the caller: planning runs outside the graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import index
from typing import Any

import torch

from tnad._backends.host import NUMBERS
from tnad._backends.protocol import Array
from tnad._backends.selection import backend_for
from tnad._backends.torch import arrays
from tnad._contraction.dispatch import Reader, blueprint_for, current_options, number_dtype
from tnad._execution.runner import make_runner
from tnad._execution.signature import Signature

# Compiled graphs name their runners by number, so these must outlive any cache's entries.
_runners: dict[int, Callable] = {}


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
            else ((), 1j if isinstance(x, complex) else 1.0 if isinstance(x, float) else 1)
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
    dtype = arrays.result_dtype(stand_ins)
    dtypes = tuple(
        number_dtype(x, dtype) if type(x) in NUMBERS else arrays.dtype_name(x) for x in stand_ins
    )
    blueprint = blueprint_for(read, notation, tuple(shape for shape, _ in kinds), dtype, options)
    run = make_runner(blueprint, Signature("torch", dtypes, dtype, traced=True), options)
    _runners[id(run)] = run
    return id(run), tuple(map(arrays.native_dtype, dtypes))
