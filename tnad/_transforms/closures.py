"""What a function can read besides its arguments, so that a later run can be the same run.

That is its defaults, the variables that it closes over or names, the items of containers among
them, and those attributes of objects, classes and modules that the code mentions. The code and the
objects of installed libraries are left alone.
"""

import dis
import os
import site
import sys
import sysconfig
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, KeysView
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import filterfalse, islice, product
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.host import NUMBERS
from tnad._blocks.structure import BlockSparse

_MOST_BINDINGS = 2000  # unless it is thorough; the nearest come first
_UNBOUND: Any = object()
_READ_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "asdict", "astuple"}
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# Other special methods count as mentioned. These read every attribute, and compute nothing.
_BOOKKEEPING = {"__repr__", "__str__", "__eq__", "__hash__", "__getstate__", *_CONSTRUCTORS}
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


class _ClassAttributes(_Slots):
    """The attributes that a class does not inherit, as they were written."""

    def __getitem__(self, name: str) -> Any:
        return vars(self.owner).get(name, _UNBOUND)


class _Attributes(NamedTuple):
    """The attributes of one object, class or module."""

    names: KeysView[str]
    followed: set[str]
    holders: list[Any]  # all where a name is looked up, as one may come to hide another's
    is_users: bool


class Snapshot:
    """The state that can be reached from some functions and objects, as it is now.

    If `is_thorough`, it follows everything, and keeps a checksum of each numpy array.
    The attributes that the code in `after` mentions count too.
    """

    def __init__(
        self, *roots: Any, is_thorough: bool = False, after: "Snapshot | None" = None
    ) -> None:
        self.bindings: list[tuple[Any, Any, Any]] = []  # a container, a key, and what it held
        self.extents: list[tuple[Any, int | frozenset]] = []
        self.arrays: list[tuple[np.ndarray, int]] = []
        self._is_thorough = is_thorough
        self._most = sys.maxsize if is_thorough else _MOST_BINDINGS
        self._mentioned: set[str] = set(after._mentioned) if after else set()
        self._attributes: list[_Attributes] = []
        self._pending, seen = deque(roots), {}
        while self._pending and len(self.bindings) < self._most:
            if id(item := self._pending.popleft()) not in seen:
                seen[id(item)] = item
                self._visit(item)
            if not self._pending:
                self._follow_attributes()

    def _visit(self, item: Any) -> None:
        if isinstance(item, np.ndarray):
            self._visit_array(item)
        elif isinstance(item, tuple):
            self._pending += item[: self._most]
        elif isinstance(item, list | dict | deque | set):
            self.extents.append((item, _extent(item)))
            if not isinstance(item, set):
                for key in islice(item if isinstance(item, dict) else range(len(item)), self._most):
                    self._bind(item, key)
        elif isinstance(item, BlockSparse):
            self._pending.append(item._data)
        elif isinstance(item, partial):
            self._pending += item.func, item.args, item.keywords
        elif isinstance(item, MethodType | classmethod | staticmethod):
            self._pending += item.__func__, getattr(item, "__self__", None)
        elif isinstance(item, property):
            self._pending.append(item.fget)
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        if isinstance(item, ModuleType):
            if not _is_standard(item.__name__):
                self._await(vars(item), [vars(item)], _is_users_module(item))
        elif isinstance(item, type):
            self._visit_class(item)
        elif _is_users_class(item.__class__):
            self._visit_object(item)

    def _visit_array(self, array: np.ndarray) -> None:
        if not array.flags.writeable:
            self._pending.append(array.base)  # through which it may still change
        elif array.dtype == object:
            for index in islice(np.ndindex(array.shape), self._most):
                self._bind(array, index)
        elif self._is_thorough and not array.dtype.hasobject:
            self.arrays.append((array, _checksum(array)))

    def _visit_function(self, f: FunctionType) -> None:
        self._pending.append(getattr(f, "__wrapped__", None))
        if not f.__code__.co_filename.startswith(_INSTALLED):
            names = _names(f.__code__)
            self._mentioned |= names.mentioned
            self._pending += map(sys.modules.get, names.imported)
            self._await(vars(f), [vars(f)], is_users=True)
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(f, name):
                    self._bind(_Slots(f), name)
            for cell in f.__closure__ or ():
                self._bind(_Slots(cell), "cell_contents")
            for name in names.variables & f.__globals__.keys():
                self._bind(f.__globals__, name)

    def _visit_class(self, kind: type) -> None:
        kinds = [x for x in kind.__mro__ if not _is_standard(x.__module__)]
        names = {name: value for x in kinds for name, value in vars(x).items()}
        self._await(names, [*map(_ClassAttributes, kinds)], _is_users_class(kind))
        if _is_users_class(kind):
            self._pending += [vars(x).get(name) for x in kinds for name in _CONSTRUCTORS]

    def _visit_object(self, item: Any) -> None:
        own, kinds = getattr(item, "__dict__", {}), [*filter(_is_users_class, type(item).__mro__)]
        shared = {name: value for x in kinds for name, value in vars(x).items()}
        self._await(shared | own, [own, *map(_ClassAttributes, kinds)], is_users=True)
        slots = {name: x for name, x in shared.items() if isinstance(x, MemberDescriptorType)}
        self._await(slots, [_Slots(item)], is_users=True)
        methods = {name for name, x in shared.items() if isinstance(x, FunctionType)}
        self._mentioned |= set(filter(_is_special, methods)) - _BOOKKEEPING

    def _await(self, names: dict[str, Any], holders: list[Any], is_users: bool) -> None:
        if names:
            self._attributes.append(_Attributes(names.keys(), set(), holders, is_users))

    def _follow_attributes(self) -> None:
        is_any = not self._mentioned.isdisjoint(_READ_ANY_ATTRIBUTE)
        for names, followed, holders, is_users in self._attributes:
            read = names & self._mentioned
            if is_any and is_users:
                read.update(filterfalse(_is_special, names))
            for name, holder in product(read - followed, holders):
                self._bind(holder, name)
            followed |= read

    def _bind(self, holder: Any, key: Any) -> None:
        self.bindings.append((holder, key, value := _read(holder, key)))
        if type(value) not in NUMBERS:
            self._pending.append(value)

    def has_changed(self) -> bool:
        for holder, key, value in self.bindings:
            if (now := _read(holder, key)) is not value and not _are_equal_numbers(now, value):
                return True
        return (
            any([_extent(item) != old for item, old in self.extents]) or self.arrays_have_changed()
        )

    def arrays_have_changed(self) -> bool:
        return any([_checksum(array) != before for array, before in self.arrays])

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Rebinds, for a while, whatever has been rebound since."""
        newer = [
            (holder, key, now, old)
            for holder, key, old in self.bindings
            if (now := _read(holder, key)) is not old
            and now is not _UNBOUND
            and old is not _UNBOUND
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


class _Names(NamedTuple):
    variables: frozenset[str]  # the global ones that code reads
    imported: frozenset[str]
    mentioned: frozenset[str]


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> _Names:
    steps = list(dis.get_instructions(code))
    own = _Names(
        frozenset(x.argval for x in steps if x.opname == "LOAD_GLOBAL"),
        frozenset(x.argval for x in steps if x.opname == "IMPORT_NAME"),
        frozenset(x.argval for x in steps if x.opcode in dis.hasname and x.opname != "STORE_ATTR"),
    )
    inner = [_names(x) for x in code.co_consts if isinstance(x, CodeType)]
    return _Names(*map(frozenset.union, own, *inner))


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_users_module(module: ModuleType | None) -> bool:
    return not (getattr(module, "__file__", None) or "").startswith(_INSTALLED)


@cache
def _is_users_class(kind: type) -> bool:
    if kind in (SimpleNamespace, Namespace) or kind.__module__ == "__main__":
        return True
    return not _is_standard(kind.__module__) and _is_users_module(sys.modules.get(kind.__module__))


def _extent(container: Any) -> int | frozenset:
    return frozenset(container) if isinstance(container, set) else len(container)


def _checksum(array: np.ndarray) -> int:
    array = array.ravel("K")  # as it lies in memory, which spares most arrays a copy
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data)
