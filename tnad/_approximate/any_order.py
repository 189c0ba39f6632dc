"""Weights and projectors from `tnad.linalg`: on any backend, and right to second order."""

import numpy as np

from tnad._api.conversion import to_numpy
from tnad._api.ncon import ncon
from tnad._approximate.cuts import Cut, Limits
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg import matrix_power, split, svdvals, truncated_svd
from tnad.numpy import conj


def weight(tensor: Array, bond_axes: int) -> tuple[Array, float]:
    """As `first_order.weight`. `split` judges the rank for itself."""
    if tensor.ndim == bond_axes:
        return tensor[None], 1.0
    return split(tensor, range(tensor.ndim - bond_axes), absorb="right")[1], 1.0


def projectors(left: Array, right: Array, limits: Limits) -> tuple[Arrays, Cut]:
    """As `first_order.projectors`."""
    bond = [*range(1, left.ndim)]
    product = ncon([left, right], [[-1, *bond], [-2, *bond]])
    values = to_numpy(svdvals(backend_owning(product).stop_gradient(product)))
    cut = limits.cut(np.sort(values)[::-1], max(product.shape))
    u, s, vh = truncated_svd(product, max(cut.rank, 1))
    root, inverse = matrix_power(s, 0.5), matrix_power(s, -0.5)
    legs = [-1 - x for x in bond]
    p = ncon([inverse, conj(vh), right], [[1, -1], [1, 2], [2, *legs]])
    q = ncon([inverse, conj(u), left], [[-1, 1], [2, 1], [2, *legs]])
    return [p, q, root, root.T], cut
