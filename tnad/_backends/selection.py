"""Which backend serves a call."""

import importlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.containers import introduce_containers
from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array
from tnad._backends.refusals import TensorRefused
from tnad._blocks.structure import BlockSparse
from tnad._config import BACKENDS, checked_backend_name, get_backend, settings

F = TypeVar("F", bound=Callable[..., Any])

SYMMETRIC = "tnad.symmetric"  # the library of its tensors
_SEQUENCES = list, tuple
_loaded: list[Backend] = []


@cache
def backend_named(name: str) -> Backend:
    _loaded.append(backend := importlib.import_module(BACKENDS[name].module).BACKEND)
    introduce_containers()
    return backend


def in_full_precision(f: F) -> F:
    """`f`, safe from the modes in which a library multiplies at less than its arrays' precision."""

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        # The backend that is about to serve the call is not loaded yet, if this is its first.
        _load_owners((*args, *kwargs.values()))
        if (name := get_backend()) != "auto":
            backend_named(name)
        for backend in _loaded:
            if precisely := backend.full_precision():
                return precisely(partial(call, *args, **kwargs))
        return f(*args, **kwargs)

    return cast(F, call)


def _load_owners(values: Iterable[Any]) -> None:
    for x in values:
        if name := owner_of(x.__class__):
            backend_named(name)
        elif isinstance(x, _SEQUENCES):
            _load_owners(x)


def backend_owning(x: Array) -> Backend:
    """The backend of this array, whichever is current."""
    return backend_named(owner_of(x.__class__) or "numpy")


def backend_for(operands: Iterable[Any] = (), name: str | None = None) -> Backend:
    """The backend for these arrays, numbers or nested lists, given the current settings."""
    chosen = get_backend() if name is None else checked_backend_name(name)
    owners = _owners(operands)
    if chosen == "auto":
        if len(owners) > 1:
            raise TypeError(
                f"cannot mix {' and '.join(sorted(owners))} arrays in one call, as converting "
                "would cut their gradients; convert one kind yourself, with tnad.to_numpy"
            )
        return backend_named(owners.pop() if owners else "numpy")
    if strangers := owners - {chosen}:
        raise TypeError(
            f"the backend is {chosen}, but an operand is a {strangers.pop()} array, and converting "
            "it would cut its gradient; convert it with tnad.to_numpy, or choose backend 'auto'"
        )
    backend = backend_named(chosen)
    if name is not None or settings.transforming is None:
        backend.chosen()
    return backend


def first_array(operands: Iterable[Any]) -> Array:
    """The array to whose device the others are moved, if any belongs to a backend.

    It is the first that is not on the default device, as a CPU scalar may join any array.
    """
    first = None
    for operand in operands:
        x = first_array(operand) if isinstance(operand, _SEQUENCES) else operand
        if (name := owner_of(x.__class__)) and hasattr(x, "ndim"):
            if backend_named(name).place_of([x]) is not None:
                return x
            first = x if first is None else first
    return first


def _owners(operands: Iterable[Any]) -> set[str]:
    owners = set()
    for operand in operands:
        if isinstance(operand, _SEQUENCES):
            owners |= _owners(operand)
        elif (owner := owner_of(type(operand))) is not None:  # type: ignore[arg-type]
            owners.add(owner)
        elif library := foreign_library(operand):
            if library == SYMMETRIC:
                raise TensorRefused
            raise TypeError(
                f"this function does not take {library} arrays, and will not make them dense "
                "unasked; use their own library, or convert them with tnad.to_numpy"
            )
    return owners


@cache
def owner_of(kind: type) -> str | None:
    """The backend that arrays of this type need, or None if they can join any."""
    if kind in NUMBERS or issubclass(kind, np.ndarray | np.generic):
        return None
    for base in kind.__mro__:
        # autoray looks only at the class itself, and so misplaces users' subclasses.
        for name, entry in BACKENDS.items():
            if base.__module__.partition(".")[0] in entry.packages:
                return name
    return None


def foreign_library(x: Any) -> str | None:
    """The library of an array that is on none of the backends, such as "dask"."""
    return _library_of(x.__class__)


@cache
def _library_of(kind: Any) -> str | None:
    if issubclass(kind, BlockSparse):
        return SYMMETRIC
    if not hasattr(kind, "ndim") or issubclass(kind, np.ndarray | np.generic) or owner_of(kind):
        return None
    import autoray

    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        with suppress(ImportError):
            # Without a tensordot it is a mere container, like a data frame, and is converted.
            if package == "scipy" or autoray.get_lib_fn(package, "tensordot"):
                return package
    return None
