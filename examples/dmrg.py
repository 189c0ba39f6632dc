"""Ground states of open spin chains by two-site DMRG (White, 1992), on dense or U(1) tensors.

The Heisenberg chain is Σ S·S, and the transverse-field Ising chain is −Σ σᶻσᶻ − field Σ σˣ.
State tensors have axes [left, spin, right], and environments [ket, operator, bra].
"""

from functools import partial

import numpy as np
from chains import CHANNELS, HEISENBERG_ENERGIES, SPIN, heisenberg_mpo, ising_energy, ising_mpo
from command_line import Parser, figure, integer, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, split
from tnad.symmetric import Leg, from_dense, twist

DEFAULT_SITES = {"heisenberg": 20, "ising": 32}
BRA = [False, False, False, True]  # the last tensor is conjugated


def two_site_hamiltonian(pair, left, first, second, right):
    labels = [[1, 2, -1], [1, 3, 5, 6], [2, 4, -2, 3], [4, 7, -3, 5], [6, 7, -4]]
    return tnad.ncon([left, pair, first, second, right], labels)


def grow_left(left, site, operator):
    labels = [[1, 2, 4], [1, 3, -1], [2, -2, 5, 3], [4, 5, -3]]
    return tnad.ncon([left, site, operator, site], labels, conj=BRA)


def grow_right(right, site, operator):
    labels = [[1, 2, 4], [-1, 3, 1], [-2, 2, 5, 3], [-3, 5, 4]]
    return tnad.ncon([right, site, operator, site], labels, conj=BRA)


def lowest_pair(sites, operators, left, right, tol):
    """The lowest energy that two sites can reach, and their state."""
    guess = tnad.ncon(sites, [[-1, -2, 1], [1, -3, -4]])
    # The norm of fermions twists the pair's dual leg. Spins are left as they are.
    around = left, *operators, twist(right, 2)
    lowest = partial(eigs, which="smallest", hermitian=True, tol=tol, krylov_dim=8)
    (energy,), (pair,) = lowest(two_site_hamiltonian, guess, *around)
    return float(energy), pair


def sweeps_of(state, operators, left_end, right_end, chi):
    """Sweeps for ever. After each it yields the energy, and each bond's Schmidt values.

    All but the first tensor of `state` are isometries, before and after. It is changed in place.
    """
    last = len(state) - 1
    lefts, rights = {0: left_end}, {last: right_end}
    for i in range(last, 1, -1):
        rights[i - 1] = grow_right(rights[i], state[i], operators[i])

    there_and_back = [(i, "right") for i in range(last - 1)]
    there_and_back += [(i, "left") for i in range(last - 1, -1, -1)]
    cuts, previous, tol = [None] * last, 0.0, 1e-2
    while True:
        for i, way in there_and_back:
            two = slice(i, i + 2)
            energy, pair = lowest_pair(state[two], operators[two], lefts[i], rights[i + 1], tol)
            *state[two], cuts[i] = split(pair, [0, 1], max_rank=chi, absorb=way, return_info=True)
            if way == "right":
                lefts[i + 1] = grow_left(lefts[i], state[i], operators[i])
            else:
                rights[i] = grow_right(rights[i + 1], state[i + 1], operators[i + 1])
        yield energy, [tnad.to_numpy(cut.values)[: cut.rank] for cut in cuts]
        # A vector need be little better than the sweeps and the truncation leave it.
        discarded = max(float(cut.discarded_weight) for cut in cuts)
        errors = 1e-6 * abs(energy - previous) / last, discarded, 1e-22
        tol, previous = min(max(errors) ** 0.5, 1e-2), energy


def ground_state(chain, chi, most_sweeps):
    """The energy, and the entanglement entropy across each bond."""
    sweeps, previous = sweeps_of(*chain, chi), np.inf
    for sweep in range(1, most_sweeps + 1):
        energy, schmidts = next(sweeps)
        print(f"  sweep {sweep}: energy {energy:.12f}", flush=True)
        if abs(previous - energy) < 1e-11 * len(schmidts):
            break
        previous = energy
    else:
        print("  the energy was still changing at the last sweep; --sweeps allows more")
    return energy, [entropy(s) for s in schmidts]


def entropy(schmidt):
    weights = schmidt[schmidt > 1e-100] ** 2 / (schmidt**2).sum()
    return float(-weights @ np.log(weights))


def dense_chain(mpo, sites, chi):
    """A random state of isometries, the operator on each site, and the two ends' environments."""
    operator, left_end, right_end = map(tnad.asarray, mpo)
    rng = tnp.random.default_rng(0)
    bonds = [min(chi, 2**i, 2 ** (sites - i)) for i in range(sites + 1)]
    tensors = [rng.normal(size=(bonds[i], 2, bonds[i + 1])) for i in range(sites)]
    state = [split(tensor, [0], absorb="left")[1] for tensor in tensors]
    return state, [operator] * sites, left_end[None, :, None], right_end[None, :, None]


def symmetric_chain(operators, site, occupied):
    """Likewise, with site i in the basis state `occupied[i]`. That sets the total charge."""
    charges = np.array(list(site.sectors))[occupied]
    bonds = [Leg(site.symmetry, [charges[:i].sum(0)]) for i in range(len(occupied) + 1)]
    state = [
        from_dense(np.eye(site.dim)[k].reshape(1, -1, 1), [bonds[i], site, bonds[i + 1].conj()])
        for i, k in enumerate(occupied)
    ]
    first, last, channels = bonds[0], bonds[-1], operators[0].legs[0]
    ends = np.eye(channels.dim)[:, None, :, None]
    left_end = from_dense(ends[0], [first.conj(), channels.conj(), first])
    right_end = twist(from_dense(ends[-1], [last, channels, last.conj()]), 2)
    return state, operators, left_end, right_end


def neel_chain(sites):
    operator = from_dense(heisenberg_mpo()[0], [CHANNELS, CHANNELS.conj(), SPIN, SPIN.conj()])
    return symmetric_chain([operator] * sites, SPIN, [i % 2 for i in range(sites)])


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
            mpo, exact = ising_mpo(options.field), ising_energy(sites, options.field)
        else:
            mpo, exact = heisenberg_mpo(), HEISENBERG_ENERGIES.get(sites)
        title = f"{model.capitalize()} chain, {sites} sites"
        print(f"{title}, χ = {options.chi}")
        chain = neel_chain(sites) if options.symmetric else dense_chain(mpo, sites, options.chi)
        energy, profiles[title] = ground_state(chain, options.chi, options.sweeps)
        report("energy", energy, exact)
    if options.plot:
        plot(profiles, options.plot)


if __name__ == "__main__":
    main()
