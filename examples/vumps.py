"""The infinite transverse-field Ising chain, −Σ σᶻσᶻ − field Σ σˣ, as a uniform MPS.

VUMPS finds the ground state, and the quasiparticle ansatz its lowest excitation at each momentum:
Vanderstraeten, Haegeman and Verstraete, SciPost Phys. Lect. Notes 7 (2019).

State tensors have axes [left, spin, right], and environments [ket, operator, bra]. What holds to
the right of a site is what holds to the left of its mirror image.
"""

from typing import Any, NamedTuple

import numpy as np
from chains import X, ising_mpo
from command_line import Parser, figure, integer, real, report
from scipy.special import ellipe

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, polar, qr, solve


class State(NamedTuple):
    """The mixed gauge: al c = ac = c ar, where al and ar are isometries."""

    al: Any
    ar: Any
    ac: Any
    c: Any


def gauged(ac, c):
    chi, turn = len(c), polar(c)[0].T
    al = polar(ac.reshape(-1, chi))[0] @ turn
    ar = turn @ polar(ac.reshape(chi, -1))[0]
    return State(al.reshape(ac.shape), ar.reshape(ac.shape), ac, c)


def mirrored(site):
    return tnp.transpose(site, (2, 1, 0))


def mirrored_operator(operator):
    return tnp.transpose(operator, (1, 0, 2, 3))


def transfer(left, ket, operator, bra):
    labels = [[1, 2, 4], [1, 3, -1], [2, -2, 5, 3], [4, 5, -3]]
    return tnad.ncon([left, ket, operator, bra], labels)  # every bra here is real


def geometric_sum(source, ket, operator, bra, fixed_points, phase=1.0, **options):
    """Σ source (phase T)ⁿ, less what diverges: T's fixed point, in the two channels of ones."""
    left, right = fixed_points
    ends = tnp.asarray([1.0] + [0.0] * (len(operator) - 2) + [1.0])

    def regularised(x):
        along = tnad.ncon([x, right], [[1, -1, 2], [1, 2]]) * ends
        pinned = tnad.ncon([left, along], [[-1, -3], [-2]])
        return x - phase * transfer(x, ket, operator, bra) + pinned

    return solve(regularised, source, **options)


def half_chain(al, c, operator, end, tol):
    """The environment of all sites to the left, less their energy."""
    one = tnp.eye(len(c))
    edge = tnad.ncon([one, end], [[-1, -3], [-2]])
    source = transfer(edge, al, operator, al) - edge
    return edge + geometric_sum(source, al, operator, al, (one, c @ c.T), tol=tol)


def environments(state, mpo, tol):
    operator, left_end, right_end = mpo
    return (
        half_chain(state.al, state.c, operator, left_end, tol),
        half_chain(mirrored(state.ar), state.c.T, mirrored_operator(operator), right_end, tol),
    )


def on_site(ac, left, operator, right):
    labels = [[1, 2, -1], [1, 3, 4], [2, 5, -2, 3], [4, 5, -3]]
    return tnad.ncon([left, ac, operator, right], labels)


def on_bond(c, left, right):
    return tnad.ncon([left, c, right], [[1, 2, -1], [1, 3], [3, 2, -2]])


def lowest(matvec, guess, *params, tol):
    values, vectors = eigs(matvec, guess, *params, which="smallest", hermitian=True, tol=tol)
    return values[0], vectors[0]


def ground_state(mpo, chi, tol=1e-9, max_steps=1000, seed=0):
    """The state, and its energy per site."""
    ac = tnp.random.default_rng(seed).uniform(size=(chi, 2, chi))
    state, error = gauged(ac / tnp.linalg.norm(ac), tnp.eye(chi) / chi**0.5), 1e-2
    for step in range(1, max_steps + 1):
        accuracy = min(error, 1e-2) / 1000
        left, right = environments(state, mpo, accuracy)
        with_site, ac = lowest(on_site, state.ac, left, mpo[0], right, tol=accuracy)
        without, c = lowest(on_bond, state.c, left, right, tol=accuracy)
        state = gauged(ac, c)
        error = float(tnp.linalg.norm(ac - state.al @ c))
        if step % 10 == 0 or error < tol:
            print(f"  step {step}: energy {float(with_site - without):.12f}, error {error:.1e}")
        if error < tol:
            return state, float(with_site - without)
    raise RuntimeError(f"VUMPS did not converge in {max_steps} steps: its error is {error:.1e}")


