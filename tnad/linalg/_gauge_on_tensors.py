"""`fix_gauge` of symmetric tensors.

The tensor links the gauge of every sector to the others', so all are aligned together, as arrays.
"""

from typing import Any

import numpy as np

from tnad._backends.overloads import overloads
from tnad._blocks.leg import dense_positions, difference
from tnad.linalg._gauge import aligned, fix_gauge
from tnad.linalg._pipeline.sectors import square_matrices_of
from tnad.numpy._dispatch import promoted
from tnad.symmetric._data import dense_indices
from tnad.symmetric._tensor import Tensor, checked_tensor


@overloads(fix_gauge)
def _fix_gauge(values: Tensor, tensor: Any, old: Any) -> tuple[Tensor, Tensor]:
    for x in (tensor, old):
        checked_tensor(x, "fix_gauge, if values is one,")
    square_matrices_of(values, "fix_gauge")
    bond, legs = values.legs[0], tensor.legs
    ends = "it has fewer than two" if len(legs) < 2 else None
    if fault := ends or difference(bond, legs[0]) or difference(bond, legs[-1]):
        raise ValueError(f"the first and last legs of the tensor must be the bond, but {fault}")
    if old._structure is not tensor._structure or not len(tensor.data):
        return values, tensor

    xp, arrays = promoted([x.to_dense() for x in (values, tensor, old)])
    sectors = np.arange(len(bond._sizes)).repeat(bond._sizes)[dense_positions(bond).argsort()]
    in_one_sector = xp.constant(sectors[:, None] == sectors, arrays[0])
    order = xp.argsort(-abs(xp.diag(xp.stop_gradient(arrays[0]))), 0)
    found = aligned(*(x[order][..., order] for x in (*arrays, in_one_sector)))
    back = xp.argsort(order, 0)
    values, tensor = (
        x._with(array[back][..., back].reshape(-1)[dense_indices(x._structure)])
        for x, array in zip((values, tensor), found, strict=True)
    )
    return values, tensor
