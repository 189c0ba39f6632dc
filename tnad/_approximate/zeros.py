"""The first derivative where a cut falls among zeros, as it does at a zero coupling.

A cut cannot keep a direction whose singular value is zero, as it does not know which one a change
will lift; yet the derivative passes through that direction. At a nearby random point all zeros that
can be lifted are, so the rules are right there. The mean over two opposite points is good to the
square of the step.
"""

from collections.abc import Callable

import numpy as np

from tnad._approximate.contraction import Report
from tnad._approximate.cuts import Limits
from tnad._approximate.scale import scaled
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_named

Outcome = tuple[Array, Report]
Run = Callable[[Limits, Arrays], Outcome]

_STEP = 3e-6
_NEGLIGIBLE = 1e-8  # an entry this far below a tensor's largest may stand for a zero
_LINEAR = 1e-3  # a change this small beside the value, or a bend beside the change, biases nothing


def with_zeros_lifted(run: Run, limits: Limits, arrays: Arrays, outcome: Outcome) -> Outcome:
    """The `outcome` of `run` on numpy's arrays, with a derivative that can be trusted."""
    xp, (result, report) = backend_named("numpy"), outcome
    if (wide := np.promote_types(result.dtype, float)) != result.dtype:  # single has no room
        arrays = [xp.asarray(x, wide) for x in arrays]
        found = run(limits, arrays)
        found = with_zeros_lifted(run, limits, arrays, found) if found[1].is_delicate else found
        return _with_derivative_of([found], outcome)

    limits = limits._replace(cutoff=limits.cutoff * _STEP)
    value = xp.stop_gradient(result)
    nearby = [xp.stop_gradient(x) for x in _moved(arrays, _STEP, 1.0)]
    if abs(run(limits, nearby)[1].volume - report.volume) < 1:
        return outcome  # the values merely fall off
    # Tiny entries can be all that counts, as in a frustrated magnet when it is cold.
    for reach in (1.0, _STEP, 0.0):
        pair = [run(limits, _moved(arrays, step, reach)) for step in (_STEP, -_STEP)]
        up, down = (xp.stop_gradient(_in_units_of(report, x)) - value for x in pair)
        size, change, bend = (np.abs(x).max(initial=0) for x in (value, up - down, up + down))
        if max(change, bend) <= _LINEAR * size or bend <= _LINEAR * change:
            break
    return _with_derivative_of(pair, outcome)


def _moved(arrays: Arrays, step: float, reach: float) -> Arrays:
    """Entries move in proportion to themselves, and negligible ones to `reach` × the largest."""
    xp, rng, found = backend_named("numpy"), np.random.default_rng(0), []
    for x in arrays:
        if xp.is_differentiated(x):
            sizes = np.abs(xp.stop_gradient(x))
            largest = sizes.max(initial=0) or 1
            sizes = sizes + reach * largest * (sizes <= _NEGLIGIBLE * largest)
            x = x + step * sizes * rng.uniform(-1, 1, x.shape)
        found.append(x)
    return found


def _in_units_of(report: Report, outcome: Outcome) -> Array:
    return scaled(outcome[0], outcome[1].exponent - report.exponent)


def _with_derivative_of(others: list[Outcome], outcome: Outcome) -> Outcome:
    xp, (result, report) = backend_named("numpy"), outcome
    mean = sum(_in_units_of(report, x) for x in others) / len(others)
    change = xp.asarray(mean - xp.stop_gradient(mean), result.dtype)
    doubt = max(other.doubt for _, other in others)
    return xp.stop_gradient(result) + change, report._replace(doubt=doubt)
