"""Quenches of spin chains by time-evolving block decimation (Vidal, 2004): dense, U(1) or SU(2).

    ising        −coupling Σ σᶻσᶻ − field Σ σˣ                   from ↑↑↑↑…
    xxz          −coupling Σ σᶻσᶻ − field Σ (σˣσˣ + σʸσʸ) / 4    from ↑↓↑↓…
    heisenberg   Σ (1 ± alternation) S·S                         from singlets on the + bonds

Forward mode carries the derivative by the coupling, or by the alternation, through every gate and
truncation, so one run gives it at all times.
"""

from collections import Counter
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from chains import ONE, RAISE, U1, X, Z
from command_line import Parser, figure, integer, positive, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import expm, split
from tnad.symmetric import Leg, Symmetry, from_dense, from_operator, resize

# Forest and Ruth's fourth-order splitting: shares of a step, on even and odd bonds in turn.
LONG = 1 / (2 - 2 ** (1 / 3))
SHARES = [LONG / 2, LONG, (1 - LONG) / 2, 1 - 2 * LONG, (1 - LONG) / 2, LONG, LONG / 2]
LONGEST_EXACT = 16
MODELS = {"ising": [None], "xxz": [None, "u1"], "heisenberg": [None, "u1", "su2"]}

EXCHANGE = np.eye(4)[[0, 2, 1, 3]] / 2 - np.eye(4) / 4  # S·S
SINGLET = np.array([[0.0, 1.0], [-1.0, 0.0]]) / 2**0.5


