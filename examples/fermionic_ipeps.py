"""Spinless fermions on the square lattice by iPEPS (Corboz, Orús, Bauer and Vidal, 2010).

The model is Σ (c†c − c†c† + h.c.) − μ Σ n, which conserves only the parity. Its fermionic tensors
keep every sign, so the CTMRG below has no swap gates, and serves any other symmetry as it stands.

One tensor fills the lattice. Corner k and edge k are those at its upper left and its left, when
its leg k points up. Their bonds run anticlockwise, each from a dual leg to a plain one:

    C ← T ← i
    ↓   |           C[in, out]   T[in, a, out]   a[up, left, down, right]
    T - a -
    ↓   |           The upper edge is number k − 1.
    o
"""

import time

import numpy as np
from command_line import Parser, figure, integer, positive, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import projectors
from tnad.symmetric import Leg, Symmetry, add_leg, from_dense, from_operator, fuse, random, unfuse

PARITY = Symmetry(2, parity=0)
MODE = Leg(PARITY, [0, 1])  # empty, filled

# The two fermions of a bond, as matrices on both its sites.
LOWER = np.array([[0.0, 1.0], [0.0, 0.0]])
C1, C2 = np.kron(LOWER, np.eye(2)), np.kron(np.diag([1.0, -1.0]), LOWER)

# The direction of a smaller singular value is too noisy ever to converge, and adds nothing.
CUTOFF = 1e-7


def hamiltonian(mu):
    """That of one bond. Each site shares its μ among four."""
    moves = C1.T @ C2 - C1.T @ C2.T
    return from_operator(moves + moves.T - mu / 4 * (C1.T @ C1 + C2.T @ C2), [MODE, MODE])


def exact_energy(mu, points=1000):
    """Per site, from the Bogoliubov bands."""
    k = 2 * np.pi * (np.arange(points) + 0.5) / points
    band, gap = 2 * np.add.outer(np.cos(k), np.cos(k)) - mu, 2 * np.add.outer(np.sin(k), np.sin(k))
    return np.mean(band - np.hypot(band, gap)) / 2


def double_layer(state):
    """Bra over ket, as [bra's site, ket's site, up, left, down, right], for each quarter turn."""
    labels = [[-1, -3, -5, -7, -9], [-2, -4, -6, -8, -10]]
    both = fuse(
        tnad.ncon([state, state], labels, conj=[True, False]), (2, 3), (4, 5), (6, 7), (8, 9)
    )
    return [both.transpose(0, 1, *np.roll([2, 3, 4, 5], -k)) for k in range(4)]


def boundary(state):
    """An environment with bonds of one state, which joins bra to ket. It has no cuts yet."""
    corners, edges = [], []
    for leg in (*state.legs[2:], state.legs[1]):
        joined = from_operator(np.eye(leg.dim), [leg])
        edges.append(add_leg(add_leg(fuse(joined, (0, 1)), 0), 2, dual=True))
        corners.append(from_operator([[1.0]], edges[-1].legs[:1]))
    return corners, edges, [None] * 4


def step(environment, sites, chi):
    """Absorb a ring of sites into the corners and edges, and cut their bonds back to χ."""
    corners, edges, cuts = environment
    labels = [[-1, 3, 1], [1, 2], [2, 4, -3], [3, 4, -4, -2]]
    quadrants = [
        fuse(tnad.ncon([edges[k - 1], corners[k], edges[k], sites[k]], labels), (0, 1), (2, 3))
        for k in range(4)
    ]
    # Each quadrant is cut off from the next, so as to change their product least.
    cuts = [projectors(quadrants[k], quadrants[k - 3], chi, CUTOFF, like=cuts[k]) for k in range(4)]

    new_corners, new_edges = [], []
    for k, (p, q) in enumerate(cuts):
        corner = cuts[k - 1][1] @ quadrants[k] @ p
        column = [unfuse(q, 1), edges[k], sites[k], unfuse(p, 0)]
        edge = tnad.ncon(column, [[-1, 1, 2], [1, 3, 4], [2, 3, 5, -2], [4, 5, -3]])
        new_corners.append(normalised(corner, corners[k]))
        new_edges.append(normalised(edge, edges[k]))
    return new_corners, new_edges, cuts


