"""The kicked Ising model on IBM's 127 qubits, as in Tindall et al., PRX Quantum 5, 010308 (2024).

The state has a tensor on each qubit of the heavy-hexagon lattice. A step turns every qubit about x
by θ, and then applies exp(iπ ZZ/4) on every bond. The messages of belief propagation stand in for
the rest of the lattice, when a bond is truncated and when ⟨Z⟩ is measured.
"""

import numpy as np
from command_line import Parser, figure, integer, real, report

import tnad
import tnad.numpy as tnp
from tnad.linalg import matrix_power, projectors, qr

PROBE = 62
X, Z = np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1])
# exp(iπ ZZ/4) = (1 + i ZZ)/√2 is two halves, which share a bond of 2.
HALF = np.stack([np.eye(2), 1j**0.5 * Z], -1) / 2**0.25


def heavy_hexagons():
    """Each qubit's place, in IBM's numbering, and the pairs that are neighbours."""
    places = []
    for row in range(7):
        places += [(x, 2 * row) for x in range(row == 6, 15 - (row == 0))]
        places += [(x, 2 * row + 1) for x in range(2 * (row % 2), 15, 4) if row < 6]
    number = {place: qubit for qubit, place in enumerate(places)}
    steps = [((x, y), (x + dx, y + dy)) for x, y in places for dx, dy in ((1, 0), (0, 1))]
    return places, [(number[a], number[b]) for a, b in steps if b in number]


PLACES, PAIRS = heavy_hexagons()
# A tensor's first axis is its qubit, with a negative label. The others are its bonds.
LABELS = [[-1 - q, *[b for b, pair in enumerate(PAIRS, 1) if q in pair]] for q in range(127)]


def kick(theta):
    return np.cos(theta / 2) * np.eye(2) - 1j * np.sin(theta / 2) * X


def applied(matrix, tensor, axis):
    return tnp.moveaxis(tnp.tensordot(matrix, tensor, (1, axis)), 0, axis)


def apply_gate(state, messages, bond, chi):
    """Doubles the bond, and truncates it to what matters among the messages on the other bonds."""
    grown, sides = [], []
    for qubit in PAIRS[bond - 1]:
        axis = LABELS[qubit].index(bond)
        tensor = tnp.moveaxis(state[qubit], axis, -1)
        tensor = tnp.einsum("tsg,s...b->t...bg", HALF, tensor)
        grown.append(tensor := tensor.reshape(*tensor.shape[:-2], -1))
        for i, other in enumerate([x for x in LABELS[qubit][1:] if x != bond], 1):
            tensor = applied(matrix_power(messages[qubit, other], 0.5), tensor, i)
        sides.append(qr(tensor.reshape(-1, tensor.shape[-1]))[1])
    p, q, info = projectors(sides[0], sides[1].T, chi, cutoff=1e-10, return_info=True)
    for qubit, tensor, projector in zip(PAIRS[bond - 1], grown, (p, q.T), strict=True):
        tensor = tensor @ projector
        state[qubit] = tnp.moveaxis(tensor / tnp.linalg.norm(tensor), -1, LABELS[qubit].index(bond))
        messages[qubit, bond] = tnp.diag(info.values[: info.rank] / info.values[0])


def evolve(theta, steps, chi):
    """The beliefs after each step, from a state with all spins up."""
    state = [tnp.reshape(tnp.array([1, 0j]), [2] + [1] * (len(row) - 1)) for row in LABELS]
    found = tnad.beliefs(state, LABELS, norm=True)
    for _ in range(steps):
        state, messages = [applied(kick(theta), x, 0) for x in state], dict(found.messages)
        for bond in range(1, len(PAIRS) + 1):
            apply_gate(state, messages, bond, chi)
        yield (found := tnad.beliefs(state, LABELS, norm=True, messages=messages, tol=1e-8))


def spin(found, qubit):
    return float(tnp.real(tnp.trace(tnp.matmul(found.marginal(-1 - qubit), Z))))


def light_cone(theta, steps):
    """⟨Z⟩ of the probe, exactly, from the gates that can reach it.

    ZZ gates are diagonal, so each qubit has one label between two kicks, which its gates share.
    """
    last = {PROBE: steps}  # each qubit's last kick that matters; there its bra meets its ket
    for time in range(steps - 1, 0, -1):
        last = {q: time for pair in PAIRS if last.keys() & pair for q in pair} | last
    phases = np.exp(0.25j * np.pi * np.outer([1, -1], [1, -1]))
    ket = [(np.array([1.0, 0]), [(q, 0)]) for q in last]
    ket += [(kick(theta), [(q, t + 1), (q, t)]) for q in last for t in range(last[q])]
    for a, b in PAIRS:
        times = range(1, min(last.get(a, 0), last.get(b, 0)) + 1)
        ket += [(phases, [(a, t), (b, t)]) for t in times]
    tensors, labels = [np.diag(Z)], [[f"{PROBE} {steps}"]]
    for tensor, row in ket:
        tensors += [tensor, tensor.conj()]
        labels += [[f"{q} {t}" + mark * (t < last[q]) for q, t in row] for mark in ("", "′")]
    return float(tnp.real(tnad.ncon(tensors, labels, hyper=True)))


def plot(curves, exact, spins, options):
    from matplotlib.collections import LineCollection

    made, (left, right) = figure(2)
    for chi, curve in curves.items():
        left.plot(range(len(curve) + 1), [1, *curve], label=f"χ = {chi}")
    left.plot(range(len(exact) + 1), [1, *exact], "ko", markersize=3, label="light cone")
    left.set(xlabel="steps", ylabel=f"⟨Z⟩ of qubit {PROBE}", title=f"θ = {options.theta}")
    left.xaxis.get_major_locator().set_params(integer=True)
    left.legend(fontsize="small")
    places = np.array(PLACES) * [1, -1]
    right.add_collection(LineCollection(places[PAIRS], colors="0.7", zorder=0))
    made.colorbar(right.scatter(*places.T, c=spins, s=35), label="⟨Z⟩", shrink=0.9)
    right.set(aspect=1, title=f"After {options.steps} steps")
    right.set_axis_off()
    made.savefig(options.plot)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--theta", type=real(), default=0.8, help="the angle of each kick")
    parser.add_argument("--steps", type=integer(1), default=20, help="the number of steps")
    parser.add_argument("--chi", type=integer(2), default=16, help="the largest bond dimension")
    options = parser.parse_args(args)
    theta, steps, early = options.theta, options.steps, min(options.steps, 5)

    print(f"⟨Z⟩ of qubit {PROBE}, with no truncation")
    exact = [light_cone(theta, step) for step in range(1, early + 1)]
    for step, found in enumerate(evolve(theta, early, None), 1):
        report(f"step {step}", spin(found, PROBE), exact[step - 1], "light cone")

    print(f"\nAt χ = {options.chi}")
    rough, curve = [spin(x, PROBE) for x in evolve(theta, steps, options.chi // 2)], []
    for step, found in enumerate(evolve(theta, steps, options.chi), 1):
        curve.append(spin(found, PROBE))
        if step % 5 == 0 or step == steps:
            report(f"step {step}", curve[-1], rough[step - 1], f"χ = {options.chi // 2}")
    if options.plot:
        spins = [spin(found, qubit) for qubit in range(127)]
        plot({options.chi // 2: rough, options.chi: curve}, exact, spins, options)


if __name__ == "__main__":
    main()
