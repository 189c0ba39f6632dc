"""A quench of the XXZ chain, Σ SˣSˣ + SʸSʸ + Δ SᶻSᶻ, from the Néel state, and its derivative in Δ.

The evolution is two-site TDVP: Haegeman, Lubich, Oseledets, Vandereycken and Verstraete, Phys. Rev.
B 94, 165116 (2016). The same code runs on dense tensors and on those that conserve Sᶻ.
State tensors have axes [left, spin, right], and environments [ket, operator, bra].
"""

from functools import partial

import numpy as np
from chains import CHANNELS, ONE, RAISE, SPIN, U1, Z, mpo, tensor_maker
from command_line import Parser, figure, integer, positive, real, report
from dmrg import grow_left, grow_right, two_site_hamiltonian

import tnad
import tnad.numpy as tnp
from tnad.linalg import expm_multiply, split
from tnad.symmetric import Leg

CUTOFF, TOL = 1e-7, 1e-9  # of the Schmidt values, and of each exponential
# By exact evolution of 14 sites at Δ = 1: ⟨Sᶻ⟩ on site 7, and its derivative in Δ.
EXACT = {
    1: (0.139621697705, 0.053596300),
    2: (-0.091707112014, 0.192520338),
    3: (0.016984275093, -0.065967521),
}

evolve = partial(expm_multiply, hermitian=True, tol=TOL)


def one_site_hamiltonian(site, left, operator, right):
    labels = [[1, 2, -1], [1, 3, 4], [2, 5, -2, 3], [4, 5, -3]]
    return tnad.ncon([left, site, operator, right], labels)


def evolve_pair(first, second, left, operator, right, dt, chi, pad):
    """Two sites a time dt later, as isometry, Schmidt values, isometry."""
    pair = tnad.ncon([first, second], [[-1, -2, 1], [1, -3, -4]])
    pair = evolve(two_site_hamiltonian, pair, left, operator, operator, right, t=-1j * dt)
    return split(pair, [0, 1], max_rank=chi, cutoff=CUTOFF, absorb=None, pad=pad)


def evolve_site(site, left, operator, right, dt):
    return evolve(one_site_hamiltonian, site, left, operator, right, t=-1j * dt)


COMPILED = tnad.jit(evolve_pair), tnad.jit(evolve_site)


class Chain:
    """It starts as ↑↓↑↓…. Between steps, all sites but the first are isometries."""

    def __init__(self, sites, delta, chi, is_symmetric):
        # Dense bonds have size χ from the start, filled with zeros, so that jax compiles only once.
        # Symmetric ones take their sectors from the Schmidt values, which `jit` would hide.
        self.evolve_pair, self.evolve_site = (
            (evolve_pair, evolve_site) if is_symmetric else COMPILED
        )
        self.truncation = chi, not is_symmetric
        corner, tensor = np.eye(1 if is_symmetric else chi)[0] + 0j, tensor_maker(is_symmetric)

        def between_bonds(vector, *legs):
            return tensor(np.einsum("a,b,c", corner, vector, corner), *legs)

        hopping = [(RAISE / 2, RAISE.T), (RAISE.T / 2, RAISE)]
        free, left_end, right_end = mpo([*hopping, (0 * Z, Z)], 0 * ONE)
        interaction = mpo([*hopping, (Z / 4, Z)], 0 * ONE)[0] - free
        operator = tnp.asarray(free, complex) + delta * tnp.asarray(interaction)
        self.operator = tensor(operator, CHANNELS, CHANNELS.conj(), SPIN, SPIN.conj())
        self.sz = tensor(Z / 2 + 0j, SPIN, SPIN.conj())

        first, *_, last = bonds = [Leg(U1, [i % 2]) for i in range(sites + 1)]
        self.state = [
            between_bonds(ONE[i % 2], bonds[i], SPIN, bonds[i + 1].conj()) for i in range(sites)
        ]
        self.lefts = {0: between_bonds(left_end, first.conj(), CHANNELS.conj(), first)}
        self.rights = {sites - 1: between_bonds(right_end, last, CHANNELS, last.conj())}
        for i in range(sites - 1, 1, -1):
            self.rights[i - 1] = grow_right(self.rights[i], self.state[i], self.operator)

    def step(self, dt):
        """Half of dt from left to right, and half on the way back."""
        state, lefts, rights, operator = self.state, self.lefts, self.rights, self.operator
        last = len(state) - 2

        def pair_after(i, time):
            around = lefts[i], operator, rights[i + 1]
            return self.evolve_pair(state[i], state[i + 1], *around, time, *self.truncation)

        def rewound(i, site):
            return self.evolve_site(site, lefts[i], operator, rights[i], -dt / 2)

        for i in range(last):
            state[i], s, b = pair_after(i, dt / 2)
            lefts[i + 1] = grow_left(lefts[i], state[i], operator)
            state[i + 1] = rewound(i + 1, tnp.tensordot(s, b, 1))
        for i in range(last, -1, -1):
            a, s, state[i + 1] = pair_after(i, dt if i == last else dt / 2)
            rights[i] = grow_right(rights[i + 1], state[i + 1], operator)
            state[i] = rewound(i, tnp.tensordot(a, s, 1)) if i else tnp.tensordot(a, s, 1)

    def magnetisation(self, site):
        """⟨Sᶻ⟩ on a site, counted from 0."""
        first, *others = self.state[: site + 1]
        conj = [False, True]
        density = tnad.ncon([first, first], [[1, -1, -2], [1, -3, -4]], conj=conj)
        for a in others:
            labels = [[1, 2, 1, 3], [2, -1, -2], [3, -3, -4]]
            density = tnad.ncon([density, a, a], labels, conj=[False, *conj])
        return tnp.real(tnad.ncon([density, self.sz], [[1, 2, 3, 2], [3, 1]]))


