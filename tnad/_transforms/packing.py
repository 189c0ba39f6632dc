"""Real and complex arrays of any shapes, as one real vector."""

import math
from typing import Any, NamedTuple

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays


class _Kind(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_complex: bool


class Packing:
    """The layout of some arrays in a vector. It keeps the real inner product."""

    def __init__(self, arrays: Arrays) -> None:
        self.parts: list[tuple[slice, _Kind]] = []
        stop = 0
        for x in arrays:
            kind = _Kind(tuple(x.shape), x.dtype, tnp.iscomplexobj(x))
            start, stop = stop, stop + math.prod(x.shape) * (1 + kind.is_complex)
            self.parts.append((slice(start, stop), kind))

    def fits(self, arrays: Arrays) -> bool:
        return Packing(arrays).parts == self.parts

    def pack(self, arrays: Arrays) -> Array:
        parts = []
        for x, (_, kind) in zip(arrays, self.parts, strict=True):
            parts += [tnp.real(x), tnp.imag(x)] if kind.is_complex else [x]
        return tnp.concatenate(parts, axis=None)

    def spread(self, factors: Arrays) -> Array:
        """Real factors, one for each element, as those of the vector's entries."""
        pairs = zip(factors, self.parts, strict=True)
        return tnp.concatenate([y for x, (_, k) in pairs for y in [x] * (1 + k.is_complex)], None)

    def unpack(self, vector: Array) -> Arrays:
        arrays = []
        for place, kind in self.parts:
            x = vector[place]
            if kind.is_complex:
                x = x[: len(x) // 2] + 1j * x[len(x) // 2 :]
            arrays.append(tnp.astype(tnp.reshape(x, kind.shape), kind.dtype))
        return arrays


def packed(arrays: Arrays) -> Array:
    return Packing(arrays).pack(arrays)
