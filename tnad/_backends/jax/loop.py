"""A sliced program as a loop that jax compiles: under `jit`, and on accelerators."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp

from tnad._backends.backend import Backend, SlicedPass
from tnad._backends.jax.meshes import while_loop
from tnad._backends.operation import Array, Arrays
from tnad._errors import NetworkError
from tnad._planner.device import Device
from tnad._program.interpret import Frame, Interpreter
from tnad._program.memory import sliced_bytes
from tnad._program.table import Mode
from tnad._program.types import itemsize_of
from tnad._schedule.formatting import in_bytes

Types = tuple[jax.ShapeDtypeStruct, ...]

_ATTEMPTS = 6
_SLACK = 16384  # bytes of counters and padding, which no slicing removes
_SURE_MARGIN = 64  # a program this far below the limit is not compiled to be measured
_LEAST_CUT = 0.7  # each attempt leaves at most this share of the last one's temporaries


@lru_cache(maxsize=256)
def compiled(backend: Backend, sliced: SlicedPass, device: Device, types: Types) -> Callable:
    """The pass, jitted, and sliced until XLA's own count is within the limit."""
    limit = aim = sliced.limit
    results = sum(prod(shape) * itemsize_of(dtype) for shape, dtype in sliced.types)
    # XLA may not share memory between a value's loop and its gradient's, so each gets half.
    allowed = results + (limit.nbytes - results) // 2 + _SLACK
    for _ in range(_ATTEMPTS):
        program = sliced.program(device, aim, [x.dtype.name for x in types])
        interpreter = Interpreter(backend.table(program, Mode.TRACED))
        run = jax.jit(lambda *xs, interpreter=interpreter: traced_loop(interpreter, xs))
        if _SURE_MARGIN * sliced_bytes(program) <= limit.nbytes:
            return run
        found = run.lower(*types).compile().memory_analysis()
        needed = 0 if found is None else found.temp_size_in_bytes + found.output_size_in_bytes
        if needed <= allowed:
            return run
        share = min(_LEAST_CUT, (allowed - results) / max(needed - results, 1))
        aim = limit._replace(nbytes=results + int((sliced_bytes(program) - results) * share))
    raise NetworkError(
        f"XLA needs {in_bytes(needed)} for this contraction however it is sliced, too much for "
        f"{limit}; outside jit, tnad lays out the memory itself"
    )


class _State(NamedTuple):
    pieces: Arrays
    totals: dict[int, Array]
    has_more: Array


def traced_loop(interpreter: Interpreter, arguments: Sequence[Array]) -> Arrays:
    program, frame = interpreter.program, interpreter.frame(arguments)
    loop = program.loop
    assert loop
    frame.run(range(loop.span.start))
    written = {view.register for i in loop.span for view in program.instructions[i].targets}

    def one_slice(state: _State) -> _State:
        pieces, totals, _ = state
        inner = Frame(interpreter, frame.values | totals | {loop.pieces: pieces})
        inner.run(loop.span)
        following, is_last = _next_pieces(pieces, loop.counts)
        return _State(following, {r: inner.values[r] for r in totals}, ~is_last)

    totals = {register: frame.values[register] for register in written & frame.values.keys()}
    start = _State([jnp.zeros((), int)] * len(loop.counts), totals, True)
    frame.values |= while_loop(lambda state: state.has_more, one_slice, start).totals
    frame.run(range(loop.span.stop, len(program.instructions)))
    return frame.results()


def _next_pieces(pieces: Arrays, counts: tuple[int, ...]) -> tuple[Arrays, Array]:
    """Counts like an odometer, as the number of slices may not fit in jax's integers."""
    following, carry = [], jnp.array(True)
    for piece, count in zip(pieces[::-1], counts[::-1], strict=True):
        following.append((piece + carry) % count)
        carry &= piece == count - 1
    return following[::-1], carry
