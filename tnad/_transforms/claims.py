"""What each kind of derivative says about a function's slopes."""

from functools import reduce
from typing import NamedTuple

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays, Function


class Claim(NamedTuple):
    """A function, and its derivative at any point.

    With `tangents`, that is the outputs' slopes along them. Without, it is a block for each output
    and each input, the inputs varying fastest: for a loss, its gradient. With `cotangents`, it
    is the gradient of the outputs' overlap with them.
    """

    value: Function
    derivative: Function
    tangents: Arrays | None = None
    cotangents: Arrays | None = None

    def watched(self, outputs: Arrays, brought: Function) -> Arrays:
        """What the derivative is of."""
        if self.cotangents is None:
            return outputs
        return [sum(map(along, brought(self.cotangents), outputs))]

    def aimed(self, direction: Arrays, brought: Function) -> tuple[Arrays, Function]:
        """A direction about as long, and the slopes along it that a derivative predicts."""
        if self.tangents is None:
            return direction, lambda blocks: _applied(blocks, direction)
        tangents = brought(self.tangents)
        pairs = [(t, d) for t, d in zip(tangents, direction, strict=True) if tnp.size(t)]
        longest = reduce(tnp.maximum, [abs(t).max() / abs(d).max() for t, d in pairs])
        unit = longest + (longest == 0)
        return _over(tangents, unit), lambda pushed: _over(pushed, unit)


def along(block: Array, direction: Array) -> Array:
    """The real inner product over the last axes."""
    return tnp.real(tnp.tensordot(tnp.conj(block), direction, direction.ndim))


def _applied(blocks: Arrays, direction: Arrays) -> Arrays:
    rows = [blocks[i : i + len(direction)] for i in range(0, len(blocks), len(direction))]
    return [sum(map(along, row, direction)) for row in rows]


def _over(arrays: Arrays, unit: Array) -> Arrays:
    return [x / tnp.astype(unit, x.dtype) for x in arrays]
