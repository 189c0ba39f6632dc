"""Finds the part of an input, or of a result, that belongs to a slice."""

from collections.abc import Sequence
from math import prod

from tnad._backends.protocol import Array
from tnad._execution.sliced.kernels import Kernels
from tnad._planning.cuts import piece_counts
from tnad._planning.stages import Stages, slot_labels

Pieces = Sequence[int]  # which piece of each cut label
_WHOLE = slice(None)
# The most terms that a running sum of each type takes, and the type to use for more.
_WIDER = {
    "bfloat16": (2, "float32"),
    "float16": (8, "float32"),
    "float32": (8192, "float64"),
    "complex64": (8192, "complex128"),
}


class Slots:
    def __init__(self, stages: Stages) -> None:
        self.given, self.labels = slot_labels(stages.network), stages.labels
        self.counts = piece_counts(stages.network, stages.cuts)
        cut_of = {label: (cut, width) for cut, (label, width) in enumerate(stages.cuts)}
        # For each slot with a cut label: the axis, the cut and the width of each one.
        self.cuts = {
            slot: [(axis, *cut_of[x]) for axis, x in enumerate(labels) if x in cut_of]
            for slot, labels in enumerate(self.labels)
            if not cut_of.keys().isdisjoint(labels)
        }

    def pieces(self, number: int) -> list[int]:
        """Those of the slice with this number."""
        pieces = []
        for count in reversed(self.counts):
            number, piece = divmod(number, count)
            pieces.append(piece)
        return pieces[::-1]

    def block(self, slot: int, pieces: Pieces) -> tuple[int, ...]:
        """Equal for the slices that touch the same part of the slot."""
        return tuple([pieces[cut] for _, cut, _ in self.cuts.get(slot, ())])

    def sum_dtype(self, slot: int, dtype: str) -> str:
        """The type to add up a slot's slices in: a wider one, if the sum would drift in its own."""
        own = prod([self.counts[cut] for _, cut, _ in self.cuts.get(slot, ())])
        while dtype in _WIDER and prod(self.counts) // own > _WIDER[dtype][0]:
            dtype = _WIDER[dtype][1]
        return dtype

    def index(self, slot: int, block: tuple[int, ...]) -> tuple:
        """Into the slot's `view`."""
        if not block:
            return (...,)
        index = [_WHOLE] * len(self.labels[slot])
        for (axis, _, width), piece in zip(self.cuts[slot], block, strict=True):
            index[axis] = slice(piece * width, (piece + 1) * width)
        return (..., *index)

    def view(self, kernels: Kernels, slot: int, x: Array) -> Array:
        """`x` with one axis for each label: first its lone labels, then those of the steps."""
        given, labels = self.given[slot], self.labels[slot]
        if given == labels:
            return x
        order = [*(label for label in dict.fromkeys(given) if label not in labels), *labels]
        return kernels.merged(
            x, [[i for i, y in enumerate(given) if y == label] for label in order]
        )


def unpadded(x: Array, shape: Sequence[int]) -> Array:
    """The corner of `x` that the last axes of `shape` leave: a last slice may be a narrow one."""
    return x[(..., *map(slice, shape[len(shape) - x.ndim :]))]
