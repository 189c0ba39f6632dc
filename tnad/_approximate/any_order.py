"""Weights and projectors from `tnad.linalg`: on any backend, and right to second order."""

from tnad._api.conversion import to_numpy
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning, in_full_precision
from tnad.linalg import split
from tnad.linalg._algorithms import spectra_of
from tnad.linalg._matrices import diagonal_matrix
from tnad.linalg._pipeline.cut import Truncation
from tnad.linalg._pipeline.projectors import pair_from
from tnad.linalg._pipeline.truncate import Pipeline
from tnad.linalg._rules.svd_series import shift_of_root
from tnad.numpy.linalg import norm


def weight(matrix: Array) -> Array:
    """As `first_order.weight`."""
    xp = backend_owning(matrix)
    return split(matrix, [0], absorb="right")[1] if xp.orders(matrix) else xp.qr(matrix)[1]


def unit(weight: Array) -> Array:
    """As `first_order.unit`."""
    size = norm(weight.reshape(-1))
    return weight / size if to_numpy(size) else weight


class Product:
    """As `first_order.Product`."""

    @in_full_precision
    def __init__(self, left: Array, right: Array) -> None:
        self.left, self.right, self.product = left, right, left @ right.T
        self.spectra = spectra_of([self.product])
        self.values = to_numpy(self.spectra[0].values)

    @in_full_precision
    def projectors(self, rank: int) -> Arrays:
        pipeline = Pipeline("approximate", [self.product], Truncation(rank), found=self.spectra)
        xp, (factors,) = backend_owning(self.product), pipeline.run().factors
        assert factors is not None
        p, q = pair_from(self.left, self.right.T, factors, 0.0)
        (root,) = xp.expand(_root, factors[1], xp.stop_gradient(factors[1]))
        # q p is 1 but for rounding, which a derivative would divide by the least value.
        return [p.T, 2 * q - (q @ p) @ q, root, root.T]


def _root(change: Array, order: int, s: Array) -> tuple[Array]:
    """√(s + change) to this order, for a diagonal s."""
    xp = backend_owning(s)
    root = diagonal_matrix(roots := xp.sqrt(xp.real(xp.diag(s))), s)
    return (root + shift_of_root(change, order, roots, roots > 0) if order else root,)
