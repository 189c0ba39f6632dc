"""Reporting flags on jax, also from compiled code."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tnad import _flags as flags
from tnad._backends.jax.checks import callback, largest, raise_if, times
from tnad._backends.jax.operations import unwrapped
from tnad._backends.operation import Array, Arrays

Result = TypeVar("Result")

_INTEGER = jax.ShapeDtypeStruct((), np.int32)
_hook, _log_length = map(Primitive, ("tnad_derivative_hook", "tnad_log_length"))

# XLA calls back on threads of its own, so compiled code reports to the recorders of all threads.
_eager: dict[flags.Recorder, int] = {}  # each with its thread
_traced: dict[flags.Recorder, "_TracedFlags"] = {}


def unless_probing(action: Callable[[int], None]) -> Callable[[int], None]:
    """Decides at run time, as a probe and the user may both run the same compiled code."""
    if any(x.is_probe and x in _traced for x in flags.running.recorders):
        return lambda code: None
    return lambda code: None if any([x.is_probe for x in list(_eager)]) else action(code)


def report_flag(x: Array, code: flags.Code) -> Array:
    recorders, code = flags.running.recorders[-1:], unwrapped(code)
    if not isinstance(code, jax.core.Tracer):
        return raise_if(x, code, partial(flags.report, recorders=recorders))
    if collector := recorders and _traced.get(recorders[0]):
        return collector.add(x, code)
    return raise_if(x, code, partial(_report_at_run_time, None if recorders else get_ident()))


def _report_at_run_time(lone_thread: int | None, code: int) -> None:
    """`lone_thread` traced this code with no recorder. Unless it has one now, none applies."""
    threads = dict(_eager)
    is_recorded = lone_thread is None or lone_thread in threads.values()
    for recorder in threads if is_recorded else ():
        recorder.is_compiled = True
    flags.report(code, list(threads) if is_recorded else [])


def derivative_hook(x: Array, order: int, code: flags.Code) -> Array:
    """`x`, which reports the flag when it is differentiated so many times."""
    if isinstance(code := unwrapped(code), jax.core.Tracer):
        return _hook.bind(x, largest(code), order=order, known=0)
    known = int(np.max(code, initial=0))
    return _hook.bind(x, np.int32(0), order=order, known=known) if known else x


def record(recorder: flags.Recorder, f: Callable[[Arrays], Result], xs: Arrays) -> Result:
    made = lax.iota(np.int32, 1)  # a tracer only if `jit` or a loop is tracing
    if isinstance(made, jax.core.Tracer):
        return _TracedFlags(recorder, made._trace).record(f, xs)
    _eager[recorder] = get_ident()
    try:
        return jax.block_until_ready(f(xs))
    finally:
        del _eager[recorder]


class _TracedFlags:
    """Collects the flags of a function that is being traced, as one traced value.

    Those of an inner `jit` or loop cannot leave it as values. They go to a log on the host, which
    is read at the end. If several threads run the code, each may read the others' flags too.
    """

    def __init__(self, recorder: flags.Recorder, trace: object) -> None:
        self.recorder, self.trace = recorder, trace
        self.log = _Log()

    def record(self, f: Callable[[Arrays], Result], xs: Arrays) -> Result:
        start, one = _log_length.bind(log=self.log)
        _traced[self.recorder] = self
        try:
            with _tracing(next(_tracings)):  # a cached rule would not report to this recorder
                result = f([times(x, one) for x in xs])
        finally:
            del _traced[self.recorder]
        if self.log.is_used:
            ends = [unwrapped(y).sum() for y in jax.tree.leaves(result) if isinstance(y, jax.Array)]
            logged = callback(self.log.worst_since, _INTEGER, start, *ends)
            self.recorder.worst = flags.worst(self.recorder.worst, logged)
        return result

    def add(self, x: Array, code: Array) -> Array:
        if code._trace is not self.trace:
            self.log.is_used = True
            return raise_if(x, code, self.log.add)
        self.recorder.worst = flags.worst(self.recorder.worst, largest(code))
        return x


class _Log:
    def __init__(self) -> None:
        self.is_used = False
        self.numbers = itertools.count(1)
        self.latest: dict[int, int] = {}  # the number of each flag's latest entry

    def add(self, code: int) -> None:
        self.latest[code] = next(self.numbers)

    def length(self) -> tuple[np.int32, np.int32]:
        return np.int32(max(self.latest.copy().values(), default=0)), np.int32(1)

    def worst_since(self, start: Array, *_: Array) -> np.int32:
        codes = [code for code, number in self.latest.copy().items() if number > int(start)]
        return np.int32(max(codes, default=0))


_tracings = itertools.count(1)


def _cache_key(name: str) -> Callable[[int], AbstractContextManager]:
    """Makes contexts in which jax traces anew for each number."""
    if hasattr(jax, "make_user_context"):
        return jax.make_user_context(0)
    # In older releases, metadata is the one key of jax's caches that changes no result.
    from jax.experimental.xla_metadata import set_xla_metadata

    return lambda number: set_xla_metadata(**{name: number})


_tracing, rerun_key = _cache_key("tnad_tracing"), _cache_key("tnad_rerun")


def _push_through_hook(
    primals: Arrays, tangents: Arrays, *, order: int, known: int
) -> tuple[Array, Array]:
    (x, code), tangent = primals, tangents[0]
    if order == 1:
        one = report_flag(jnp.ones((), x.dtype), known or code)
        return times(x, one), tangent * one
    x = _hook.bind(x, code, order=order - 1, known=known)
    # The tangent must depend on the next hook too, as the value may never be used.
    entry = x.ravel()[0]
    return x, tangent * (1 + (entry - entry))


def _batch_hook(operands: Arrays, axes: list[int | None], **how: int) -> tuple[Array, int | None]:
    return _hook.bind(operands[0], largest(operands[1]), **how), axes[0]


def _read_length(*, log: _Log) -> tuple[Array, Array]:
    # Whether the log is used is known once the function has been traced, and so by now.
    if log.is_used:
        return callback(log.length, (_INTEGER, _INTEGER))
    return jnp.int32(0), jnp.int32(1)


# A primitive, as jax drops a `custom_jvp` rule that it meets while linearising a loop.
_hook.def_impl(lambda x, code, **_: x)
_hook.def_abstract_eval(lambda x, code, **_: x)
mlir.register_lowering(_hook, lambda ctx, x, code, **_: [x])
ad.primitive_jvps[_hook] = _push_through_hook
batching.primitive_batchers[_hook] = _batch_hook

_log_length.multiple_results = True
_log_length.def_impl(_read_length)
_log_length.def_abstract_eval(lambda **_: [jax.core.ShapedArray((), np.int32)] * 2)
mlir.register_lowering(_log_length, mlir.lower_fun(_read_length, multiple_results=True))
