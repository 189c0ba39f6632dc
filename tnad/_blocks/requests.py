"""Describes copies and products of blocks to the kernel, as block_sparse/request.hpp reads them."""

import struct
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from tnad._blocks.recoupling import packed
from tnad._blocks.tables import Copy, Moves, Products, work_of
from tnad._kernel import requests
from tnad._kernel.teams import Team
from tnad._program.program import Instruction, Program
from tnad._program.types import is_complex, itemsize_of, real_dtype

_MOVING = 12  # multiplications that take as long as copying a number


class BlockRequest(NamedTuple):
    how: Copy | Products

    def in_kernel(self, team: Team, instruction: Instruction, program: Program) -> Callable:
        """A function that takes the operands and the result, as contiguous arrays or addresses."""
        how, (real_bytes, parts) = self.how, _numbers(program.dtype_of(instruction))
        if isinstance(how, Copy):
            if (table := how.moves.forms.get(parts)) is None:
                table = how.moves.forms[parts] = _compiled_copy(how.moves, parts)
            sizes, is_reversed, count = [how.size, how.size], how.is_backwards, 0
            work = _MOVING * (sizes[0] * parts + len(table) // 4)
        else:
            sectors, is_reversed = how.sectors(), how.is_reversed
            table, count = struct.pack(f"{10 * len(sectors)}q", *chain(*sectors)), len(sectors)
            sizes, work = [x.size for x in how.arrays], sum(map(work_of, sectors)) * parts**2
        nbytes = [size * real_bytes * parts for size in [*sizes, 0][:3]]
        heading = requests.VECTOR_BYTES, real_bytes, requests.threads_worth(work), len(sizes)
        request = struct.pack("10q", *heading, *nbytes, parts - 1, is_reversed, count)
        return partial(requests.kernel().on_blocks, request, table, team)


def suits_kernel(how: Copy | Products) -> bool:
    """It recouples only the layouts that it can plan itself."""
    if isinstance(how, Products) or not how.moves.layouts:
        return True
    return bool(how.moves.layouts[0].for_kernel) or not how.moves.recouples


@cache
def _numbers(dtype: str) -> tuple[int, int]:
    """The bytes of a real number, and how many of those make an entry."""
    return itemsize_of(real_dtype(dtype)), 1 + is_complex(dtype)


def _compiled_copy(moves: Moves, parts: int) -> bytes:
    kernel = requests.kernel()
    if not (moves.layouts and moves.layouts[0].for_kernel):
        table = np.ascontiguousarray(moves.table())
        return kernel.compile_copy(table, len(table) // 3 - 1, table.shape[1], parts)
    source, target, signs = moves.layouts
    axes = source.rows, source.columns, target.rows, target.columns
    pairs = _partners(signs.pairs, len(source.legs))
    is_negative = signs.is_negative and bool(source.symmetry.parity)
    matrices = packed(source.symmetry, moves.change) if source.symmetry._su2 else None
    flipped = sum([1 << axis for axis in signs.flipped])
    return kernel.plan_copy(*source.for_kernel, *axes, pairs, is_negative, parts, flipped, matrices)


@lru_cache(maxsize=256)
def _partners(pairs: frozenset[tuple[int, int]], rank: int) -> tuple[int, ...]:
    return tuple([sum(1 << y for x, y in pairs if x == axis) for axis in range(rank)])
