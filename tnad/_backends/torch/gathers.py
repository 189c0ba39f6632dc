"""Copies and products of blocks on an accelerator, which expands their tables and keeps some."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch

from tnad._backends.gathers import GPU_PADDING, Gathers, Table, form, is_backwards
from tnad._backends.operation import Array, Arrays
from tnad._backends.torch.tables import held, kept, place_key
from tnad._blocks.gathers import Compact, compact, gather_of
from tnad._blocks.tables import Copy, Products
from tnad._network.network import Shape

_FEW = 1 << 12  # the host lists so many positions in less time than it takes to launch the work
_AT_ONCE = 1 << 20  # entries that are located together, with some 100 bytes each


class TorchGathers(Gathers):
    padding = GPU_PADDING

    def __init__(self, backend: Any, is_traced: bool) -> None:
        self.xp, self.is_traced = backend, is_traced

    def gather(self, how: Copy | Products, table: Table, size: int, like: Array) -> Arrays:
        def listed() -> Arrays:
            return [self.xp.constant(x, like) for x in gather_of(table(), size, is_backwards(how))]

        def sent() -> Compact:
            found = compact(table())
            is_short = abs(found.table).max() < 1 << 15  # as for many tiny blocks
            short = found.table.astype("int16") if is_short else found.table
            on_device = self.xp.astype(self.xp.constant(short, like), found.table.dtype)
            return found._replace(table=on_device)

        def expanded() -> Arrays:
            blocks = form(Copy(how.moves) if isinstance(how, Copy) else how, place, sent)
            held([blocks.table])
            return _expanded(blocks, size, is_backwards(how))

        place = place_key(like)
        if size <= _FEW:
            return held(form(how, place, listed))
        return kept(form(how, "key", object), like, expanded)

    def coefficients(self, copy: Copy, values: np.ndarray, like: Array) -> Array:
        send = partial(super().coefficients, copy, values, like)
        return held([form(Copy(copy.moves), (place_key(like), like.dtype), send)])[0]

    def take(self, x: Array, positions: Array) -> Array:
        return x.index_select(0, positions)  # indexing would first widen the positions

    def stacks(self, x: Array, positions: Array, shapes: Sequence[Shape]) -> Arrays:
        parts = self.take(x, positions).split(list(map(prod, shapes)))
        return list(map(torch.reshape, parts, shapes))

    def zero(self, like: Array) -> Array:
        return kept(
            like.dtype, like, lambda: [torch.zeros(1, dtype=like.dtype, device=like.device)]
        )[0]

    def assembled(self, size: int, parts: dict[int, Array], factors: dict[int, Any]) -> Array:
        if self.is_traced:
            return super().assembled(size, parts, factors)
        found = next(iter(factors.values()))[0].new_empty(size)
        for start, part in parts.items():
            found[start : start + len(part)].copy_(part)
        for start, (a, b) in factors.items():
            m, n = a.shape[0], b.shape[1]
            torch.mm(a, b, out=found.as_strided((m, n), (n, 1), start))
        return found


def _expanded(blocks: Compact, size: int, is_backwards: bool) -> Arrays:
    table = blocks.table
    found = [table.new_empty(size) if blocks.entries == size else table.new_zeros(size)]
    found += [table.new_empty(size, dtype=torch.int8)] if blocks.is_signed else []
    for start in range(0, blocks.entries, _AT_ONCE):
        stop = min(start + _AT_ONCE, blocks.entries)
        entries = torch.arange(start, stop, dtype=table.dtype, device=table.device)
        places, signs = blocks.located(entries, torch.searchsorted)
        for x, values in zip(found, (places[int(is_backwards)], signs), strict=False):
            x[places[1 - is_backwards]] = values.to(x.dtype)
    return found
