"""The Edwards–Anderson spin glass, on lattices too large to contract exactly.

Z is one network, with a matrix exp(βJ s s′) on each bond. `tnad.approximate` contracts it with
its bonds cut (Gray and Chan, 2024), and one gradient of ln Z gives ⟨s s′⟩ on every bond.
On a small square, `semiring="max-plus"` finds an exact ground state.
"""

from functools import partial

import numpy as np
from command_line import Parser, figure, integer, positive, real, report

import tnad
import tnad.numpy as tnp


def lattice(shape):
    """The pairs of neighbouring spins, which are numbered from 1. The faces are open."""
    spins = np.arange(1, np.prod(shape) + 1).reshape(shape)
    lines = [np.moveaxis(spins, axis, 0) for axis in range(len(shape))]
    return np.concatenate([np.stack([x[:-1].ravel(), x[1:].ravel()], 1) for x in lines]).tolist()


def log_z(couplings, bonds, contract):
    """The couplings are βJ. Each spin is a label, which the weights of its bonds share."""
    weights = tnp.exp(couplings[:, None, None] * tnp.array([[1.0, -1.0], [-1.0, 1.0]]))
    mantissa, exponent = contract(tnp.unstack(weights), bonds, hyper=True, strip_exponent=True)
    return tnp.log(mantissa) + exponent * np.log(10)


def solve(couplings, bonds, chi=None):
    """ln Z, and the correlations ⟨s s′⟩ = ∂ ln Z / ∂(βJ). Without χ, both are exact."""
    contract = partial(tnad.approximate, max_bond=chi) if chi else tnad.ncon
    value, correlations = tnad.value_and_grad(log_z)(couplings, bonds, contract)
    return float(value), tnad.to_numpy(correlations)


def ground_state(couplings, bonds):
    """The lowest energy, and spins that have it: the gradient by a field on each, at zero field."""
    spin, sites = np.array([1.0, -1.0]), [[i + 1] for i in range(np.max(bonds))]
    pairs = list(couplings[:, None, None] * np.outer(spin, spin))

    def best_score(fields):
        singles = tnp.unstack(fields[:, None] * tnp.array(spin))
        return tnad.ncon([*pairs, *singles], bonds + sites, hyper=True, semiring="max-plus")

    score, spins = tnad.value_and_grad(best_score)(np.zeros(len(sites)))
    return -float(score), tnad.to_numpy(spins)


def disorder(shape, options):
    """Bonds, and their βJ: Gaussian, but for the share that is diluted to zero."""
    bonds, rng = lattice(shape), np.random.default_rng(options.seed)
    is_present = rng.random(len(bonds)) >= options.dilution
    return options.beta * rng.normal(size=len(bonds)) * is_present, bonds


def check(options):
    couplings, bonds = disorder((12, 12), options)
    value, correlations = solve(couplings, bonds, options.chi)
    exact, exact_correlations = solve(couplings, bonds)
    worst = np.argmax(abs(correlations - exact_correlations))
    print(f"12 × 12 spins at χ = {options.chi}")
    report("ln Z", value, exact, "ncon")
    report("the worst ⟨s s′⟩", correlations[worst], exact_correlations[worst], "ncon")
    couplings = couplings / options.beta
    energy, spins = ground_state(couplings, bonds)
    report(
        "ground state's energy", energy, -couplings @ spins[np.array(bonds) - 1].prod(1), "spins"
    )
    print(*("".join(np.where(row > 0, "↑", "↓")) for row in spins.reshape(12, 12)), sep="\n")


def study(shape, options):
    """The change from half of χ shows how far to trust a result."""
    couplings, bonds = disorder(shape, options)
    rough, rough_correlations = solve(couplings, bonds, options.chi // 2)
    value, correlations = solve(couplings, bonds, options.chi)
    energies = [-couplings @ x / options.beta for x in (correlations, rough_correlations)]
    spins, source = np.prod(shape), f"χ = {options.chi // 2}"
    print(f"\n{' × '.join(map(str, shape))} spins at χ = {options.chi}")
    report("ln Z per spin", value / spins, rough / spins, source)
    report("energy per spin", energies[0] / spins, energies[1] / spins, source)
    return couplings, correlations


def plot(square, cube, options):
    from matplotlib.collections import LineCollection

    made, (left, right) = figure(2)
    ends = np.stack(np.divmod(np.array(lattice((options.side,) * 2)) - 1, options.side), -1)
    lines = LineCollection(ends, array=square[1], cmap="RdBu", clim=(-1, 1), linewidths=2)
    left.add_collection(lines)
    left.autoscale()
    left.set(aspect=1, xticks=[], yticks=[], title=f"{options.side} × {options.side} spins")
    made.colorbar(lines, label="⟨s s′⟩", shrink=0.9)
    for (couplings, correlations), name in ((square, "square"), (cube, "cube")):
        right.plot(couplings, correlations, ".", markersize=2.5, label=name)
    alone = np.linspace(*right.get_xlim(), 200)
    right.plot(alone, np.tanh(alone), "k", linewidth=1, label="a lone bond")
    right.set(xlabel="βJ", ylabel="⟨s s′⟩", title="Every bond, from one gradient")
    right.legend(markerscale=3, loc="upper left", fontsize="small")
    made.savefig(options.plot)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--beta", type=positive, default=0.7, help="the inverse temperature")
    parser.add_argument("--chi", type=integer(2), default=16, help="the largest bond dimension")
    parser.add_argument("--side", type=integer(2), default=32, help="of the square")
    parser.add_argument("--cube", type=integer(2), default=6, help="the side of the cube")
    parser.add_argument("--dilution", type=real(0, 1), default=0.0, help="the share of zero J")
    parser.add_argument("--seed", type=integer(0), default=1, help="of the couplings")
    options = parser.parse_args(args)
    check(options)
    square, cube = study((options.side,) * 2, options), study((options.cube,) * 3, options)
    if options.plot:
        plot(square, cube, options)


if __name__ == "__main__":
    main()
