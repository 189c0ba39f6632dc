"""A few leading values of a large matrix, and the part of their derivative that the rest gives.

Whenever this cannot finish in about the time of the dense method, or the values are being traced,
the functions here return None and the dense method takes over.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.decompositions import library_of
from tnad._backends.protocol import Array
from tnad.linalg._matrices import adjoint, precision, reciprocal
from tnad.linalg._ties import noise_floor, ranking
from tnad.linalg._truncation import Cut, Truncation

_MOST_SOLVER_STEPS = 512


class Remainder(NamedTuple):
    """The matrix less its leading part: what stands in for the vectors that were not found.

    For an SVD it acts as [[0, matrix], [matrixᴴ, 0]], on left vectors stacked over right ones.
    """

    matrix: Array  # shifted, so that its spectrum is centred on zero
    floor: Array  # the whole matrix's rounding noise
    distances: Array  # of the leading values from that centre, or 0 for those that are noise
    momenta: Array
    steps: Array  # its length is the number of steps, as jax keeps shapes static

    def apply(self, x: Array) -> Array:
        rows = len(self.matrix)
        if len(x) == rows:
            return self.matrix @ x
        halves = [self.matrix @ x[rows:], adjoint(adjoint(x[:rows]) @ self.matrix)]
        return library_of(x).concatenate(halves, 0)

    def step(self, x: Array, last: Array, b: Array) -> tuple[Array, Array]:
        rates = (1 + self.momenta) * reciprocal(self.distances, self.distances != 0)
        return rates * (b + self.apply(x)) - self.momenta * last, x

    def solve(self, b: Array) -> Array:
        """The x with (value − matrix) x = b in each column, by a stationary Chebyshev iteration.

        That is a fixed polynomial of the matrix, so it is linear in `b` and every framework can
        differentiate it as it stands.
        """
        repeat = library_of(b).repeat
        return repeat(lambda state: self.step(*state, b), (b * 0, b * 0), len(self.steps))[0]


def leading_eigenpairs(
    a: Array, which: str, truncation: Truncation
) -> tuple[Array, Array, Cut, Remainder | None] | None:
    """The first `max_rank` values and vectors, where to cut them, and what is left of `a`."""
    # The cutoff is a share of the largest magnitude, which only that ranking finds.
    if truncation.cutoff is not None and which != "magnitude":
        return None
    if not (found := _search(a, truncation, _eigen_step, which=which)):
        return None
    xp, count = library_of(a), truncation.max_rank
    (all_values, all_vectors), slack = found
    values, vectors, following = all_values[:count], all_vectors[:, :count], all_values[count]
    rest = xp.stop_gradient(a) - (vectors * values) @ adjoint(vectors)
    listed = all_values[: len(values) + 1]
    cut = truncation.cut(
        abs(listed) if which == "magnitude" else listed, len(a), _norm_without(rest, following)
    )
    if not xp.orders(a):
        return values, vectors, cut, None

    if which == "magnitude":
        centre, radius = 0.0, abs(float(following)) + slack
    else:
        bound = min(float(abs(rest).sum(0).max()), _norm_without(rest, 0))
        far = bound if which == "smallest" else -bound
        centre, radius = (far + float(following)) / 2, abs(far - float(following)) / 2 + slack
        outside = xp.astype(xp.constant(np.eye(len(a)), a), a.dtype) - vectors @ adjoint(vectors)
        rest = rest - centre * outside
    remainder = _calibrated(rest, values, centre, radius, len(a))
    return remainder and (values, vectors, cut, remainder)


def leading_singular_triples(
    a: Array, truncation: Truncation
) -> tuple[tuple[Array, Array, Array], Cut, Remainder | None] | None:
    """The first `max_rank` of `(u, s, vh)`, where to cut them, and what is left of `a`."""
    if not (found := _search(a, truncation, _singular_step)):
        return None
    xp, count = library_of(a), truncation.max_rank
    (values, v, u), slack = found
    factors = u, s, vh = u[:, :count], values[:count], adjoint(v[:, :count])
    rest = xp.stop_gradient(a) - (u * s) @ vh
    cut = truncation.cut(values[: len(s) + 1], max(a.shape), _norm_without(rest, values[count]))
    if not xp.orders(a):
        return factors, cut, None
    remainder = _calibrated(rest, s, 0.0, float(values[count]) + slack, sum(a.shape))
    return remainder and (factors, cut, remainder)


def _search(
    a: Array, truncation: Truncation, step: Callable[..., Any], **static: Any
) -> tuple[list[Array], float] | None:
    """Improve a block of vectors over the span of it, its residuals and its last value (LOBPCG).

    Returns the step's values and vectors, and the uncertainty of the first value not wanted.
    """
    xp, count = library_of(a), truncation.max_rank or 0
    width = count + max(8, count // 4)
    if truncation.method != "iterative" or 6 * width > min(a.shape):
        return None
    a = xp.stop_gradient(a)
    if not (unit := xp.known_value(abs(a).max())):
        return None
    a = a / float(unit)
    block = _random(a.shape[1], width, a)
    span = block
    for _ in range(max(30, 2 * min(a.shape) // width)):
        (values, *vectors), residuals, errors = xp.compiled(step)(a, span, width=width, **static)
        known, errors = xp.known_value(values), xp.known_value(errors)
        floor = noise_floor(np.append(known, 1).astype(known.dtype), max(a.shape))
        # The next value is needed only to tell how far it is from the last one wanted.
        gap = abs(abs(known[count - 1]) - abs(known[count]))
        if errors[:count].max() <= floor and errors[count] <= max(floor, gap / 8):
            return [values * float(unit), *vectors], float(errors[count]) * float(unit)
        span, block = xp.concatenate([vectors[0], residuals, block], 1), vectors[0]
    return None


def _eigen_step(a: Array, span: Array, *, width: int, which: str) -> tuple[Any, Array, Array]:
    xp = library_of(a)
    basis = xp.qr(span)[0]
    image = a @ basis
    values, mixing = xp.eigh(adjoint(basis) @ image)
    order = xp.argsort(ranking(values, which, len(a)), 0)[:width]
    values, mixing = values[order], mixing[:, order]
    vectors = basis @ mixing
    residuals = image @ mixing - vectors * values
    return (values, vectors), residuals, _lengths(residuals)


def _singular_step(a: Array, span: Array, *, width: int) -> tuple[Any, Array, Array]:
    xp = library_of(a)
    basis = xp.qr(span)[0]
    u, values, mixing = xp.svd(a @ basis)
    u, values, v = u[:, :width], values[:width], basis @ adjoint(mixing[:width])
    residuals = adjoint(adjoint(u) @ a) - v * values
    return (values, v, u), residuals, _lengths(residuals)


def _calibrated(
    matrix: Array, values: Array, centre: float, radius: float, size: int
) -> Remainder | None:
    """The solver, with as many steps as it needs on a random problem for the slowest value."""
    xp = library_of(matrix)
    floor = noise_floor(xp.concatenate([values, values[:1] * 0 + radius], 0), max(matrix.shape))
    distances = values - centre
    solved = (abs(distances) > floor) | (radius > 2 * floor)  # zeros need nothing from other zeros
    ratios = radius * reciprocal(abs(distances), solved & (distances != 0))
    if not float(ratios.max()) < 1 or bool((solved & (distances == 0)).any()):
        return None
    momenta = (ratios / (1 + xp.sqrt(1 - ratios**2))) ** 2
    remainder = Remainder(matrix, floor, distances * solved, momenta, None)

    slowest = int(ratios.argmax())
    trial = remainder._replace(distances=remainder.distances[slowest], momenta=momenta[slowest])
    # With no right-hand side, the iterate is the error.
    error = last = _random(size, 1, matrix)
    for steps in range(8, _MOST_SOLVER_STEPS + 1, 8):
        error, last = xp.compiled(_eight_steps)(trial, error, last)
        if float(abs(error).max()) < 64 * precision(matrix).eps:
            return remainder._replace(steps=np.zeros(steps))
    return None


def _eight_steps(remainder: Remainder, x: Array, last: Array) -> tuple[Array, Array]:
    return library_of(x).repeat(lambda state: remainder.step(*state, 0), (x, last), 8)


def _random(rows: int, columns: int, like: Array) -> Array:
    xp = library_of(like)
    entries = np.random.default_rng(0).standard_normal((rows, columns))
    return xp.astype(xp.constant(entries, like), like.dtype)


def _lengths(columns: Array) -> Array:
    return (abs(columns) ** 2).sum(0) ** 0.5


def _norm_without(matrix: Array, value: Array) -> float:
    """The 2-norm of the matrix's values, less one of them."""
    unit = float(abs(matrix).max()) or 1.0
    total = float((abs(matrix / unit) ** 2).sum())
    return unit * math.sqrt(max(total - (float(value) / unit) ** 2, 0))
