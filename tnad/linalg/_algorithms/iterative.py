"""A few leading values of a large matrix, by block Lanczos; or None, to leave it to LAPACK."""

import math

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms.lanczos import Bases, lengths, overlaps, product, random_block
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import adjoint, is_remote, precision
from tnad.linalg._ties.resolution import are_tied, noise_floor, ranking

# Across a smaller relative gap, the derivative's linear system is ill conditioned.
_SMALLEST_GAP = 1e-3


def _leading(a: Array, count: int, is_forced: bool, which: str | None = None) -> Spectrum | None:
    """At least `count` singular triples, or eigenpairs by `which`, up to the end of a multiplet."""
    # A block finds at most as many members of a multiplet as it is wide.
    width = count + max(8, count // 8)
    # The first steps, which tell whether to go on, must cost a small part of what LAPACK does.
    if min(a.shape) < (6 * width if is_forced else (20 * width + 100) * (2 if which else 1)):
        return None
    xp, is_wide = backend_owning(a), len(a) < a.shape[1]
    if xp.known_value(a[:1, :1]) is None:  # the number of steps depends on the values
        return None
    # jax would compile each step anew, as the bases grow.
    host = xp.to_numpy(a) if xp.twin_on_host([a]) else a
    found = _search(adjoint(host) if is_wide else host, count, width, is_forced, which)
    if found and is_wide:
        found = found._replace(u=adjoint(found.vh), vh=adjoint(found.u))
    return found if not found or host is a else Spectrum(*(xp.asarray(x, like=a) for x in found))


svd = eigh = _leading


def _search(
    a: Array, count: int, width: int, is_forced: bool, which: str | None
) -> Spectrum | None:
    """Grow the bases until the wanted values of the small matrix between them have converged."""
    xp, limits, size = backend_owning(a), precision(a), len(a)
    eps, by_magnitude = float(limits.eps), which in (None, "magnitude")
    image = overlaps(a, start := random_block((size, width), a))
    unit = float(abs(image).max())
    if not float(limits.tiny) / eps < unit < float(limits.max) * eps:
        return None
    maps = (lambda x: overlaps(a, x) / unit), None if which else lambda x: product(a, x) / unit
    bases = Bases(image / unit if by_magnitude else start, *maps)
    # LAPACK takes as long as about this many steps.
    most, steps, before = 0.6 * a.shape[1] / (width + 10), 1, math.inf
    while not bases.is_whole:
        x, values, y = _decomposed(bases.grow(steps), which, size)
        keys = xp.to_numpy(abs(values) if by_magnitude else values)
        floor = noise_floor(keys, size)
        is_zero = (keys <= floor) & by_magnitude
        is_end = ~are_tied(keys[:-1], keys[1:], _SMALLEST_GAP, 2 * floor) | is_zero[:-1]
        listed = count + int(np.append(is_end[count - 1 : width - 1], True).argmax())
        allowed = np.where(is_zero, floor, 4 * eps * abs(keys).max())
        # The other values need only be sure to stay behind.
        allowed[listed:] = floor + abs(keys[listed:] - keys[listed - 1]) / 4
        excess = float((xp.to_numpy(bases.errors(x)) / allowed).max())
        if listed == width and (excess <= 1 or bases.steps > 2):
            return None
        if excess <= 1:
            u, v, first = bases.left @ x[:, :listed], bases.right @ y[:, :listed], values[:listed]
            # The errors above are only estimates.
            residuals = product(a, v) / unit - u * first, overlaps(a, u) / unit - v * first
            if not all(float(lengths(r).max()) <= floor for r in residuals):
                return None
            return Spectrum(u, first * unit, adjoint(v), values[listed : listed + 1] * unit)

        # The steps that remain at the errors' present rate, which tends to rise.
        remaining = steps * math.log(excess) / math.log(max(before / excess, 1.01))
        if bases.steps > 2:
            is_slow = bases.steps + remaining > 1.3 * most
        else:  # values that fall as n^-p take some 11 / √p steps, or 13 / √p if Hermitian
            decay = (width / count) ** min(((13 if which else 11) / most) ** 2, 9)
            last = keys[width - 1]
            radius = last if by_magnitude else abs(last - keys[-1]) / 2
            is_slow = abs(keys[count - 1] - last) + floor < (decay - 1) * radius
        if is_slow and not is_forced:
            return None
        steps, before = min(int(0.6 * remaining), bases.steps // 3 * 2) + 1, excess
    return None


def _decomposed(small: Array, which: str | None, size: int) -> tuple[Array, Array, Array]:
    """Left vectors, values and right vectors, the most wanted first."""
    xp = backend_owning(small)
    if is_remote(small):
        found = _decomposed(xp.to_numpy(small), which, size)
        x, values, y = (xp.asarray(part, like=small) for part in found)
        return x, values, y
    if which is None:
        x, values, yh = xp.svd(small)
        return x, values, adjoint(yh)
    values, x = xp.eigh(small)
    order = xp.argsort(ranking(values, which, size), 0)
    return x[:, order], values[order], x[:, order]
