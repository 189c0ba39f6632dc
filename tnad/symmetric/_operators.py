"""`from_operator`."""

from collections.abc import Iterable
from math import prod
from operator import index
from typing import Any

from tnad._backends.operation import Array
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Signs
from tnad.numpy._dispatch import operand
from tnad.symmetric._creation import from_dense
from tnad.symmetric._data import data_of, signed
from tnad.symmetric._tensor import Tensor


def from_operator(matrix: Any, sites: Iterable[Leg | int], charge: Any = None) -> Tensor | Array:
    """The tensor that acts on some sites as this matrix does, with any fermionic signs.

    Its legs are the sites and then their duals, so on two sites it is applied by
    `ncon([op, psi], [[-1, -2, 1, 2], [1, 2]])`. It can be differentiated by the matrix.

    Args:
        matrix: In the basis that `numpy.kron` gives to the sites, in their order.
        sites: A leg for each. With their sizes instead, the result is a dense array.
        charge: As for `from_dense`.
    """
    given = list(sites) if isinstance(sites, Iterable) else []
    legs = [x for x in given if isinstance(x, Leg)]
    if not given or not (legs == given or all(hasattr(x, "__index__") for x in given)):
        raise TypeError(f"sites must be a list of Legs, or of their sizes, not {sites!r}")
    sizes = tuple([x.dim if isinstance(x, Leg) else index(x) for x in given])
    matrix, side = operand(matrix)[1], prod(sizes)
    if tuple(matrix.shape) not in ((side, side), sizes * 2):
        raise ValueError(
            f"an operator on sites of sizes {sizes} is a {side} × {side} matrix, but this has "
            f"shape {tuple(matrix.shape)}"
        )
    array = matrix.reshape(sizes * 2)
    if not legs:
        return array
    tensor = from_dense(array, [*legs, *(leg.conj() for leg in legs)], charge)
    # The bra of |1⟩|2⟩ is ⟨2|⟨1|, and a bond whose plain end comes first needs a twist.
    bras = tuple(range(len(legs), tensor.ndim))
    plain = tuple([axis for axis in bras if not tensor.legs[axis].dual])
    xp, data = data_of(tensor)
    signs = Signs.of_reversal(bras) * Signs.of_twist(plain)
    return tensor._with(signed(xp, tensor._structure, data, signs))
