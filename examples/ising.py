"""The square-lattice Ising model, H = −Σ s s′: its tensor, and Onsager's exact solution."""

import numpy as np
from command_line import figure, real, report
from scipy.integrate import quad
from scipy.special import ellipe, ellipk

import tnad
import tnad.numpy as tnp

CRITICAL_BETA = np.log(1 + np.sqrt(2)) / 2
QUANTITIES = ("ln Z per site", "energy", "specific heat")


def half_bond(beta):
    """The w[spin, leg] for which w wᵀ is a bond's weight exp(β s s′)."""
    even, odd = tnp.sqrt(tnp.cosh(beta)), tnp.sqrt(tnp.sinh(beta))
    return tnp.array([[even, odd], [even, -odd]])


def site_tensor(beta):
    """One spin, summed over, with half of each of its four bonds."""
    return tnad.ncon([half_bond(beta)] * 4, [[1, -1], [1, -2], [1, -3], [1, -4]], hyper=True)


def thermodynamics(log_z):
    """From ln Z(β), the function of β that also gives the energy and the specific heat."""

    def with_slope(beta):
        return tnad.jvp(log_z, (beta,), (1.0,))

    def quantities(beta):
        (value, slope), (_, curvature) = tnad.jvp(with_slope, (beta,), (1.0,))
        return value, -slope, beta**2 * curvature

    return quantities


def onsager(beta):
    """The exact ln Z, energy and specific heat, per site."""
    tanh = np.tanh(2 * beta)
    m = min((2 * tanh / np.cosh(2 * beta)) ** 2, 1 - 1e-16)
    integral = quad(
        lambda t: np.log((1 + np.sqrt(1 - m * np.sin(t) ** 2)) / 2), 0, np.pi / 2, epsabs=1e-14
    )[0]
    k, e, other = ellipk(m), ellipe(m), 2 * tanh**2 - 1
    heat = 2 * (k - e) - (1 - other) * (np.pi / 2 + other * k)
    return (
        np.log(2 * np.cosh(2 * beta)) + integral / np.pi,
        -(1 + 2 / np.pi * other * k) / tanh,
        2 / np.pi * (beta / tanh) ** 2 * heat,
    )


def add_beta_option(parser, default):
    parser.add_argument(
        "--beta", type=real(0.01, 10), nargs="+", default=default, help="inverse temperatures"
    )


def compare(compute, betas, plot, label, exact=onsager, names=QUANTITIES):
    """Print what `compute(beta)` gives beside the exact values, and plot both if asked to."""
    results = []
    for beta in betas:
        print(f"beta = {beta}")
        results.append([float(value) for value in compute(beta)])
        for name, result, reference in zip(names, results[-1], exact(beta), strict=True):
            report(f"  {name}", result, reference, "Onsager")
    if plot:
        made, axes = figure(len(names))
        grid = np.linspace(0.9 * min(betas), 1.1 * max(betas), 400)
        curves = np.transpose([exact(beta) for beta in grid])
        for ax, name, curve, points in zip(axes, names, curves, np.transpose(results), strict=True):
            ax.plot(grid, curve, color="0.4", label="Onsager")
            ax.plot(betas, points, "o", label=label)
            ax.set(xlabel="β", title=name)
            if curve.max() > 1.5 * points.max() > 0:  # it diverges at the critical point
                ax.set_ylim(0, 1.5 * points.max())
        axes[0].legend()
        made.savefig(plot)
