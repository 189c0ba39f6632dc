"""Describes copies and products of blocks to the kernel, as block_request.hpp reads them."""

from array import array
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tnad._blocks.tables import Copy, Matrices, Products
from tnad._kernel import requests
from tnad._kernel.teams import Team
from tnad._program.program import Instruction, Program
from tnad._program.types import is_complex, itemsize_of, real_dtype

_MOVING = 12  # multiplications that take as long as copying a number


class BlockRequest(NamedTuple):
    how: Copy | Products

    def in_kernel(self, team: Team, instruction: Instruction, program: Program) -> Callable:
        """A function that takes the operands and the result, as contiguous arrays or addresses."""
        how, dtype = self.how, program.dtype_of(instruction)
        parts = 1 + is_complex(dtype)
        if isinstance(how, Copy):
            table, is_reversed, count = _compiled_copy(how, parts), how.is_backwards, 0
            work = _MOVING * (how.size * parts + len(table) // 4)
        else:
            table, count, work = _sector_products(how)
            is_reversed, work = how.oriented()[0] is not how.arrays[0], work * parts**2
        nbytes = [
            program.registers[x.register].nbytes
            for x in (*instruction.operands, instruction.target)
        ]
        request = array("q", [
            requests.VECTOR_BYTES, itemsize_of(real_dtype(dtype)), requests.threads_worth(work),
            len(nbytes), *[*nbytes, 0][:3], parts - 1, is_reversed, count,
        ])  # fmt: skip
        return partial(requests.kernel().on_blocks, request.tobytes(), table, team)


def _compiled_copy(copy: Copy, parts: int) -> bytes:
    forms = copy.moves.forms
    if parts not in forms:
        table = copy.moves.table()
        rank, blocks = len(table) // 3 - 1, table.shape[1]
        forms[parts] = requests.kernel().compile_copy(table, rank, blocks, parts)
    return forms[parts]


def _sector_products(group: Products) -> tuple[bytes, int, int]:
    """The table, its length and its work."""
    left, right, result, summed = group.oriented()
    (rows, columns), lengths = result.sides, group.lengths
    ones = np.ones_like(result.starts)

    def strides(x: Matrices, first: int) -> tuple[np.ndarray, np.ndarray]:
        return (lengths[x.sides[1]], ones)[:: 1 if x.sides[0] == first else -1]  # type: ignore[return-value]

    table = np.array([
        lengths[rows], lengths[columns], lengths[summed], left.starts, right.starts, result.starts,
        *strides(left, rows), *strides(right, summed),
    ])  # fmt: skip
    work = table[0] * table[1] * (table[2] + 8)
    dearest_first = (-work).argsort()[: np.count_nonzero(work)]
    return table.T[dearest_first].tobytes(), len(dearest_first), int(work.sum())
