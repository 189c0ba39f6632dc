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
from tnad.linalg import fix_gauge, qr, truncated_eigh

# The direction of a smaller eigenvalue is too noisy ever to converge, and adds nothing.
CUTOFF = 1e-7
# Values closer than this, relatively, stay together: a cut between them settles very slowly.
GAP = 0.01


@tnad.jit
def step(environment, site):
    """Absorb one more row and column, and keep the enlarged corner's leading eigenvectors."""
    corner, edge = environment
    corner, isometry = truncated(enlarged_corner(corner, edge, site), len(corner))
    return renormalised(corner, isometry, edge, site)


def enlarged_corner(corner, edge, site):
    """One quadrant of the picture, as a symmetric matrix [(i, down), (j, right)]."""
    quadrant = tnad.ncon(
        [corner, edge, edge, site], [[1, 2], [1, 4, -1], [2, 3, -3], [3, 4, -2, -4]]
    )
    return quadrant.reshape(len(corner) * len(site), -1)


def truncated(matrix, chi):
    return truncated_eigh(matrix, chi, CUTOFF, keep_multiplets=True, multiplet_width=GAP, pad=True)


def renormalised(corner, isometry, edge, site):
    """The new corner and edge, in the basis that is closest to the old one."""
    isometry = isometry.reshape(len(edge), len(site), -1)
    grown = tnad.ncon(
        [isometry, edge, site, isometry], [[1, 2, -1], [1, 3, 4], [2, 3, 5, -2], [4, 5, -3]]
    )
    grown = grown + tnp.transpose(grown, (2, 1, 0))
    return fix_gauge(normalised(corner), normalised(grown), edge)


def normalised(tensor):
    return tensor / (tensor * tensor).sum() ** 0.5


def approach(environment, site, tol, max_steps=200):
    """A start for `fixed_point` that has all but converged, by steps that cost much less.

    The corner changes little from step to step, so the power method can follow its leading
    eigenvectors. How the start was found does not matter to the derivative.
    """
    environment, site = tnad.stop_gradient((environment, site))
    _, basis = truncated_eigh(enlarged_corner(*environment, site), len(environment[0]) * 3 // 2)
    for _ in range(max_steps):
        old, (environment, basis) = environment, cheap_step(environment, basis, site)
        if abs(environment[1] - old[1]).max() < tol:
            break
    return environment


@tnad.jit
def cheap_step(environment, basis, site):
    quadrant = enlarged_corner(*environment, site)
    basis, _ = qr(quadrant @ (quadrant @ basis))
    corner, mixing = truncated(basis.T @ quadrant @ basis, len(environment[0]))
    return renormalised(corner, basis @ mixing, environment[1], site), basis


def boundary(site, vector, chi):
    """The environment of one ring of sites whose outer legs are closed by `vector`, padded."""
    corner = tnad.ncon([site, vector, vector], [[1, 2, -1, -2], [1], [2]])
    edge = tnad.ncon([site, vector], [[1, -1, -2, -3], [1]])
    spare = (0, max(0, chi - len(vector)))
    corner, edge = tnp.pad(corner, [spare, spare]), tnp.pad(edge, [spare, (0, 0), spare])
    return normalised(corner[:chi, :chi]), normalised(edge[:chi, :, :chi])
