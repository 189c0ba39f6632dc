"""A quench of the XXZ chain, Σ SˣSˣ + SʸSʸ + Δ SᶻSᶻ, from the Néel state, and its derivative in Δ.

The evolution is two-site TDVP, on dense tensors or on those that conserve Sᶻ.
"""

import numpy as np
from command_line import Parser, figure, integer, positive, real, report

import tnad
import tnad.numpy as tnp
from tnad import mps

# By exact evolution of 14 sites at Δ = 1: ⟨Sᶻ⟩ on site 7, and its derivative in Δ.
EXACT = {
    1: (0.139621697705, 0.053596300),
    2: (-0.091707112014, 0.192520338),
    3: (0.016984275093, -0.065967521),
}


def neel_chain(site, length, delta):
    """The Hamiltonian, and the state ↑↓↑↓…."""
    bonds, zz = [(i, i + 1) for i in range(length - 1)], site.product("z", "z")
    terms = [(1.0, site.exchange - zz, bond) for bond in bonds]
    terms += [(delta, zz, bond) for bond in bonds]
    sites = [site] * length
    return mps.hamiltonian(sites, terms), mps.product_state(sites, [i % 2 for i in range(length)])


def quench(delta, length, steps, dt, chi, is_symmetric):
    """⟨Sᶻ⟩ on the middle site, at the start and after each step."""
    site, middle = mps.spin(0.5, "Sz" if is_symmetric else None), ((length - 1) // 2,)
    hamiltonian, state = neel_chain(site, length, delta)
    found = [mps.expectation(state, site.z, middle)]
    for _ in range(steps):
        state = mps.evolve(hamiltonian, state, dt, 1, chi)
        found.append(mps.expectation(state, site.z, middle))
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