class Chain(NamedTuple):
    model: str
    sites: int
    field: float

    def hamiltonian(self, bond, coupling):
        """That of one bond. An inner site shares its field between two bonds."""
        if self.model == "heisenberg":
            return (1 + (-1) ** bond * coupling) * tnp.asarray(EXCHANGE)
        left, right = (1 if bond == 0 else 0.5), (1 if bond == self.sites - 2 else 0.5)
        if self.model == "ising":
            spin_flips = left * np.kron(X, ONE) + right * np.kron(ONE, X)
        else:
            spin_flips = (np.kron(RAISE, RAISE.T) + np.kron(RAISE.T, RAISE)) / 2
        return -coupling * tnp.kron(Z, Z) - self.field * tnp.asarray(spin_flips)

    def observable(self):
        """On the two middle spins."""
        return EXCHANGE if self.model == "heisenberg" else np.kron(ONE, Z)

    def start(self):
        """Right isometries [left, spin, right], and the 2 Sᶻ of the states of each bond."""
        if self.model == "heisenberg":
            pair, bonds = [ONE[None] / 2**0.5, SINGLET[..., None] * 2**0.5], [[0], [1, -1]]
            return pair * (self.sites // 2), [*bonds * (self.sites // 2), [0]]
        downs = [0 if self.model == "ising" else i % 2 for i in range(self.sites)]
        totals = np.cumsum([0, *(1 - 2 * down for down in downs)])
        return [ONE[down].reshape(1, 2, 1) for down in downs], totals[:, None].tolist()


def leg_of(charges, symmetry):
    """The leg whose states have these 2 Sᶻ: a size if `symmetry` is None, or "u1" or "su2"."""
    if symmetry == "su2":  # each multiplet has one lowest state, whose 2 Sᶻ is −2 S
        count = Counter(charges)
        return Leg(Symmetry("SU2"), {-q: count[q] - count[q - 2] for q in count if q <= 0})
    return Leg(U1, charges) if symmetry else len(charges)


def bond_after(count, chi):
    """The 2 Sᶻ of the χ states of the bond after so many spins. Most are small."""
    charges = sorted(range(count % 2 - 20, 21, 2), key=lambda q: (abs(q), -q))
    claims = [((k + 0.5) * np.exp(q**2 / 8), i) for i, q in enumerate(charges) for k in range(chi)]
    return [charges[i] for i in sorted(i for _, i in sorted(claims)[:chi])]


def first_state(chain, bonds, symmetry):
    """The Schmidt values left of each site, and the sites' tensors, padded to these bonds."""
    arrays, charges = chain.start()
    spin, *legs = (leg_of(x, symmetry) for x in [[1, -1], *charges])
    schmidts, state = [], []
    for i, array in enumerate(arrays):
        schmidt = from_operator(np.eye(len(array), dtype=complex) / len(array) ** 0.5, [legs[i]])
        site = tnad.asarray(array + 0j)
        if symmetry:
            site = from_dense(site, [legs[i], spin, legs[i + 1].conj()])
        schmidts.append(resize(resize(schmidt, 0, bonds[i]), 1, bonds[i]))
        state.append(resize(resize(site, 0, bonds[i]), 2, bonds[i + 1]))
    return schmidts, state


@tnad.jit
def apply_gate(schmidt, first, second, gate, bond):
    """Update two right isometries and the Schmidt values between them, dividing by none."""
    pair = tnad.ncon([first, second, gate], [[-1, 2, 1], [1, 3, -4], [-2, -3, 2, 3]])
    weighted = tnp.tensordot(schmidt, pair, 1)
    _, middle, second = split(weighted, [0, 1], max_rank=bond, cutoff=1e-10, pad=True, absorb=None)
    first = tnad.ncon([pair, second], [[-1, -2, 1, 2], [-3, 1, 2]], conj=[False, True])
    norm = tnp.linalg.norm(middle)
    return first / norm, middle / norm, second


def expectation(schmidt, first, second, operator):
    pair = tnad.ncon([schmidt, first, second], [[-1, 1], [1, -2, 2], [2, -3, -4]])
    labels = [[1, 2, 3, 6], [2, 3, 4, 5], [1, 4, 5, 6]]
    return tnp.real(tnad.ncon([pair, operator, pair], labels, conj=[True, False, False]))


def evolve(chain, coupling, chi, time, steps, symmetry=None):
    """The chain's observable, at the start and after each step."""
    # Every bond has its size from the start, filled with zeros, so that jax seldom compiles.
    bonds = [leg_of(bond_after(i, chi), symmetry) for i in range(chain.sites + 1)]
    schmidts, state = first_state(chain, bonds, symmetry)
    spins = [leg_of([1, -1], symmetry)] * 2

    def gate(bond, time):
        return from_operator(expm(-1j * time * chain.hamiltonian(bond, coupling)), spins)

    def measured():
        i = chain.sites // 2 - 1
        return expectation(schmidts[i], state[i], state[i + 1], observable)

    gates = [
        (bond, gate(bond, share * time / steps))
        for layer, share in enumerate(SHARES)
        for bond in range(layer % 2, chain.sites - 1, 2)
    ]
    observable = from_operator(chain.observable(), spins)
    history = [measured()]
    for _ in range(steps):
        for i, unitary in gates:
            state[i], schmidts[i + 1], state[i + 1] = apply_gate(
                schmidts[i], state[i], state[i + 1], unitary, bonds[i + 1]
            )
        history.append(measured())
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
    start = reduce(partial(np.tensordot, axes=1), chain.start()[0]).ravel() + 0j
    states = expm_multiply(-1j * hamiltonian, start, start=0, stop=time, num=steps + 1)
    observable = placed(chain.observable(), chain.sites // 2 - 1)
    return np.array([np.vdot(state, observable @ state).real for state in states])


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
    parser.add_argument("--model", choices=MODELS, help="by default, the first with the symmetry")
    parser.add_argument(
        "--symmetric", nargs="?", const="u1", choices=["u1", "su2"], help="conserve Sᶻ, or all spin"
    )
    parser.add_argument("--sites", type=integer(2), default=12, help="the chain's length")
    parser.add_argument("--coupling", type=real(), default=1.0, help="the strength of σᶻσᶻ")
    parser.add_argument("--field", type=real(), default=1.5, help="that of the spin flips")
    parser.add_argument("--alternation", type=real(), default=0.3, help="of Heisenberg bonds")
    parser.add_argument("--time", type=positive, default=1.5, help="how long to evolve")
    parser.add_argument("--steps", type=integer(1), default=30, help="the number of time steps")
    parser.add_argument("--chi", type=integer(1), default=24, help="the largest bond dimension")
    options = parser.parse_args(args)
    sites, time, steps, symmetry = options.sites, options.time, options.steps, options.symmetric
    model = options.model or next(name for name in MODELS if symmetry in MODELS[name])
    if symmetry not in MODELS[model]:
        parser.error(f"the {model} chain lacks the symmetry {symmetry}")
    chain, names, coupling = (
        Chain(model, sites, options.field),
        ("σᶻ", "coupling"),
        options.coupling,
    )
    if model == "heisenberg":
        if sites % 2 or options.chi < 2:
            parser.error("singlets need an even number of --sites, and a --chi of 2 or more")
        names, coupling = ("S·S", "alternation"), options.alternation

    def by_tebd(coupling):
        return evolve(chain, coupling, options.chi, time, steps, symmetry)

    found = map(tnad.to_numpy, tnad.jvp(by_tebd, (coupling,), (1.0,)))
    exact = [None, None]
    if sites <= LONGEST_EXACT:
        below, at, above = (
            evolve_exactly(chain, coupling + shift, time, steps) for shift in (-1e-5, 0, 1e-5)
        )
        exact = [at, (above - below) / 2e-5]
    titles = f"⟨{names[0]}⟩", f"d⟨{names[0]}⟩ / d {names[1]}"
    curves = dict(zip(titles, zip(found, exact, strict=True), strict=True))
    print(f"The middle of {sites} spins at time {time:g}, χ = {options.chi}")
    for name, (curve, reference) in curves.items():
        report(name, curve[-1], None if reference is None else reference[-1])
    if options.plot:
        plot(np.linspace(0, time, steps + 1), curves, options.plot)


if __name__ == "__main__":
    main()
