"""Describes direct products to the compiled kernel."""

import os
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from math import prod
from operator import mul

import numpy as np

from tnad._backends.native.teams import Team
from tnad._planning.direct import Axis, Product, nest
from tnad._planning.machine import DIRECT_BELOW, Machine
from tnad._planning.program import Operation, Program

try:
    from tnad._backends.native import _compiled  # type: ignore[attr-defined]
except ImportError:  # installed without a compiler, or for another kind of processor
    _compiled = None

# The width of the vectors to use. With 0, every product goes to the backend's own matmul.
VECTOR_BYTES = _compiled.vector_bytes() if _compiled and os.getenv("TNAD_KERNEL") != "0" else 0

_WORTH_SHARING = 300_000  # multiplications, where moving an entry counts as eight
_NO_LOOP: Axis = (1, 0, 0, 0)


def with_kernel(machine: Machine, has_threads: bool, below: int = DIRECT_BELOW) -> Machine:
    """The machine with direct products, if there is a kernel and its host has threads to lend."""
    return machine._replace(direct_below=below) if VECTOR_BYTES and has_threads else machine


def xla_handler() -> object:
    return _compiled.xla_handler()


def direct_product(
    team: Team | None, dtype: str, operation: Operation, program: Program
) -> Callable:
    """A function that takes two operands and the result, as contiguous arrays or addresses."""
    assert team and operation.product
    is_complex = [program.registers[view.register].is_complex for view in operation.operands]
    return partial(_compiled.multiply, request(operation.product, is_complex, dtype), team)


def request(product: Product, is_complex: Sequence[bool], dtype: str) -> bytes:
    """The product as request.hpp reads it."""
    *groups, is_swapped = nest(product, is_complex)
    parts = [1 + flag for flag in (*is_complex, any(is_complex))]
    left, right, result = parts[is_swapped], parts[not is_swapped], parts[2]
    # The kernel works on real numbers: a complex array has one more axis, for its two parts.
    batch, rows, columns, summed = (
        [(size, i * left, j * right, k * result) for size, i, j, k in group] for group in groups
    )
    if right == 2:
        columns = _inside((2, 0, 1, 1), columns)
    if left == 2:
        summed = [(2, 1, 0, 0), *summed]
    loops = [group or [_NO_LOOP] for group in (batch, rows, columns, summed)]
    entries = [prod([product.sizes[label] for label in order]) for order in product.orders]
    words = list(map(mul, entries, parts))
    work = prod([axis[0] for axis in chain(*loops)]) + 8 * sum(words)
    real_bytes = np.dtype(dtype).itemsize // (2 if "complex" in dtype else 1)
    header = (
        *(VECTOR_BYTES, real_bytes, work >= _WORTH_SHARING, is_swapped),
        *(
            left == 2,
            product.conj[is_swapped] and left == 2,
            product.conj[not is_swapped] and right == 2,
        ),
        *(count * real_bytes for count in words),
        *map(len, loops),
    )
    return array("q", chain(header, *chain(*loops))).tobytes()


def _inside(inner: Axis, axes: list[Axis]) -> list[Axis]:
    """The loops with one more innermost, fused with the next if that carries it on."""
    if axes and axes[0][1:] == tuple([inner[0] * stride for stride in inner[1:]]):
        return [(inner[0] * axes[0][0], *inner[1:]), *axes[1:]]
    return [inner, *axes]
