"""Calls while torch.compile reads the caller: planning and dispatch stay outside its graph."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np
import torch

from tnad._backends.host import NUMBERS, common_dtype
from tnad._backends.operation import Array
from tnad._backends.torch.arrays import native_dtype
from tnad._backends.torch.backend import TorchBackend
from tnad._backends.torch.opaque import apply as apply
from tnad._config import transforming

outside_graph = torch.compiler.disable
# Earlier compilers cannot trace tnad's Python, so there each call runs outside the graph.
READS_CALLS = bool(torch.__version__ >= "2.13")

# Compiled graphs name their functions by number, so these must outlive any cache's entries.
_functions: dict[int, Callable] = {}
# A call in the graph must return tensors, and these do not.
_QUERIES: dict[str, Any] = {
    "shape": lambda a: tuple(a.shape),
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.numel() if axis is None else a.shape[axis],
    "iscomplexobj": lambda a: a.is_complex(),
}
_CLASSES: set[type] = {bool, int, float, complex, *np.sctypeDict.values()}
_TYPES = [(kind, np.dtype(kind).name) for kind in _CLASSES if np.dtype(kind).kind in "biufc"]


class _Readable(TorchBackend):
    """The backend, in code that the compiler can read."""

    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        x = _as_tensor(x, None if like is None else like.device)
        return x if dtype is None else x.to(getattr(torch, dtype))

    def result_dtype(self, operands: Sequence[Any]) -> str:
        kinds = [self.dtype_name(x) if isinstance(x, torch.Tensor) else _like(x) for x in operands]
        return _common_dtype(tuple(kinds))


backend = _Readable()


@torch.compiler.assume_constant_result
def _common_dtype(kinds: tuple[Any, ...]) -> str:
    return common_dtype(frozenset([x if isinstance(x, str) else type(x) for x in kinds]))


def _like(number: complex) -> complex:
    """A constant of the same type, as the number itself may vary from call to call."""
    if isinstance(number, bool):
        return True
    return 1j if isinstance(number, complex) else 1.0 if isinstance(number, float) else 1


def as_tensors(operands: Sequence[Any]) -> list[Any]:
    device = _device_of(operands)
    return [
        x if isinstance(x, (torch.Tensor, *NUMBERS)) else _as_tensor(x, device) for x in operands
    ]


def _device_of(operands: Sequence[Any]) -> torch.device | None:
    return [*[x.device for x in operands if isinstance(x, torch.Tensor)], None][0]


def _as_tensor(x: Any, device: torch.device | None) -> Array:
    if isinstance(x, list | tuple):
        return torch.stack([_as_tensor(item, device) for item in x])
    dtype = {float: torch.float64, complex: torch.complex128}.get(type(x))
    return torch.as_tensor(x, dtype=dtype, device=device)


def call_unread(make: Callable[..., Callable], arguments: tuple[Any, ...], *tensors: Array) -> Any:
    """`make(*arguments)(*tensors)`, where the compiler reads neither function."""
    return _run(_made(make, arguments), *tensors)


@torch.compiler.assume_constant_result
def _made(make: Callable[..., Callable], arguments: tuple[Any, ...]) -> int:
    return _numbered(make(*arguments))


@torch.compiler.assume_constant_result
def _numbered(f: Callable) -> int:
    _functions[id(f)] = f
    return id(f)


@torch.compiler.allow_in_graph
def _run(number: int, *args: Any, **kwargs: Any) -> Any:
    with transforming("torch"):
        return _functions[number](*args, **kwargs)


def contract(plan: Callable[..., Any], arguments: tuple[Any, ...], tensors: Sequence[Any]) -> Any:
    """`plan(*arguments, stand_ins, shapes)` gives a runner, and the types of its operands."""
    operands = as_tensors(tensors)
    kinds = [
        (tuple([index(size) for size in x.shape]), x.dtype)
        if isinstance(x, torch.Tensor)
        else ((), _like(x))
        for x in operands
    ]
    number, dtypes = _planned(plan, tuple(kinds), *arguments)
    device = _device_of(operands)
    return _run(
        number,
        *[
            x if isinstance(x, torch.Tensor) else torch.ones((), dtype=dtype, device=device) * x
            for x, dtype in zip(operands, dtypes, strict=True)
        ],
    )


@torch.compiler.assume_constant_result
def _planned(
    plan: Callable[..., Any], kinds: tuple[Any, ...], *arguments: Any
) -> tuple[int, tuple[torch.dtype, ...]]:
    stand_ins = [torch.ones((), dtype=x) if isinstance(x, torch.dtype) else x for _, x in kinds]
    run, dtypes = plan(*arguments, [*stand_ins], tuple(shape for shape, _ in kinds), torch.ones(()))
    return _numbered(run), tuple(map(native_dtype, dtypes))


def record(f: Callable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if f.__name__ in _QUERIES:
        return _QUERIES[f.__name__](torch.as_tensor(args[0]), *args[1:], **kwargs)
    if not READS_CALLS:
        return outside_graph(f)(*args, **kwargs)
    return _run(_numbered(f), *map(_spelled, args), **{k: _spelled(x) for k, x in kwargs.items()})


def _spelled(argument: object) -> object:
    """A graph cannot hold a class such as `complex` or `numpy.float32`, but can hold its name."""
    for kind, name in _TYPES:
        if argument is kind:
            return name
    return argument
