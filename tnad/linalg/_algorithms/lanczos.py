"""The growing bases of the block Lanczos method, for a constant map scaled to about 1."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, precision

Map = Callable[[Array], Array]


class Bases(NamedTuple):
    """Orthonormal columns, with aᴴ left = right smallᴴ, plus `rest` in the last block."""

    left: Array
    small: Array
    right: Array
    rest: Array

    def errors(self, mixing: Array) -> Array:
        """For each column of left @ mixing, how much of its image lies outside `right`."""
        return lengths(self.rest @ mixing[-self.rest.shape[1] :])


def growing_bases(
    block: Array, times_adjoint: Map, times: Map | None = None, known: Array | None = None
) -> Iterator[Bases]:
    """Ever larger bases, a fifth apart in size, of which the last spans the whole space.

    Args:
        block: The first columns of the right basis.
        times_adjoint: The map aᴴ.
        times: The map a, which is not wide. Without it a is Hermitian, and the bases are one.
        known: Orthonormal eigenvectors of a Hermitian map, to stay outside of.
    """
    xp, size, due = backend_owning(block), len(block), 1
    right = images = block[:, :0]
    right, left = right if known is None else known, None
    skipped = right.shape[1]
    for step in count(1):
        done = right.shape[1]
        right = _extended(right, block[:, : size - done])
        newest = right[:, done:]
        if times:
            image = times(newest)
            left = _extended(image[:, :0] if left is None else left, image)
            newest = left[:, done:]
        block = times_adjoint(newest)
        images, block = xp.concatenate([images, block], 1), outside(right, block)
        if step == due or right.shape[1] == size:
            due, found = step + 1 + step // 5, right[:, skipped:]
            yield Bases(found if left is None else left, adjoint(images) @ found, found, block)
        if right.shape[1] == size:
            return


def _extended(basis: Array, block: Array) -> Array:
    """The basis, with one more column for each of the block's."""
    xp, eps = backend_owning(block), float(precision(block).eps)
    # Noise below rounding stands in for the directions that a block of low rank lacks.
    noise = (
        random_block(block.shape, block, basis.shape[1] + 1) * (lengths(block) + eps) * (eps / 4)
    )
    block = xp.qr(outside(basis, block) + noise)[0]
    return xp.concatenate([basis, xp.qr(outside(basis, block))[0]], 1)


def random_block(shape: tuple[int, int], like: Array, seed: int = 0) -> Array:
    """Columns of about unit length."""
    # A user's own matrix may have been drawn from a plain seed.
    entries = (np.random.default_rng([0x1A2C205, seed]).random(shape) - 0.5) * (
        12 / shape[0]
    ) ** 0.5
    xp = backend_owning(like)
    return xp.astype(xp.constant(entries, like), like.dtype)


def outside(basis: Array, block: Array) -> Array:
    return block - basis @ overlaps(basis, block)


def overlaps(a: Array, block: Array) -> Array:
    """aᴴ block, without a conjugated copy of `a`."""
    return adjoint(adjoint(block) @ a)


def lengths(columns: Array) -> Array:
    return (abs(columns) ** 2).sum(0) ** 0.5
