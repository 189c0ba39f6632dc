"""Methods for A x = b whose steps cost least, but which may break down or wander.

They are tried first, on the host. MINRES or GMRES then goes on from what they reach.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from tnad._backends.operation import Array
from tnad._solvers.krylov import LinearMap, Space

_PATIENCE = 40  # calls of the map within which the residual must halve


def first_try(
    space: Space, matvec: LinearMap, residual: Array, goal: float, max_steps: int
) -> tuple[Array, int]:
    """A change of x that lessens the residual, or else zero; and the calls of `matvec`."""
    method = _conjugate_gradients if space.hermitian else _bicgstab
    x, first = residual * 0, space.norm(residual)
    error, mark, marked, steps = 1.0, 1.0, 0, 0
    with np.errstate(all="ignore"):
        for error in islice(method(space, matvec, x, residual * (1 / first)), max_steps):
            steps += 1
            if error < mark / 2:
                mark, marked = error, steps
            if not goal < error * first < math.inf or steps > marked + _PATIENCE:
                break
    return x * first if error < 1 else residual * 0, steps


# Each adds to `x` in place, and yields the residual's length after every call of the map.


def _conjugate_gradients(space: Space, matvec: LinearMap, x: Array, r: Array) -> Iterator[float]:
    """Hestenes and Stiefel, J. Res. Natl. Bur. Stand. 49, 409 (1952). It needs a definite map."""
    direction, square, before = r * 1, 1.0, 0.0
    while True:
        image = matvec(direction)
        curvature = space.inner(direction, image).real
        if not curvature or (before and (curvature > 0) != (before > 0)):
            yield math.sqrt(square)
            return
        x += square / curvature * direction
        r -= square / curvature * image
        before, last, square = curvature, square, space.inner(r, r).real
        yield math.sqrt(square)
        direction *= square / last
        direction += r


def _bicgstab(space: Space, matvec: LinearMap, x: Array, r: Array) -> Iterator[float]:
    """Van der Vorst, SIAM J. Sci. Stat. Comput. 13, 631 (1992)."""
    shadow, direction, overlap = r * 1, r * 1, 1.0
    while pivot := space.inner(shadow, image := matvec(direction)):
        alpha = overlap / pivot
        x += alpha * direction
        r -= alpha * image
        yield space.norm(r)
        if not (size := space.norm(second := matvec(r))):
            return
        omega = space.inner(second, r) / size / size
        x += omega * r
        r -= omega * second
        yield space.norm(r)
        if not (omega and (overlap := space.inner(shadow, r))):
            return
        direction -= omega * image
        direction *= overlap / pivot / omega
        direction += r
