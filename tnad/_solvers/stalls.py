"""Why an iteration has not converged, from how its last steps went."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._transforms.control import jit_if_possible

_SPANS = 4  # of equal length, whose largest residuals show a trend even if they oscillate
_LONGEST_SPAN = 12
_NEGLIGIBLE = 1e-3  # beside the residual
_NOISE = 1e-5  # a residual this small beside x, that does not fall, is taken for rounding

_ALIGN = "align each decomposition with the step before, by like= or fix_gauge"


class History(NamedTuple):
    """What the last steps before `max_steps` have shown. Its fields may be traced."""

    steps: Scalar
    first: Arrays  # x before them
    peaks: Array  # the largest residual in each span
    period: Array  # after how many steps x came back, or 0
    unsigned: Array  # the latest change of the elements' magnitudes
    size: Array  # of the largest element
    path: Array  # the sum of the residuals
    drift: Array  # how far x has come from `first`

    @classmethod
    def of(cls, x: Arrays) -> "History":
        zero = largest([a * 0 for a in x])
        return cls(0, x, tnp.zeros_like(zero, shape=(_SPANS,)), zero, zero, zero, zero, zero)

    @property
    def symptoms(self) -> list[Scalar]:
        return [
            self.steps,
            self.period,
            self.unsigned,
            self.size,
            self.path,
            self.drift,
            *self.peaks,
        ]


def history_length(max_steps: int) -> int:
    """At most the later half of the steps, as the earlier ones reflect the start."""
    return _SPANS * max(1, min(max_steps // (2 * _SPANS), _LONGEST_SPAN))


def largest(arrays: Arrays) -> Array:
    return reduce(tnp.maximum, [abs(a).max() for a in arrays if math.prod(a.shape)])


def largest_change(old: Arrays, new: Arrays) -> Array:
    return largest([b - a for a, b in zip(old, new, strict=True)])


@jit_if_possible
def extended(backend: Backend, history: History, length: int, old: Arrays, new: Arrays) -> History:
    """With one more of the `length` steps that are recorded."""
    first = [tnp.where(history.steps == 0, a, b) for a, b in zip(old, history.first, strict=True)]
    change, count = largest_change(old, new), history.steps + 1
    span = backend.asarray(np.arange(_SPANS), like=change) == history.steps * _SPANS // length
    is_back = (largest_change(first, old) < _NEGLIGIBLE * change) & (history.period == 0)
    return History(
        count,
        first,
        tnp.maximum(history.peaks, change * span),
        tnp.where(is_back, history.steps, history.period),
        largest_change([abs(a) for a in old], [abs(b) for b in new]),
        largest(new),
        history.path + change,
        largest_change(first, old),
    )


def diagnosis(
    steps: int,
    change: float,
    tol: float | None,
    share: float,
    damping: float,
    truncates: bool,
    count: int = 0,
    period: float = 0,
    unsigned: float = math.inf,
    size: float = 0.0,
    path: float = 0.0,
    drift: float = 0.0,
    *peaks: float,
) -> str:
    """The cause and the cure, from `History.symptoms`. The default `tol` is a `share` of x."""
    goal = share * size if tol is None else tol
    damp = f"raise damping above {damping:g}" if damping else "pass damping=0.5"
    if count < min(steps, history_length(steps)):
        cure = (
            "If a value hovers at a cutoff, pass like= to its decomposition; if sectors take "
            "turns, fix them with a Leg as max_rank; otherwise raise max_steps"
            if truncates
            else "Raise max_steps if they may yet settle"
        )
        return f"Shapes or sectors were still changing at step {steps - count}. {cure}"
    if period == 1 and damping:
        return f"With damping={damping:g} the steps are lost to rounding: lower it, or raise tol"
    rate = _steady_rate(peaks, count // _SPANS)
    # An x that alternates as it dies away changes its magnitudes little too, but does converge.
    is_dying = rate is not None and unsigned <= 2 * (1 - rate) * change
    if unsigned <= max(goal, _NEGLIGIBLE * change) and not is_dying:
        trapped = "; if signs still alternate, take two steps in each call" * (period == 2)
        cure = _ALIGN + trapped if truncates else f"fix them in the step, or {damp}"
        return f"If signs and phases are ignored it is only {unsigned:.3g}, so {cure}"
    if rate is not None and rate < 1:
        trend = f"It is falling by {100 * (1 - rate):.2g}% a step"
        if goal == 0:
            return f"{trend}, so raise tol"
        needed = steps + math.ceil(math.log(min(goal / change, 1)) / math.log(rate))
        return f"{trend}, and at that rate needs about {needed} steps in all: raise max_steps"
    # Damping would only slow an x that moves one way, as when it leaves an unstable fixed point.
    if not period and drift > (1 - damping) * max(path / 3, 2 * change):
        trend = (
            "not falling steadily" if rate is None else f"growing by {100 * (rate - 1):.2g}% a step"
        )
        return f"It is {trend}, but the steps go one way. Raise max_steps, or start closer"
    if change < _NOISE * size:
        cut = "drop the smallest values of each decomposition with a higher cutoff"
        cure = f"Raise tol, or {cut if truncates else damp}"
        return f"It has stopped falling, at a level that may be rounding noise. {cure}"
    if period:
        ties = f"; or if tied values take turns, {_ALIGN}" * truncates
        return f"The iteration cycles, and comes back every {period:.0f} steps: {damp}{ties}"
    if rate is not None:
        return f"It is growing by {100 * (rate - 1):.2g}% a step: {damp}, or start closer"
    ties = f". If values tie, pass keep_multiplets=True and {_ALIGN}" * truncates
    return (
        "It is not falling steadily, and shows no cycle. Raise max_steps if x may yet settle, or "
        f"{damp}{ties}"
    )


def _steady_rate(peaks: tuple[float, ...], span: int) -> float | None:
    """The factor by which the residual changes in a step, if that is much the same throughout."""
    if not all(0 < peak < math.inf for peak in peaks):
        return None
    slopes = np.diff(np.log(peaks)) / span
    is_steady = abs(slopes - slopes.mean()).max() < abs(slopes.mean()) / 2 - 1e-12
    return math.exp(slopes.mean()) if is_steady else None
