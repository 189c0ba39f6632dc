"""What tells one call from another, in a form that is quick to make and to look up."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

from tnad._backends.host import NUMBERS
from tnad._backends.selection import backend_named, owner_of


class _Fields(dict[type, tuple[str, ...]]):
    """For each type of operand, the attributes that its runner depends on: at most two."""

    def __missing__(self, kind: type) -> tuple[str, ...]:
        owner = owner_of(kind)
        fields = backend_named(owner).key_fields(kind) if owner else ("shape", "dtype")
        return self.setdefault(kind, fields)


FIELDS = _Fields(dict.fromkeys(NUMBERS, ()))


def packed(lists: object) -> bytes | None:
    """Nested lists of integers, booleans and None, as bytes. It may decline, as here it does."""
    return None


def call_key(fields: _Fields, operands: Sequence[Any], *others: Hashable) -> tuple:
    """Raises AttributeError if an operand lacks one of its fields."""
    key: list[Any] = list(others)
    for x in operands:
        key.append(kind := type(x))
        for name in fields[kind]:
            key.append(getattr(x, name))
    return tuple(key)


with suppress(ImportError):  # installed without a compiler
    from tnad._run._keys import call_key, packed  # type: ignore[no-redef]  # noqa: F401
