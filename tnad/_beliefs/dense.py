"""Belief propagation on dense tensors, all of whose messages are one vector."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice
from math import prod
from typing import NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._beliefs.graph import Graph
from tnad._beliefs.layout import ONE, Layout, Places
from tnad._beliefs.logarithms import floored, largest, logarithm, tiny, unless_tiny
from tnad._beliefs.regions import Regions
from tnad._beliefs.settling import growth, importance
from tnad._beliefs.stacks import Factors, Kets, Stack, reduced, sent
from tnad._network.network import Shape
from tnad._program.types import is_complex, real_dtype
from tnad._transforms.arguments import converted
from tnad._transforms.control import jit_if_possible
from tnad._transforms.norms import epsilon
from tnad.linalg._matrices import conj

_MOST_JOINED = 32  # arrays at once, as autograd takes quadratic time and XLA compiles slowly
_SWAP = np.array([1, 0])


class Kind(NamedTuple):
    backend: Backend
    is_norm: bool


class Dense:
    """`tensors` are the stacks, each tensor divided by its largest entry."""

    def __init__(
        self, xp: Backend, graph: Graph, arrays: Arrays, sizes: Shape, is_norm: bool
    ) -> None:
        self.graph, self.sizes, self.kind = graph, sizes, Kind(xp, is_norm)
        self.dtype, shapes = xp.dtype_name(arrays[0]), tuple([tuple(x.shape) for x in arrays])
        self.layout = Layout(graph, shapes, sizes, is_norm, real_dtype(self.dtype))
        self.places = converted(xp, self.layout.places)
        self.tensors, self.log_scale = [], 0
        for shape, parts in self.layout.stacks.items():
            stack = _joined([_stacked([arrays[i] for i in x], lone, shape) for x, lone in parts])
            scales = largest(stack, tuple(range(1, stack.ndim)))
            stack = stack / scales
            self.tensors.append(stack if is_norm else xp.fresh(tnp.moveaxis(stack[..., 0], 0, -1)))
            self.log_scale += (1 + is_norm) * logarithm(scales).sum()
        self.constants = [*map(xp.stop_gradient, self.tensors)]

    def start(self, given: Mapping[int, Array], noise: float) -> Array:
        """Uniform messages, with noise, but for those that are given."""
        xp, layout, is_even = self.kind.backend, self.layout, np.array([*self.graph.is_even, False])
        parts, masks = [], []
        for (edges, _), places in zip(layout.kinds, layout.places.joined, strict=True):
            message = layout.uniform(width := places.shape[1]) + noise * self._noise(width)
            parts.append(np.broadcast_to(message[:, None], places.shape).ravel())
            masks.append(np.broadcast_to(is_even[edges][:, None], places.shape).ravel())
        x, is_kept = np.hstack([*parts, 0, 1]), np.hstack([*masks, False, False])
        sources = np.arange(len(x))
        if given:
            own = np.concatenate([self._received_at(edge).ravel() for edge in given])
            sources[own], is_kept[own] = len(x) + np.arange(len(own)), True
        x = xp.asarray(x, self.dtype, self.tensors[0])
        x = _joined([x, *[m.reshape(-1) for m in given.values()]])[sources]
        return tnp.where(is_kept, x, self.sweep(x, self.constants, self.places))

    def sweep(self, x: Array, tensors: Arrays, places: Places) -> Array:
        return _sweep(self.kind, x, tensors, places)

    def importance(self, x: Array, least: float) -> Arrays:
        return [_importance(self.kind, least, x, self.constants, self.places)]

    def growth(self, old: Array, new: Array) -> Arrays:
        pairs = zip(_by_kind(old, self.places), _by_kind(new, self.places), strict=True)
        return [growth(a, b, self.kind.is_norm) for a, b in pairs]

    def received(self, x: Array, edge: int) -> Array:
        return x[self._received_at(edge)]

    def regions(self, x: Array) -> Regions:
        return Regions(self.graph, self.kind.is_norm, self._tensor, partial(self.received, x))

    def log_value(self, x: Array, tensors: Arrays) -> Array:
        return _log_value(self.kind, x, tensors, self.layout.places)

    def heard(self, x: Array, label: int, exact: Sequence[int]) -> Array:
        """The product of the messages to a label along its other edges, up to a factor."""
        kind, column = self.where[len(self.graph.rows) + label]
        places = self.others(kind, [column], [exact])
        if label in self.graph.open:
            places[-1] = ONE
        found = product(weighed(self.kind, x, self.tensors, self.places)[2][places])[0]
        padded, size = int(self.layout.sizes[label]), self.sizes[label]
        return found.reshape(padded, padded)[:size, :size] if self.kind.is_norm else found[:size, 0]

    def others(
        self, kind: int, columns: Sequence[int], exact: Sequence[Sequence[int]]
    ) -> np.ndarray:
        """The places of the messages to these labels, but for some edges of each."""
        edges = self.layout.kinds[kind][0][:, columns]
        is_exact = (edges[:, :, None] == np.array(exact)).any(2)
        return np.where(is_exact[:, None], ONE, self.layout.places.joined[kind][:, :, columns])

    @cached_property
    def where(self) -> dict[int, tuple[int, int]]:
        """For each vertex, its stack or its kind of label, and its place in that."""
        labels = [len(self.graph.rows) + self.layout.label_of[x[0]] for x, _ in self.layout.kinds]
        return {
            vertex: (i, place)
            for groups in (self.layout.members, [x.tolist() for x in labels])
            for i, group in enumerate(groups)
            for place, vertex in enumerate(group)
        }

    def _tensor(self, i: int) -> Array:
        """From its stack, where it is scaled and safe from the user's changes."""
        (stack, place), row, shared = self.where[i], self.graph.rows[i], self.graph.shared[i]
        x = self.tensors[stack][place] if self.kind.is_norm else self.tensors[stack][..., place]
        order = [*shared, *[label for label in row if label not in shared]]
        x = x[tuple([slice(self.sizes[label]) for label in shared])]
        x = x.reshape([self.sizes[label] for label in order])
        return tnp.transpose(x, [order.index(label) for label in row])

    def _noise(self, width: int) -> np.ndarray:
        """It is the same on all bonds, or a magnet would order in domains."""
        real, imaginary = np.random.default_rng(1).normal(size=(2, width))
        noise = real + 1j * imaginary if is_complex(self.dtype) else real
        if not self.kind.is_norm:
            return noise
        matrix = noise.reshape(side := round(width**0.5), side) / side
        return (matrix + matrix.conj().T).ravel()

    def _received_at(self, edge: int) -> np.ndarray:
        return self.layout.received_at(edge, self.sizes[self.graph.label_of[edge]])