def correlation_length(state):
    def plain_transfer(x):
        return tnad.ncon([x, state.al, state.al], [[1, 2], [1, 3, -1], [2, 3, -2]])

    values, _ = eigs(plain_transfer, state.c, k=2)
    return float(-1 / tnp.log(abs(values[1])))


def dispersion(state, mpo, energy, momenta):
    """The lowest energy of Σ exp(ikn) |… al al b ar ar …⟩, with b on site n, for each k."""
    (al, ar, ac, c), (operator, *ends), chi = state, mpo, len(state.c)
    operator = operator - energy * tnad.ncon([*ends, tnp.eye(2)], [[-1], [-2], [-3, -4]])
    left, right = environments(state, (operator, *ends), 1e-10)
    offset = tnp.vdot(ac, on_site(ac, left, operator, right))
    # b = null x is orthogonal to the ground state, and has the norm of x.
    null = qr(al.reshape(-1, chi), mode="complete")[0][:, chi:].reshape(chi, 2, -1)

    def passed(environment, b, ket, operator, bra, c, phase):
        """The environment in which b stands on any site to the left."""
        source = phase * transfer(environment, b, operator, bra)
        return geometric_sum(source, ket, operator, bra, (c.T, c.T), phase, tol=1e-7)

    def hamiltonian(x, phase):
        b = tnad.ncon([null, x], [[-1, -2, 1], [1, -3]])
        before = passed(left, b, ar, operator, al, c, 1 / phase)
        mirror = mirrored(b), mirrored(al), mirrored_operator(operator), mirrored(ar)
        after = passed(right, *mirror, c.T, phase)
        image = on_site(b, left, operator, right) - offset * b
        image = image + on_site(ar, before, operator, right) + on_site(al, left, operator, after)
        return tnad.ncon([null, image], [[1, 2, -1], [1, 2, -2]])

    x, energies = tnp.random.default_rng(0).normal(size=(null.shape[2], chi)), []
    for momentum in momenta:
        gap, x = lowest(hamiltonian, x, complex(np.exp(1j * momentum)), tol=1e-5)
        energies.append(float(gap))
    return energies


def exact_energy(field):
    return -2 / np.pi * (1 + field) * ellipe(4 * field / (1 + field) ** 2)


def exact_dispersion(field, momentum):
    return 2 * np.sqrt(1 + field**2 - 2 * field * np.cos(momentum))


def plot(field, momenta, energies, file):
    drawing, (axes,) = figure()
    fine = np.linspace(0, np.pi, 200)
    axes.plot(fine / np.pi, exact_dispersion(field, fine), color="gray", label="exact")
    axes.plot(momenta / np.pi, energies, "o", label="uniform MPS")
    axes.set(title=f"Ising chain at field {field:g}", xlabel="k / π", ylabel="excitation energy")
    axes.legend()
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--field", type=real(1.01), default=1.05, help="in the disordered phase")
    parser.add_argument("--chi", type=integer(2), default=16, help="the bond dimension")
    parser.add_argument("--momenta", type=integer(1), default=7, help="how many, from 0 to π")
    options = parser.parse_args(args)

    field, mpo = options.field, [tnad.asarray(x) for x in ising_mpo(options.field)]
    print(f"Infinite Ising chain, field {field:g}, χ = {options.chi}")
    state, energy = ground_state(mpo, options.chi)
    report("energy per site", energy, exact_energy(field))
    # The state is stationary, so only the Hamiltonian's own change counts.
    slope = -tnad.ncon([state.ac, X, state.ac], [[1, 2, 3], [4, 2], [1, 4, 3]])
    exact_slope = (exact_energy(field + 1e-5) - exact_energy(field - 1e-5)) / 2e-5
    report("its slope in the field", slope, exact_slope)
    report("correlation length", correlation_length(state), 1 / np.log(field), "at χ = ∞")

    momenta = np.linspace(0, np.pi, options.momenta)
    energies = dispersion(state, mpo, energy, momenta)
    for momentum, found in zip(momenta, energies, strict=True):
        report(f"excitation at {momentum / np.pi:.3f} π", found, exact_dispersion(field, momentum))
    if options.plot:
        plot(field, momenta, energies, options.plot)


if __name__ == "__main__":
    main()
