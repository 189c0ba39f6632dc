"""`save`."""

import dataclasses
import json
import math
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np

from tnad._atomic import replacing
from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning, owner_of
from tnad._blocks.charges import Symmetry
from tnad._blocks.leg import Leg, _spelled_runs, parts_of
from tnad._files.types import CONTAINERS, DESCRIPTION, FORMAT, VERSION, check_sectors, fused_leg
from tnad._schedule.plan_file import checksum
from tnad.symmetric._tensor import Tensor

_DEEPEST = 100


def save(path: str | PathLike, tree: Any) -> None:
    """Write a tree to a file, from which `load` restores it bit for bit, on any backend.

    Args:
        path: It is used as given, and customarily ends in `.npz`. If writing fails or is
            interrupted, a file that was there stays whole.
        tree: Arrays, symmetric tensors, legs, symmetries, numbers, strings and None, in any
            nesting of lists, tuples and dicts. The containers of `tnad.mps` may be among them.
    """
    with replacing(Path(path)) as stream, ZipFile(stream, "w") as archive:
        fields = {"format": FORMAT, "version": VERSION, "tree": _node(tree, archive, ())}
        archive.writestr(ZipInfo(DESCRIPTION), json.dumps({**fields, "checksum": checksum(fields)}))


def _node(x: Any, archive: ZipFile, place: tuple[Any, ...]) -> Any:
    """The description of `x`, whose arrays are written on the way."""

    def inner(key: Any, child: Any) -> Any:
        return _node(child, archive, (*place, key))

    if len(place) > _DEEPEST:
        raise ValueError(f"cannot save a tree that holds itself, or is over {_DEEPEST} levels deep")
    kind = type(x)
    if x is None or kind in (bool, int, str) or (kind is float and math.isfinite(x)):
        return x
    if kind in (list, tuple):
        return {kind.__name__: [inner(i, child) for i, child in enumerate(x)]}
    if kind is dict:
        return {"dict": [[inner(key, key), inner(key, child)] for key, child in x.items()]}
    if kind is Symmetry:
        return {"symmetry": _symmetry(x)}
    if kind is Leg:
        return {"leg": _leg(x), "symmetry": _symmetry(x.symmetry)}
    if kind is Tensor:
        return _tensor(x, archive)
    for name, container in CONTAINERS.items():
        if kind is container:
            keys = getattr(x, "_fields", None) or [field.name for field in dataclasses.fields(x)]
            return {"container": name, "fields": {key: inner(key, getattr(x, key)) for key in keys}}
    if kind in (float, complex):
        return {"number": _written(np.array(x), archive)}
    if isinstance(x, np.number | np.bool_):
        return {"scalar": _written(_on_host(x), archive)}
    if isinstance(x, np.ndarray) or (owner_of(x.__class__) and hasattr(x, "shape")):
        return {"array": _written(_on_host(x), archive)}
    raise TypeError(
        f"cannot save tree{''.join(f'[{key!r}]' for key in place)}, of type {kind.__name__}; "
        "convert it to arrays, Tensors, numbers or strings, in a plain list, tuple or dict"
    )


def _symmetry(symmetry: Symmetry) -> dict[str, Any]:
    return {"moduli": symmetry.moduli, "parity": symmetry.parity}


def _leg(leg: Leg) -> dict[str, Any]:
    if parts := parts_of(leg):
        fused_leg(parts, leg)  # so that nothing is written that `load` would refuse
    return {"basis": _spelled_runs(leg), "dual": leg.dual, "parts": [*map(_leg, parts)]}


def _tensor(tensor: Tensor, archive: ZipFile) -> dict[str, Any]:
    check_sectors(tensor.legs)
    data = _on_host(tensor._checked_data())
    blocks = tensor._with(data).blocks
    entries = np.concatenate([data[:0], *(block.ravel() for block in blocks.values())])
    return {
        "tensor": _written(entries, archive),
        "symmetry": _symmetry(tensor.legs[0].symmetry),
        "legs": [*map(_leg, tensor.legs)],
        "charge": tensor.charge,
        "blocks": [[key, block.shape] for key, block in blocks.items()],
    }


def _on_host(x: Array) -> np.ndarray:
    backend = backend_owning(x)
    array = backend.to_numpy(x)
    if (name := backend.dtype_name(x)) == "bfloat16":
        raise TypeError(f"cannot save {name}, which numpy's files lack; convert it to float32")
    return array


def _written(array: np.ndarray, archive: ZipFile) -> dict[str, Any]:
    member = ZipInfo(f"{len(archive.filelist)}.npy")
    with archive.open(member, "w", force_zip64=True) as stream:
        np.lib.format.write_array(stream, array, (1, 0), allow_pickle=False)
    return {"file": member.filename, "crc32": member.CRC}
