"""Deciding whether a derivative at a tie or a zero stands, and finding the true one if not.

The rules are right unless a change of the arguments opens a tie or lifts a zero. If none does, and
the derivative predicts nearby values, it stands. Otherwise the point moves until all that can open
has opened, and the derivatives around it are extrapolated back. Whatever fails a test is refused.

All this is written with arrays and loops, so that under `jit` each kind of rerun is traced once.
"""

from typing import Any, NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays
from tnad._config import transforming
from tnad._flags import Severity, is_at_least, is_probing, note, refusal, with_severity
from tnad._transforms.packing import Packing
from tnad._transforms.ties.rates import Rates, without_small_entries
from tnad._transforms.ties.recording import Recording
from tnad._transforms.ties.reruns import Derivative, Reruns
from tnad._transforms.ties.samples import KINK, LIMIT_WEIGHTS, MULTIPLES, Slopes, Values, spread


class _Precision(NamedTuple):
    steps: tuple[float, ...]  # how far each attempt moves the matrices, beside their norms
    least: float  # the share of that step which a slow argument must give them, at first
    opens: float  # the lost rate that counts, beside the whole; nearby, ten times that
    alike: float  # rates down to this share of the largest may differ from it by chance
    rtol: float  # of a slope
    solver_rtol: float  # of differences of values that an iteration has found
    bent: float  # the share of the curvature that may always depend on the direction


_DOUBLE = _Precision((1e-5, 1e-3, 1e-3, 1e-5, 1e-7, 0.0), 1e-3, 1e-6, 1e-4, 3e-6, 3e-3, 5)
_SINGLE = _Precision((1e-2, 1e-1, 1e-1, 1e-2, 1e-3, 0.0), 0.3, 1e-3, 3e-3, 3e-3, 3e-2, 0.1)
_BY_RATES = 2  # so many attempts may take steps that are long beside the arguments
_PERIOD = 8191  # a random direction repeats after this prime number of entries


class Outcome(NamedTuple):
    is_settled: Array
    limit: Array  # of the nearby derivatives
    is_kept: Array  # for each entry of the first derivative: the limit is no better
    was_wrong: Array  # some entry was, by more than any noise
    # What failed attempts have shown: the rates of any matrices that the step was too short to
    # open; each entry's kink, which a shorter step's noise must not hide; and how far it depends on
    # the direction, which a longer step's curvature must not hide.
    slowest: Array
    kinks: Array
    nonlinear: Array


def settled(
    record: Recording, of: Derivative, xs: Arrays, outputs: Arrays, found: Arrays
) -> Arrays:
    """The derivative `found`, once reruns have confirmed it; or else the true one."""
    if not all(sum(map(tnp.size, arrays)) for arrays in (xs, outputs)):
        return found
    reruns = Reruns(record, of, xs, outputs, found)
    with reruns.at_home():
        code, kinks = reruns.flag, tnp.full_like(reruns.first, np.inf)
        start = Outcome(
            code == 0, reruns.first, kinks > 0, code < 0, reruns.point * 0, kinks, kinks
        )
        result = reruns.when(code > 0, lambda: _Check(reruns).outcome(start), start)
        severity = Severity.LIMIT if reruns.is_on_host else Severity.CONSTANT
        flag = tnp.where(result.was_wrong, with_severity(code, severity), code)
        refused, is_kept = code * ~result.is_settled, result.is_kept.reshape(-1)

    def refuse(worst: int) -> None:
        raise refusal(worst) from reruns.failure

    layout = Packing(found)
    with transforming(record.backend.name):
        if not reruns.is_on_host:
            first = layout.pack(found)
            change = tnp.where(result.was_wrong, 0, first - record.backend.stop_gradient(first))
            vector = tnp.where(is_kept, first, result.limit.reshape(-1) + change)
            found = layout.unpack(record.backend.raise_if(vector, refused, refuse))
        elif refused:
            refuse(int(refused))
        elif not is_kept.all():  # made again on the backend, where outer transforms can follow
            samples = zip(LIMIT_WEIGHTS, reruns.samples, strict=False)
            limit = sum(weight * layout.pack(sample) for weight, sample in samples)
            is_kept = record.backend.asarray(is_kept, like=limit)
            found = layout.unpack(tnp.where(is_kept, layout.pack(found), limit))
        note("is_second_order")
        return record.passed_on(found, int(flag) if reruns.is_on_host else flag)


