"""The corner transfer matrix renormalisation group, for a site tensor with the square's symmetry.

An infinite lattice of site tensors is replaced by four corners C and four edges T:

    C - T - C
    |   |   |        C[i, j]   T[i, a, j], with a pointing inwards
    T - a - T        a[up, left, down, right]
    |   |   |
    C - T - C
"""

import tnad
import tnad.numpy as tnp
from tnad.linalg import fix_gauge, truncated_eigh

# The direction of a smaller eigenvalue is too noisy ever to converge, and adds nothing.
CUTOFF = 1e-7
# At a cut with a smaller relative gap than this, the last directions settle very slowly.
GAP = 0.01


def enlarged_corner(corner, edge, site):
    """One quadrant of the picture, as [i, down, j, right]."""
    return tnad.ncon([corner, edge, edge, site], [[1, 2], [1, 4, -1], [2, 3, -3], [3, 4, -2, -4]])


@tnad.jit
def step(environment, site, chi):
    """Absorb one more row and column, and keep the corner's `chi` leading eigenvectors."""
    corner, edge = environment
    size = edge.shape[0] * edge.shape[1]
    quadrant = enlarged_corner(corner, edge, site).reshape(size, size)
    corner, isometry = truncated_eigh(quadrant, chi, CUTOFF, keep_multiplets=GAP, pad=True)
    isometry = isometry.reshape(*edge.shape[:2], chi)
    grown = tnad.ncon(
        [isometry, edge, site, isometry], [[1, 2, -1], [1, 3, 4], [2, 3, 5, -2], [4, 5, -3]]
    )
    grown = grown + tnp.transpose(grown, (2, 1, 0))
    return fix_gauge(normalised(corner), normalised(grown), edge)


def normalised(tensor):
    return tensor / tnp.linalg.norm(tensor)


def boundary(site, vector, chi):
    """The environment of one ring of sites whose outer legs are closed by `vector`, padded."""
    corner = tnad.ncon([site, vector, vector], [[1, 2, -1, -2], [1], [2]])
    edge = tnad.ncon([site, vector], [[1, -1, -2, -3], [1]])
    spare = (0, max(0, chi - len(vector)))
    corner, edge = tnp.pad(corner, [spare, spare]), tnp.pad(edge, [spare, (0, 0), spare])
    return normalised(corner[:chi, :chi]), normalised(edge[:chi, :, :chi])