def normalised(new, old):
    """With a norm of 1 and, once its legs have settled, the overall phase that it had before."""
    overlap = tnp.vdot(tnad.stop_gradient(old), new) if new.legs == old.legs else 1.0
    return new * (abs(overlap) / overlap / tnp.linalg.norm(new))


def expectation(operator, state, environment, chi, tol=1e-9):
    """The sum over a site's two bonds, and the environment, converged from the one given."""
    open_sites = double_layer(state)
    sites = [tnad.ncon([x], [[1, 1, -1, -2, -3, -4]]) for x in open_sites]
    environment = tnad.fixed_point(step, environment, sites, chi, tol=tol, max_steps=200)
    corners, edges, _ = environment
    halves = [
        tnad.ncon(
            [edges[k - 1], corners[k], edges[k], corners[k - 3], edges[k - 3], open_sites[k]],
            [[-3, 5, 1], [1, 2], [2, 6, 3], [3, 4], [4, 7, -5], [-1, -2, 5, 6, 7, -4]],
        )
        for k in range(4)
    ]
    total = 0
    for k in range(2):
        density = tnad.ncon([halves[k], halves[k + 2]], [[-1, -3, 1, 2, 3], [-2, -4, 3, 2, 1]])
        bond = tnad.ncon([density, operator], [[1, 2, 3, 4], [1, 2, 3, 4]])
        total = total + bond / tnad.ncon([density], [[1, 2, 1, 2]])
    return tnp.real(total), environment


def first_state(d, seed):
    """The filled lattice, with some noise. Its tensor has one fermion, and so is odd."""
    bond = Leg(PARITY, {0: (d + 1) // 2, 1: d // 2})
    legs = [MODE, bond, bond, bond.conj(), bond.conj()]
    filled = np.zeros((2, d, d, d, d))
    filled[1, 0, 0, 0, 0] = 1
    return from_dense(filled, legs) + 0.2 / d * random(legs, charge=1, seed=seed)


def optimise(state, mu, chi, iterations, tol, on_iteration):
    """The best state found and its energy. `on_iteration(energy)` follows the progress."""
    bond = hamiltonian(mu)

    def trial(state, last):
        try:
            value, environment = expectation(bond, state, last[-1], chi, tol)
        except RuntimeError:  # CTMRG did not settle: a high energy sends the line search back
            return 8 + abs(mu) + 0 * tnp.linalg.norm(state), last
        return value, (state, value, environment)

    def callback(intermediate_result):
        on_iteration(float(intermediate_result.state[1]))

    state = 4 * state  # so that the first step, of length 1, is a small one
    first = state, *expectation(bond, state, boundary(state), chi, tol)
    options = {"maxiter": iterations, "maxcor": 50, "ftol": 1e-10, "gtol": 1e-6}
    return tnad.minimize(trial, state, state=first, callback=callback, **options).state[:2]


def main(args=None):
    parser = Parser(__doc__.split("\n")[0])
    parser.add_argument("--mu", type=real(), default=6.0, help="the chemical potential")
    parser.add_argument("-D", "--D", type=integer(2), default=2, help="the iPEPS bond dimension")
    parser.add_argument("--chi", type=integer(1), default=8, help="the environment's bond size")
    parser.add_argument("--iterations", type=integer(1), default=20, help="the most to take")
    parser.add_argument("--tol", type=positive, default=1e-8, help="CTMRG's tolerance")
    parser.add_argument("--seed", type=integer(0), default=0, help="for the random start")
    options = parser.parse_args(args)
    d, chi, mu = options.D, options.chi, options.mu

    history, start = [], time.perf_counter()

    def on_iteration(value):
        history.append(value)
        print(f"{len(history):4d}  {value:.10f}  {time.perf_counter() - start:6.1f} s", flush=True)

    state, exact = first_state(d, options.seed), exact_energy(mu)
    _, best = optimise(state, mu, chi, options.iterations, options.tol, on_iteration)
    report("energy per site", best, exact)

    if options.plot:
        made, (ax,) = figure()
        ax.semilogy(range(1, len(history) + 1), np.abs(np.array(history) / exact - 1), ".-")
        ax.set(xlabel="L-BFGS iteration", ylabel="the energy's relative error")
        ax.locator_params("x", integer=True)
        ax.set_title(f"Fermionic iPEPS at μ = {mu:g}, D = {d}, χ = {chi}")
        made.savefig(options.plot)


if __name__ == "__main__":
    main()
