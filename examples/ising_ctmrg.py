"""The Ising model by the corner transfer matrix renormalisation group (Nishino and Okunishi, 1996).

The energy and the specific heat are the first and second derivatives of ln Z by β, taken through
the converged environment. The correlation length comes from the edge's transfer matrix.
"""

from functools import partial

import ctmrg
import numpy as np
from command_line import Parser, integer, positive
from ising import (
    CRITICAL_BETA,
    QUANTITIES,
    add_beta_option,
    compare,
    half_bond,
    onsager,
    site_tensor,
    thermodynamics,
)

import tnad
import tnad.numpy as tnp


def environment(beta, chi, steps=None, tol=1e-10):
    """The corner and the edge: converged, or after so many steps."""
    site = site_tensor(beta)
    # Free boundaries would mix the two ordered phases, so there the outer spins point up.
    spins = tnp.where(beta > CRITICAL_BETA, tnp.array([1.0, 0.0]), tnp.array([1.0, 1.0]))
    x = ctmrg.boundary(site, spins @ half_bond(beta), chi)
    if steps is None:
        return tnad.fixed_point(ctmrg.step, x, site, tol=tol, max_steps=20_000)
    for _ in range(steps):
        x = ctmrg.step(x, site)
    return x


def log_z(beta, **how):
    """ln Z per site: the 3 × 3 picture times the four corners, over the 2 × 3 picture squared."""
    corner, edge = environment(beta, **how)
    side = tnad.ncon([corner, edge, corner], [[-1, 1], [1, -2, 2], [2, -3]])
    whole = tnad.ncon(
        [side, edge, site_tensor(beta), edge, side],
        [[1, 2, 3], [1, 4, 6], [4, 2, 5, 7], [3, 5, 8], [6, 7, 8]],
    )
    corners = tnad.ncon([corner] * 4, [[1, 2], [2, 3], [3, 4], [4, 1]])
    return tnp.log(whole * corners / tnp.sum(side * side) ** 2)


def correlation_length(edge):
    """From the two leading eigenvalues of a column of two edges."""

    def transfer(v):
        return tnad.ncon([v, edge, edge], [[1, 3], [1, 2, -1], [3, 2, -2]])

    start = np.random.default_rng(0).normal(size=edge.shape[::2])
    (first, second), _ = tnad.linalg.eigs(transfer, start, k=2, hermitian=True)
    return 1 / tnp.log(abs(first / second))


def exact(beta):
    gap = 2 * beta + np.log(np.tanh(beta))
    return *onsager(beta), 1 / max(2 * gap, -gap, 1e-300)


def main(args=None):
    parser = Parser(__doc__)
    add_beta_option(parser, [0.3, 0.35, 0.4, 0.42, 0.46, 0.5, 0.55, 0.6])
    parser.add_argument("--chi", type=integer(2), default=16, help="the environment's bond size")
    parser.add_argument("--tol", type=positive, default=1e-10, help="the last change of an element")
    parser.add_argument(
        "--steps", type=integer(1), help="differentiate through so many steps, not the fixed point"
    )
    options = parser.parse_args(args)
    how = {"chi": options.chi, "steps": options.steps, "tol": options.tol}
    derivatives = thermodynamics(partial(log_z, **how))

    def compute(beta):
        return *derivatives(beta), correlation_length(environment(beta, **how)[1])

    names = (*QUANTITIES, "correlation length")
    try:
        compare(compute, options.beta, options.plot, f"CTMRG, χ = {options.chi}", exact, names)
    except RuntimeError as error:
        parser.exit(1, f"{error}\nCTMRG is slow near the critical point: try --steps or --tol.\n")


if __name__ == "__main__":
    main()
