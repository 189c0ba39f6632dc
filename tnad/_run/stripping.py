"""The passes of `strip_exponent`: an exponent for each entry of a batch, and no loss to underflow.

A pass has one exponent for each array. Unless it reports an underflow, every entry of its result is
accurate, and can be given an exponent of its own afterwards. If it does, numpy runs it again: in
double precision, and failing that, with an exponent for every number.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.exponents import lowest_power, power_of, times_power
from tnad._backends.operation import Array, Arrays, ArrayType, Function
from tnad._backends.selection import backend_named
from tnad._config import config
from tnad._planner.staging import Task, result_entries
from tnad._program.types import is_complex, itemsize_of
from tnad._run import wide
from tnad._run.passes import SlicedContraction
from tnad._run.signature import Signature
from tnad._schedule.limits import Limit

_WIDE_ROOM = 6  # what a pass in wide numbers takes, over one in double precision
_LEAST_BYTES = 256  # for each tensor: enough for the finest slices


def unless_it_underflows(
    xp: Backend,
    attempt: Callable[[Arrays], tuple[Arrays, Array]],
    again: Function,
    xs: Arrays,
    types: list[ArrayType],
) -> Arrays:
    """The attempt's results, or if its outcome is NaN, those of `again` on numpy's arrays."""
    found, outcome = attempt(xs)
    if not xp.is_known(outcome):
        return xp.tracing.replaced_if(~xp.isfinite(outcome), found, again, xs)
    value = xp.known_value(outcome)
    if value is None or np.isfinite(value):  # some devices hold shapes alone
        return found
    del found
    pairs = zip(again(list(map(xp.to_numpy, xs))), types, strict=True)
    return [xp.asarray(y, dtype, xs[0]) for y, (_, dtype) in pairs]


class StrippedContraction(SlicedContraction):
    def types(self, wanted: tuple[int, ...], is_scaled: bool) -> list[ArrayType]:
        exponent = self.passes.exponent_shape, self.passes.exponent_dtype
        return super().types(wanted, is_scaled) + [exponent] * (not is_scaled)

    @property
    def shared_axes(self) -> tuple[int, ...]:
        """The axes of a batch's result along which the exponent is shared."""
        return tuple([axis for axis, size in enumerate(self.passes.exponent_shape) if size == 1])

    def run(self, wanted: tuple[int, ...], xs: Arrays, is_scaled: bool) -> Arrays:
        attempt = partial(self._attempt, wanted, is_scaled)
        again = partial(self._again, wanted, is_scaled)
        return unless_it_underflows(self.backend, attempt, again, xs, self.types(wanted, is_scaled))

    def _attempt(
        self, wanted: tuple[int, ...], is_scaled: bool, xs: Arrays
    ) -> tuple[Arrays, Array]:
        """The results, and a number that is NaN if they may have suffered from underflow."""
        xp, run = self.backend, partial(super().run, wanted)
        with np.errstate(all="ignore"):  # underflow shows in the outcome
            if not self.passes.exponent_shape:
                *found, exponent = run(xs, is_scaled)
                return found + [exponent] * (not is_scaled), exponent
            if wanted != (self.result_slot,):
                *tensors, cotangent, exponents = xs
                cotangent, common, outcome = xp.compiled(_weighted)(cotangent, exponents, xp=xp)
                *found, exponent = run([*tensors, cotangent, common], True)
                return found, exponent + outcome
            x, exponent = run(xs[: self.result_slot], False)
            if is_scaled:
                return [times_power(xp, x, exponent - xs[-1])], exponent
            return list(xp.compiled(_by_entry)(x, exponent, xp=xp, axes=self.shared_axes)), exponent

    def _again(self, wanted: tuple[int, ...], is_scaled: bool, xs: Arrays) -> Arrays:
        """The rerun on numpy: in double precision, or failing that with an exponent per number."""
        passes, numpy, found = self.passes.in_double, backend_named("numpy"), None
        tensors = [np.asarray(x, passes.dtype) for x in xs[: len(xs) - is_scaled]]
        exponent = [np.asarray(xs[-1], np.float64)] if is_scaled else []
        if passes.dtype != self.passes.dtype:
            signature = Signature(numpy, passes.dtypes[:-1], passes.dtype)
            double = replace(self, passes=passes, signature=signature, limit=self._room(wanted, 1))
            with config(device=None):
                found, outcome = double._attempt(wanted, is_scaled, tensors + exponent)
        if found is None or not np.isfinite(outcome):
            found = self._in_wide_numbers(wanted, tensors, *exponent)
        pairs = zip(found, self.types(wanted, is_scaled), strict=True)
        return [np.asarray(y if is_complex(t) else y.real, _on_host(t), "C") for y, (_, t) in pairs]

    def _in_wide_numbers(
        self, wanted: tuple[int, ...], xs: Arrays, exponent: Array = None
    ) -> Arrays:
        passes, xs = self.passes.in_double, list(xs)
        device = backend_named("numpy").device().without_kernel()
        task = Task(wanted, passes.dtypes, device, copied=frozenset(range(len(passes.dtypes))))
        is_given = exponent is not None
        if is_given and not task.is_value:
            xs[-1], exponent = wide.times_ten_to(wide.wide(xs[-1]), -exponent), 0
        found = passes.run(task, self._room(wanted, _WIDE_ROOM), wide.ARITHMETIC, xs, self.executor)
        if not is_given:
            axes = self.shared_axes if passes.exponent_shape else None
            exponent = np.max([wide.magnitude(y, axes) for y in found], axis=0)
            exponent = np.where(np.isfinite(exponent), exponent, 0)
        found = [wide.narrow(wide.times_ten_to(y, -exponent)) for y in found]
        return found + [exponent] * (not is_given)

    def _room(self, wanted: tuple[int, ...], factor: int) -> Limit:
        """The limit for planning a pass in double precision that takes so many times its plan."""
        passes = self.passes
        entries = result_entries(passes.network, wanted)
        working = max(self.limit.nbytes - entries * itemsize_of(passes.dtype), 0) // factor
        nbytes = entries * itemsize_of(passes.in_double.dtype) + _LEAST_BYTES * len(passes.dtypes)
        return self.limit._replace(nbytes=nbytes + working)


def _on_host(dtype: str) -> str:
    return dtype if dtype in np.sctypeDict else "float32"


def _by_entry(
    x: Array, exponent: Array, *, xp: Backend, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Gives each entry of a batch an exponent of its own, in place of a common one."""
    sizes = xp.abs(xp.real(x))
    if is_complex(xp.dtype_name(x)):
        sizes = xp.maximum(sizes, xp.abs(xp.imag(x)))
    sizes = xp.max(sizes, axis=axes, keepdims=True) if axes else sizes
    dtype = xp.dtype_name(exponent)
    power = power_of(xp, sizes, dtype)
    return times_power(xp, x, 0 - power), xp.where(xp.astype(sizes, "bool"), exponent + power, 0)


def _weighted(cotangent: Array, exponents: Array, *, xp: Backend) -> tuple[Array, Array, Array]:
    """A batch's cotangent at a common exponent; the exponent; and NaN on underflow, or else 0."""
    common = exponents.min()
    weighted = times_power(xp, xp.fresh(cotangent), common - exponents)
    is_lost = (cotangent != 0) & (abs(weighted) < 10.0 ** lowest_power(xp.dtype_name(cotangent)))
    return weighted, common, xp.where(is_lost.any(), np.nan, common * 0)
