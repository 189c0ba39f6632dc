"""The Heisenberg antiferromagnet by iPEPS on any unit cell, with no lattice symmetry imposed.

CTMRG with oblique projectors contracts the lattice (Corboz, Rice and Troyer, 2014), the energy is
differentiated through its fixed point, and L-BFGS minimises it.

A *place* is a site of the cell, seen with one of its four legs pointing up. Each place has the
edge to its left and the corner above that. Their bonds run anticlockwise:

    C ← T ← i
    ↓   |           C[in, out]   T[in, a, out]   a[up, left, down, right]
    T - a -
    ↓   |           The upper edge is the left one of the same site, a quarter turn back.
    o

Tensors are stacked over the places, so one move renormalises every site in every direction.
"""

import time
from functools import partial

import numpy as np
from command_line import Parser, figure, integer, positive, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import projectors

PUBLISHED = -0.662514  # per site at D = 2 and χ = 20, from the manual of PEPSKit.jl
MONTE_CARLO = -0.66944

# S·S on one bond is half the swap of the two spins, less a quarter.
HEISENBERG = (np.eye(4)[[0, 2, 1, 3]] / 2 - np.eye(4) / 4).reshape(2, 2, 2, 2)

# The direction of a smaller singular value is too noisy ever to converge, and adds nothing.
CUTOFF = 1e-7


def neighbours(cell, down, right, turns=0):
    """For each place, the one so far down and right as it sees the lattice, and so far turned."""
    facing, row, column = np.indices((4, *cell)).reshape(3, -1)
    shift = np.rint((down + 1j * right) * 1j**facing)
    place = np.array([facing + turns, row + shift.real, column + shift.imag], int)
    return np.ravel_multi_index(place, (4, *cell), mode="wrap")


def double_layer(state):
    """Ket over bra of state[row, column, spin, up, left, down, right], for each place."""
    spin, d = state.shape[2:4]
    both = tnad.einsum("yxsuldr,yxSULDR->yxsSuUlLdDrR", state, tnp.conj(state))
    both = both.reshape(-1, spin, spin, *[d * d] * 4)
    turns = ["uldr", "ldru", "drul", "ruld"]
    return tnp.concatenate([tnad.einsum(f"nsSuldr->nsS{legs}", both) for legs in turns])


@tnad.jit
def step(environment, sites, cell):
    """Absorb a ring of sites into every corner and edge, and cut their bonds back to χ."""
    corners, edges, last_cuts = environment
    places, chi, bond, _ = edges.shape
    near = partial(neighbours, cell)

    tops = edges[near(0, 0, turns=-1)]
    quadrants = tnad.einsum("niuj,njk,nklo,nuldr->nirod", tops, corners, edges, sites)
    quadrants = quadrants.reshape(places, chi * bond, chi * bond)

    # Each quadrant is cut off from the one below it, so as to change their product least.
    p, q = tnad.vmap(partial(cut, chi=chi))(quadrants, quadrants[near(1, 0, turns=1)], last_cuts)

    new_corners = q[near(0, 1, turns=-1)] @ quadrants @ p
    above = q[near(-1, 0)].reshape(places, chi, chi, bond)
    below = p.reshape(places, chi, bond, chi)
    new_edges = tnad.einsum("niju,njlk,nuldr,nkdo->niro", above, edges, sites, below)
    corners = normalised(new_corners[near(-1, -1)], corners)
    edges = normalised(new_edges[near(0, -1)], edges)
    return corners, edges, (p, q)


def cut(upper, lower, last, chi):
    return projectors(upper, lower, chi, CUTOFF, like=last, keep_multiplets=True, pad=True)


def normalised(new, old):
    """Each tensor of the stack with a norm of 1, and the overall phase that it had before."""
    total = partial(tnp.sum, axis=tuple(range(1, new.ndim)), keepdims=True)
    overlap = total(tnp.conj(tnad.stop_gradient(old)) * new)
    return new * (abs(overlap) / overlap / total(tnp.real(tnp.conj(new) * new)) ** 0.5)


