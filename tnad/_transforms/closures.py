"""What a function can read besides its arguments, so that a later run can be the same run.

That is the variables that it closes over or names, the items of containers among them, and those
attributes of the user's own objects that the code mentions. Installed libraries are left alone.
"""

import dis
import os
import site
import sys
import sysconfig
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tnad._blocks.structure import BlockSparse

_MOST_BINDINGS = 2000  # the nearest come first
_SAMPLED_ENTRIES = 1024
_UNBOUND: Any = object()
_READ_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "asdict", "astuple"}
_INSTALLED = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    f"{Path(__file__).parents[1]}{os.sep}",
)


class _Slots:
    """An object's attributes, or a cell's contents, read and set as items are."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.owner, name, value)


class Snapshot:
    """The state that can be reached from some functions and objects, as it is now.

    Of a numpy array it keeps a checksum: of all its entries if `is_thorough`, or else of a sample.
    The attributes that the code in `after` mentions count too.
    """

    def __init__(
        self, *roots: Any, is_thorough: bool = False, after: "Snapshot | None" = None
    ) -> None:
        self.bindings: list[tuple[Any, Any, Any]] = []  # a container, a key, and what it held
        self.lengths: list[tuple[Any, int]] = []
        self.arrays: list[tuple[np.ndarray, int]] = []
        self.checksum = partial(_checksum, most=sys.maxsize if is_thorough else _SAMPLED_ENTRIES)
        self._mentioned: set[str] = set(after._mentioned) if after else set()
        self._attributes: list[tuple[Any, str]] = []  # that no code has mentioned so far
        self._pending, seen = deque(roots), set()
        while self._pending and len(self.bindings) < _MOST_BINDINGS:
            if id(item := self._pending.popleft()) not in seen:
                seen.add(id(item))
                self._visit(item)
            if not self._pending:
                self._follow_attributes()

    def _visit(self, item: Any) -> None:
        if isinstance(item, np.ndarray):
            if item.flags.writeable and item.dtype.kind in "biufc":
                self.arrays.append((item, self.checksum(item)))
        elif isinstance(item, tuple):
            self._pending += item[:_MOST_BINDINGS]
        elif isinstance(item, list | dict):
            self.lengths.append((item, len(item)))
            for key in islice(item if isinstance(item, dict) else range(len(item)), _MOST_BINDINGS):
                self._bind(item, key)
        elif isinstance(item, BlockSparse):
            self._pending.append(item._data)
        elif isinstance(item, partial):
            self._pending += item.func, item.args, item.keywords
        elif isinstance(item, MethodType):
            self._pending += item.__func__, item.__self__
        elif isinstance(item, property):
            self._pending.append(item.fget)
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif not isinstance(item, type | ModuleType) and _is_users_class(item.__class__):
            self._visit_object(item)

    def _visit_function(self, f: FunctionType) -> None:
        self._pending += getattr(f, "__wrapped__", None), f.__defaults__
        if not f.__code__.co_filename.startswith(_INSTALLED):
            variables, names = _names(f.__code__)
            self._mentioned |= names
            for cell in f.__closure__ or ():
                self._bind(_Slots(cell), "cell_contents")
            for name in variables:
                self._bind(f.__globals__, name)

    def _visit_object(self, item: Any) -> None:
        own = getattr(item, "__dict__", {})
        self._attributes += [(own, name) for name in own]
        for kind in filter(_is_users_class, type(item).__mro__):
            self._attributes += [(_Slots(item), name) for name in vars(kind).get("__slots__", ())]
            self._attributes += [(vars(kind), name) for name in vars(kind)]
        self._mentioned |= {"__call__", "__getitem__"}

    def _follow_attributes(self) -> None:
        is_any = not self._mentioned.isdisjoint(_READ_ANY_ATTRIBUTE)
        waiting, self._attributes = self._attributes, []
        for holder, name in waiting:
            if not (is_any or name in self._mentioned):
                self._attributes.append((holder, name))
            elif isinstance(holder, dict | _Slots):
                self._bind(holder, name)
            else:  # a class's own, such as a method
                self._pending.append(holder[name])

    def _bind(self, holder: Any, key: Any) -> None:
        if (value := _read(holder, key)) is not _UNBOUND:
            self.bindings.append((holder, key, value))
            self._pending.append(value)

    def has_changed(self) -> bool:
        for holder, key, value in self.bindings:
            if (now := _read(holder, key)) is not value and not _are_equal_numbers(now, value):
                return True
        return any([len(item) != n for item, n in self.lengths]) or self.arrays_have_changed()

    def arrays_have_changed(self) -> bool:
        return any([self.checksum(array) != before for array, before in self.arrays])

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Rebinds, for a while, whatever has been rebound since."""
        newer = [
            (holder, key, now, old)
            for holder, key, old in self.bindings
            if (now := _read(holder, key)) is not old and now is not _UNBOUND
        ]
        for holder, key, _, old in newer:
            holder[key] = old
        try:
            yield
        finally:
            for holder, key, now, _ in newer:
                holder[key] = now


def _are_equal_numbers(x: Any, y: Any) -> bool:
    return type(x) is type(y) and type(x) in (int, float, complex) and x == y


def _read(holder: Any, key: Any) -> Any:
    try:
        return holder.get(key, _UNBOUND) if isinstance(holder, dict) else holder[key]
    except (AttributeError, IndexError, ValueError):  # the last is an empty cell's
        return _UNBOUND


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The global variables that it reads, and every name that it mentions."""
    variables = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    inner = [_names(x) for x in code.co_consts if isinstance(x, CodeType)]
    return (
        frozenset(variables.union(*(x[0] for x in inner))),
        frozenset(code.co_names).union(*(x[1] for x in inner)),
    )


@cache
def _is_users_class(kind: type) -> bool:
    if kind in (SimpleNamespace, Namespace) or kind.__module__ == "__main__":
        return True
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not (file or "").startswith(_INSTALLED)


def _checksum(array: np.ndarray, most: int) -> int:
    if array.size > most:
        return zlib.crc32(array.flat[:: array.size // most | 1].data)
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