class _Check:
    def __init__(self, reruns: Reruns) -> None:
        self.reruns, self.record, self.rounding = reruns, reruns.record, 30 * reruns.eps
        self.precision = _DOUBLE if reruns.eps < 1e-10 else _SINGLE
        self.size, count = tnp.maximum(abs(reruns.point).max(), 1), len(reruns.point)
        self.rates = self._rates(None)
        # Arguments that reach no such matrix set no tolerance.
        self.counts = (self.rates.whole > 0) | ~(self.rates.whole > 0).any()
        drawn = without_small_entries(np.random.default_rng(1), (min(count, _PERIOD),))
        period = reruns.constant(MULTIPLES[:, np.arange(len(drawn)) % 2] * drawn)
        self.directions = tnp.tile(period, (1, -(-count // _PERIOD)))[:, :count]

    def outcome(self, start: Outcome) -> Outcome:
        reruns, flag = self.reruns, self.reruns.flag
        opens = self.precision.opens ** (2 / 3 if self.record.has_solver else 1)  # which amplifies
        is_shut = (self.rates.lost <= opens * self.rates.whole).all()
        is_shut = is_shut & ~is_at_least(flag, Severity.CONSTANT)
        may_turn = ~is_at_least(flag, Severity.MILD) & any(tnp.size(y) > 1 for y in reruns.outputs)

        def by_values(number: Any, _: Array) -> Array:
            predicts, is_turned = self._by_values(self.directions * self._steps(number))
            return (is_shut & predicts) | (may_turn & is_turned)

        # Values show nothing of what is dropped, and a solver that converges has fixed its gauge.
        least = Severity.MILD if self.record.has_solver else Severity.GAUGE
        is_plain = ~is_at_least(flag, least) & (not self.record.is_second_order)
        stands = start.is_settled | (is_shut & (is_plain | is_probing()))
        tries = tnp.maximum(is_shut * (1 if self.record.is_second_order else 2), 1 * may_turn)
        stands = reruns.repeat(lambda number, x: ~x & (number < tries), by_values, stands)
        if reruns.is_on_host and not (stands or is_at_least(flag, Severity.MILD)):
            stands = self._are_only_close()
        start = start._replace(is_settled=stands)
        return reruns.when(~stands, lambda: self._by_derivatives(start), start)

    def _by_values(self, shifts: Array) -> tuple[Array, Array]:
        """Whether the derivative predicts them; and whether they jump as factors that turn."""
        reruns, output, first = self.reruns, self.reruns.output, self.reruns.first

        def is_plain(values: Array) -> Array:
            """One pair of points is enough, if there is next to no bend."""
            up, down, allowed = values[0], values[1], self._allowed(values, first, shifts)
            is_straight = abs(up + down - 2 * output) <= allowed + KINK * abs(up - down)
            return (is_straight & (abs(up - down - first @ shifts[2]) <= allowed)).all()

        values, resized = reruns.sampled(reruns.value, shifts, [output, self.size], 4, is_plain)
        is_enough, found = is_plain(values), Values.of(values)
        jumps = (found.odd_jump + found.even_jump).max() > 0.1 * abs(values[2] - output).max()
        predicts = self._predicts(values, first, shifts, is_excused=False)
        return is_enough | predicts, ~is_enough & jumps & (resized[0] < 0.01)

    def _are_only_close(self) -> Array:
        """Whether the values stand apart at the finest resolution, which gives the same slopes."""
        _, slopes, flag = self.reruns.derivative(self.reruns.point * 0)
        size = abs(first := self.reruns.first)
        allowed = self.precision.rtol * (size + np.quantile(size, 0.25, method="lower"))
        return (flag == 0) & (abs(slopes - first) <= allowed).all()

    def _by_derivatives(self, start: Outcome) -> Outcome:
        if self.record.has_high_cutoff or self.record.is_compiled:
            self.rates = self.rates._replace(cut=self.reruns.rates(None, ("cut",)).cut)
        tries = len(self.precision.steps)
        return self.reruns.repeat(lambda n, x: ~x.is_settled & (n < tries), self._attempt, start)

    def _attempt(self, number: Any, before: Outcome) -> Outcome:
        reruns, ((first, *_), least, opens, *_) = self.reruns, self.precision
        steps, is_long = self._steps(number, before.slowest), self._step(number) > 2 * first
        # A second derivative may pass through an argument that reaches a matrix at second order.
        moves = self.counts | (number == 0) | self.record.is_second_order
        shifts, count = self.directions * steps * moves, 7 if len(steps) > 1 else 5
        like = [reruns.output, reruns.first, reruns.flag]
        values, slopes, flags = reruns.sampled(reruns.derivative, shifts, like, count)
        # With no flag left the rules are right, even if the function differs from them on purpose.
        is_sure, none = flags[:4].max() == 0, Rates(*[tnp.zeros_like(steps)] * 3)
        nearby = reruns.when(~is_sure, lambda: self._rates(shifts[0]), none)
        whole = tnp.minimum(nearby.whole, tnp.maximum(self.rates.whole, least / self.size))
        # A long step lifts all but the slowest zeros, and what they lose is rounding.
        harmless = tnp.where(is_long, opens ** (1 / 3) * nearby.whole, 10 * opens * whole)
        is_open = ~(nearby.lost <= harmless + self.rounding / self.size * (number >= _BY_RATES))

        found = self._limit(number, Slopes.of(slopes), steps * self.counts, before)
        is_good = self._predicts(values, found.limit, shifts, is_sure | self.record.has_stop)
        is_good = is_good & found.is_settled & (is_sure | (steps > 0).any())
        # A function that is constant but for its rounding would fail every test.
        unit = self.size / (self.precision.steps[1] if self.record.is_second_order else 1)
        varies = abs(values - reruns.output).max() + abs(slopes[:4] * steps).max()
        is_rounding = (varies <= 10 * self.rounding * unit) & (found.kinks == np.inf).all()
        is_good = (is_good | (is_rounding & (number == _BY_RATES))) & ~is_open.any()
        return found._replace(
            is_settled=is_good & ~is_at_least(flags[:4].max(), Severity.CONSTANT),
            slowest=tnp.where(nearby.lost > 0.1 * whole, nearby.whole, before.slowest),
            nonlinear=tnp.where(is_open.any(), before.nonlinear, found.nonlinear),
        )

    def _limit(self, number: Any, slopes: Slopes, steps: Array, before: Outcome) -> Outcome:
        """It is settled if every entry of the derivative is smooth."""
        (limit, error, change, kink, sideways, nonlinear), rtol = slopes, self.precision.rtol
        size, lost = abs(limit), abs(limit - self.reruns.first)
        largest, curvature, jitter = (spread(x, steps) for x in (size, change, error))
        # What passes through the matrices may be nothing but the rounding of the other entries.
        floor = self.rounding * (largest + size.max() * (number > 0))
        noise = 30 * jitter + floor
        # Each order in the step is smaller than the last by about this, and the limit removes one.
        ratio = tnp.maximum(self._step(number), 3e-3 * (curvature > 3e-3 * largest))
        is_shortest = number == len(self.precision.steps) - 2  # it may meet a jump in curvature
        scale = size + spread(tnp.where(lost < np.inf, lost, 0), steps) + is_shortest * largest
        # The limit is off by about error³ / curvature², which must be small whatever the step.
        most = 0.1 * (largest + curvature) ** (1 / 3) * curvature ** (2 / 3)
        amplified = floor / self.precision.steps[1] ** 2
        allowed = rtol * scale + amplified + tnp.minimum(30 * ratio * curvature, most)
        has_kink = kink > KINK * size + rtol * change + tnp.where(size > noise, noise / 8, noise)
        has_kink = has_kink | ((kink + 3 * jitter > before.kinks / 3) & (number > _BY_RATES))
        is_single = sideways <= 10 * (KINK * size + 10 * (change + curvature) + noise)
        # A dependence on the direction is harmless if it is small, or shrinks with the step.
        small = tnp.minimum(
            10 * jitter + 5 * curvature, 0.03 * largest + self.precision.bent * curvature
        )
        is_seen = (nonlinear > 10 * KINK * size + amplified + small) & (error <= allowed).all()
        is_single = is_single & tnp.where(
            before.nonlinear < np.inf, nonlinear < before.nonlinear / 3, ~is_seen
        )
        is_kept = lost <= 3 * error + 1e-3 * rtol * size
        return before._replace(
            is_settled=((error <= allowed) & ~has_kink & (is_single | (len(steps) == 1))).all(),
            limit=limit,
            is_kept=is_kept,
            was_wrong=~(is_kept | (lost <= noise)).all(),
            kinks=tnp.where(has_kink & (size > noise), kink, before.kinks),
            nonlinear=tnp.where(
                is_seen, tnp.minimum(nonlinear, before.nonlinear), before.nonlinear
            ),
        )

    def _predicts(self, values: Array, slopes: Array, shifts: Array, is_excused: Any) -> Array:
        """Whether the values are smooth and, unless that is excused, have these slopes."""
        found = Values.of(values)
        allowed = self._allowed(values, slopes, shifts) + 0.01 * found.bend.max()
        is_odd_right = abs(found.slope - slopes @ shifts[2]) <= allowed
        is_odd_right = is_odd_right | (is_excused & (found.odd_jump <= allowed))
        return (is_odd_right & (found.even_jump <= allowed)).all()

    def _allowed(self, values: Array, slopes: Array, shifts: Array) -> Array:
        """The error of a difference of values."""
        is_rough = self.record.has_solver or self.record.is_compiled
        rtol = self.precision.solver_rtol if is_rough else self.precision.rtol
        rounding = 4 * self.rounding * tnp.max(abs(values), 0)
        rounding = rounding + self.reruns.eps * (abs(slopes) @ abs(self.reruns.point))
        return rtol * (abs(slopes) @ abs(shifts[2] * self.counts)).max() + rounding

    def _step(self, number: Any, is_for_slopes: bool = True) -> Array:
        first, second, *others = self.precision.steps
        if self.record.is_second_order:  # it divides twice by the gaps that a step opens
            first, second = second if is_for_slopes else (first * second) ** 0.5, first
        return self.reruns.constant([first, second, *others])[number]

    def _steps(self, number: Any, slowest: Array | None = None) -> Array:
        """Each argument's step. It follows the arguments' size as far as the matrices allow."""
        x, unit = abs(self.reruns.point), 1 / self.rates.whole
        is_real = self.rates.whole * self.size > 100 * self.rounding
        own = tnp.where((x > 1) | ((x > 0) & (number > _BY_RATES)), x, 1)
        sizes = tnp.where(is_real, tnp.minimum(self.size, unit), own)
        if slowest is not None:
            long = tnp.where(is_real, tnp.maximum(sizes, self.precision.least * unit), sizes)
            sizes = tnp.where(number < _BY_RATES, tnp.where(slowest > 0, 1 / slowest, long), sizes)
        return tnp.minimum(self._step(number, slowest is not None) * sizes, 0.1 / self.rates.cut)

    def _rates(self, shift: Array | None) -> Rates:
        """A random sum can be small by chance, so rates of like size count nearly as one."""
        rates = self.reruns.rates(shift, ("whole", "lost"))
        whole = rates.whole
        is_like = whole > self.precision.alike * whole.max()
        return rates._replace(whole=tnp.where(is_like, tnp.maximum(whole, whole.max() / 10), whole))
