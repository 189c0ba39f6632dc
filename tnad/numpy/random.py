"""Random arrays from numpy's generators, so that one seed gives one result on every backend."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tnad._backends.selection import backend_for, owner_of

__all__ = ["default_rng"]


def default_rng(seed: Any = None) -> Any:
    """`numpy.random.default_rng(seed)`, with the arrays it draws put on the current backend."""
    if isinstance(seed, _Generator):
        return seed
    generator = np.random.default_rng(seed)
    is_fresh = seed is not None and not isinstance(
        seed, np.random.Generator | np.random.BitGenerator
    )
    return _Generator(generator, _thread.run_once if is_fresh else None)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.draws: list[Draws] = []
        self.run_once: object = None  # marks a function whose one run stands for many


_thread = _Thread()


class Draws:
    """Notes where each generator stood when a block first used it, so that it can be run again."""

    def __init__(self) -> None:
        self.states: dict[np.random.BitGenerator, Any] = {}

    def __enter__(self) -> None:
        _thread.draws.append(self)

    def __exit__(self, *_: Any) -> None:
        _thread.draws.pop()

    @contextmanager
    def replayed(self) -> Iterator[None]:
        later = {bits: bits.state for bits in self.states}
        for bits, state in self.states.items():
            bits.state = state
        try:
            yield
        finally:
            for bits, state in later.items():
                bits.state = state


@contextmanager
def run_once() -> Iterator[None]:
    """Refuses draws that would differ between the calls for which this one run stands."""
    before, _thread.run_once = _thread.run_once, object()
    try:
        yield
    finally:
        _thread.run_once = before


class _Generator:
    def __init__(self, generator: "np.random.Generator", seeded_in: object) -> None:
        self._generator, self._seeded_in = generator, seeded_in

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._generator, name)
        return self._on_backend(name, member) if callable(member) else member

    def _on_backend(self, name: str, draw: Callable[..., Any]) -> Callable[..., Any]:
        def drawn(*args: Any, **kwargs: Any) -> Any:
            self._prepare(name)
            arrays = [x for x in (*args, *kwargs.values()) if owner_of(type(x))]  # type: ignore[arg-type]
            backend = backend_for(arrays)
            if any(map(backend.is_differentiated, arrays)):
                raise TypeError(
                    f"{name} cannot carry a derivative or a traced value; draw standard numbers or "
                    "positions, and scale or gather afterwards"
                )
            if arrays and (name == "shuffle" or "out" in kwargs):
                return self._in_place(name, draw, arrays[-1], args, kwargs)
            result = draw(*args, **kwargs)
            return backend.asarray(result) if isinstance(result, np.ndarray) else result

        return drawn

    def _prepare(self, name: str) -> None:
        if _thread.run_once not in (None, self._seeded_in):
            raise RuntimeError(
                f"inside jit or vmap, {name} would give the same numbers to every call or entry; "
                "draw them outside, and pass them as an argument"
            )
        bits = self._generator.bit_generator
        for draws in _thread.draws:
            draws.states.setdefault(bits, bits.state)

    def _in_place(self, name: str, draw: Callable[..., Any], x: Any, args: Any, kwargs: Any) -> Any:
        backend = backend_for([x])
        values = np.array(backend.to_numpy(x))
        result = draw(
            *[values if y is x else y for y in args],
            **{key: values if y is x else y for key, y in kwargs.items()},
        )
        try:
            x[...] = backend.asarray(values, like=x)
        except TypeError:
            raise TypeError(
                f"{name} cannot change a {backend.name} array in place; use permutation, or no out"
            ) from None
        return None if result is None else x
