"""Finding a few leading values of a large matrix.

Whenever this cannot finish in about the time of the dense method, or the values are being traced,
the functions here return None and the dense method takes over.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, padded
from tnad.linalg._pipeline.cut import Cut, Truncation
from tnad.linalg._rules.remainder import Remainder
from tnad.linalg._ties.resolution import are_tied, noise_floor, ranking

# Across a smaller relative gap, the derivative's linear system is slower than the dense method.
_SMALLEST_GAP = 1e-3


def leading_eigenpairs(
    a: Array, which: str, truncation: Truncation
) -> tuple[Array, Array, Cut, Remainder] | None:
    """The first `max_rank` values and vectors, where to cut them, and what stands for the rest."""
    # The cutoff is a share of the largest magnitude, which only that ranking finds.
    if truncation.cutoff is not None and which != "magnitude":
        return None
    a = backend_owning(a).stop_gradient(a)
    if not (found := _search(a, truncation, _eigen_step, which=which)):
        return None
    (listed, vectors), floor = found
    values, vectors = listed[:-1], vectors[:, :-1]
    keys = abs(listed) if which == "magnitude" else listed
    unlisted = _unlisted_norm(a, vectors * values, vectors, listed[-1])
    cut = truncation.cut(keys, len(a), unlisted)
    solved = ~are_tied(values, listed[-1], 0, floor)
    return values, vectors, cut, Remainder(a, vectors, values, solved, floor)


def leading_singular_triples(
    a: Array, truncation: Truncation
) -> tuple[tuple[Array, Array, Array], Cut, Remainder] | None:
    """The first `max_rank` of `(u, s, vh)`, where to cut them, and what stands for the rest."""
    xp = backend_owning(a)
    a = xp.stop_gradient(a)
    if not (found := _search(a, truncation, _singular_step)):
        return None
    (listed, v, u), floor = found
    u, s, v = u[:, :-1], listed[:-1], v[:, :-1]
    cut = truncation.cut(listed, max(a.shape), _unlisted_norm(a, u * s, v, listed[-1]))
    both = xp.concatenate([padded(u, 1, 2 * len(s)), xp.concatenate([v * 0, v], 1)], 0)
    return (u, s, adjoint(v)), cut, Remainder(a, both, s, s > floor, floor)


def _search(
    a: Array, truncation: Truncation, step: Callable[..., Any], **static: Any
) -> tuple[list[Array], Array] | None:
    """Improve a block of vectors over the span of it, its residuals and its last value (LOBPCG).

    Returns the step's first `max_rank` + 1 values and vectors, and the level of rounding noise.
    """
    xp, count = backend_owning(a), truncation.max_rank or 0
    width = count + max(8, count // 4)
    if truncation.method != "iterative" or 6 * width > min(a.shape):
        return None
    unit = abs(a).max()
    if not xp.known_value(unit):
        return None
    a = a / unit
    smallest_gap = max(_SMALLEST_GAP, truncation.width(a))
    span = block = _random(a.shape[1], width, a)
    for _ in range(max(30, 2 * min(a.shape) // width)):
        (values, *vectors), residuals, errors = xp.compiled(step)(a, span, width=width, **static)
        floor = noise_floor(abs(values) + 1, max(a.shape))
        # The next value is needed only to tell how far it is from the last one wanted.
        last, following = values[count - 1], values[count]
        gap = abs(last - following)
        if errors[:count].max() <= floor and errors[count] <= floor + gap / 8:
            only_zeros_follow = (
                static.get("which", "magnitude") == "magnitude" and abs(last) <= floor
            )
            if are_tied(last, following, smallest_gap, 32 * floor) and not only_zeros_follow:
                return None
            return [values[: count + 1] * unit, *(x[:, : count + 1] for x in vectors)], floor * unit
        span, block = xp.concatenate([vectors[0], residuals, block], 1), vectors[0]
    return None


def _eigen_step(a: Array, span: Array, *, width: int, which: str) -> tuple[Any, Array, Array]:
    xp = backend_owning(a)
    basis = xp.qr(span)[0]
    image = a @ basis
    values, mixing = xp.eigh(adjoint(basis) @ image)
    order = xp.argsort(ranking(values, which, len(a)), 0)[:width]
    values, mixing = values[order], mixing[:, order]
    vectors = basis @ mixing
    residuals = image @ mixing - vectors * values
    return (values, vectors), residuals, _lengths(residuals)


def _singular_step(a: Array, span: Array, *, width: int) -> tuple[Any, Array, Array]:
    xp = backend_owning(a)
    basis = xp.qr(span)[0]
    u, values, mixing = xp.svd(a @ basis)
    u, values, v = u[:, :width], values[:width], basis @ adjoint(mixing[:width])
    residuals = adjoint(adjoint(u) @ a) - v * values
    return (values, v, u), residuals, _lengths(residuals)


def _random(rows: int, columns: int, like: Array) -> Array:
    xp = backend_owning(like)
    entries = np.random.default_rng(0).standard_normal((rows, columns))
    return xp.astype(xp.constant(entries, like), like.dtype)


def _lengths(columns: Array) -> Array:
    return (abs(columns) ** 2).sum(0) ** 0.5


def _unlisted_norm(a: Array, left: Array, right: Array, following: Array) -> float:
    """The 2-norm of the values of a − left rightᴴ, but for the first."""
    rest = abs(a - left @ adjoint(right))
    unit = float(rest.max()) or 1.0
    total = float(((rest / unit) ** 2).sum())
    return unit * math.sqrt(max(total - (float(following) / unit) ** 2, 0))
