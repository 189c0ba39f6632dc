"""Weights and projectors from `tnad.linalg`: on any backend, and right to second order."""

from tnad._api.conversion import to_numpy
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg import matrix_power, split, svdvals, truncated_svd
from tnad.linalg._pipeline.projectors import pair_from
from tnad.numpy.linalg import norm


def weight(matrix: Array) -> Array:
    """As `first_order.weight`."""
    return split(matrix, [0], absorb="right")[1]


def unit(weight: Array) -> Array:
    """As `first_order.unit`."""
    size = norm(weight.reshape(-1))
    return weight / size if to_numpy(size) else weight


class Product:
    """As `first_order.Product`."""

    def __init__(self, left: Array, right: Array) -> None:
        self.left, self.right, self.product = left, right, left @ right.T
        self.values = to_numpy(svdvals(backend_owning(left).stop_gradient(self.product)))

    def projectors(self, rank: int) -> Arrays:
        factors = list(truncated_svd(self.product, rank))
        p, q = pair_from(self.left, self.right.T, factors, 0.0)
        root = matrix_power(factors[1], 0.5)
        # q p is 1 but for rounding, which a derivative would divide by the least value.
        return [p.T, 2 * q - (q @ p) @ q, root, root.T]
