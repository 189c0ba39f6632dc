"""Ground states of open spin chains by two-site DMRG (White, 1992).

The Heisenberg chain is Σ S·S, and the transverse-field Ising chain is −Σ σᶻσᶻ − field Σ σˣ.
State tensors have axes [left, spin, right], and environments [ket, operator, bra].
"""

from chains import HEISENBERG_ENERGIES, heisenberg_mpo, ising_energy, ising_mpo
from command_line import Parser, figure, integer, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, split

DEFAULT_SITES = {"heisenberg": 20, "ising": 32}


def effective_hamiltonian(pair, left, operator, right):
    return tnad.ncon(
        [left, pair, operator, operator, right],
        [[1, 2, -1], [1, 3, 5, 6], [2, 4, -2, 3], [4, 7, -3, 5], [6, 7, -4]],
    )


def grow_left(left, site, operator):
    return tnad.ncon(
        [left, site, operator, site], [[1, 2, 4], [1, 3, -1], [2, -2, 5, 3], [4, 5, -3]]
    )


def grow_right(right, site, operator):
    return tnad.ncon(
        [right, site, operator, site], [[1, 2, 4], [-1, 3, 1], [-2, 2, 5, 3], [-3, 5, 4]]
    )


@tnad.jit
def optimise_pair(first, second, left, operator, right, chi):
    """The lowest energy on two sites, and their state as isometry, Schmidt values, isometry."""
    guess = tnad.ncon([first, second], [[-1, -2, 1], [1, -3, -4]])
    # The energy's error is the square of the vector's, so a loose tolerance is enough.
    energies, pairs = eigs(
        effective_hamiltonian,
        guess,
        left,
        operator,
        right,
        which="smallest",
        hermitian=True,
        tol=1e-8,
    )
    return energies[0], *split(pairs[0], [0, 1], max_rank=chi, absorb=None)


def entropy(schmidt):
    weights = tnp.diagonal(schmidt) ** 2 / tnp.sum(schmidt**2)
    return float(-tnp.sum(weights * tnp.log(tnp.maximum(weights, 1e-300))))


def random_state(sites, chi, seed):
    """A state whose tensors are all isometries from the right."""
    rng = tnp.random.default_rng(seed)
    bonds = [min(chi, 2**i, 2 ** (sites - i)) for i in range(sites + 1)]
    tensors = [rng.normal(size=(bonds[i], 2, bonds[i + 1])) for i in range(sites)]
    return [split(tensor, [0], absorb="left")[1] for tensor in tensors]


def ground_state(mpo, sites, chi, sweeps, seed=0):
    """The energy, and the entanglement entropy across each bond."""
    operator, left_end, right_end = map(tnad.asarray, mpo)
    state = random_state(sites, chi, seed)
    lefts, rights = {0: left_end[None, :, None]}, {sites - 1: right_end[None, :, None]}
    for i in range(sites - 1, 1, -1):
        rights[i - 1] = grow_right(rights[i], state[i], operator)

    there_and_back = [(i, True) for i in range(sites - 2)]
    there_and_back += [(i, False) for i in range(sites - 2, -1, -1)]
    entropies, previous = [0.0] * (sites - 1), float("inf")
    for sweep in range(1, sweeps + 1):
        for i, rightwards in there_and_back:
            energy, a, s, b = optimise_pair(
                state[i], state[i + 1], lefts[i], operator, rights[i + 1], chi
            )
            entropies[i] = entropy(s)
            if rightwards:
                state[i], state[i + 1] = a, tnp.tensordot(s, b, 1)
                lefts[i + 1] = grow_left(lefts[i], a, operator)
            else:
                state[i], state[i + 1] = tnp.tensordot(a, s, 1), b
                rights[i] = grow_right(rights[i + 1], b, operator)
        print(f"  sweep {sweep}: energy {float(energy):.12f}", flush=True)
        if abs(previous - energy) < 1e-11 * sites:
            break
        previous = energy
    else:
        print("  the energy was still changing at the last sweep; --sweeps allows more")
    return float(energy), entropies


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
    options = parser.parse_args(args)

    profiles = {}
    for model in [options.model] if options.model else DEFAULT_SITES:
        sites = options.sites or DEFAULT_SITES[model]
        if model == "ising":
            mpo, exact = ising_mpo(options.field), ising_energy(sites, options.field)
        else:
            mpo, exact = heisenberg_mpo(), HEISENBERG_ENERGIES.get(sites)
        title = f"{model.capitalize()} chain, {sites} sites"
        print(f"{title}, χ = {options.chi}")
        energy, profiles[title] = ground_state(mpo, sites, options.chi, options.sweeps)
        report("energy", energy, exact)
    if options.plot:
        plot(profiles, options.plot)


if __name__ == "__main__":
    main()
