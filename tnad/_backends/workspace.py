"""Reuses memory for large intermediates, as fresh pages cost more than filling them does.

Each thread has its own blocks. A block is lent as an array, and is free again once that array and
all its views are gone, so nothing can be overwritten while it is still in use.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tnad._backends.host import aligned_bytes
from tnad._backends.operation import Array
from tnad._cache import BoundedCache
from tnad._program.generate import generated
from tnad._program.memory import place, reused_donors
from tnad._program.table import Table
from tnad._schedule.limits import machine_limit

_MOST_BLOCKS = 16  # for each thread and purpose
MOST_BYTES = min(machine_limit().nbytes // 5, 4 << 30)  # kept by all threads together
SHARES = 4096  # of the room that accelerators give to tables of positions; each takes at least one
on_devices = BoundedCache(SHARES)


class _Block:
    def __init__(self, nbytes: int) -> None:
        self.memory = aligned_bytes(nbytes).data
        self.borrower: Callable[[], object] = lambda: None

    def lend(self) -> np.ndarray:
        # Its base is not an array, so views of it keep this very object alive.
        array = np.frombuffer(self.memory, np.uint8)
        self.borrower = weakref.ref(array)
        return array


class _Pool:
    def __init__(self, slack: float) -> None:
        self.slack = slack  # how many times larger than a request its block may be
        self.blocks: list[_Block] = []
        with _lock:
            _pools.add(self)

    def borrow(self, nbytes: int) -> np.ndarray:
        for block in self.blocks:
            if nbytes <= len(block.memory) <= self.slack * nbytes and block.borrower() is None:
                return block.lend()
        block = None  # type: ignore[assignment]
        self.make_room(nbytes)
        block = _Block(nbytes)
        if len(self.blocks) < _MOST_BLOCKS and kept_bytes() + nbytes <= MOST_BYTES:
            self.blocks = [*self.blocks, block]
        return block.lend()

    def make_room(self, nbytes: int) -> None:
        """Drops the free blocks that a new one will replace, or all of them if need be."""
        full = len(self.blocks) >= _MOST_BLOCKS or kept_bytes() + nbytes > MOST_BYTES
        self.blocks = [
            block
            for block in self.blocks
            if block.borrower() is not None
            or not (full or len(block.memory) <= nbytes <= self.slack * len(block.memory))
        ]


_lock = threading.RLock()
_pools: weakref.WeakSet[_Pool] = weakref.WeakSet()


class _ThreadPools(threading.local):
    def __init__(self) -> None:
        self.scratch = _Pool(slack=float("inf"))
        # Held until the backward pass, so a small request must not tie up a large block.
        self.kept = _Pool(slack=1.25)


_mine = _ThreadPools()


def kept_bytes() -> int:
    with _lock:
        return sum(len(block.memory) for pool in _pools for block in pool.blocks)


def release_workspaces() -> None:
    """Free the memory that tnad keeps, in any thread, for later calls' intermediates and tables."""
    on_devices.clear()
    with _lock:
        for pool in _pools:
            pool.blocks = []


def in_workspace(
    table: Table, wrap: Callable | None = None, donors: Sequence[int] = ()
) -> Callable:
    """The program as a function whose temporaries lie in a workspace. Results never do.

    `wrap` turns a numpy array into the backend's array, sharing its memory. The arguments in
    `donors` may be overwritten once they have been read.
    """
    program, run = table.program, generated(table, takes_allocator=True)
    inherited = reused_donors(program, donors)
    scratch, scratch_bytes, kept, kept_bytes = place(program, inherited)
    positions = {register: position for position, register in enumerate(program.arguments)}
    slots = {}
    for instruction in program.instructions:
        shape, dtype, _ = program.registers[number := instruction.target.register]
        block = 1 if number in scratch else 2 if number in kept else 0
        slots[number] = shape, np.dtype(dtype), block, scratch.get(number) or kept.get(number, 0)

    def run_in_workspace(*arrays: Array) -> Any:
        blocks = (
            None,
            _mine.scratch.borrow(scratch_bytes) if scratch_bytes else None,
            _mine.kept.borrow(kept_bytes) if kept_bytes else None,
        )

        def new(number: int) -> Array:
            shape, kind, block, offset = slots[number]
            memory = blocks[block]
            if number in inherited:
                memory = np.ascontiguousarray(arrays[positions[inherited[number]]])
            array = np.ndarray(shape, kind, memory, offset)
            return wrap(array) if wrap else array

        return run(new, *arrays)

    return run_in_workspace
