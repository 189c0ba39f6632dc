"""Calls of `tnad.numpy`, while torch.compile reads the caller."""

from typing import Any

import numpy as np
import torch

from tnad._config import transforming
from tnad.numpy._whole_calls import functions

# A call in the graph must return tensors, and these do not.
_QUERIES: dict[str, Any] = {
    "shape": lambda a: tuple(a.shape),
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.numel() if axis is None else a.shape[axis],
    "iscomplexobj": lambda a: a.is_complex(),
}
_CLASSES: set[Any] = {bool, int, float, complex, *np.sctypeDict.values()}
_TYPES = [(kind, np.dtype(kind).name) for kind in _CLASSES if np.dtype(kind).kind in "biufc"]


def record(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name in _QUERIES:
        return _QUERIES[name](torch.as_tensor(args[0]), *args[1:], **kwargs)
    if name == "allclose":
        return bool(_run("isclose", *args, **kwargs).all())
    return _run(name, *map(_spelled, args), **{key: _spelled(x) for key, x in kwargs.items()})


def _spelled(argument: Any) -> Any:
    """A graph cannot hold a class such as `complex` or `numpy.float32`, but can hold its name."""
    for kind, name in _TYPES:
        if argument is kind:
            return name
    return argument


@torch.compiler.allow_in_graph
def _run(name: str, *args: Any, **kwargs: Any) -> Any:
    with transforming("torch"):
        return functions[name](*args, **kwargs)
