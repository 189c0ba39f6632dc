"""Random arrays from numpy's generators, so that one seed gives one result on every backend."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.selection import backend_for

__all__ = ["default_rng"]


def default_rng(seed: Any = None) -> Any:
    """`numpy.random.default_rng(seed)`, with the arrays it draws put on the current backend."""
    return seed if isinstance(seed, _Generator) else _Generator(np.random.default_rng(seed))


class _Generator:
    def __init__(self, generator: "np.random.Generator") -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._generator, name)
        return _on_backend(member) if callable(member) else member


def _on_backend(draw: Callable[..., Any]) -> Callable[..., Any]:
    def drawn(*args: Any, **kwargs: Any) -> Any:
        result = draw(*args, **kwargs)
        return backend_for().asarray(result) if isinstance(result, np.ndarray) else result

    return drawn
