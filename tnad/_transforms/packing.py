"""Real and complex arrays of any shapes, as one real vector."""

import math

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays


class Packing:
    """The layout of some arrays in a vector. It keeps the real inner product."""

    def __init__(self, arrays: Arrays) -> None:
        self.layout = [(tuple(x.shape), x.dtype, tnp.iscomplexobj(x)) for x in arrays]

    def fits(self, arrays: Arrays) -> bool:
        return Packing(arrays).layout == self.layout

    def pack(self, arrays: Arrays) -> Array:
        parts = []
        for x, (_, _, is_complex) in zip(arrays, self.layout, strict=True):
            parts += [tnp.real(x), tnp.imag(x)] if is_complex else [x]
        return tnp.concatenate(parts, axis=None)

    def unpack(self, vector: Array) -> Arrays:
        arrays, start = [], 0
        for shape, dtype, is_complex in self.layout:
            size = math.prod(shape)
            x = vector[start : start + size]
            if is_complex:
                x = x + 1j * vector[start + size : start + 2 * size]
            start += 2 * size if is_complex else size
            arrays.append(tnp.astype(tnp.reshape(x, shape), dtype))
        return arrays
