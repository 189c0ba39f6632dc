"""Names with fields and subscripts, such as `env.T[n+1]`. They are looked up, never evaluated."""

import unicodedata
from collections.abc import Mapping
from operator import index
from typing import Any, NamedTuple

from tnad._notation.caret import error_at

# A sum of whole multiples of names. The constant term has the name "".
Subscript = tuple[tuple[int, str], ...]
# A field's name, or the subscripts between one pair of square brackets.
Selector = str | tuple[Subscript, ...]

_MISSING: Any = object()


class Reference(NamedTuple):
    name: str  # all of it, spelled in one way
    root: str
    selectors: tuple[Selector, ...]
    place: int

    @property
    def counters(self) -> list[str]:
        """The names in its subscripts."""
        subscripts = [x for item in self.selectors if not isinstance(item, str) for x in item]
        return [name for subscript in subscripts for _, name in subscript if name]

    def may_overlap(self, other: "Reference") -> bool:
        """Whether one may be the other or a part of it, whatever the subscripts come to."""
        pairs = zip(self.selectors, other.selectors, strict=False)
        return self.root == other.root and not any(
            isinstance(a, str) and isinstance(b, str) and a != b for a, b in pairs
        )


def folded(name: str) -> str:
    """As Python spells a keyword or an attribute: ϕ becomes φ."""
    return unicodedata.normalize("NFKC", name)


def matching_key(name: str, keys: Mapping[Any, Any]) -> str | None:
    """The name itself if it is a key, or else a key that folds to the same."""
    if name in keys:
        return name
    if name.isascii() and all([isinstance(key, str) and key.isascii() for key in keys]):
        return None
    if (wanted := folded(name)) in keys:
        return wanted
    return next((key for key in keys if isinstance(key, str) and folded(key) == wanted), None)


def look_up(text: str, reference: Reference, keywords: Mapping[str, Any]) -> Any:
    def keyword(name: str) -> Any:
        if (key := matching_key(name, keywords)) is None:
            message = f"{name} is not defined; pass it as a keyword, {name}=..."
            if not name.isidentifier():
                message = f"{name} is not defined; pass it as **{{{name!r}: ...}}"
            raise error_at(text, reference.place, message)
        return keywords[key]

    def integer(name: str) -> int:
        value = keyword(name) if name else 1
        if (number := _as_integer(value)) is None:
            message = f"the subscript {name} must be a known integer, not {type(value).__name__}"
            raise error_at(text, reference.place, message)
        return number

    found = keyword(reference.root)
    for selector in reference.selectors:
        holder = type(found).__name__
        if isinstance(selector, str):
            found, lack = _field(found, selector), f"field {selector}"
        else:
            items = [sum([factor * integer(name) for factor, name in x]) for x in selector]
            found, lack = _item(found, items), f"item {items}"
        if found is _MISSING:
            raise error_at(
                text, reference.place, f"in {reference.name}, the {holder} has no {lack}"
            )
    return found


def _as_integer(value: Any) -> int | None:
    try:
        return index(value)
    except TypeError:
        return None


def _field(holder: Any, name: str) -> Any:
    if isinstance(holder, Mapping):
        key = matching_key(name, holder)
        return _MISSING if key is None else holder[key]
    found = getattr(holder, name, _MISSING)
    return getattr(holder, folded(name), _MISSING) if found is _MISSING else found


def _item(holder: Any, items: list[int]) -> Any:
    if isinstance(holder, list | tuple) and len(items) > 1:
        return _item(_item(holder, items[:1]), items[1:])
    key = items[0] if len(items) == 1 else tuple(items)
    if isinstance(holder, Mapping) and key not in holder:
        return _MISSING
    # Past the end, jax would give the last item.
    if any([not -n <= i < n for i, n in zip(items, getattr(holder, "shape", ()), strict=False)]):
        return _MISSING
    try:
        return holder[key]
    except (LookupError, TypeError):
        return _MISSING
