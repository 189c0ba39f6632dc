"""The square-lattice Heisenberg antiferromagnet by variational iPEPS (Liao et al., 2019).

One real tensor with the square's symmetry fills the lattice. CTMRG contracts it, the energy is
differentiated through CTMRG's fixed point, and L-BFGS minimises it.
"""

import os
import time

import ctmrg
import numpy as np
from command_line import Parser, figure, integer, output_file, positive, report

import tnad
import tnad.numpy as tnp

# Energies per site of Hasik's optimised states by D, converged in χ, and of quantum Monte Carlo.
PUBLISHED = {2: -0.660231093, 3: -0.6681274}
MONTE_CARLO = -0.66944

# S·S on one bond, with every other spin turned about y so that one tensor serves both sublattices.
X, IY, Z = np.array([[[0, 1], [1, 0]], [[0, 1], [-1, 0]], [[1, 0], [0, -1]]]) / 2
BOND = -(np.kron(X, X) + np.kron(IY, IY) + np.kron(Z, Z)).reshape(2, 2, 2, 2)


def symmetrised(a):
    """The part of a[spin, up, left, down, right] that the square's reflections leave alone."""
    a = tnad.asarray(a)
    for axes in [(0, 1, 4, 3, 2), (0, 3, 2, 1, 4), (0, 2, 1, 4, 3)]:
        a = a + tnp.transpose(a, axes)
    return ctmrg.normalised(a)


def double_layer(a):
    """Ket over bra, as [spin, spin′, up, left, down, right]."""
    a = symmetrised(a)
    both = tnad.ncon([a, a], [[-1, -3, -5, -7, -9], [-2, -4, -6, -8, -10]])
    return both.reshape(2, 2, *[a.shape[1] ** 2] * 4)


def first_environment(a, chi):
    return ctmrg.boundary(tnad.trace(double_layer(a)), tnp.eye(a.shape[1]).reshape(-1), chi)


def energy(a, environment, tol=1e-9, max_steps=1000):
    """The energy per site, and the environment, converged from the one given."""
    open_site = double_layer(a)
    site = tnad.trace(open_site)
    start = ctmrg.approach(environment, site, tol)
    corner, edge = environment = tnad.fixed_point(
        ctmrg.step, start, site, tol=tol, max_steps=max_steps
    )
    half = tnad.ncon(
        [corner, edge, corner, edge, edge, open_site],
        [[1, 2], [2, 5, 3], [3, 4], [1, 6, -3], [4, 7, -5], [-1, -2, 6, 5, 7, -4]],
    )
    density = tnad.ncon([half, half], [[-1, -3, 1, 2, 3], [-2, -4, 1, 2, 3]])
    bond = tnad.ncon([density, BOND], [[1, 2, 3, 4], [3, 4, 1, 2]])
    return 2 * bond / tnad.ncon([density], [[1, 2, 1, 2]]), environment


def optimise(a, chi, iterations, tol, on_iteration):
    """The best tensor found and its energy. `on_iteration(a, energy)` follows the progress."""

    def trial(a, state):
        try:
            value, environment = energy(a, state[-1], tol, max_steps=100)
        except RuntimeError:  # CTMRG did not settle: a high energy sends the line search back
            return 1 + 0 * a.sum(), state
        return value, (a, value, environment)

    def callback(intermediate_result):
        on_iteration(*intermediate_result.state[:2])

    best = a, *energy(a, first_environment(a, chi), tol)
    options = {"maxcor": 50, "ftol": 1e-12, "gtol": 1e-10, "callback": callback}
    # The energy jumps where a value crosses the cut at χ. If that halts L-BFGS, step over it.
    while iterations > 0:
        start = 1000 * symmetrised(a)  # so that the first step, of length 1, is a small one
        result = tnad.minimize(trial, start, state=best, maxiter=iterations, **options)
        iterations -= max(result.nit, 1)
        best = min(best, result.state, key=lambda state: float(state[1]))
        if result.fun < 1 and abs(result.jac).max() < 1e-8:
            break
        a = result.x - 2 * ctmrg.normalised(result.jac) if result.fun < 1 else best[0]
    return best[:2]


def save(a, path):
    """Write beside the file and then rename, so that an interruption leaves the old one whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(draft, "wb") as file:
            np.save(file, tnad.to_numpy(a))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def load(path, d):
    with open(path, "rb") as file:
        a = np.lib.format.read_array(file, allow_pickle=False)
    if a.shape != (2, d, d, d, d) or a.dtype != float or not 0 < np.abs(a).max() < np.inf:
        raise ValueError(f"it holds no finite real tensor with D = {d} (its shape is {a.shape})")
    return a


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("-D", "--D", type=integer(1), default=2, help="the iPEPS bond dimension")
    parser.add_argument("--chi", type=integer(1), default=16, help="the environment's bond size")
    parser.add_argument("--iterations", type=integer(1), default=200, help="the most to take")
    parser.add_argument("--tol", type=positive, default=1e-9, help="CTMRG's tolerance")
    parser.add_argument("--seed", type=integer(0), default=0, help="for the random start")
    parser.add_argument(
        "--state", type=output_file, metavar="FILE", help="save there, and resume if it exists"
    )
    options = parser.parse_args(args)
    d, chi, path = options.D, options.chi, options.state
    if chi < d * d:
        parser.error(f"--chi must be at least D² = {d * d}, not {chi}")
    a = np.random.default_rng(options.seed).random((2, d, d, d, d))
    if path and path.exists():
        try:
            a = load(path, d)
        except (OSError, ValueError) as error:
            parser.error(f"cannot resume from {path}: {error}")
        print(f"resuming from {path}")

    history, start = [], time.perf_counter()

    def on_iteration(a, value):
        history.append(value := float(value))
        if path:
            save(a, path)
        print(f"{len(history):4d}  {value:.10f}  {time.perf_counter() - start:6.1f} s", flush=True)

    try:
        _, best = optimise(a, chi, options.iterations, options.tol, on_iteration)
    except KeyboardInterrupt:
        parser.exit(130, f"\nstopped; --state {path} resumes\n" if path else "\nstopped\n")
    source = "published" if d in PUBLISHED else "Monte Carlo"
    reference = PUBLISHED.get(d, MONTE_CARLO)
    report("energy per site", best, reference, source)

    if options.plot:
        made, (ax,) = figure()
        ax.semilogy(range(1, len(history) + 1), np.abs(np.array(history) - reference), ".-")
        ax.set(xlabel="L-BFGS iteration", ylabel=f"|energy − {source}|")
        ax.set_title(f"Heisenberg iPEPS, D = {d}, χ = {chi}")
        made.savefig(options.plot)


if __name__ == "__main__":
    main()