def boundary(state, chi):
    """An environment that joins ket to bra on every outer leg, with no cuts yet."""
    places, d = 4 * state.shape[0] * state.shape[1], state.shape[3]
    corners, edges = np.zeros((places, chi, chi)), np.zeros((places, chi, d * d, chi))
    corners[:, 0, 0], edges[:, 0, :, 0] = 1, np.eye(d).reshape(-1)
    return corners, edges, None


@tnad.jit
def bond_densities(corners, edges, open_sites, cell):
    """For each place, the density matrix of its site and the one to its right."""
    near = partial(neighbours, cell)
    before, after = near(0, 0, turns=-1), near(0, 0, turns=1)
    ring = edges[before], corners, edges, corners[after], edges[after]
    halves = tnad.einsum("niuj,njk,nklm,nmp,npdo,nsSuldr->nsSiro", *ring, open_sites)
    densities = tnad.einsum("nsSiro,ntTori->nstST", halves, halves[near(0, 1, turns=2)])
    return densities / tnad.einsum("nstst->n", densities).reshape(-1, 1, 1, 1, 1)


def energy(state, environment, hamiltonian=HEISENBERG, tol=1e-9):
    """The energy per site, and the environment, converged from the one given."""
    cell, open_sites = tuple(state.shape[:2]), double_layer(state)
    sites = tnad.einsum("nssuldr->nuldr", open_sites)
    environment = tnad.fixed_point(step, environment, sites, cell, tol=tol, max_steps=200)
    densities = bond_densities(*environment[:2], open_sites, cell)
    return 2 * tnp.real(tnad.einsum("nstST,STst->n", densities, hamiltonian)).mean(), environment


def optimise(state, chi, iterations, tol, on_iteration):
    """The best state found and its energy. `on_iteration(energy)` follows the progress."""

    def trial(state, last):
        try:
            value, environment = energy(state, last[-1], tol=tol)
        except RuntimeError:  # CTMRG did not settle: a high energy sends the line search back
            return 2 + 0 * tnp.real(state).sum(), last
        return value, (state, value, environment)

    def callback(intermediate_result):
        on_iteration(float(intermediate_result.state[1]))

    first = state, *energy(state, boundary(state, chi), tol=tol)
    options = {"maxiter": iterations, "maxcor": 100, "ftol": 1e-12, "gtol": 1e-7}
    return tnad.minimize(trial, state, state=first, callback=callback, **options).state[:2]


def main(args=None):
    parser = Parser(__doc__.split("\n")[0])
    parser.add_argument(
        "--cell", type=integer(1), nargs=2, default=(2, 2), metavar="N", help="rows and columns"
    )
    parser.add_argument("-D", "--D", type=integer(1), default=2, help="the iPEPS bond dimension")
    parser.add_argument("--chi", type=integer(1), default=6, help="the environment's bond size")
    parser.add_argument("--iterations", type=integer(1), default=60, help="the most to take")
    parser.add_argument("--tol", type=positive, default=1e-6, help="CTMRG's tolerance")
    parser.add_argument("--complex", action="store_true", help="use complex tensors")
    parser.add_argument("--seed", type=integer(0), default=0, help="for the random start")
    options = parser.parse_args(args)
    d, chi, (rows, columns) = options.D, options.chi, options.cell
    real, imaginary = np.random.default_rng(options.seed).random((2, rows, columns, 2, d, d, d, d))
    state = tnad.asarray(real + 1j * imaginary if options.complex else real)

    history, start = [], time.perf_counter()

    def on_iteration(value):
        history.append(value)
        print(f"{len(history):4d}  {value:.10f}  {time.perf_counter() - start:6.1f} s", flush=True)

    _, best = optimise(state, chi, options.iterations, options.tol, on_iteration)
    source, reference = ("published", PUBLISHED) if d == 2 else ("Monte Carlo", MONTE_CARLO)
    report("energy per site", best, reference, source)

    if options.plot:
        made, (ax,) = figure()
        ax.semilogy(range(1, len(history) + 1), np.abs(np.array(history) - reference), ".-")
        ax.set(xlabel="L-BFGS iteration", ylabel=f"|energy − {source}|")
        ax.set_title(f"Heisenberg iPEPS on a {rows} × {columns} cell, D = {d}, χ = {chi}")
        made.savefig(options.plot)


if __name__ == "__main__":
    main()
