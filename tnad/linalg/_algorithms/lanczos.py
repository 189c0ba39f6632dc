"""The growing bases of the block Lanczos method, for a constant map scaled to about 1."""

from collections.abc import Callable

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, precision

Map = Callable[[Array], Array]


class Bases:
    """Orthonormal columns on each side of a map a, that span ever more of its powers of a block.

    Args:
        block: The first columns on the right.
        times_adjoint: The map aᴴ.
        times: The map a, which is not wide. Without it a is Hermitian, and the bases are one.
        known: Orthonormal eigenvectors of a Hermitian map. The basis starts with them.
    """

    def __init__(
        self, block: Array, times_adjoint: Map, times: Map | None = None, known: Array = None
    ) -> None:
        self.block, self.times_adjoint, self.times = block, times_adjoint, times
        self.right = block[:, :0] if known is None else known
        self.left = times(self.right) if times else self.right
        self.images, self.steps = block[:, :0], 0

    @property
    def is_whole(self) -> bool:
        return self.right.shape[1] == len(self.right)

    def grow(self, steps: int) -> Array:
        """Add so many blocks, and return leftᴴ a right, without the known vectors."""
        xp, goal = backend_owning(self.block), self.steps + steps
        while self.steps < goal and not self.is_whole:
            size, done = self.right.shape
            right = self.right = _extended(self.right, self.block[:, : size - done])
            self.left = _extended(self.left, self.times(right[:, done:])) if self.times else right
            self.block = self.times_adjoint(self.left[:, done:])
            self.images, self.steps = xp.concatenate([self.images, self.block], 1), self.steps + 1
        return adjoint(self.images) @ self.right[:, -self.images.shape[1] :]

    def errors(self, x: Array) -> Array:
        """For each column of left @ x, how much of its image lies outside the right basis."""
        return lengths(outside(self.right, self.block) @ x[-self.block.shape[1] :])


def _extended(basis: Array, block: Array) -> Array:
    """The basis, with one more column for each of the block's."""
    xp, eps = backend_owning(block), float(precision(block).eps)
    # Noise below rounding stands in for the directions that a block of low rank lacks.
    noise = random_block(block.shape, block, basis.shape[1] + 1)
    block = outside(basis, block) + noise * ((lengths(block) + eps) * (eps / 4))
    for _ in range(4):  # once is usual
        block = xp.qr(block)[0]
        leftover = overlaps(basis, block)
        block = block - basis @ leftover
        if float((abs(leftover) ** 2).sum()) < eps:
            break
    return xp.concatenate([basis, block], 1)


def random_block(shape: tuple[int, int], like: Array, seed: int = 0) -> Array:
    """Columns of about unit length."""
    # A user's own matrix may have been drawn from a plain seed.
    half = (3 / shape[0]) ** 0.5
    entries = np.random.default_rng([0x1A2C205, seed]).uniform(-half, half, shape)
    xp = backend_owning(like)
    return xp.astype(xp.constant(entries, like), like.dtype)


def outside(basis: Array, block: Array) -> Array:
    return block - basis @ overlaps(basis, block)


def overlaps(a: Array, block: Array) -> Array:
    """aᴴ block, without a conjugated copy of `a`."""
    return adjoint(adjoint(block) @ a)


def product(a: Array, block: Array) -> Array:
    """a block. BLAS is quicker with the thin factor first."""
    return (block.T @ a.T).T


def lengths(columns: Array) -> Array:
    return (abs(columns) ** 2).sum(0) ** 0.5
