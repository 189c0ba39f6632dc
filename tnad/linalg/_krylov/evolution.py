"""exp(tA) v and its adjoint, by Krylov substeps. Nothing here is differentiated.

Time runs from 0 to 1, in units of t. After m steps of Arnoldi's process the error at time s is at
most (rate · s)ᵐ, where rateᵐ = |t|ᵐ h₂₁ h₃₂ ⋯ / m!, in units of the largest that the flow can make
v: Jawecki, Auzinger and Koch, BIT Numer. Math. 60, 157 (2020).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_named
from tnad._solvers.krylov import LinearMap, Space, finite, inverse
from tnad.linalg._expm import exponential

_SIZE = 30
_MARGIN = 0.98  # of a substep's length, so that its rerun covers it whatever the rounding
_CHECKPOINTS = 12
_REPEATS = 3  # the checkpoints are spaced as is best for so many reruns of each substep


class Tally(NamedTuple):
    """How an evolution has gone so far."""

    steps: Any = 0
    error: Any = 0.0  # the bound, where it is above the tolerance
    skew: Any = 0.0  # of a map that should be Hermitian


class Substep(NamedTuple):
    """A Krylov space. The state at time s is exp(s · generator) e₁ in its basis, times `norm`."""

    basis: Array
    generator: Array
    norm: Any
    reach: Any  # the time for which that holds
    tally: Tally


@dataclass(frozen=True)
class Flow:
    space: Space
    matvec: LinearMap
    t: Any
    tol: float
    max_steps: int

    def evolved(self, v: Array, image: Array = None) -> tuple[Array, Tally]:
        """`image` is the map of `v`, if that has been worked out."""

        def advance(state: Any, image: Array = None) -> Any:
            v, left, tally = state
            substep = self.substep(v, left, tally, image)
            return self.end_of(substep), left - substep.reach, substep.tally

        state = v, 1.0, Tally()
        state = state if image is None else advance(state, image)
        v, _, tally = self.space.loop(lambda state: state[1] > 0, advance, state)
        return v, tally

    def substep(self, v: Array, span: Any, tally: Tally, image: Array = None) -> Substep:
        """It covers as much of `span` as it can, or all of it if the steps have run out."""
        space, speed, size = self.space, abs(self.t), max(2, min(_SIZE, self.max_steps))

        def is_short(rate: Any, m: Any) -> Any:
            return rate * span > (self.tol * span) ** (1 / (m + (m == 0)))

        def unfinished(state: Any) -> Any:
            *_, rate, m = state
            return (m == 0) | ((space.is_unchecked(m) or is_short(rate, m)) & (m < size))

        def step(state: Any) -> Any:
            basis, projection, rate, m = state
            found = self.matvec(basis[m]) if image is None or m else image * inverse(norm)
            basis, projection, new = space.extended(basis, projection, m, found)
            share = 1 / (m + 1)
            return basis, projection, rate ** (1 - share) * (speed * new * share) ** share, m + 1

        norm = space.length(v)
        if image is not None and not 1e-9 < norm < 1e9:
            image = None  # which may have left the range of its type
        start = *space.started(v * inverse(norm), size), 1.0, 0
        basis, projection, rate, m = space.loop(unfinished, step, start)
        rate, count = space.read(rate), size if space.is_traced else m
        projection = projection[:count, :count]
        if space.is_traced:
            projection = projection * (space.counted(size, v) < m)[:, None]

        falls_short, is_last = is_short(rate, m), tally.steps + m >= self.max_steps
        reach = _MARGIN * (self.tol * inverse(rate)) ** (1 / (size - 1)) * inverse(rate)
        reach = space.chosen(falls_short & (is_last ^ True) & (reach > 0), reach, span)
        bound = space.chosen(rate * reach < 2, rate * reach, 2.0) ** m
        error = space.chosen(falls_short & (reach == span), bound, 0.0)
        tally = Tally(tally.steps + m, tally.error + error, tally.skew + self._skew(projection))
        return Substep(basis[:count], projection * self.t, norm, reach, tally)

    def end_of(self, substep: Substep) -> Array:
        space, generator = self.space, substep.generator
        if space.hermitian and space.is_on_host and self.t and abs(generator).max() < math.inf:
            values, vectors = space.backend.eigh(generator / self.t)
            with np.errstate(all="ignore"):
                growth = space.backend.function("exp")(values * (self.t * substep.reach))
                weights = vectors @ (growth * vectors[0].conj())
        else:
            weights = _exponential(generator * substep.reach)[:, 0]
        return substep.basis.T @ (weights * substep.norm)

    def _skew(self, projection: Array) -> Any:
        if not self.space.hermitian:
            return 0.0
        whole, skewed = projection.reshape(-1), (projection - projection.conj().T).reshape(-1)
        skew = self.space.length(skewed) * inverse(self.space.length(whole))
        return skew * (skew > self.space.eps**0.5)


def _exponential(matrix: Array) -> Array:
    with np.errstate(all="ignore"):  # the caller checks the result
        return exponential(matrix)


def pulled_back(
    forward: Flow,
    backward: Flow,
    v: Array,
    image: Array,
    cotangent: Array,
    pull: Callable[[Array, Array], Arrays],
    totals: Arrays,
) -> tuple[Array, Arrays, Tally]:
    """The cotangent of v; and `totals` plus ∫ pull(x(s), λ(s)) ds, for a sesquilinear `pull`.

    x flows forward from v, whose map is `image`, and λ backward from the cotangent. As x cannot be
    run backward where it decays, it is found again from a fixed number of checkpoints, spaced as by
    Griewank, Optim. Methods Softw. 1, 35 (1992).
    """
    space = forward.space
    # The times of the checkpoints. Those that are known stay on the host, in double precision.
    clock = space.backend if space.is_traced else backend_named("numpy")

    def time_at(times: Array, top: Any) -> Any:
        return times[top] if space.is_traced else float(times[top])

    def from_top(stack: Array, times: Array, top: Any, end: Any, tally: Tally) -> Any:
        span = end - time_at(times, top)
        known = None if space.is_traced or top else image
        return stack, times, top, end, span, forward.substep(stack[top], span, tally, known)

    def climb(state: Any) -> Any:
        stack, times, top, end, _, substep = state
        before, free = times[top - 1], _CHECKPOINTS - 1 - top
        is_far = (times[top] - before) * (free + _REPEATS) >= (end - before) * _REPEATS
        time, top = times[top] + substep.reach, top + ((top == 0) | (is_far & (free > 0)))
        stack = space.backend.overwrite(stack, top, forward.end_of(substep))
        return from_top(stack, clock.overwrite(times, top, time), top, end, substep.tally)

    def retreat(state: Any) -> Any:
        stack, times, top, end, tally, cotangent, totals = state
        climbing = from_top(stack, times, top, end, tally)
        stack, times, top, end, span, last = space.loop(
            lambda state: state[5].reach < state[4], climb, climbing
        )
        back = backward.substep(cotangent, span, last.tally)
        cotangent, totals = _integrated(forward, last, back, span - back.reach, pull, totals)
        is_whole = back.reach == span
        end = space.chosen(is_whole, time_at(times, top), end - back.reach)
        return stack, times, top - is_whole * 1, end, back.tally, cotangent, totals

    times = np.zeros(_CHECKPOINTS, space.real_dtype if space.is_traced else float)
    times = clock.constant(times, v)
    start = space.buffer(v, _CHECKPOINTS), times, 0, 1.0, Tally(), cotangent, totals
    *_, tally, cotangent, totals = space.loop(lambda state: state[2] >= 0, retreat, start)
    return cotangent, totals, tally


def _integrated(
    flow: Flow,
    ahead: Substep,
    back: Substep,
    delay: Any,
    pull: Callable[[Array, Array], Arrays],
    totals: Arrays,
) -> tuple[Array, Arrays]:
    """Over the reach of `back`, which ends `delay` after `ahead` starts. Also λ there.

    In the two bases, ∫ x λᴴ ds is a corner of one small exponential: Van Loan, IEEE Trans. Autom.
    Control 23, 395 (1978). Its rank is about half its size, which saves half the calls of `pull`.
    """
    space, xp, m = flow.space, flow.space.backend, len(ahead.generator)
    size = m + len(back.generator)
    joint = space.zeros(ahead.generator, size, size)
    joint = xp.overwrite(joint, (slice(m), slice(m)), ahead.generator)
    joint = xp.overwrite(joint, (slice(m, None), slice(m, None)), back.generator.conj().T)
    joint = _exponential(xp.overwrite(joint, (0, m), 1) * back.reach)
    overlaps = joint[:m, m:]
    if space.is_traced or delay:
        overlaps = _exponential(ahead.generator * delay) @ overlaps
    u, s, vh = xp.svd(finite(space, overlaps))
    rank = space.read((s > flow.tol * s[0] / 4).sum())
    states, cotangents = u.T * ahead.norm, (vh * (s * back.norm)[:, None]).conj()

    def add_pair(state: Any) -> Any:
        totals, k = state
        found = pull(ahead.basis.T @ states[k], back.basis.T @ cotangents[k])
        return [total + part for total, part in zip(totals, found, strict=True)], k + 1

    totals, _ = space.loop(lambda state: state[1] < rank, add_pair, (totals, 0))
    # If the corner is not finite, neither is this.
    return back.basis.T @ (joint[m, m:].conj() * (back.norm + 0 * overlaps.sum())), totals
