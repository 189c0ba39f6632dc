"""A variational quantum circuit for the Ising chain, −Σ σᶻσᶻ − field Σ σˣ.

The qubits start in |+⟩. Each layer turns every neighbouring pair by exp(iα σᶻσᶻ), then every qubit
by exp(iβ σˣ), each gate with its own angle. ⟨ψ|H|ψ⟩ is one complex network. Contracted along the
chain, its cost is linear in the number of qubits, and no state vector is ever formed.
"""

import numpy as np
from chains import ONE, X, ising_energy, ising_mpo
from command_line import Parser, figure, integer, real, report

import tnad
import tnad.numpy as tnp


def circuit(angles):
    """The gates, each with the wires that it touches. A wire is (qubit, layers passed)."""
    depth, qubits = angles["x"].shape
    # exp(iα σᶻσᶻ) is diagonal, so it is a matrix of phases on two wires that it does not cut.
    phases = tnp.exp(1j * angles["zz"][..., None, None] * tnp.array([[1, -1], [-1, 1]]))
    beta = angles["x"][..., None, None]
    turns = tnp.cos(beta) * tnp.array(ONE) + 1j * tnp.sin(beta) * tnp.array(X)
    gates = [(np.full(2, 0.5**0.5), [(q, 0)]) for q in range(qubits)]
    for t in range(depth):
        gates += [(phases[t, q], [(q, t), (q + 1, t)]) for q in range(qubits - 1)]
        gates += [(turns[t, q], [(q, t + 1), (q, t)]) for q in range(qubits)]
    return gates


@tnad.jit
def energy(angles, mpo):
    depth, qubits = angles["x"].shape
    operator, left_end, right_end = mpo
    gates = circuit(angles)
    network = [
        (gate, [f"{side} {q} {t}" for q, t in wires], side == "bra")
        for side in ("ket", "bra")
        for gate, wires in gates
    ]
    for q in range(qubits):
        wires = [f"bond {q}", f"bond {q + 1}", f"bra {q} {depth}", f"ket {q} {depth}"]
        network.append((operator, wires, False))
    network += [(left_end, ["bond 0"], False), (right_end, [f"bond {qubits}"], False)]
    tensors, labels, conj = zip(*network, strict=True)
    return tnp.real(tnad.ncon(tensors, labels, conj=conj, hyper=True))


def optimise(qubits, depth, field, iterations):
    """The energy at the start and after each iteration."""
    # A coarse adiabatic path, on which the couplings rise as the field falls, is a good start.
    ramp = (np.arange(depth)[:, None] + 0.5) / depth
    angles = {"zz": 0.4 * ramp * np.ones(qubits - 1), "x": 0.6 * (1 - ramp / 2) * np.ones(qubits)}
    mpo = ising_mpo(field)
    energies = [float(energy(angles, mpo))]

    def record(intermediate_result):
        energies.append(intermediate_result.fun)
        if len(energies) % 50 == 1:
            print(f"  iteration {len(energies) - 1}: energy {energies[-1]:.9f}", flush=True)

    tnad.minimize(energy, angles, args=(mpo,), callback=record, maxiter=iterations, maxcor=30)
    return energies


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--qubits", type=integer(2), default=20, help="the chain's length")
    parser.add_argument("--depth", type=integer(1, 10), default=6, help="the number of layers")
    parser.add_argument("--field", type=real(0), default=1.0, help="the strength of σˣ")
    parser.add_argument("--iterations", type=integer(1), default=200, help="the most for L-BFGS")
    options = parser.parse_args(args)

    title = f"{options.qubits} qubits, {options.depth} layers"
    print(f"{title}, {options.depth * (2 * options.qubits - 1)} angles")
    energies = optimise(options.qubits, options.depth, options.field, options.iterations)
    exact = ising_energy(options.qubits, options.field)
    report("energy", energies[-1], exact)
    if options.plot:
        drawing, (axes,) = figure()
        axes.semilogy(np.array(energies) - exact)
        axes.set(title=title, xlabel="L-BFGS iterations", ylabel="energy above the ground state")
        drawing.savefig(options.plot)


if __name__ == "__main__":
    main()
