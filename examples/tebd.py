"""Quenches of spin chains by time-evolving block decimation (Vidal, 2004), dense or U(1).

The Ising chain is −coupling Σ σᶻσᶻ − field Σ σˣ, and all its spins start up. The XXZ chain is
−coupling Σ σᶻσᶻ − field Σ (σˣσˣ + σʸσʸ) / 4, and starts as ↑↓↑↓…. Forward mode carries the
derivative by the coupling through every gate and truncation, so one run gives it at all times.
"""

from typing import NamedTuple

import numpy as np
from chains import ONE, RAISE, SPIN, U1, X, Z, tensor_maker
from command_line import Parser, figure, integer, positive, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import expm, split
from tnad.symmetric import Leg

# Forest and Ruth's fourth-order splitting: shares of a step, on even and odd bonds in turn.
LONG = 1 / (2 - 2 ** (1 / 3))
SHARES = [LONG / 2, LONG, (1 - LONG) / 2, 1 - 2 * LONG, (1 - LONG) / 2, LONG, LONG / 2]
LONGEST_EXACT = 16


class Chain(NamedTuple):
    model: str
    sites: int
    field: float

    def hamiltonian(self, bond, coupling):
        """That of one bond. An inner site shares its field between two bonds."""
        left, right = (1 if bond == 0 else 0.5), (1 if bond == self.sites - 2 else 0.5)
        if self.model == "ising":
            spin_flips = left * np.kron(X, ONE) + right * np.kron(ONE, X)
        else:
            spin_flips = (np.kron(RAISE, RAISE.T) + np.kron(RAISE.T, RAISE)) / 2
        return -coupling * tnp.kron(Z, Z) - self.field * tnp.asarray(spin_flips)

    def start(self):
        """For each spin, 0 if it is up."""
        return [0 if self.model == "ising" else i % 2 for i in range(self.sites)]


@tnad.jit
def apply_gate(schmidt, first, second, gate, bond):
    """Update two right isometries and the Schmidt values between them, dividing by none."""
    pair = tnad.ncon([first, second, gate], [[-1, 2, 1], [1, 3, -4], [-2, -3, 2, 3]])
    weighted = tnp.tensordot(schmidt, pair, 1)
    _, middle, second = split(weighted, [0, 1], max_rank=bond, cutoff=1e-10, pad=True, absorb=None)
    first = tnad.ncon([pair, second], [[-1, -2, 1, 2], [-3, 1, 2]], conj=[False, True])
    norm = tnp.linalg.norm(middle)
    return first / norm, middle / norm, second


def magnetisation(schmidt, site, z):
    centre = tnp.tensordot(schmidt, site, 1)
    labels = [[1, 2, 4], [2, 3], [1, 3, 4]]
    return tnp.real(tnad.ncon([centre, z, centre], labels, conj=[True, False, False]))


def bond_after(count, chi):
    """The χ states of the bond after so many spins of ↑↓↑↓…, most with a small Sᶻ."""
    charges = sorted(range(count % 2 - 20, 21, 2), key=lambda q: (abs(q), -q))
    claims = [((k + 0.5) * np.exp(q**2 / 8), i) for i, q in enumerate(charges) for k in range(chi)]
    return Leg(U1, [charges[i] for i in sorted(i for _, i in sorted(claims)[:chi])])


def evolve(chain, coupling, chi, time, steps, is_symmetric=False):
    """⟨σᶻ⟩ of the middle spin, at the start and after each step."""
    # Every bond has its size from the start, filled with zeros, so that jax seldom compiles.
    tensor, legs = tensor_maker(is_symmetric), [bond_after(i, chi) for i in range(chain.sites + 1)]
    bonds, first = legs if is_symmetric else [chi] * len(legs), np.eye(chi, dtype=complex)[0]
    schmidts = [tensor(np.outer(first, first), leg, leg.conj()) for leg in legs]
    state = [
        tensor(np.einsum("a,s,b->asb", first, ONE[spin], first), a, SPIN, b.conj())
        for spin, a, b in zip(chain.start(), legs, legs[1:], strict=False)
    ]
    z = tensor(Z, SPIN, SPIN.conj())

    def gate(bond, time):
        unitary = expm(-1j * time * chain.hamiltonian(bond, coupling)).reshape(2, 2, 2, 2)
        return tensor(unitary, SPIN, SPIN, SPIN.conj(), SPIN.conj())

    gates = [
        (bond, gate(bond, share * time / steps))
        for layer, share in enumerate(SHARES)
        for bond in range(layer % 2, chain.sites - 1, 2)
    ]
    middle = chain.sites // 2
    history = [magnetisation(schmidts[middle], state[middle], z)]
    for _ in range(steps):
        for i, unitary in gates:
            state[i], schmidts[i + 1], state[i + 1] = apply_gate(
                schmidts[i], state[i], state[i + 1], unitary, bonds[i + 1]
            )
        history.append(magnetisation(schmidts[middle], state[middle], z))
    return tnp.stack(history)


def evolve_exactly(chain, coupling, time, steps):
    """The same, from the whole state vector."""
    from scipy import sparse
    from scipy.sparse.linalg import expm_multiply

    def placed(matrix, i):
        left, right = (
            sparse.eye_array(2**i),
            sparse.eye_array(2 ** (chain.sites - i) // len(matrix)),
        )
        return sparse.kron(sparse.kron(left, tnad.to_numpy(matrix)), right, format="csr")

    hamiltonian = sum(placed(chain.hamiltonian(i, coupling), i) for i in range(chain.sites - 1))
    start = np.zeros([2] * chain.sites, complex)
    start[tuple(chain.start())] = 1
    states = expm_multiply(-1j * hamiltonian, start.ravel(), start=0, stop=time, num=steps + 1)
    return abs(states) ** 2 @ placed(Z, chain.sites // 2).diagonal()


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
    parser.add_argument("--model", choices=["ising", "xxz"], help="ising, or xxz if --symmetric")
    parser.add_argument("--symmetric", action="store_true", help="conserve Sᶻ, with U(1) tensors")
    parser.add_argument("--sites", type=integer(2), default=12, help="the chain's length")
    parser.add_argument("--coupling", type=real(), default=1.0, help="the strength of σᶻσᶻ")
    parser.add_argument("--field", type=real(), default=1.5, help="that of the spin flips")
    parser.add_argument("--time", type=positive, default=1.5, help="how long to evolve")
    parser.add_argument("--steps", type=integer(1), default=30, help="the number of time steps")
    parser.add_argument("--chi", type=integer(1), default=24, help="the largest bond dimension")
    options = parser.parse_args(args)
    if options.symmetric and options.model == "ising":
        parser.error("the Ising chain does not conserve Sᶻ, so it cannot be --symmetric")
    model = options.model or ("xxz" if options.symmetric else "ising")
    sites, time, steps = options.sites, options.time, options.steps
    chain = Chain(model, sites, options.field)

    def by_tebd(coupling):
        return evolve(chain, coupling, options.chi, time, steps, options.symmetric)

    found = map(tnad.to_numpy, tnad.jvp(by_tebd, (options.coupling,), (1.0,)))
    exact = [None, None]
    if sites <= LONGEST_EXACT:
        below, at, above = (
            evolve_exactly(chain, options.coupling + shift, time, steps)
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