def _joined(arrays: Arrays) -> Array:
    while len(arrays) > 1:
        xp, starts = backend_owning(arrays[0]), range(0, len(arrays), _MOST_JOINED)
        arrays = [xp.concatenate(arrays[i : i + _MOST_JOINED], 0) for i in starts]
    return arrays[0]


def _stacked(arrays: Arrays, lone: Shape, shape: Shape) -> Array:
    """With the open axes as one at the end, and padded to this shape."""
    own = arrays[0].shape
    stack = _joined(arrays if own else [x.reshape(1) for x in arrays]).reshape(len(arrays), *own)
    shared = [axis for axis in range(len(own)) if axis not in lone]
    stack = backend_owning(stack).transpose(stack, (0, *[1 + axis for axis in (*shared, *lone)]))
    stack = stack.reshape(len(arrays), *[own[axis] for axis in shared], -1)
    missing = [(0, n - m) for n, m in zip(shape, stack.shape[1:], strict=True)]
    return tnp.pad(stack, [(0, 0), *missing]) if any([n for _, n in missing]) else stack


def _stacks(kind: Kind, x: Array, tensors: Arrays, places: Places) -> list[Stack]:
    received, stack = (x[p] for p in places.received), Kets if kind.is_norm else Factors
    return [stack(t, list(islice(received, t.ndim - 1 - kind.is_norm))) for t in tensors]


def _flat(kind: Kind, arrays: Arrays, x: Array) -> Array:
    """With the constants that end `x`."""
    xp = kind.backend
    return xp.concatenate([*[m.reshape(-1) for m in arrays], xp.stop_gradient(x[-2:])], 0)


def _by_kind(x: Array, places: Places) -> Arrays:
    ends = accumulate([prod(p.shape) for p in places.joined])
    return [
        x[end - prod(p.shape) : end].reshape(p.shape)
        for p, end in zip(places.joined, ends, strict=True)
    ]


