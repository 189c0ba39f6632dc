"""Dense tensors of one shape, which send their messages together.

Messages are flat, and lie along a last axis: one for each tensor.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import conj


class Factors(NamedTuple):
    """Of a closed network. The stack is the last axis, as most such tensors are tiny."""

    tensors: Array
    received: Arrays  # on each leg

    def taken(self, rows: Array) -> "Factors":
        return Factors(self.tensors[..., rows], [m[:, rows] for m in self.received])

    def absorbed(self, legs: Sequence[int]) -> "Factors":
        x = self.tensors
        for leg in legs:
            message = self.received[leg].reshape(-1, *[1] * (x.ndim - leg - 2), x.shape[-1])
            x = (x * message).sum(leg, keepdims=True)
        return Factors(x, self.received)

    def closed(self, legs: Sequence[int]) -> Array:
        """Once all other messages are absorbed, a tensor on these legs."""
        x = self.tensors
        moved = _to_front(x, legs) if len(legs) > 1 else x
        return moved.reshape(*[x.shape[leg] for leg in legs], x.shape[-1])


class Kets(NamedTuple):
    """Of a norm. The stack is the first axis, for `matmul`, and the open legs are the last.

    A product with a message moves the front axis to the back, so the next one needs no copy.
    """

    tensors: Array
    received: Arrays
    ket: Array = None  # with the messages that it has absorbed, if any
    front: int = 0  # the leg that its axes now start from

    def taken(self, rows: Array) -> "Kets":
        return Kets(self.tensors[rows], [m[:, rows] for m in self.received])

    def absorbed(self, legs: Sequence[int]) -> "Kets":
        xp, count, found = backend_owning(self.tensors), len(self.tensors), self
        for leg in legs:
            size = self.tensors.shape[1 + leg]
            matrices = xp.fresh(self.received[leg].T).reshape(count, size, size)
            ket = found._turned(leg).reshape(count, size, -1).swapaxes(1, 2)
            found = self._replace(ket=xp.matmul(ket, matrices.swapaxes(1, 2)), front=leg + 1)
        return found

    def closed(self, legs: Sequence[int]) -> Array:
        xp, (count, *shape) = backend_owning(self.tensors), self.tensors.shape
        front, sizes = legs[0] if legs else 0, [shape[leg] for leg in legs]
        axes = [0, *[1 + (leg - front) % len(shape) for leg in legs]]
        layers = [x._turned(front) for x in (Kets(*self[:2]), self)]
        if len(legs) > 1:
            turned = -1, *shape[front:], *shape[:front]
            layers = [_to_front(x.reshape(turned), axes) for x in layers]
        bra, ket = (x.reshape(count, prod(sizes), -1) for x in layers)
        both = xp.matmul(conj(bra), ket.swapaxes(1, 2)).reshape(count, *sizes, *sizes)
        pairs = [1 + i + side for i in range(len(legs)) for side in (0, len(legs))]
        return _to_front(both, pairs).reshape(*[size**2 for size in sizes], count)

    def _turned(self, front: int) -> Array:
        (count, *shape), x = self.tensors.shape, self.tensors if self.ket is None else self.ket
        passed = (2 * shape)[self.front :][: (front - self.front) % len(shape)]
        return x.reshape(count, prod(passed), -1).swapaxes(1, 2) if passed else x


Stack = Factors | Kets


def reduced(stack: Stack, legs: Sequence[int]) -> Array:
    """The tensors, with their messages on all other legs."""
    return stack.absorbed([i for i in range(len(stack.received)) if i not in legs]).closed(legs)


def sent(stack: Stack, legs: range | None = None) -> Arrays:
    """The message from each leg. Those from one half of the legs share the other half's work."""
    legs = range(len(stack.received)) if legs is None else legs
    if len(legs) < 2:
        return [stack.closed(legs) for _ in legs]
    first, second = legs[: len(legs) // 2], legs[len(legs) // 2 :]
    return sent(stack.absorbed(second), first) + sent(stack.absorbed(first), second)


def _to_front(x: Array, axes: Sequence[int]) -> Array:
    return backend_owning(x).transpose(x, (*axes, *[i for i in range(x.ndim) if i not in axes]))
