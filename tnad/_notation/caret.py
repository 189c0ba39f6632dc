"""Errors that point at a place in the user's text."""

import unicodedata

from tnad._errors import NetworkError

_CONTEXT = 60  # characters quoted on each side of the place


def error_at(text: str, place: int, message: str) -> NetworkError:
    """`message`, then the line of `text` that holds `place`, with a caret under it."""
    before = text[:place].rpartition("\n")[2].lstrip()
    after = text[place:].partition("\n")[0].rstrip()
    if len(before) > _CONTEXT:
        before = "… " + before[-_CONTEXT:]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT] + " …"
    if "\n" in text.strip():
        line_number = text.count("\n", 0, place) + 1
        message = f"line {line_number}: {message}"
    line = "".join(c if c.isprintable() else " " for c in before + after)
    return NetworkError(f"{message}\n    {line}\n    {' ' * sum(map(_width, before))}^")


def _width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
