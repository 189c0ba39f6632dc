"""symmray's block-sparse arrays.

symmray contracts legs that do not match without complaint, and drops empty sectors from its
results. So bonds are checked here, by charges and directions, since shapes say nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import symmray

from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array
from tnad._backends.other.library import Library, subscripts
from tnad._backends.other.symmray_blocks import has_block_table
from tnad._backends.selection import backend_for, backend_owning, foreign_library
from tnad._errors import NetworkError
from tnad._network.network import Labels, Network, Shape

# Each keeps its blocks in its own way, so they cannot be mixed.
_FAMILIES = (
    symmray.AbelianArray,
    symmray.AbelianArrayFlat,
    symmray.AbelianArrayPacked,
    symmray.FermionicArray,
    symmray.FermionicArrayFlat,
    symmray.FermionicArrayPacked,
)


class Symmray(Library):
    def converted(self, operands: Sequence[Any], backend_name: str | None) -> list[Any]:
        """The operands, copied if need be, with blocks of one backend and one type."""
        kinds = {_kind(x) for x in operands if _is_symmetric(x)}
        if len(kinds) > 1:
            raise TypeError(f"cannot mix symmray arrays of two kinds: {', '.join(sorted(kinds))}")
        samples = {}  # a block of each type, since there may be hundreds
        for x in operands:
            for block in x.get_params().values() if _is_symmetric(x) else [x]:
                samples[type(block), getattr(block, "dtype", None), block is x] = block
        is_traced = any(backend_owning(block).is_traced(block) for block in samples.values())
        if is_traced and not _fit_tensors(operands):
            raise TypeError(
                "flat and packed symmray arrays, and those with no axes, cannot be differentiated "
                "on the numpy backend; choose torch or jax"
            )
        backend = backend_for(samples.values(), backend_name)
        blocks = [x if type(x) in NUMBERS else backend.asarray(x) for x in samples.values()]
        dtype = backend.result_dtype(blocks or [0.0])
        if all(map(_is_symmetric, operands)) and all(
            backend.asarray(block, dtype) is block for block in samples.values()
        ):
            return list(operands)

        def convert(x: Any) -> Any:
            if _is_symmetric(x):
                x = x.copy()
                x.set_params({key: backend.asarray(b, dtype) for key, b in x.get_params().items()})
            elif type(x) not in NUMBERS and (x := backend.asarray(x, dtype)).ndim:
                raise TypeError(
                    f"a dense array of shape {tuple(x.shape)} has no charges, so it cannot join "
                    "symmray arrays; give it some, with from_dense"
                )
            return x

        return [convert(x) for x in operands]

    def is_differentiated(self, operands: Sequence[Any]) -> bool:
        parts = (x.get_params().values() if _is_symmetric(x) else [x] for x in operands)
        blocks = (block for part in parts for block in part if type(block) not in NUMBERS)
        return _fit_tensors(operands) and any(
            backend_owning(x).is_differentiated(x) for x in blocks
        )

    def dense(self, x: Array) -> Array:
        return x.to_dense() if x.num_blocks else np.zeros(x.shape)

    def shape(self, x: Array) -> Shape:
        return (2,) * np.ndim(x)

    def checked(self, network: Network, operands: Sequence[Array]) -> Network:
        ends = defaultdict(list)
        for tensor, (x, labels) in enumerate(zip(operands, network.inputs, strict=True)):
            if network.conj[tensor] and _is_symmetric(x) and x.fermionic:
                raise NetworkError(
                    f"tensor {tensor} is a fermionic symmray array, whose conjugate's signs depend "
                    "on its role; conjugate it yourself, for a bra with x.conj(phase_dual=True)"
                )
            for axis, label in enumerate(labels):
                leg = x.indices[axis].conj() if network.conj[tensor] else x.indices[axis]
                ends[label].append((leg, f"axis {axis} of tensor {tensor}"))

        sizes = list(network.sizes)
        for label, legs in ends.items():
            name = network.names[label] if network.names else label
            if len(legs) + network.output.count(label) != 2:
                raise NetworkError(
                    f"label {name} must join two axes or be open on one: symmray arrays have no "
                    "diagonals, batch labels or sums over a single axis"
                )
            (first, here), (last, there) = legs[0], legs[-1]
            if len(legs) == 2 and (fault := _bond_fault(first, last)):
                raise NetworkError(f"label {name} joins {here} to {there}, but {fault}")
            sizes[label] = sum((_charges(first) | _charges(last)).values())
        return replace(network, sizes=tuple(sizes))

    def add(self, x: Array, y: Array, sign: int) -> Array:
        if not _is_symmetric(x):
            return super().add(x, y, sign)
        if x.fermionic and x.dummy_modes != y.dummy_modes:
            raise NetworkError(
                "cannot add odd fermionic symmray arrays with different labels, as their relative "
                "sign is not defined"
            )
        if x.charge != y.charge:
            raise NetworkError(f"cannot add symmray arrays of charges {x.charge} and {y.charge}")
        for axis, (first, second) in enumerate(zip(x.indices, y.indices, strict=True)):
            same_way = first.dual == second.dual
            if fault := _size_fault(first, second.conj()) if same_way else "it points both ways":
                raise NetworkError(f"the terms of a sum must agree on axis {axis}, but {fault}")
        # symmray's own difference needs the same blocks on both sides, and its sum shares the rest.
        x, y = x * 1, y * sign
        return x + y if isinstance(y, type(x)) else y + x

    def conj(self, x: Array) -> Array:
        return x.conjugate() if type(x) in NUMBERS else x.conj()

    def scale(self, x: Array, scalar: Any) -> Array:
        if _is_symmetric(x) and _is_symmetric(scalar):
            return self.tensordot(x, scalar, ((), ()))
        return scalar * x if _is_symmetric(scalar) else x * scalar

    # An array with no axes is kept as one, since a fermionic one still carries a parity.
    def tensordot(self, a: Array, b: Array, axes: tuple[Labels, Labels]) -> Array:
        return a.tensordot(b, axes, preserve_array=True)

    def einsum(self, operands: Sequence[Array], inputs: Sequence[Labels], output: Labels) -> Array:
        (x,) = operands
        return x.einsum(subscripts(inputs, output), preserve_array=True)

    def finished(self, result: Array, network: Network, operands: Sequence[Array]) -> Array:
        if len(operands) == 1:
            result = result * 1
        if not network.output:
            if result.num_blocks:
                return result.get_scalar_element()
            blocks = [x.get_any_array() for x in operands if _is_symmetric(x)]
            # Charges that forbid a value still leave it a type, a device and a zero gradient.
            return sum(backend_for(blocks).asarray(x).reshape(-1)[:0].sum() for x in blocks)
        if not has_block_table(result):
            return result
        legs = {
            label: x.indices[axis].conj() if conj else x.indices[axis]
            for x, labels, conj in zip(operands, network.inputs, network.conj, strict=True)
            for axis, label in enumerate(labels)
            if label in network.output
        }
        return result.copy_with(indices=tuple(legs[label] for label in network.output))


def _is_symmetric(x: Any) -> bool:
    return foreign_library(x) == "symmray"


def _fit_tensors(operands: Sequence[Any]) -> bool:
    return all(has_block_table(x) and x.ndim for x in operands if _is_symmetric(x))


def _kind(x: Array) -> str:
    for family in _FAMILIES:
        if isinstance(x, family):
            return f"{x.symmetry} {family.__name__}"
    raise TypeError(f"a symmray {type(x).__name__} has no directions, so it cannot be contracted")


def _charges(leg: Any) -> dict[Any, int]:
    if hasattr(leg, "chargemap"):
        return leg.chargemap
    return dict.fromkeys(range(leg.num_charges), leg.charge_size)


def _bond_fault(first: Any, second: Any) -> str | None:
    if first.dual == second.dual:
        return f"both have dual={first.dual}; one must be dual and the other not"
    ours, theirs = _charges(first), _charges(second)
    if ours and theirs and ours.keys().isdisjoint(theirs):
        return f"they share no charge: their sectors are {ours} and {theirs}"
    return _size_fault(first, second)


def _size_fault(first: Any, second: Any) -> str | None:
    """For legs of opposite directions. A sector that one of them lacks is empty there."""
    theirs = _charges(second)
    for charge, size in _charges(first).items():
        if theirs.get(charge, size) != size:
            return f"charge {charge} has size {size} on one and size {theirs[charge]} on the other"
    if first.subinfo and second.subinfo and not first.subinfo.matches(second.subinfo):
        return "they were fused from legs that do not match"
    return None