def quench(delta, sites, steps, dt, chi, is_symmetric):
    """⟨Sᶻ⟩ on the middle site, at the start and after each step."""
    chain, middle = Chain(sites, delta, chi, is_symmetric), (sites - 1) // 2
    found = [chain.magnetisation(middle)]
    for _ in range(steps):
        chain.step(dt)
        found.append(chain.magnetisation(middle))
    return tnp.stack(found)


def plot(times, values, slopes, exact, file):
    drawing, panels = figure(2)
    labels = "⟨Sᶻ⟩ on the middle site", "its derivative in Δ"
    for column, (axes, curve) in enumerate(zip(panels, (values, slopes), strict=True)):
        axes.plot(times, curve, label="TDVP")
        if exact:
            axes.plot(list(exact), [x[column] for x in exact.values()], "ko", label="exact")
        axes.set(xlabel="time", ylabel=labels[column])
    panels[0].legend()
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--sites", type=integer(2), default=14, help="the chain's length")
    parser.add_argument("--delta", type=real(), default=1.0, help="the anisotropy Δ")
    parser.add_argument("--time", type=positive, default=3.0, help="how long to evolve")
    parser.add_argument("--steps", type=integer(1), default=15, help="how many to take")
    parser.add_argument("--chi", type=integer(2), default=16, help="the largest bond dimension")
    parser.add_argument("--symmetric", action="store_true", help="conserve Sᶻ, with U(1) tensors")
    options = parser.parse_args(args)

    steps = options.steps
    times = np.linspace(0, options.time, steps + 1)
    settings = options.sites, steps, options.time / steps, options.chi, options.symmetric
    kind = "U(1)" if options.symmetric else "dense"
    print(f"XXZ chain, {options.sites} sites, Δ = {options.delta:g}, χ = {options.chi}, {kind}")
    # Forward mode gives the derivative at every time in one pass.
    curves = tnad.jvp(lambda delta: quench(delta, *settings), (options.delta,), (1.0,))
    values, slopes = map(tnad.to_numpy, curves)

    is_known = (options.sites, options.delta) == (14, 1)
    exact = {t: x for t, x in EXACT.items() if is_known and t <= options.time}
    for time, value, slope in zip(times.round(9), values, slopes, strict=True):
        if time == times[-1].round(9) or (time and time % 1 == 0):
            references = exact.get(time, (None, None))
            report(f"⟨Sᶻ⟩ at time {time:g}", value, references[0])
            report("  its derivative in Δ", slope, references[1])
    if options.plot:
        plot(times, values, slopes, exact, options.plot)


if __name__ == "__main__":
    main()
