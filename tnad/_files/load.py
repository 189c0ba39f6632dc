"""`load`, which trusts nothing that a file claims until the file's own bytes bear it out."""

import json
import os
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_for
from tnad._blocks.charges import Symmetry
from tnad._blocks.leg import Leg, leg_of
from tnad._config import config
from tnad._files.types import CONTAINERS, DESCRIPTION, FORMAT, VERSION, check_sectors, fused_leg
from tnad._schedule.plan_file import checksum
from tnad.symmetric._creation import _structure, checked_dtype, from_blocks, zeros
from tnad.symmetric._legs import joined_leg
from tnad.symmetric._tensor import Tensor

# What zipfile, json, numpy and the constructors raise at bad input.
_FAULTS = (
    *(BadZipFile, EOFError, NotImplementedError, OverflowError, RecursionError),
    *(SyntaxError, TokenError, TypeError, ValueError),
)


def load(path: str | os.PathLike) -> Any:
    """The tree that `save` wrote, with its arrays and tensors on the current backend and device.

    Raises:
        ValueError: If the file is damaged, edited, from a newer format or not from `save`.
    """
    with open(Path(path), "rb") as stream:
        try:
            with ZipFile(stream) as archive:
                return _Reader(archive, os.fstat(stream.fileno()).st_size).tree()
        except (BadZipFile, EOFError, json.JSONDecodeError, UnicodeError) as error:
            cause = f"it is cut short, damaged or not from tnad.save ({error})"
        except _FAULTS as error:
            cause = str(error)
    raise ValueError(f"cannot load {path}: {cause}")


class _Reader:
    def __init__(self, archive: ZipFile, size: int) -> None:
        members = archive.infolist()
        self.archive, self.unread = archive, {x.filename: x for x in members}
        _require(DESCRIPTION in self.unread, "it was not written by tnad.save")
        is_plain = all(x.compress_type == ZIP_STORED and not x.flag_bits & 1 for x in members)
        _require(is_plain, "it was packed again with compression or a password; use zip -0")
        claimed = sum(max(x.file_size, x.compress_size) for x in members)
        is_inside = all(0 <= x.header_offset < size for x in members)
        _require(is_inside and claimed <= size, "its index claims more than it holds")

    def tree(self) -> Any:
        fields = json.loads(self.archive.read(self.unread.pop(DESCRIPTION)))
        is_ours = isinstance(fields, dict) and fields.get("format") == FORMAT
        _require(is_ours, "it was not written by tnad.save")
        _require(
            fields.get("version") == VERSION,
            f"it has version {fields.get('version')!r:.20} of the format, and this tnad reads "
            f"version {VERSION}; upgrade tnad",
        )
        _require(fields.get("checksum") == checksum(fields), "its description has been edited")
        return self.node(fields.get("tree", {}))

    def node(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"list": [*items]}:
                return [*map(self.node, items)]
            case {"tuple": [*items]}:
                return tuple(map(self.node, items))
            case {"dict": [*pairs]}:
                return {self.node(key): self.node(value) for key, value in pairs}
            case {"container": str(name), "fields": dict(fields)}:
                _require(name in CONTAINERS, f"this tnad has no {name!r:.60}; upgrade tnad")
                return CONTAINERS[name](**{key: self.node(x) for key, x in fields.items()})
            case {"number": member}:
                return self.array(member).item()
            case {"scalar": member}:
                return self.array(member).reshape(())[()]
            case {"array": member}:
                return _on_backend(self.array(member))
            case {"tensor": member, "symmetry": dict(given), "legs": [*legs], "charge": charge}:
                legs = [_leg(Symmetry(**given), leg) for leg in legs]
                return _tensor(self.array(member), legs, charge, node.get("blocks"))
            case {"leg": leg, "symmetry": dict(given)}:
                return _leg(Symmetry(**given), leg)
            case {"symmetry": dict(given)} if len(node) == 1:
                return Symmetry(**given)
        raise _unknown(node)

    def array(self, given: Any) -> np.ndarray:
        match given:
            case {"file": str(name), "crc32": crc}:
                member = self.unread.pop(name, None)  # only once, or a file could claim it often
            case _:
                raise _unknown(given)
        if member is None or crc != member.CRC:
            raise ValueError(f"its array {name:.60} is missing, or has been edited")
        with self.archive.open(member) as stream:
            _require(np.lib.format.read_magic(stream) == (1, 0), f"{name} is not as it was saved")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            _require(dtype.kind in "biufc", f"its array {name} holds no numbers")
            is_whole = prod(shape) * dtype.itemsize == member.file_size - stream.tell()
            _require(is_whole, f"its array {name} does not hold what its shape {shape} claims")
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)


def _leg(symmetry: Symmetry, node: Any) -> Leg:
    match node:
        case {"basis": [*basis], "dual": bool(dual), "parts": [*parts]}:
            runs = [Leg(symmetry, {tuple(charge): size}, dual) for charge, size in basis]
            leg = joined_leg([leg_of(symmetry, (), dual), *runs])
            return fused_leg([_leg(symmetry, x) for x in parts], leg) if parts else leg
    raise _unknown(node)


def _tensor(entries: np.ndarray, legs: list[Leg], charge: Any, listed: Any) -> Tensor:
    check_sectors(legs)
    size, dtype = _structure(legs, charge).stored.size, checked_dtype(entries.dtype)
    _require(
        entries.shape == (size,),
        f"a tensor's legs claim {size:,} entries, but its array has the shape {entries.shape}",
    )
    blocks, start = {}, 0
    for key, shape in listed:
        _require(all(type(n) is int for n in shape), "a block's shape is not made of integers")
        end = start + prod(shape)
        blocks[tuple(map(tuple, key))], start = entries[start:end].reshape(shape), end
    _require(sum(x.size for x in blocks.values()) == size, "a tensor's blocks are not all listed")
    with config(backend="numpy", device=None):
        tensor = from_blocks(blocks, legs, charge) if blocks else zeros(legs, charge, dtype)
    return tensor._with(_on_backend(tensor.data))


def _on_backend(array: np.ndarray) -> Array:
    backend = backend_for()
    moved = backend.asarray(array)
    found = backend.dtype_name(moved)
    _require(found == array.dtype.name, f"{backend.name} would turn {array.dtype} into {found}")
    return moved


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _unknown(node: Any) -> ValueError:
    return ValueError(f"its description has {json.dumps(node):.80}, which the format does not")