def _heard(kind: Kind, x: Array, tensors: Arrays, places: Places) -> Arrays:
    """For each kind of label, the messages that the tensors send."""
    flat = _flat(kind, [m for stack in _stacks(kind, x, tensors, places) for m in sent(stack)], x)
    flat = floored(flat)
    return [flat[joined] for joined in places.joined]


@jit_if_possible
def _importance(kind: Kind, least: float, x: Array, tensors: Arrays, places: Places) -> Array:
    own = _by_kind(x, places)
    if all([len(m) == 2 for m in own]):
        opposite = [m[_SWAP] for m in own]
    else:
        opposite = [_scaled(m)[0] for m in _heard(kind, x, tensors, places)]
    found = [importance(a, b, least) for a, b in zip(own, opposite, strict=True)]
    return _flat(kind, found, abs(x[-2:]) * 0 + 1)


@jit_if_possible
def _sweep(kind: Kind, x: Array, tensors: Arrays, places: Places) -> Array:
    """A message that is tiny throughout becomes zero."""
    floor, messages = tiny(x), []
    for heard, weights in zip(_heard(kind, x, tensors, places), places.weights, strict=True):
        new = _of_others(heard)
        if kind.is_norm:
            trace = (new * weights).sum(1, keepdims=True)
            new = new * ((abs(trace) > floor) / (trace + floor))
        else:
            new, sizes = _scaled(new)
            new = new * conj((new * weights).sum(1, keepdims=True) * (sizes > 2 * floor))
            new = new / ((new * conj(new)).sum(1, keepdims=True) + floor) ** 0.5
        messages.append(new)
    return _flat(kind, messages, x)


def _scaled(messages: Array) -> tuple[Array, Array]:
    """Those of [edge, entry, label], divided by constants that are given too."""
    sizes = abs(backend_owning(messages).stop_gradient(messages)).sum(1, keepdims=True)
    return messages / (sizes := sizes + tiny(messages)), sizes


def _of_others(messages: Array) -> Array:
    """For each edge, the product of the others' messages. A quotient would fail at zeros."""
    xp, half = backend_owning(messages), len(messages) // 2
    if half == 1:
        return messages[_SWAP]
    messages = _scaled(messages)[0]
    first, second = messages[:half], messages[half:]
    rest = _scaled(_of_others(floored(first * second)))[0]
    return floored(xp.concatenate([second * rest, first * rest], 0))


def product(messages: Array) -> tuple[Array, Array]:
    """The product over the edges, as [entry, label], and the logarithm of its scale.

    That is NaN if an entry that has underflowed may since have been scaled up until it matters.
    """
    messages, sizes = _scaled(messages)
    log_scale, room = logarithm(unless_tiny(sizes - tiny(sizes))).sum(0)[0], sizes * 0 + 1
    while half := len(messages) // 2:
        messages, sizes = _scaled(floored(messages[:half] * messages[half:]))
        room = tnp.minimum(room[:half], room[half:]) * (sizes - tiny(sizes))
        log_scale += logarithm(sizes + 0 * unless_tiny(room)).sum(0)[0]
    return messages[0], log_scale


def weighed(
    kind: Kind, x: Array, tensors: Arrays, places: Places
) -> tuple[list[Stack], Arrays, Array]:
    """The stacks, each tensor's value among its messages, and what it sends divided by that."""
    stacks = _stacks(kind, x, tensors, places)
    values = [unless_tiny(reduced(stack, ())) for stack in stacks]
    pairs = zip(stacks, values, strict=True)
    return stacks, values, _flat(kind, [m / z for stack, z in pairs for m in sent(stack)], x)


def log_sums(messages: Array) -> Array:
    """Each label's value among its messages, or NaN if that has cancelled to rounding noise."""
    found, log_scale = product(messages)
    sums, noise = found.sum(0), 64 * epsilon(backend_owning(found), found) * abs(found).sum(0)
    return logarithm(unless_tiny(sums * (abs(sums) > noise))) + log_scale


@jit_if_possible
def _log_value(kind: Kind, x: Array, tensors: Arrays, places: Places) -> Array:
    _, values, flat = weighed(kind, x, tensors, places)
    terms = [*map(logarithm, values), *[log_sums(flat[joined]) for joined in places.joined]]
    return sum([term.sum() for term in terms])
