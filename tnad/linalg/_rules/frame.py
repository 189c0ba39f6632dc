"""Turning orthonormal columns, order by order, and fixing their phases."""

from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, conj, is_complex, positions


class Frame:
    """The first columns of a constant orthonormal basis, as they follow a change of the matrix.

    Attributes:
        start: The columns before the change.
        shift: How far they have moved, which is zero in value.
        mixing: The part of the shift that lies along `start`, as coefficients.
    """

    def __init__(self, basis: Array, count: int) -> None:
        self.basis, self.start = basis, basis[:, :count]
        self.shift: Any = None
        self.mixing: Any = None

    @property
    def columns(self) -> Array:
        return self.start if self.shift is None else self.start + self.shift

    def residual(self, image: Array, values_shift: Array | None) -> Array:
        """What is left of `image` once the shifts so far have accounted for their product."""
        return image if self.shift is None else image - self.shift @ values_shift

    def turn(self, lower: Array, outside: Array | None = None) -> None:
        """Replace the shift by one that is right to one more order.

        Args:
            lower: The shift's coefficients in the basis, below the diagonal (and half of those on
                it). Orthonormality gives the rest: each column yields to those before it.
            outside: The part of the shift that the basis does not span.
        """
        count = self.start.shape[1]
        upper = adjoint(lower[:count])
        if self.shift is not None:
            overlaps = adjoint(self.shift) @ self.shift
            upper = upper + lower_share(count, count, overlaps).T * overlaps
        self.mixing = lower[:count] - upper
        self.shift = self.basis @ lower - self.start @ upper
        if outside is not None:
            self.shift = self.shift + outside


def lower_share(rows: int, columns: int, like: Array) -> Array:
    """1 below the diagonal, 1/2 on it and 0 above."""
    row, column = positions(rows, like)[:, None], positions(columns, like)
    xp = backend_owning(like)
    return (xp.astype(row >= column, like.dtype) + (row > column)) / 2


def leading_rows(columns: np.ndarray) -> np.ndarray:
    sizes = abs(columns)
    return (sizes >= 0.99 * sizes.max(0)).argmax(0)


def standard_phases(columns: Array) -> Array:
    """The factors that make each column's leading entry real and positive.

    The leading entry is the first within 1% of the largest in size. Symmetry often makes
    several equally large, and rounding must not choose among them.
    """
    if type(columns) is np.ndarray:  # as below, in a third of the time: a Tensor has many sectors
        return np.sign(columns[leading_rows(columns), np.arange(columns.shape[1])]).conj()
    xp = backend_owning(columns)
    plain = xp.stop_gradient(columns)
    sizes = abs(plain)
    rows = ((sizes >= 0.99 * xp.max(sizes, axis=(0,), keepdims=True)) * 1).argmax(0)
    if not is_complex(columns):
        return xp.sign(plain[rows, positions(columns.shape[1], plain)])
    leading = (columns * (positions(len(columns), plain)[:, None] == rows)).sum(0)
    return conj(leading) / xp.sqrt(xp.real(leading * conj(leading)))
