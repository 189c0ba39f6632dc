"""The file that a plan is saved in: versioned JSON, with a checksum of its meaning."""

import hashlib
import json
import os
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from tnad._atomic import replacing
from tnad._errors import NetworkError
from tnad._network.network import SEMIRINGS, Network
from tnad._schedule.limits import UNLIMITED, Limit
from tnad._schedule.schedule import Schedule

_FORMAT, _VERSION = "tnad plan", 2
_DTYPES = {
    *("bool", "bfloat16", "float16", "float32", "float64", "float128"),
    *("complex64", "complex128", "complex256"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}

File = str | os.PathLike | IO


class SavedPlan(NamedTuple):
    schedule: Schedule
    dtype: str
    strip_exponent: bool


def write_plan(file: File, plan: SavedPlan) -> None:
    network, limit = plan.schedule.network, plan.schedule.limit
    names = network.names or range(len(network.sizes))
    fields = {
        "format": _FORMAT,
        "version": 2 if network.semiring else 1,  # the oldest that can read it
        "dtype": plan.dtype,
        "labels": [name if type(name) is int else str(name) for name in names],
        "sizes": network.sizes,
        "inputs": network.inputs,
        "output": network.output,
        "conj": network.conj,
        "steps": network.tree,
        "may_reorder": plan.schedule.may_reorder,
        "cuts": plan.schedule.cuts,
        "memory_limit": limit and ("unlimited" if limit == UNLIMITED else limit.nbytes),
        "strip_exponent": plan.strip_exponent,
    }
    fields |= {"semiring": network.semiring} if network.semiring else {}
    fields["checksum"] = checksum(fields)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if isinstance(file, str | os.PathLike):
        with replacing(Path(file)) as stream:
            stream.write(text.encode())
    else:
        file.write(text)


def read_plan(file: File) -> SavedPlan:
    is_path = isinstance(file, str | os.PathLike)
    content = Path(file).read_bytes() if is_path else file.read()  # type: ignore[arg-type, union-attr]
    try:
        return _plan(_fields(content))
    except NetworkError as error:
        name = file if is_path else getattr(file, "name", "the file")
        raise NetworkError(f"cannot load a plan from {name}: {error}") from None


def checksum(fields: dict[str, Any]) -> str:
    """The same for any spacing, encoding or order of keys."""
    meaning = {key: value for key, value in fields.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:16]


def _fields(content: str | bytes) -> dict[str, Any]:
    try:
        # From bytes, json works out the encoding and skips a byte-order mark by itself.
        text = content.removeprefix("\ufeff") if isinstance(content, str) else content
        fields = json.loads(text, parse_float=_whole_if_possible)
    except (ValueError, RecursionError) as error:
        raise NetworkError(f"it is cut short, damaged or not JSON ({error})") from None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise NetworkError("it was not written by Plan.save")
    version: Any = fields.get("version")
    _require(_is_count(version) and version >= 1, "version", "a whole number")
    if version > _VERSION:
        raise NetworkError(
            f"it has version {version} of the format, and this tnad reads up to {_VERSION}; "
            "upgrade tnad"
        )
    return fields


def _whole_if_possible(digits: str) -> float:
    """Some tools write 2 as 2.0, or 2000000 as 2e6."""
    number = float(digits)
    return int(number) if number.is_integer() else number


def _plan(fields: Any) -> SavedPlan:
    network = _network(fields)
    dtype, limit = fields.get("dtype"), fields.get("memory_limit")
    _require(isinstance(dtype, str) and dtype in _DTYPES, "dtype", "the name of a type of numbers")
    is_limit = limit in (None, "unlimited") or (_is_count(limit) and limit > 0)
    _require(is_limit, "memory_limit", "a number of bytes")
    for flag in ("may_reorder", "strip_exponent"):
        _require(isinstance(fields.get(flag), bool), flag, "true or false")
    cuts = _rows(fields, "cuts", width=2)
    holders = Counter(chain(*map(set, network.inputs), set(network.output)))
    are_cuts = all(holders[x] > 1 and 0 < width < network.sizes[x] for x, width in cuts)
    are_distinct = len({label for label, _ in cuts}) == len(cuts)
    _require(are_cuts and are_distinct, "cuts", "distinct labels, each with a width below its size")
    if fields.get("checksum") != checksum(fields):
        raise NetworkError("its content does not match its checksum, so it was damaged or edited")
    limit = limit and (UNLIMITED if limit == "unlimited" else Limit(limit))
    schedule = Schedule(network, cuts, limit, fields["may_reorder"])
    return SavedPlan(schedule, dtype, fields["strip_exponent"])


def _network(fields: Any) -> Network:
    sizes, output = _counts(fields.get("sizes"), "sizes"), _counts(fields.get("output"), "output")
    inputs, steps = _rows(fields, "inputs"), _rows(fields, "steps", width=2)
    used = set(chain(*inputs))
    is_known = bool(inputs) and max(used, default=-1) < len(sizes)
    _require(is_known, "inputs", "at least one tensor, with labels that have sizes")
    _require(used.issuperset(output), "output", "labels of the inputs")
    names, conj = fields.get("labels"), fields.get("conj")
    _require(_is_list_of(names, (int, str), len(sizes)), "labels", "a name for each size")
    _require(_is_list_of(conj, (bool,), len(inputs)), "conj", "true or false for each tensor")
    each_once = sorted(chain(*steps)) == list(range(2 * len(inputs) - 2))
    in_time = all(max(pair) < node for node, pair in enumerate(steps, len(inputs)))
    _require(each_once and in_time, "steps", "pairs that join all the tensors into one")
    semiring = fields.get("semiring")
    _require(semiring in (None, *SEMIRINGS), "semiring", " or ".join(SEMIRINGS))
    return Network(inputs, output, sizes, tuple(conj), steps, semiring=semiring, names=tuple(names))


def _rows(fields: Any, key: str, width: int | None = None) -> Any:
    rows = fields.get(key)
    _require(isinstance(rows, list), key, "a list")
    rows = tuple(_counts(row, key) for row in rows)
    _require(width is None or all(len(row) == width for row in rows), key, "a list of pairs")
    return rows


def _counts(row: Any, key: str) -> tuple[int, ...]:
    _require(isinstance(row, list) and all(map(_is_count, row)), key, "made of whole numbers")
    return tuple(row)


def _is_count(x: object) -> bool:
    return type(x) is int and x >= 0


def _is_list_of(items: object, types: tuple[type, ...], length: int) -> bool:
    return isinstance(items, list) and len(items) == length and {*map(type, items)} <= {*types}


def _require(holds: bool, key: str, what: str) -> None:
    if not holds:
        raise NetworkError(f'it is damaged or inconsistent: "{key}" must be {what}')
