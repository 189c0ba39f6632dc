"""The columns that complete an isometry, as a smooth function of it.

They are those that Householder's reflections give, written in terms of the isometry alone: Ballard,
Demmel, Grigori, Jacquelin, Knight and Nguyen, J. Parallel Distrib. Comput. 85, 3 (2015). So their
derivative is the true one, whether or not a loss depends on their basis.
"""

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad.linalg._matrices import adjoint, identity, positions

# A reflection must flip somewhere. LAPACK's do at a pivot of zero, where many matrices sit.
_FLIP_BELOW = -1e-3


def complement(q: Array) -> Array:
    xp, count = backend_owning(q), q.shape[1]
    q = q * xp.compiled(_signs)(xp.stop_gradient(q[:count]))
    one = identity(len(q), q)
    normals = one[:, :count] + q
    inverse = xp.inv(xp.stop_gradient(normals[:count]))
    for _ in range(xp.orders(q)):  # Newton's steps, which bring in the derivatives
        inverse = 2 * inverse - inverse @ normals[:count] @ inverse
    return one[:, count:] - normals @ adjoint(q[count:] @ inverse)


def _signs(top: Array) -> Array:
    """A sign for each column, such that no pivot of 1 + top * signs is small."""
    xp, places = backend_owning(top), positions(len(top), top)

    def eliminated(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, signs, i = state
        sign = 1 - 2 * xp.astype(rest[i, i].real < _FLIP_BELOW, top.dtype)
        rest = rest - rest[:, i, None] * (rest[i] / (rest[i, i] + sign))
        return rest, signs + sign * (places == i), i + 1

    return xp.repeat(eliminated, (top, top[0] * 0, 0), len(top))[1]
