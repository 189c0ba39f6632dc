"""Tensors as matrices: one for a dense array, and one for each charge of a symmetric tensor."""

from collections.abc import Callable
from math import prod

from tnad._backends.operation import Array, Arrays
from tnad.symmetric import Tensor, fuse, twist, unfuse
from tnad.symmetric._matrices import SectorMatrices

Parts = list[Arrays | None]  # for each pair of matrices its projectors and weights, if it keeps any


def entries_of(x: Array) -> Array:
    return x.data if isinstance(x, Tensor) else x


def is_odd(x: Array) -> bool:
    """Whether it takes a sign when it passes another such tensor."""
    return isinstance(x, Tensor) and bool(x._structure.symmetry._is_odd(x._structure.code))


def weight_of(tensor: Array, bond_axes: int, shortened: Callable[[Array], Array]) -> Array:
    """The last axes are a bond, and one new axis stands for the rest. Wide matrices stay whole."""
    if isinstance(tensor, Tensor):
        axes = tuple(range(tensor.ndim))
        found = SectorMatrices(tensor, axes[:-bond_axes], axes[-bond_axes:])
        parts = [shortened(x) if x.shape[0] > x.shape[1] else x for x in found.matrices]
        return found.right(parts, found.bond([x.shape[0] for x in parts]))
    rows, bond = prod(tensor.shape[:-bond_axes]), tensor.shape[-bond_axes:]
    if rows > prod(bond):
        tensor, rows = shortened(_shaped(tensor, (rows, prod(bond)))), prod(bond)
    return _shaped(tensor, (rows, *bond))


class DenseBond:
    """The weights of a bond's two sides, as `pairs` of matrices whose columns are the bond."""

    def __init__(self, left: Array, right: Array) -> None:
        self.shape, self.repeats = tuple(left.shape[1:]), [1]
        self.pairs = [[_shaped(x, (x.shape[0], prod(self.shape))) for x in (left, right)]]

    def joined(self, parts: Parts) -> Arrays:
        """The projectors of both sides, with the new bond first; and their weights."""
        assert parts[0] is not None
        *projectors, of_left, of_right = parts[0]
        return [*(_shaped(x, (x.shape[0], *self.shape)) for x in projectors), of_left, of_right]


class SymmetricBond:
    """As `DenseBond`. The twists make each contraction of fermions a plain product of matrices."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        left, right = (fuse(x, range(1, x.ndim)) for x in (left, right))
        self.leg = left.legs[1]
        self.found, other = SectorMatrices(self._twisted(left)), SectorMatrices(right.T)
        facing = dict(zip(other.row_codes.tolist(), other.matrices, strict=True))
        codes = self.found.row_codes.tolist()
        self.places = [i for i, code in enumerate(codes) if code in facing]
        self.pairs = [[self.found.matrices[i], facing[codes[i]].T] for i in self.places]
        self.repeats = [self.found.repeats[i] for i in self.places]

    def _twisted(self, x: Tensor) -> Tensor:
        return x if self.leg.dual else twist(x, 1)

    def joined(self, parts: Parts) -> Arrays:
        found, given = self.found, dict(zip(self.places, parts, strict=True))
        each = [given.get(i) for i in range(len(found.matrices))]
        new = found.bond([x[0].shape[0] if x else 0 for x in each])
        p, q = [x and x[0].T for x in each], [x and x[1] for x in each]
        return [
            unfuse(found.tensor([self.leg.conj()], [new.conj()], 0, found.row_codes, p).T, 1),
            unfuse(self._twisted(found.right(q, new)), 1),
            found.middle([x and x[2] for x in each], new),
            found.middle([x and x[3].T for x in each], new).T,
        ]


def _shaped(x: Array, shape: tuple[int, ...]) -> Array:
    """Even an idle step would take time in a gradient."""
    return x if tuple(x.shape) == shape else x.reshape(shape)
