"""A tensor as one matrix for each charge, and tensors from the factors of those matrices."""

from collections.abc import Sequence

import numpy as np

from tnad._backends.operation import Array
from tnad._blocks.charges import as_codes
from tnad._blocks.leg import Leg, codes_of, difference, new_leg
from tnad._blocks.pattern import Axes, Signs
from tnad._blocks.structure import Structure, structure_of
from tnad.symmetric._data import copied, copy_between, data_of
from tnad.symmetric._tensor import Tensor

Parts = Sequence[Array | None]  # one for each matrix; None stands for zeros


class SectorMatrices:
    """A new bond is dual on the left factor, which carries the tensor's charge.

    With SU(2) a matrix is between multiplets, and stands for `repeats` equal ones between states.
    """

    def __init__(self, tensor: Tensor, rows: Axes = (0,), columns: Axes = (1,)) -> None:
        (self.xp, self.data), structure = data_of(tensor), tensor._structure
        self.symmetry, self.code = structure.symmetry, structure.code
        self.rows, self.columns = ([tensor.legs[i] for i in axes] for axes in (rows, columns))
        layout, signs = structure.layout(rows, columns), Signs.of_permutation(rows + columns)
        data = copied(self.xp, copy_between(structure, structure.stored, layout, signs), self.data)
        self.row_codes = as_codes(self.symmetry, list(layout.matrices))
        self.repeats: list[int] = self.symmetry._multiplet_size(self.row_codes).tolist()
        pairs = zip(layout.matrices.values(), self.repeats, strict=True)
        self.matrices = [
            _times_root(data[i : i + m * n].reshape(m, n), 1 / d) for (i, m, n), d in pairs
        ]
        self.bond_codes = self.symmetry._subtract(self.row_codes, self.code)

    def bond(self, sizes: Sequence[int]) -> Leg:
        return new_leg(self.symmetry, self.bond_codes, sizes, False)

    def shares_of(self, bond: Leg) -> list[int]:
        """The size that a given bond has for each matrix."""
        if bond.symmetry != self.symmetry:
            raise ValueError(f"max_rank is a leg of {bond.symmetry}, not of {self.symmetry}")
        sizes = dict(zip(codes_of(bond).tolist(), bond._sizes.tolist(), strict=True))
        return [sizes.get(code, 0) for code in self.bond_codes.tolist()]

    def left(self, parts: Parts, bond: Leg) -> Tensor:
        return self.tensor(self.rows, [bond.conj()], self.code, self.row_codes, parts)

    def middle(self, parts: Parts, bond: Leg) -> Tensor:
        return self.tensor([bond], [bond.conj()], 0, self.bond_codes, parts)

    def right(self, parts: Parts, bond: Leg) -> Tensor:
        return self.tensor([bond], self.columns, 0, self.bond_codes, parts)

    def alike(self, parts: Parts) -> Tensor:
        return self.tensor(self.rows, self.columns, self.code, self.row_codes, parts)

    def vector(self, parts: Sequence[Array]) -> Array:
        """One vector of the sectors' values, in the order of the new bond's basis."""
        order = self.bond_codes.argsort().tolist()
        return self._joined([repeated(parts[i], self.repeats[i]) for i in order], real=True)

    def tensor(
        self, rows: list[Leg], columns: list[Leg], code: int, row_codes: np.ndarray, parts: Parts
    ) -> Tensor:
        structure = structure_of(self.symmetry, rows + columns, code)
        axes = tuple(range(len(structure.legs)))
        repeats = self.symmetry._multiplet_size(row_codes).tolist()
        given = dict(zip(row_codes.tolist(), map(_times_root, parts, repeats), strict=True))
        layout, flat = structure.layout(axes[: len(rows)], axes[len(rows) :]), []
        for row_code, (_, height, width) in layout.matrices.items():
            part = given.get(row_code)
            flat.append(self.zeros(height * width) if part is None else part.reshape(-1))
        copy = copy_between(structure, layout, structure.stored, Signs())
        return Tensor._of(structure, copied(self.xp, copy, self._joined(flat)))

    def zeros(self, shape: int | tuple[int, ...]) -> Array:
        return self.xp.asarray(np.zeros(shape), self.xp.dtype_name(self.data), self.data)

    def _joined(self, parts: list[Array], real: bool = False) -> Array:
        if not parts:
            return self.xp.real(self.data) if real and not len(self.data) else self.data[:0]
        return self.xp.concatenate(parts, 0)


def repeated(values: Array, count: int) -> Array:
    """A multiplet's value, for each of its states."""
    return values if count == 1 else values[np.arange(len(values)).repeat(count)]


def _times_root(x: Array, factor: float) -> Array:
    return x if factor == 1 or x is None else x * factor**0.5


def square_fault(structure: Structure) -> str | None:
    """Why a tensor with two legs is no map from a space to itself."""
    first, second = structure.legs
    if fault := difference(first, second):
        return f"its legs differ: {fault}"
    if first.dual == second.dual:
        return f"both its legs are {'dual' if first.dual else 'plain'}"
    return "its charge is not zero" if structure.code else None
