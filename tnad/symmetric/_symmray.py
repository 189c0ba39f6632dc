"""symmray's arrays as `Tensor`s, which is how they are split and differentiated."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from tnad._api.ncon import ncon
from tnad._backends.operation import Array
from tnad._backends.other import SYMMRAY
from tnad._backends.selection import foreign_library
from tnad._blocks.charges import Symmetry
from tnad._blocks.leg import Leg
from tnad._network.network import Network
from tnad._run.foreign import when_differentiated
from tnad._schedule.options import Options
from tnad.symmetric._creation import from_blocks
from tnad.symmetric._tensor import Tensor, symmray_parts, twist


def _symmray() -> Any:
    """symmray is optional, so it is loaded once an array of its own has come."""
    return import_module("tnad._backends.other.symmray_blocks")


def from_symmray(array: Any) -> Tensor:
    """The tensor with the legs, charge and blocks of an `AbelianArray` or a `FermionicArray`.

    It can be differentiated by the blocks. An odd fermionic array loses its label: the signs of a
    network are symmray's if its odd tensors are listed by falling label.
    """
    if foreign_library(array) != SYMMRAY or not _symmray().has_block_table(array):
        raise TypeError(
            "from_symmray takes a symmray AbelianArray or FermionicArray, not "
            f"{type(array).__name__}"
        )
    return _with_sectors(array, [index.chargemap for index in array.indices])


def _with_sectors(array: Any, sectors: Sequence[Any]) -> Tensor:
    moduli, is_fermionic = _symmray().kind_of(array)
    symmetry = Symmetry(moduli, range(len(moduli)) if is_fermionic else None)
    pairs = zip(sectors, array.indices, strict=True)
    legs = [Leg(symmetry, dict(sorted(sizes.items())), bool(x.dual)) for sizes, x in pairs]
    return from_blocks(_symmray().blocks_of(array), legs, array.charge)


def contracted(network: Network, operands: Sequence[Any], options: Options) -> Array:
    """A checked network. A sector that one end of a bond lacks is filled with zeros."""
    rows = zip(operands, network.inputs, network.conj, strict=True)
    arrays = [row for row in rows if foreign_library(row[0])]
    sectors: dict[int, dict[Any, int]] = {}
    indices = {}
    for x, labels, is_conj in arrays:
        for label, index in zip(labels, x.indices, strict=True):
            sectors.setdefault(label, {}).update(index.chargemap)
            indices[label] = index.conj() if is_conj else index
    tensors = [
        _with_sectors(x, [sectors[label] for label in labels]) if labels else x
        for x, labels in zip(operands, network.inputs, strict=True)
    ]
    number = {label: -1 - axis for axis, label in enumerate(network.output)}
    numbered = [[number.get(label, label + 1) for label in row] for row in network.inputs]
    sign, like = _symmray().labels_merged([x for x, *_ in arrays])
    result = ncon(tensors, numbered, conj=network.conj, optimize=options.optimize)
    result = result if sign > 0 else -result
    if not network.output:
        return result
    _, charge, blocks = symmray_parts(result)
    return _symmray().refilled(like, [indices[label] for label in network.output], charge, blocks)


when_differentiated[SYMMRAY] = contracted


def split_array(
    array: Any, on_left: Sequence[int], on_right: Sequence[int], split: Callable[[Tensor], Any]
) -> tuple[Any, ...]:
    """What `split` gives for the array's `Tensor`, with the parts as arrays like it."""
    symmray = _symmray()
    if not symmray.has_block_table(array):
        raise TypeError(
            f"split cannot take a symmray {type(array).__name__}, as it sizes each sector of "
            "the new bond freely; pass an AbelianArray or a FermionicArray"
        )
    if not array.num_blocks:
        raise ValueError("split cannot take a symmray array that has no blocks")
    found = split(from_symmray(array))
    left, *others = [x for x in found if isinstance(x, Tensor)]
    # As in symmray's own SVD, the new bond points on the left part as the first right leg does.
    is_dual = array.indices[on_right[0]].dual

    def turned(charge: Any) -> Any:
        return charge if is_dual else array.symmetry.sign(charge)

    def as_parts(x: Tensor, new_axes: set[int]) -> tuple[Any, Any]:
        _, charge, blocks = symmray_parts(x)
        keys = [[turned(q) if i in new_axes else q for i, q in enumerate(key)] for key in blocks]
        return charge, dict(zip(map(tuple, keys), blocks.values(), strict=True))

    sizes = symmray_parts(others[0])[0][0][0]
    new = symmray.index_of(({turned(q): size for q, size in sizes.items()}, is_dual))
    legs = [*(array.indices[i] for i in on_left), new]
    parts = [symmray.refilled(array, legs, *as_parts(left, {len(on_left)}))]
    for x in others:
        is_last = x is others[-1]
        legs = [new.conj(), *([array.indices[i] for i in on_right] if is_last else [new])]
        # Joining a fermionic ket to a bra costs a sign, which the two halves of a bond must undo.
        charge, blocks = as_parts(x if is_dual else twist(x, 0), {0} if is_last else {0, 1})
        parts.append(array.new_with(indices=tuple(legs), charge=charge, blocks=blocks))
    return *parts, *found[len(parts) :]
