"""A symmray array as the blocks of a matrix, and its factors from those of the blocks."""

from typing import Any

from symmray import AbelianArray, BlockIndex, FermionicArray

from tnad._backends.operation import Array

Blocks = dict[tuple[Any, Any], Array]


def has_block_table(x: Array) -> bool:
    """Whether `x` keeps a dictionary of blocks, as all but the flat and packed arrays do."""
    return isinstance(x, AbelianArray | FermionicArray)


class BlockMatrix:
    def __init__(self, tensor: Array, on_left: tuple[int, ...], on_right: tuple[int, ...]) -> None:
        if not has_block_table(tensor):
            raise TypeError(
                f"split cannot take a symmray {type(tensor).__name__}, as it sizes each sector of "
                "the new bond freely; pass an AbelianArray or a FermionicArray"
            )
        if not tensor.num_blocks:
            raise ValueError("split cannot take a symmray array that has no blocks")
        self.left, self.right = ([tensor.indices[i] for i in side] for side in (on_left, on_right))
        matrix = tensor.fuse(on_left, on_right)
        self.matrix = matrix.phase_sync() if matrix.fermionic else matrix
        self.blocks: Blocks = self.matrix.blocks

    def assembled(self, factors: dict[tuple[Any, Any], list[Array]]) -> list[Array]:
        """From each sector's two or three factors. The first gets the tensor's charge."""
        matrix, (rows, columns) = self.matrix, self.matrix.indices
        new = BlockIndex({c: x[0].shape[1] for (_, c), x in factors.items()}, dual=columns.dual)
        first = matrix.copy_with(indices=(rows, new), blocks={s: x[0] for s, x in factors.items()})
        last = self._uncharged((new.conj(), columns), factors, -1)
        first = first.unfuse(0) if len(self.left) > 1 else first
        last = last.unfuse(1) if len(self.right) > 1 else last
        # Unfusing leaves out the sectors that are empty.
        first = first.copy_with(indices=(*self.left, new))
        last = last.copy_with(indices=(new.conj(), *self.right))
        if all(len(x) == 2 for x in factors.values()):
            return [first, last]
        return [first, self._uncharged((new.conj(), new), factors, 1), last]

    def _uncharged(self, legs: tuple[Any, Any], factors: Blocks, which: int) -> Array:
        blocks = {(column, column): x[which] for (_, column), x in factors.items()}
        x = self.matrix.new_with(indices=legs, charge=self.matrix.symmetry.combine(), blocks=blocks)
        # Joining a fermionic ket to a bra costs a sign, which the two halves of a bond must undo.
        return x.phase_flip(0) if x.fermionic and legs[0].dual else x
