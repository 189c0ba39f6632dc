"""Tensors that conserve charges of U(1), Z_n and SU(2), for bosons, spins and fermions."""

from tnad._blocks.charges import Symmetry
from tnad._blocks.leg import Leg
from tnad.symmetric import _functions  # noqa: F401  (it overloads)
from tnad.symmetric._creation import from_blocks, from_dense, identity, random, zeros
from tnad.symmetric._fusing import fuse, unfuse
from tnad.symmetric._legs import add_leg, direct_sum, move_charge, resize
from tnad.symmetric._operators import from_operator
from tnad.symmetric._symmray import from_symmray
from tnad.symmetric._tensor import Tensor, twist

__all__ = [
    "Leg",
    "Symmetry",
    "Tensor",
    "add_leg",
    "direct_sum",
    "from_blocks",
    "from_dense",
    "from_operator",
    "from_symmray",
    "fuse",
    "identity",
    "move_charge",
    "random",
    "resize",
    "twist",
    "unfuse",
    "zeros",
]
