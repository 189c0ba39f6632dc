"""The settings in force: a process-wide backend, and each thread's overrides."""

import importlib.util
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Registered(NamedTuple):
    module: str  # whose `BACKEND` is the backend
    packages: tuple[str, ...]  # that define its arrays; the first must be installed


BACKENDS = {
    "numpy": Registered("tnad._backends.numpy.backend", ("autograd",)),
    "torch": Registered("tnad._backends.torch.backend", ("torch",)),
    "jax": Registered("tnad._backends.jax.backend", ("jax", "jaxlib")),
}
_ALIASES = {"pytorch": "torch"}
_UNCHANGED: Any = type("Unchanged", (), {"__repr__": lambda _: "..."})()


class Rerun(NamedTuple):
    """How a function runs while its derivative is being checked."""

    is_fine: bool = False  # only values that rounding cannot tell apart count as tied
    lowers_cutoffs: bool = False  # those that are meant for zeros
    measures_rates: bool = False  # a backward pass may measure how fast its matrices change
    retraces: bool = False  # it may call code that was compiled with other such settings


class _Process:
    # Checked on first use, so that a bad value cannot break `import tnad`.
    backend = os.environ.get("TNAD_BACKEND", "").strip() or "auto"


class _Thread(threading.local):
    # torch.compile can read a thread-local only if its fields are set in __init__.
    def __init__(self) -> None:
        self.backend: str | None = None
        self.transforming: str | None = None  # the backend of the transform that is running
        self.device: Any = None
        self.check_ties = True
        self.rerun = Rerun()
        self.options: dict[str, Any] = {}  # replaced whole, never changed in place


process = _Process()
settings = _Thread()


def checked_backend_name(name: object) -> str:
    """The usual spelling of a backend's name, if it is known and installed."""
    known = _ALIASES.get(name, name) if isinstance(name, str) else None
    if known is None or (known != "auto" and known not in BACKENDS):
        source = " (from TNAD_BACKEND)" if name == os.environ.get("TNAD_BACKEND", "") else ""
        raise ValueError(
            f"unknown backend {name!r}{source}; choose 'auto', 'numpy', "
            "'torch' (pip install torch) or 'jax' (pip install jax)"
        )
    if known != "auto" and importlib.util.find_spec(BACKENDS[known].packages[0]) is None:
        raise ImportError(f"the {known} backend is not installed; run: pip install {known}")
    return known


def set_backend(name: str) -> None:
    """Choose the backend for the whole process: "auto", "numpy", "torch" or "jax".

    Under "auto" the operands decide. Inside a `config(backend=...)` block, the choice lasts
    until the block ends.
    """
    if settings.backend is None:
        process.backend = checked_backend_name(name)
    else:
        settings.backend = checked_backend_name(name)


def get_backend() -> str:
    """The name of the current backend. While a transform runs, it is that transform's."""
    name = settings.transforming or settings.backend or process.backend
    return name if name == "auto" or name in BACKENDS else checked_backend_name(name)


@contextmanager
def config(
    *,
    backend: str = _UNCHANGED,
    device: Any = _UNCHANGED,
    optimize: Any = _UNCHANGED,
    memory_limit: int | float | str | None = _UNCHANGED,
    executor: Any = _UNCHANGED,
    progress: bool = _UNCHANGED,
    check_ties: bool = _UNCHANGED,
) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread alone.

    Args:
        backend: "auto", "numpy", "torch" or "jax".
        device: Where converted and created arrays go, such as "cuda". Arrays that already
            belong to the backend are not moved.
        optimize: The default for contractions' option of this name.
        memory_limit: Likewise.
        executor: Likewise.
        progress: Likewise.
        check_ties: With False, a derivative at a tie or a zero is returned as the rules give it,
            with no check and no further runs of the function. It may then be wrong.
    """
    given = {
        "optimize": optimize,
        "memory_limit": memory_limit,
        "executor": executor,
        "progress": progress,
    }
    changed = snapshot()
    if backend is not _UNCHANGED:
        changed |= {"backend": checked_backend_name(backend), "transforming": None}
    if device is not _UNCHANGED:
        changed["device"] = device
    if check_ties is not _UNCHANGED:
        if not isinstance(check_ties, bool):
            raise TypeError(f"check_ties must be True or False, not {check_ties!r}")
        changed["check_ties"] = check_ties
    changed["options"] = settings.options | {k: v for k, v in given.items() if v is not _UNCHANGED}
    with restored(changed):
        yield


def snapshot() -> dict[str, Any]:
    """This thread's settings."""
    return dict(vars(settings))


@contextmanager
def restored(found: dict[str, Any]) -> Iterator[None]:
    before = snapshot()
    _set(found)
    try:
        yield
    finally:
        _set(before)


def _set(found: dict[str, Any]) -> None:
    for name, value in found.items():
        setattr(settings, name, value)


@contextmanager
def transforming(backend_name: str) -> Iterator[None]:
    """Make a transform's backend current. Unlike choosing it by name, this changes no mode."""
    before, settings.transforming = settings.transforming, backend_name
    try:
        yield
    finally:
        settings.transforming = before
