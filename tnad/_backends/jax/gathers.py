"""Copies and products of blocks on an accelerator, where XLA finds the positions as it goes."""

from functools import partial

import jax.numpy as jnp
from jax import lax

from tnad._backends.gathers import GPU_PADDING, Gathers, Table, is_backwards
from tnad._backends.operation import Array, Arrays
from tnad._blocks.gathers import compact
from tnad._blocks.tables import Copy, Products

_search = partial(jnp.searchsorted, method="scan_unrolled")  # which XLA fuses


class JaxGathers(Gathers):
    padding = GPU_PADDING

    def gather(self, how: Copy | Products, table: Table, size: int, like: Array) -> Arrays:
        if not size:
            return [jnp.zeros(0, int)]
        blocks = compact(table())
        # Without the barrier, XLA would expand the table on the host as it compiles.
        blocks = blocks._replace(table=lax.optimization_barrier(jnp.asarray(blocks.table)))
        places, signs = blocks.located(
            jnp.arange(blocks.entries, dtype=blocks.table.dtype), _search
        )
        source, target = places[::-1] if is_backwards(how) else places
        found = [source, signs.astype("int8")] if blocks.is_signed else [source]
        return [jnp.zeros(size, x.dtype).at[target].set(x, unique_indices=True) for x in found]
