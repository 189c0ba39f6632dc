"""The Ising model by the tensor renormalisation group (Levin and Nave, 2007).

Only ln Z is computed. The energy and the specific heat are its first and second derivatives by β,
taken through every truncated SVD.
"""

from functools import partial

from command_line import Parser, integer
from ising import add_beta_option, compare, site_tensor, thermodynamics

import tnad
import tnad.numpy as tnp
from tnad.linalg import split


@tnad.jit
def coarse_grain(tensor, chi):
    """Split each site along a diagonal, then join the four pieces around every other plaquette.

    The axes are [up, left, down, right], before and, turned by 45°, after.
    """
    # Cutting a multiplet would break a symmetry, and has no derivative.
    halves = partial(split, tensor, max_rank=chi, keep_multiplets=True, pad=True)
    up_left, down_right = halves([0, 1])
    up_right, down_left = halves([0, 3])
    return tnad.ncon(
        [down_right, up_right, up_left, down_left],
        [[-1, 1, 4], [1, 2, -2], [3, 2, -3], [-4, 4, 3]],
    )


def log_z(beta, chi, steps):
    """ln Z per site of a torus of 2^steps sites."""
    tensor, total = site_tensor(beta), 0.0
    for done in range(steps):
        size = tnp.linalg.norm(tensor)
        total = total + tnp.log(size) / 2**done
        tensor = coarse_grain(tensor / size, chi)
    return total + tnp.log(tnad.ncon([tensor], [[1, 2, 1, 2]])) / 2**steps


def main(args=None):
    parser = Parser(__doc__)
    add_beta_option(parser, [0.3, 0.35, 0.4, 0.5, 0.55, 0.6])
    parser.add_argument("--chi", type=integer(2), default=16, help="the largest bond dimension")
    parser.add_argument("--steps", type=integer(1, 200), default=30, help="halvings of the lattice")
    options = parser.parse_args(args)
    compute = thermodynamics(partial(log_z, chi=options.chi, steps=options.steps))
    compare(compute, options.beta, options.plot, f"TRG, χ = {options.chi}")


if __name__ == "__main__":
    main()
