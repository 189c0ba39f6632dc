"""exp(tA) v as an operation, whose derivatives are exponentials too.

Its *point* is [v, t, *arrays], where the arrays are all that the map depends on. The tangent is the
upper half of the exponential of [[A, dA], [0, A]]. The cotangents come from the flows of v and of
the result's cotangent. Each higher derivative is one of those two, for the doubled map.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from tnad._backends.backend import Backend
from tnad._backends.operation import (
    Array,
    Arrays,
    ArrayType,
    of_some,
    pulled_through,
    pushed_through,
    spread,
    vjp_of_some,
)
from tnad._errors import DerivativeError
from tnad._solvers.krylov import LinearMap, Space, inverse
from tnad._transforms.control import checked, raise_or_warn
from tnad._transforms.norms import norm
from tnad.linalg._krylov.evolution import Flow, Tally, pulled_back

Places = tuple[int, ...]  # in a point
_Rule = Callable[[Arrays, Arrays], Arrays]  # of a point, and of arrays in which it is linear

_RERUNS = 8  # the calls of the map that a derivative may make, for each that the value may


@dataclass(frozen=True, eq=False)
class Exponential:
    backend: Backend
    matvec: Callable[[Array, Arrays], Array]
    hermitian: bool
    tol: float
    max_steps: int
    on_fail: str
    image: Array = None  # the map of v, if it is known
    original_state: Callable[[], AbstractContextManager] = nullcontext  # for later calls
    failure: type[Exception] = RuntimeError
    bound: Callable[[Space, Arrays], LinearMap] | None = None  # a quicker `matvec` at constants

    def evaluate(self, xs: Arrays) -> Arrays:
        with self.original_state():
            flow = self._flow(xs)
            taken = flow.space.to_solver
            image = None if self.image is None else taken(self.image)
            return [self._checked(flow, *flow.evolved(taken(xs[0]), image))]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        along, directions = _present(range(len(xs)), tangents)
        return self._for_derivatives().tangent(along, xs, directions)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        by = _places(wanted)
        return spread(self._for_derivatives().pullback(by, xs, cotangents), by, len(xs))

    # Its derivatives, which are operations too

    def tangent(self, along: Places, point: Arrays, directions: Arrays) -> Arrays:
        rules = partial(self._tangent, along), partial(self.pullback, along)
        return _Linear(self.backend, len(point), (0,), *rules).of(point + directions)

    def pullback(self, by: Places, point: Arrays, seeds: Arrays) -> Arrays:
        return self.backend.apply(_Pullback(self, by), point + seeds)

    def curvature(self, by: Places, along: Places, seeded: Arrays, directions: Arrays) -> Arrays:
        """The derivative of the pullback by the point. `seeded` is the point and then the seed."""

        def changed(seeded: Arrays, directions: Arrays) -> Arrays:
            f = partial(self._tangent, along, directions=directions)
            return vjp_of_some(self.backend, f, seeded[:-1], by, seeded[-1:])

        rules = changed, partial(self.curvature, along, by)
        return _Linear(self.backend, len(seeded), by, *rules).of(seeded + directions)

    def _for_derivatives(self) -> "Exponential":
        if self.failure is DerivativeError:
            return self
        return replace(self, max_steps=_RERUNS * self.max_steps, failure=DerivativeError)

    def _tangent(self, along: Places, point: Arrays, directions: Arrays) -> Arrays:
        (v, t, *arrays), backend = point, self.backend
        given, moving = dict(zip(along, directions, strict=True)), [i - 2 for i in along if i > 1]

        def doubled(both: Array, arrays_and_changes: Arrays) -> Array:
            at, changes = arrays_and_changes[:count], arrays_and_changes[count:]
            f = of_some(lambda ys: [self.matvec(both[size:], ys)], at, moving)
            (image,), (change,) = backend.jvp(f, [at[i] for i in moving], changes)
            return backend.concatenate([self.matvec(both[:size], at) + change, image])

        size, count, changes = len(v), len(arrays), [given[i + 2] for i in moving]
        with self.original_state():
            start = given[0] if 0 in given else v * 0
            if 1 in given:  # A commutes with its exponential
                start = start + given[1] * self.matvec(v, arrays)
            if not moving:
                return backend.apply(replace(self, image=None), [start, t, *arrays])
            unit = _tangent_size(backend, doubled, start, v, t, *arrays, *changes)
        operation = replace(self, matvec=doubled, hermitian=False, image=None, bound=None)
        scaled = [x / backend.astype(unit, x.dtype) for x in changes]
        point = [backend.concatenate([start / unit, v]), t, *arrays, *scaled]
        return [backend.apply(operation, point)[0][:size] * unit]

    # At constant points

    def cotangents(self, by: Places, point: Arrays, seed: Array) -> Arrays:
        (v, t, *arrays), backend, forward = point, self.backend, self._flow(point, seed)
        space, moving = forward.space, [i - 2 for i in by if i > 1]
        image = space.to_user(forward.matvec(space.to_solver(v)))
        self._check_is_unchanged(space, image)
        backward = replace(forward, t=forward.t.conjugate())
        if not self.hermitian:
            adjoint = backend.linearized(lambda x: self.matvec(x, arrays), v)
            backward = replace(backward, matvec=space.for_solver(adjoint))

        def pull(x: Array, cotangent: Array) -> Arrays:
            x, seeds = space.to_user(x), [space.to_user(cotangent * backward.t)]
            return vjp_of_some(backend, lambda ys: [self.matvec(x, ys)], arrays, moving, seeds)

        if moving:
            zeros = [backend.zeros_like(arrays[i]) for i in moving]
            ends = space.to_solver(v), space.to_solver(image), space.to_solver(seed)
            of_v, of_arrays, tally = pulled_back(forward, backward, *ends, pull, zeros)
        else:
            (of_v, tally), of_arrays = backward.evolved(space.to_solver(seed)), []
        of_v = self._checked(backward, of_v, tally)
        if space.is_traced:  # or a compiler might drop the check, with of_v
            of_arrays = [x + backend.astype(0 * of_v[0], x.dtype) for x in of_arrays]
        of_t = [backend.astype((image.conj() * of_v).sum(), t.dtype)] if 1 in by else []
        return [of_v] * (0 in by) + of_t + of_arrays

    def _flow(self, point: Arrays, *others: Array) -> Flow:
        space, arrays = Space.of(self.backend, [*point, *others], self.hermitian), point[2:]
        matvec = space.for_solver(lambda x: self.backend.stop_gradient(self.matvec(x, arrays)))
        matvec = self.bound(space, arrays) if self.bound else matvec
        return Flow(space, matvec, space.scalar(point[1]), self.tol, self.max_steps)

    def _check_is_unchanged(self, space: Space, image: Array) -> None:
        if self.image is None or space.is_traced:
            return
        new, old = space.to_solver(image), space.to_solver(self.image)
        if space.norm(new - old) > space.eps**0.5 * space.norm(old):
            raise DerivativeError(
                "expm_multiply called matvec again for the backward pass, and got another result. "
                "Pass what changes in params, and change no array in place"
            )

    def _checked(self, flow: Flow, result: Array, tally: Tally) -> Array:
        size = flow.space.norm(result)
        return checked(self.backend, flow.space.to_user(result), self._check, size, *tally)

    def _check(self, size: float, steps: int, error: float, skew: float) -> None:
        if not math.isfinite(size):
            cause = "the result is not finite. It has overflowed, or v, t or matvec is not finite"
        elif skew:
            cause = f"hermitian is set, but A differs from its adjoint by {skew:.3g} of its norm"
        elif error:
            cause = (
                f"after {steps} calls of matvec the relative residual may be {error:.3g}, above "
                f"tol={self.tol:.3g}. Raise max_steps or tol"
            )
        else:
            return
        what = "the derivative of " * (self.failure is DerivativeError)
        raise_or_warn(f"{what}expm_multiply did not converge: {cause}", self.on_fail, self.failure)


def _tangent_size(
    backend: Backend, doubled: Callable[[Array, Arrays], Array], *operands: Array
) -> Array:
    """About the tangent's size beside the value's. They share a tolerance, so must be alike."""
    start, v, t, *arrays = operands = tuple(map(backend.stop_gradient, operands))
    space, per_v = Space.of(backend, list(operands)), inverse(norm(backend, v))
    generic = space.to_user(space.random_vector(space.to_solver(v), 0))
    probe = backend.concatenate([v * 0, v * per_v + generic / norm(backend, generic)])
    change = backend.stop_gradient(doubled(probe, arrays)[: len(v)])
    size = norm(backend, start) * per_v + abs(t) * norm(backend, change)
    return size + (size == 0)


@dataclass(frozen=True, eq=False)
class _Linear:
    """A linear `rule` as one operation, so that reverse mode can use `transposed`."""

    backend: Backend
    count: int  # of the inputs that are its point
    like: Places  # the inputs whose types the outputs have
    rule: _Rule
    transposed: _Rule

    def of(self, xs: Arrays) -> Arrays:
        return self.backend.apply(self, xs)

    def evaluate(self, xs: Arrays) -> Arrays:
        return self.rule(xs[: self.count], xs[self.count :])

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [inputs[i] for i in self.like]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return pushed_through(self.backend, self.evaluate, xs, tangents)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        pairs = zip(cotangents, self.like, strict=True)
        seeds = [self.backend.zeros_like(xs[i]) if seed is None else seed for seed, i in pairs]
        if not any(wanted[: self.count]):
            return [None] * self.count + self.transposed(xs[: self.count], seeds)
        return pulled_through(self.backend, self.evaluate, xs, seeds, wanted)


@dataclass(frozen=True, eq=False)
class _Pullback:
    """Its inputs are the point and then the seed, and its outputs some of the cotangents."""

    exponential: Exponential
    by: Places

    def evaluate(self, xs: Arrays) -> Arrays:
        with self.exponential.original_state():
            return self.exponential.cotangents(self.by, xs[:-1], xs[-1])

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [inputs[i] for i in self.by]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        along, directions = _present(range(len(xs) - 1), tangents[:-1])
        terms = [self.exponential.curvature(self.by, along, xs, directions)] if along else []
        if tangents[-1] is not None:
            terms.append(self.exponential.pullback(self.by, xs[:-1], tangents[-1:]))
        return [sum(others, first) for first, *others in zip(*terms, strict=True)]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        (along, directions), by = _present(self.by, cotangents), _places(wanted[:-1])
        of_point = self.exponential.curvature(by, along, xs, directions) if by else []
        of_seed = self.exponential.tangent(along, xs[:-1], directions) if wanted[-1] else [None]
        return spread(of_point, by, len(xs) - 1) + of_seed


def _places(wanted: list[bool]) -> Places:
    return tuple(i for i, is_wanted in enumerate(wanted) if is_wanted)


def _present(places: Iterable[int], derivatives: Arrays) -> tuple[Places, Arrays]:
    found = {i: x for i, x in zip(places, derivatives, strict=True) if x is not None}
    return tuple(found), list(found.values())
