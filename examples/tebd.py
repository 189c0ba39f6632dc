"""A quench of the transverse-field Ising chain by time-evolving block decimation (Vidal, 2004).

All spins start up, and evolve under −coupling Σ σᶻσᶻ − field Σ σˣ. Forward mode carries the
derivative by the coupling through every gate and truncation, so one run gives it at all times.
"""

import numpy as np
from chains import ONE, X, Z
from command_line import Parser, figure, integer, positive, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import expm, split

# Forest and Ruth's fourth-order splitting: shares of a step, on even and odd bonds in turn.
LONG = 1 / (2 - 2 ** (1 / 3))
SHARES = [LONG / 2, LONG, (1 - LONG) / 2, 1 - 2 * LONG, (1 - LONG) / 2, LONG, LONG / 2]
LONGEST_EXACT = 16


def gate(bond, sites, coupling, field, time):
    """The evolution of one bond. An inner site shares its field between two bonds."""
    left, right = (1 if bond == 0 else 0.5), (1 if bond == sites - 2 else 0.5)
    spin_flips = left * tnp.kron(X, ONE) + right * tnp.kron(ONE, X)
    hamiltonian = -coupling * tnp.kron(Z, Z) - field * spin_flips
    return expm(-1j * time * hamiltonian).reshape(2, 2, 2, 2)


@tnad.jit
def apply_gate(schmidt, first, second, gate):
    """Update two right isometries and the Schmidt values between them, dividing by none."""
    pair = tnad.ncon([first, second, gate], [[-1, 2, 1], [1, 3, -4], [-2, -3, 2, 3]])
    weighted = tnp.tensordot(schmidt, pair, 1)
    _, middle, second = split(
        weighted, [0, 1], max_rank=len(schmidt), cutoff=1e-10, pad=True, absorb=None
    )
    first = tnad.ncon([pair, second], [[-1, -2, 1, 2], [-3, 1, 2]], conj=[False, True])
    norm = tnp.linalg.norm(middle)
    return first / norm, middle / norm, second


def magnetisation(schmidt, site):
    centre = tnp.tensordot(schmidt, site, 1)
    labels = [[1, 2, 4], [2, 3], [1, 3, 4]]
    return tnp.real(tnad.ncon([centre, Z, centre], labels, conj=[True, False, False]))


def evolve(coupling, field, sites, chi, time, steps):
    """⟨σᶻ⟩ of the middle spin, at the start and after each step."""
    # Every bond has size χ from the start, filled with zeros, so that jax compiles only once.
    first = tnp.eye(chi, dtype=complex)[0]
    schmidts = [tnp.outer(first, first)] * sites
    state = [tnad.ncon([first, [1.0, 0.0], first], [[-1], [-2], [-3]])] * sites
    gates = [
        (bond, gate(bond, sites, coupling, field, share * time / steps))
        for layer, share in enumerate(SHARES)
        for bond in range(layer % 2, sites - 1, 2)
    ]
    middle = sites // 2
    history = [magnetisation(schmidts[middle], state[middle])]
    for _ in range(steps):
        for i, unitary in gates:
            state[i], schmidts[i + 1], state[i + 1] = apply_gate(
                schmidts[i], state[i], state[i + 1], unitary
            )
        history.append(magnetisation(schmidts[middle], state[middle]))
    return tnp.stack(history)


def evolve_exactly(coupling, field, sites, time, steps):
    """The same, from the whole state vector."""
    from scipy import sparse
    from scipy.sparse.linalg import expm_multiply

    def on_site(matrix, i):
        parts = sparse.eye_array(2**i), matrix, sparse.eye_array(2 ** (sites - i - 1))
        return sparse.kron(sparse.kron(parts[0], parts[1]), parts[2], format="csr")

    bonds = sum(on_site(Z, i) @ on_site(Z, i + 1) for i in range(sites - 1))
    hamiltonian = -coupling * bonds - field * sum(on_site(X, i) for i in range(sites))
    all_up = np.eye(1, 2**sites, dtype=complex)[0]
    states = expm_multiply(-1j * hamiltonian, all_up, start=0, stop=time, num=steps + 1)
    return abs(states) ** 2 @ on_site(Z, sites // 2).diagonal()


def plot(times, curves, file):
    drawing, panels = figure(2)
    for axes, (name, (found, exact)) in zip(panels, curves.items(), strict=True):
        if exact is not None:
            axes.plot(times, exact, color="black", linewidth=1, label="exact")
        axes.plot(times, found, "o", markersize=3, label="TEBD")
        axes.set(xlabel="time", ylabel=name)
    panels[0].legend()
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--sites", type=integer(2), default=12, help="the chain's length")
    parser.add_argument("--coupling", type=real(), default=1.0, help="the strength of σᶻσᶻ")
    parser.add_argument("--field", type=real(), default=1.5, help="the strength of σˣ")
    parser.add_argument("--time", type=positive, default=1.5, help="how long to evolve")
    parser.add_argument("--steps", type=integer(1), default=30, help="the number of time steps")
    parser.add_argument("--chi", type=integer(1), default=24, help="the largest bond dimension")
    options = parser.parse_args(args)
    field, sites, time, steps = options.field, options.sites, options.time, options.steps

    def by_tebd(coupling):
        return evolve(coupling, field, sites, options.chi, time, steps)

    found = map(tnad.to_numpy, tnad.jvp(by_tebd, (options.coupling,), (1.0,)))
    exact = [None, None]
    if sites <= LONGEST_EXACT:
        below, at, above = (
            evolve_exactly(options.coupling + shift, field, sites, time, steps)
            for shift in (-1e-5, 0, 1e-5)
        )
        exact = [at, (above - below) / 2e-5]
    curves = dict(zip(["⟨σᶻ⟩", "d⟨σᶻ⟩ / d coupling"], zip(found, exact, strict=True), strict=True))
    print(f"The middle of {sites} spins at time {time:g}, χ = {options.chi}")
    for name, (curve, reference) in curves.items():
        report(name, curve[-1], None if reference is None else reference[-1])
    if options.plot:
        plot(np.linspace(0, time, steps + 1), curves, options.plot)


if __name__ == "__main__":
    main()
