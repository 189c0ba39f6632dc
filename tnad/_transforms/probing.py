"""Checking a doubted derivative against nearby points, and finding the true one there.

Let f be smooth at x though its steps are not. Then:

1. Its slope along a direction d is (f(x + εd) − f(x − εd)) / 2ε. If the derivative predicts that
   slope, and f has no kink or jump along d, the derivative stands.
2. At x ± εe the ties are lifted, so the rules are right there, and the mean of the two derivatives
   is that at x, to O(ε²). It is taken if it predicts the slope along d, which is unrelated to e.
3. If not, other ε are tried. Last comes x itself, where gaps may be tiny and yet resolved.

Where a pair of points is not enough, a second at ε / 2 removes the O(ε²) and shows a kink. All this
is written with arrays and loops, so that under `jit` the function is traced once for each use.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays
from tnad._doubts import Severity, is_at_least
from tnad._transforms.norms import divided
from tnad._transforms.reruns import Reruns


class _Precision(NamedTuple):
    steps: tuple[float, ...]  # the first near eps^(1/3); then longer, shorter, and the first again
    rtol: float  # of a slope


_DOUBLE = _Precision((1e-5, 1e-3, 1e-7, 1e-5, 0.0), 2e-7)
_SINGLE = _Precision((1e-2, 1e-1, 1e-3, 1e-2, 0.0), 2e-3)
_OWN_SCALE, _AT_X = 3, 4  # the attempts whose step follows even a tiny x, and that have no step
_ROUNDING = 100  # of a function's value, in eps
_SLIGHT = 1e-3  # a kink this small beside the slope is taken for curvature
_ROUGHLY = 1e-2  # how far the noise of a solver may move a slope
_CURVATURE = 0.03  # its weight in a tolerance, which a slope of zero would otherwise not have
_PERIOD = 8191  # a random direction repeats after this prime number of entries
# What the derivatives at one pair of points, or at two, weigh in their limit.
WEIGHTS = {1: (1 / 2, 1 / 2), 2: (-1 / 6, -1 / 6, 2 / 3, 2 / 3)}


class Verdict(NamedTuple):
    attempt: Any
    is_open: Array  # no derivative has been accepted
    is_replaced: Array  # the one accepted is `last`, and not the first
    last: Array  # the latest derivative found
    pairs: Any  # of points that it was found from


class _Slope(NamedTuple):
    value: Array
    bend: Array  # the right slope less the left
    allowed: Array  # the error of a derivative that predicts it
    is_smooth: Array
    is_turned: Array  # the outputs jump and keep their sizes, as factors do in a new basis


def verdict(reruns: Reruns) -> Verdict:
    is_open = (reruns.doubt > 0) & (len(reruns.output) * len(reruns.first) > 0)
    return reruns.repeat(
        lambda last: last.is_open & (last.attempt <= _AT_X),
        lambda last: _Attempt(reruns, last).verdict(),
        Verdict(0, is_open, is_open & False, reruns.first, 0),
    )


class _Attempt:
    """One size of step, with directions of its own."""

    def __init__(self, reruns: Reruns, before: Verdict) -> None:
        self.reruns, self.before, self.norm = reruns, before, reruns.norm
        self.number, doubt = before.attempt, reruns.doubt
        steps, self.rtol = _DOUBLE if reruns.eps < 1e-10 else _SINGLE
        self.is_grave = is_at_least(doubt, Severity.GRAVE)
        starts_long = is_at_least(doubt, Severity.COARSE) & ~self.is_grave & (self.number < 2)
        place = tnp.where(starts_long, 1 - self.number, self.number)
        self.step = reruns.constant(np.array(steps), reruns.output)[place]
        self.direction, self.predicted = reruns.aimed(self._direction(seed=0))

    def verdict(self) -> Verdict:
        before, is_at_x = self.before, self.step == 0
        slope = self._slope()
        stands = slope.is_smooth & self._predicts(self.reruns.first, slope) & ~is_at_x
        # A function that gives another value each time cannot be checked. A mild doubt can pass.
        stands = stands | (is_at_x & ~slope.is_smooth & ~self.is_grave)
        # Factors as results have the derivative that the rule gives, in its own basis.
        stands = stands | (slope.is_turned & ~is_at_least(self.reruns.doubt, Severity.MILD))
        is_worth = before.is_open & slope.is_smooth & ~stands
        pairs, limit, is_good, confirms_first = self._limit(slope, is_worth)
        return Verdict(
            self.number + 1,
            before.is_open & ~stands & ~is_good,
            before.is_replaced | (is_good & ~confirms_first),
            tnp.where(is_worth, limit, before.last),
            pairs,
        )

    def _miss(self, derivative: Array, slope: _Slope) -> Array:
        return self.norm(self.predicted(derivative) - slope.value)

    def _predicts(self, derivative: Array, slope: _Slope) -> Array:
        return self._miss(derivative, slope) <= slope.allowed

    def _slope(self) -> _Slope:
        """By differences. With no step, `is_smooth` says whether f gives the same value again."""
        reruns, output, norm = self.reruns, self.reruns.output, self.norm
        noise, is_own_scale = _ROUNDING * reruns.eps, self.number == _OWN_SCALE

        def refine(state: tuple[Any, _Slope]) -> tuple[Any, _Slope]:
            halvings, wider = state
            step = self.step / (1 + halvings)
            sums = self._on_both_sides(reruns.value, self.direction, step, [output, step, step])
            (total, moved, resized), (change, *_) = sums
            slope, bend = divided(change, 2 * step), divided(total - 2 * output, step)
            # Curvature's share of the bend halves with the step, and a kink's does not.
            kink = norm(bend + halvings * (bend - wider.bend))
            slope = slope + halvings * (slope - wider.value) / 3
            size, curvature = norm(slope), norm(bend)
            rounding = divided(noise * norm(output), step)
            is_smooth = kink <= _SLIGHT * size + rounding + 0.1 * halvings * curvature
            allowed = self.rtol * (size + _CURVATURE * divided(curvature, step)) + rounding
            # Beside a tiny x a step can be lost in rounding, and must not pass for that. But nor
            # may a function be refused for being nothing but rounding.
            is_telling = (rounding <= _SLIGHT * (size + curvature)) | (self.number != _OWN_SCALE)
            nothing = noise * norm(tnp.concatenate([abs(d) for d in self.direction], None))
            is_nothing = (norm(output) + (size + curvature) * step <= nothing) & is_own_scale
            allowed = allowed + divided(nothing, step) * is_nothing
            is_smooth = (is_smooth & is_telling) | is_nothing
            is_turned = (resized < _ROUGHLY * moved) & ~is_smooth
            return halvings + 1, _Slope(slope, bend, allowed, is_smooth, is_turned)

        def needs_more(state: tuple[Any, _Slope]) -> Array:
            halvings, slope = state
            is_enough = (slope.is_smooth & self._predicts(reruns.first, slope)) | (self.step == 0)
            return (halvings == 0) | ((halvings == 1) & ~is_enough)

        zeros, zero = tnp.zeros_like(output), tnp.zeros_like(self.step)
        return reruns.repeat(
            needs_more, refine, (0, _Slope(zeros, zeros, zero, zero > 0, zero > 0))
        )[1]

    def _limit(self, slope: _Slope, is_wanted: Array) -> tuple[Any, Array, Array, Array]:
        """How many pairs were used, their limit, if that is good, and if it is the first."""
        reruns, norm, last = self.reruns, self.norm, self.before.last

        def refine(state: Any) -> Any:
            halvings, wider, *_ = state
            step, like = self.step / (1 + halvings), [last, reruns.doubt]
            sums = self._on_both_sides(reruns.derivative, self._direction(seed=1), step, like)
            (total, doubts), (change, _) = sums
            limit = total / 2 + tnp.where(halvings > 0, (total / 2 - wider) / 3, 0)
            miss = self._miss(limit, slope)
            predicts = miss <= 3 * slope.allowed
            scale = 5 * norm(limit) + _CURVATURE * divided(norm(change), step)
            repeats = norm(limit - last) <= self.rtol * scale
            # The rules may agree with each other, and differ from the slope for a known reason.
            is_excused = (miss <= _ROUGHLY * norm(slope.value)) | (doubts == 0) | reruns.has_stop
            is_excused = is_excused & repeats & ~is_at_least(reruns.doubt, Severity.LIMIT)
            # A limit has errors of its own. One that is near the first derivative replaces it only
            # if a second attempt rejects the first as well.
            is_alike = norm(limit - reruns.first) <= _SLIGHT * norm(limit)
            predicts = predicts & (~is_alike | (self.number > 0))
            is_good = tnp.where(step == 0, doubts == 0, predicts | is_excused) & is_wanted
            return halvings + 1, limit, is_good, repeats & (self.number == 0)

        def needs_more(state: Any) -> Array:
            halvings, _, is_good, _ = state
            return is_wanted & ~is_good & ((halvings == 0) | ((halvings == 1) & (self.step > 0)))

        no = is_wanted & False
        return reruns.repeat(needs_more, refine, (0, last, no, no))

    def _on_both_sides(
        self, f: Callable[[Arrays], Arrays], direction: Arrays, step: Array, like: Arrays
    ) -> tuple[Arrays, Arrays]:
        """The sums and the differences of what `f` gives for the shifts ± step × direction."""

        def add_side(state: Any) -> Any:
            sign, totals, changes = state
            found = f([tnp.astype(sign * step, d.dtype) * d for d in direction])
            totals = [total + y for total, y in zip(totals, found, strict=True)]
            return sign - 2, totals, [c + sign * y for c, y in zip(changes, found, strict=True)]

        zeros = [tnp.zeros_like(x) for x in like]
        return self.reruns.repeat(lambda state: state[0] >= -1, add_side, (1, zeros, zeros))[1:]

    def _direction(self, seed: int) -> Arrays:
        """Random, with no small entry. It is as long as each argument or, at first, at least 1."""
        rng, direction = np.random.default_rng(seed), []
        for x in self.reruns.point:
            count, parts = math.prod(x.shape), 1 + tnp.iscomplexobj(x)
            drawn = rng.uniform(-1, 1, (parts, _AT_X + 1, min(count, _PERIOD)))
            drawn += np.sign(drawn) / 2
            rows = self.reruns.constant(drawn[0] + 1j * drawn[1] if parts > 1 else drawn[0], x)
            entries = rows[self.number]
            if count > _PERIOD:
                entries = tnp.tile(entries, -(-count // _PERIOD))[:count]
            size = self.norm(tnp.ravel(x))
            length = tnp.where((size < 1) & (self.number != _OWN_SCALE), 1, size)
            each = tnp.where(size > 0, length / math.sqrt(count or 1), 1)
            direction.append(entries.reshape(x.shape) * tnp.astype(each, x.dtype))
        return direction
