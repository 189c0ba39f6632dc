"""Describes direct products to the compiled kernel."""

import os
from array import array
from collections.abc import Callable
from functools import partial
from itertools import chain
from math import prod

import numpy as np

from tnad._backends.native.teams import Team
from tnad._planning.direct import Axis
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


def with_kernel(machine: Machine, team: Team | None) -> Machine:
    """The machine with direct products, if they can run on this team's threads."""
    return machine._replace(direct_below=DIRECT_BELOW) if VECTOR_BYTES and team else machine


def direct_product(team: Team, dtype: str, operation: Operation, program: Program) -> Callable:
    """A function that takes left, right and result, as contiguous arrays or their addresses."""
    assert operation.nest is not None
    *groups, conj = operation.nest
    arrays = [program.registers[view.register] for view in (*operation.operands, operation.target)]
    left, right, result = (1 + register.is_complex for register in arrays)
    # The kernel works on real numbers: a complex array has one more axis, for its two parts.
    batch, rows, columns, summed = (
        [(size, i * left, j * right, k * result) for size, i, j, k in group] for group in groups
    )
    if right == 2:
        columns = _inside((2, 0, 1, 1), columns)
    if left == 2:
        summed = [(2, 1, 0, 0), *summed]
    loops = [group or [_NO_LOOP] for group in (batch, rows, columns, summed)]
    words = [register.words for register in arrays]
    work = prod([axis[0] for axis in chain(*loops)]) + 8 * sum(words)
    real_bytes = np.dtype(dtype).itemsize // (2 if "complex" in dtype else 1)
    header = (
        *(VECTOR_BYTES, real_bytes, work >= _WORTH_SHARING),
        *(left == 2, conj[0] and left == 2, conj[1] and right == 2),
        *(count * real_bytes for count in words),
        *map(len, loops),
    )
    description = array("q", chain(header, *chain(*loops))).tobytes()
    return partial(_compiled.multiply, description, team)


def _inside(inner: Axis, axes: list[Axis]) -> list[Axis]:
    """The loops with one more innermost, fused with the next if that carries it on."""
    if axes and axes[0][1:] == tuple([inner[0] * stride for stride in inner[1:]]):
        return [(inner[0] * axes[0][0], *inner[1:]), *axes[1:]]
    return [inner, *axes]
