"""Ground states of open spin chains by two-site DMRG (White, 1992), on dense or U(1) tensors.

The Heisenberg chain is Σ S·S, and the transverse-field Ising chain is −Σ σᶻσᶻ − field Σ σˣ.
"""

import numpy as np
from chains import HEISENBERG_ENERGIES, X, Z, ising_energy
from command_line import Parser, figure, integer, real, report

import tnad
from tnad import mps

DEFAULT_SITES = {"heisenberg": 20, "ising": 32}


def heisenberg_chain(length, conserve=None):
    """The Hamiltonian, and a state to start from."""
    site = mps.spin(0.5, conserve)
    terms = [(1.0, site.exchange, (i, i + 1)) for i in range(length - 1)]
    start = mps.random_state([site] * length, length % 2 if conserve else None, seed=0)
    return mps.hamiltonian([site] * length, terms), start


def ising_chain(length, field):
    sites = [mps.spin()] * length
    terms = [(-1.0, np.kron(Z, Z), (i, i + 1)) for i in range(length - 1)]
    terms += [(-field, X, (i,)) for i in range(length)]
    return mps.hamiltonian(sites, terms), mps.random_state(sites, seed=0)


def show(energy, state):
    print(f"  sweep at χ = {max(state.bonds)}: energy {energy:.12f}", flush=True)


def plot(profiles, file):
    drawing, panels = figure(len(profiles))
    for axes, (title, entropies) in zip(panels, profiles.items(), strict=True):
        axes.plot(range(1, len(entropies) + 1), entropies, "o-", markersize=4)
        axes.set(title=title, xlabel="sites left of the cut", ylabel="entanglement entropy")
        axes.locator_params("x", integer=True)
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--model", choices=list(DEFAULT_SITES), help="one chain, instead of both")
    parser.add_argument("--sites", type=integer(2), help="by default 20 (Heisenberg) or 32 (Ising)")
    parser.add_argument("--field", type=real(), default=1.0, help="the Ising chain's field")
    parser.add_argument("--chi", type=integer(2), default=64, help="the largest bond dimension")
    parser.add_argument("--sweeps", type=integer(1), default=10, help="the most sweeps to make")
    parser.add_argument("--symmetric", action="store_true", help="conserve Sᶻ, with U(1) tensors")
    options = parser.parse_args(args)
    if options.symmetric and options.model == "ising":
        parser.error("the Ising chain does not conserve Sᶻ, so it cannot be --symmetric")
    chosen = "heisenberg" if options.symmetric else options.model

    profiles = {}
    for model in [chosen] if chosen else DEFAULT_SITES:
        sites = options.sites or DEFAULT_SITES[model]
        if model == "ising":
            chain, exact = ising_chain(sites, options.field), ising_energy(sites, options.field)
        else:
            chain = heisenberg_chain(sites, "Sz" if options.symmetric else None)
            exact = HEISENBERG_ENERGIES.get(sites)
        title = f"{model.capitalize()} chain, {sites} sites"
        print(f"{title}, χ = {options.chi}")
        how = {"max_sweeps": options.sweeps, "on_fail": "warn", "callback": show}
        energy, state = mps.dmrg(*chain, options.chi, **how)
        profiles[title] = tnad.to_numpy(mps.entropies(state))
        report("energy", energy, exact)
    if options.plot:
        plot(profiles, options.plot)


if __name__ == "__main__":
    main()
