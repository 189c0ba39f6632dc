"""exp(tA) v and its adjoint, by Krylov substeps. Nothing here is differentiated.

Time runs from 0 to 1, in units of t. After m steps of Arnoldi's process the error at time s is at
most (rate · s)ᵐ, where rateᵐ = |t|ᵐ h₂₁ h₃₂ ⋯ / m!, in units of the largest that the flow can make
v: Jawecki, Auzinger and Koch, BIT Numer. Math. 60, 157 (2020).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tnad._backends.operation import Array, Arrays, Scalar
from tnad._backends.selection import backend_named
from tnad._solvers.krylov import Arnoldi, LinearMap, Space, finite, inverse
from tnad.linalg._expm import exponential

_SIZE = 30
_MARGIN = 0.98  # of a substep's length, so that its rerun covers it whatever the rounding
_CHECKPOINTS = 12
_REPEATS = 3  # the checkpoints are spaced as is best for so many reruns of each substep


class Tally(NamedTuple):
    """How an evolution has gone so far."""

    steps: Scalar = 0  # calls of the map
    error: Scalar = 0.0  # the bound, where it is above the tolerance
    skew: Scalar = 0.0  # how far from Hermitian a map is that should be


class Substep(NamedTuple):
    """A Krylov space. The state at time s is exp(s · generator) e₁ in its basis, times `norm`."""

    basis: Array
    generator: Array  # a small matrix
    norm: Scalar
    reach: Scalar  # the time for which that holds
    tally: Tally


class _Evolving(NamedTuple):
    v: Array
    time_left: Scalar
    tally: Tally


@dataclass(frozen=True)
class Flow:
    """The evolution by exp(tA)."""

    space: Space
    matvec: LinearMap
    t: Scalar
    tol: float
    max_steps: int

    def evolved(self, v: Array, image: Array = None) -> tuple[Array, Tally]:
        """`image` is the map of `v`, if that has been worked out."""

        def advance(state: _Evolving, image: Array = None) -> _Evolving:
            substep = self.substep(*state, image)
            return _Evolving(self.end_of(substep), state.time_left - substep.reach, substep.tally)

        state = _Evolving(v, 1.0, Tally())
        state = state if image is None else advance(state, image)
        state = self.space.while_loop(lambda state: state.time_left > 0, advance, state)
        return state.v, state.tally

    def substep(self, v: Array, span: Scalar, tally: Tally, image: Array = None) -> Substep:
        """It covers as much of `span` as it can, or all of it if the steps have run out."""
        space, speed, size = self.space, abs(self.t), max(2, min(_SIZE, self.max_steps))

        def is_short(rate: Scalar, m: Scalar) -> Scalar:
            return rate * span > (self.tol * span) ** (1 / (m + (m == 0)))

        def unfinished(state: Arnoldi) -> Scalar:
            m, rate = state.steps, state.estimate
            return (m == 0) | ((space.skips_check(m) or is_short(rate, m)) & (m < size))

        def step(state: Arnoldi) -> Arnoldi:
            basis, projection, m, rate = state
            found = self.matvec(basis[m]) if image is None or m else image * inverse(norm)
            basis, projection, new = space.arnoldi_step(basis, projection, m, found)
            share = 1 / (m + 1)
            rate = rate ** (1 - share) * (speed * new * share) ** share
            return Arnoldi(basis, projection, m + 1, rate)

        norm = space.norm(v)
        if image is not None and not 1e-9 < norm < 1e9:
            image = None  # which may have left the range of its type
        start = space.arnoldi_start(v * inverse(norm), size, 1.0)
        basis, projection, m, rate = space.while_loop(unfinished, step, start)
        rate, count = space.scalar(rate), size if space.is_traced else m
        projection = space.to_small(projection[:count, :count])
        if space.is_traced:
            projection = projection * (space.arange(size, v) < m)[:, None]

        falls_short, is_last = is_short(rate, m), tally.steps + m >= self.max_steps
        reach = _MARGIN * (self.tol * inverse(rate)) ** (1 / (size - 1)) * inverse(rate)
        reach = space.where(falls_short & (is_last ^ True) & (reach > 0), reach, span)
        bound = space.where(rate * reach < 2, rate * reach, 2.0) ** m
        error = space.where(falls_short & (reach == span), bound, 0.0)
        tally = Tally(tally.steps + m, tally.error + error, tally.skew + self._skew(projection))
        return Substep(basis[:count], projection * self.t, norm, reach, tally)

    def end_of(self, substep: Substep) -> Array:
        space, generator, t = self.space.small, substep.generator, self.t
        if space.hermitian and not space.is_traced and t and abs(generator).max() < math.inf:
            values, vectors = space.backend.eigh(generator / t)
            with np.errstate(all="ignore"):
                growth = space.backend.function("exp")(values * (t * substep.reach))
                weights = vectors @ (growth * vectors[0].conj())
        else:
            weights = _exponential(generator * substep.reach)[:, 0]
        return substep.basis.T @ (self.space.from_small(weights, substep.basis) * substep.norm)

    def _skew(self, projection: Array) -> Scalar:
        if not (space := self.space.small).hermitian:
            return 0.0
        whole, skewed = projection.reshape(-1), (projection - projection.conj().T).reshape(-1)
        size = space.norm(skewed)
        skew = size * inverse(space.norm(whole))
        # A map that is zero but for rounding is not Hermitian either, and does no harm.
        return skew * ((skew > space.eps**0.5) & (size * abs(self.t) > space.eps**0.75))


def _exponential(matrix: Array) -> Array:
    with np.errstate(all="ignore"):  # the caller checks the result
        return exponential(matrix)


class _Checkpoints(NamedTuple):
    """A stack of states of the forward flow."""

    states: Array
    times: Array
    top: Scalar
    end: Scalar  # the time back to which the integral is done


class _Rerun(NamedTuple):
    checkpoints: _Checkpoints
    span: Scalar  # from the top checkpoint to the end
    substep: Substep  # from the top checkpoint


class _Backward(NamedTuple):
    checkpoints: _Checkpoints
    tally: Tally
    cotangent: Array
    totals: Arrays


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

    def top_time(saved: _Checkpoints) -> Scalar:
        return saved.times[saved.top] if space.is_traced else float(saved.times[saved.top])

    def from_top(saved: _Checkpoints, tally: Tally) -> _Rerun:
        span, known = saved.end - top_time(saved), None if space.is_traced or saved.top else image
        return _Rerun(saved, span, forward.substep(saved.states[saved.top], span, tally, known))

    def step_forward(rerun: _Rerun) -> _Rerun:
        (states, times, top, end), substep = rerun.checkpoints, rerun.substep
        before, free = times[top - 1], _CHECKPOINTS - 1 - top
        is_far = (times[top] - before) * (free + _REPEATS) >= (end - before) * _REPEATS
        time, top = times[top] + substep.reach, top + ((top == 0) | (is_far & (free > 0)))
        states = space.backend.overwrite(states, top, forward.end_of(substep))
        saved = _Checkpoints(states, clock.overwrite(times, top, time), top, end)
        return from_top(saved, substep.tally)

    def step_back(state: _Backward) -> _Backward:
        saved, span, last = space.while_loop(
            lambda x: x.substep.reach < x.span,
            step_forward,
            from_top(state.checkpoints, state.tally),
        )
        back = backward.substep(state.cotangent, span, last.tally)
        found = _integrated(forward, last, back, span - back.reach, pull, state.totals)
        is_whole = back.reach == span
        end = space.where(is_whole, top_time(saved), saved.end - back.reach)
        return _Backward(saved._replace(top=saved.top - is_whole * 1, end=end), back.tally, *found)

    times = np.zeros(_CHECKPOINTS, space.real_dtype if space.is_traced else float)
    saved = _Checkpoints(space.buffer(v, _CHECKPOINTS), clock.constant(times, v), 0, 1.0)
    state = _Backward(saved, Tally(), cotangent, totals)
    state = space.while_loop(lambda state: state.checkpoints.top >= 0, step_back, state)
    return state.cotangent, state.totals, state.tally


def _integrated(
    flow: Flow,
    ahead: Substep,
    back: Substep,
    delay: Scalar,
    pull: Callable[[Array, Array], Arrays],
    totals: Arrays,
) -> tuple[Array, Arrays]:
    """λ at the end of `back`, which is `delay` after `ahead` starts, and the updated totals.

    In the two bases, ∫ x λᴴ ds is a corner of one small exponential: Van Loan, IEEE Trans. Autom.
    Control 23, 395 (1978). Its rank is about half its size, which saves half the calls of `pull`.
    """
    space, xp, m = flow.space.small, flow.space.small.backend, len(ahead.generator)
    size = m + len(back.generator)
    joint = space.zeros(ahead.generator, size, size)
    joint = xp.overwrite(joint, (slice(m), slice(m)), ahead.generator)
    joint = xp.overwrite(joint, (slice(m, None), slice(m, None)), back.generator.conj().T)
    joint = _exponential(xp.overwrite(joint, (0, m), 1) * back.reach)
    overlaps = joint[:m, m:]
    if space.is_traced or delay:
        overlaps = _exponential(ahead.generator * delay) @ overlaps
    u, s, vh = xp.svd(finite(space, overlaps))
    rank = space.scalar((s > flow.tol * s[0] / 4).sum())
    # If the corner is not finite, neither is the last.
    parts = u.T, (vh * s[:, None]).conj(), joint[m, m:].conj() + 0 * overlaps.sum()
    states, cotangents, last = (flow.space.from_small(x, ahead.basis) for x in parts)
    states, cotangents = states * ahead.norm, cotangents * back.norm

    def add_pair(k: Scalar, totals: Arrays) -> Arrays:
        found = pull(ahead.basis.T @ states[k], back.basis.T @ cotangents[k])
        return [total + part for total, part in zip(totals, found, strict=True)]

    return back.basis.T @ (last * back.norm), flow.space.for_loop(rank, add_pair, totals)
