"""The Hubbard model, −Σ (c†c + h.c.) + U Σ n↑ n↓, on an open chain or ladder, by DMRG.

The tensors are fermionic and conserve N and Sᶻ, or the total spin. There is no Jordan–Wigner string
and no swap gate. Each site's double occupancy is the energy's derivative in that site's U.
"""

import numpy as np
from command_line import Parser, figure, integer, output_file, real, report
from dmrg import show

import tnad
from tnad import mps

# By (length, width) at U = 4 and half filling: the energy, and the total double occupancy.
EXACT = {
    (8, 1): (-4.235806999130, None),
    (12, 1): (-6.526243384455, None),
    (16, 1): (-8.818767454812, None),
    (4, 2): (-5.012503152657, 0.788103451),
}


def hamiltonian(site, interactions, width):
    """With a U for each site. Sites are numbered rung by rung."""
    count = len(interactions)
    bonds = [(i, i + 1) for i in range(count) if (i + 1) % width]
    bonds += [(i, i + width) for i in range(count - width)]
    terms = [(-1.0, site.hopping, bond) for bond in bonds]
    terms += [(u, site.double, (i,)) for i, u in enumerate(interactions)]
    return mps.hamiltonian([site] * count, terms)


def resumed(file, start):
    """The state in the file, if it has the sites and the charge of `start`."""

    def kind(state):
        return [x.legs[1] for x in state.tensors], state.tensors[-1].legs[2].charges

    state = tnad.load(file)
    if not isinstance(state, mps.State) or kind(state) != kind(start):
        raise ValueError(f"{file} holds no state with this size, filling and symmetry")
    return state


def plot(occupancies, entropies, file):
    drawing, (left, right) = figure(2)
    left.plot(range(1, len(occupancies) + 1), occupancies, "o-", markersize=4)
    left.set(xlabel="site", ylabel="double occupancy")
    right.plot(range(1, len(entropies) + 1), entropies, "o-", markersize=4)
    right.set(xlabel="sites left of the cut", ylabel="entanglement entropy")
    for axes in (left, right):
        axes.locator_params("x", integer=True)
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--length", type=integer(2), default=4, help="sites along each leg")
    parser.add_argument("--width", type=integer(1, 4), default=2, help="legs: 1 is a chain")
    parser.add_argument("-U", type=real(), default=4.0, help="the repulsion on a site")
    parser.add_argument("--chi", type=integer(2), default=256, help="the largest bond dimension")
    parser.add_argument("--sweeps", type=integer(1), default=12, help="the most sweeps to make")
    parser.add_argument("--filling", type=real(0, 2), default=1.0, help="electrons for each site")
    parser.add_argument("--su2", action="store_true", help="conserve the total spin, not only Sᶻ")
    parser.add_argument("--state", type=output_file, metavar="FILE", help="save there, and resume")
    options = parser.parse_args(args)
    length, width, u = options.length, options.width, options.U

    site, count = mps.electron("SU2" if options.su2 else "Sz"), length * width
    electrons = round(options.filling * count)
    start = mps.random_state([site] * count, (electrons, electrons % 2), seed=0)
    if options.state and options.state.exists():
        try:
            start = resumed(options.state, start)
        except (OSError, ValueError) as error:
            parser.error(str(error))

    def after_sweep(energy, state):
        show(energy, state)
        if options.state:
            tnad.save(options.state, state)

    def ground_state(interactions):
        how = {"max_sweeps": options.sweeps, "on_fail": "warn", "callback": after_sweep}
        return mps.dmrg(hamiltonian(site, interactions, width), start, options.chi, **how)

    print(f"Hubbard model, {width} × {length} sites, N = {electrons}, U = {u:g}, χ = {options.chi}")
    (energy, state), slopes = tnad.value_and_grad(ground_state, has_aux=True)(np.full(count, u))
    occupancies = tnad.to_numpy(slopes)
    exact = EXACT.get((length, width) if (u, electrons) == (4, count) else None, (None, None))
    report("energy", energy, exact[0])
    report("double occupancy", occupancies.sum(), exact[1])
    if options.plot:
        plot(occupancies, tnad.to_numpy(mps.entropies(state)), options.plot)


if __name__ == "__main__":
    main()
