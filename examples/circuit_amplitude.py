"""One amplitude of a random quantum circuit on a grid of qubits, under a memory limit.

The circuit is Sycamore's kind: random one-qubit gates, then fSim gates on one of four patterns of
neighbours. Its state vector is never formed, except to check circuits of up to 20 qubits.

    python examples/circuit_amplitude.py --rows 6 --columns 6 --depth 10 --memory-limit 5MB
    python examples/circuit_amplitude.py --workers 2                 # on a local Dask cluster
    python examples/circuit_amplitude.py --scheduler tcp://host:8786 # on a running one
"""

import importlib.util
import time
from contextlib import ExitStack
from itertools import count, product

import numpy as np
from command_line import Parser, integer, positive, report

import tnad

MOST_CHECKED_QUBITS = 20
FSIM = np.array(
    [[1, 0, 0, 0], [0, 0, -1j, 0], [0, -1j, 0, 0], [0, 0, 0, np.exp(-1j * np.pi / 6)]]
).reshape(2, 2, 2, 2)


def random_circuit(rows, columns, depth, rng):
    """Gates as (tensor, qubits). A tensor's axes are its outputs, then its inputs."""
    gates = []
    for layer in range(depth):
        for qubit in range(rows * columns):
            unitary, _ = np.linalg.qr(rng.normal(size=(2, 2)) + 1j * rng.normal(size=(2, 2)))
            gates.append((unitary, [qubit]))
        is_vertical, parity = layer % 2, layer // 2 % 2
        for row, column in product(range(rows), range(columns)):
            position, extent = (row, rows) if is_vertical else (column, columns)
            if position % 2 == parity and position + 1 < extent:
                qubit = row * columns + column
                gates.append((FSIM, [qubit, qubit + (columns if is_vertical else 1)]))
    return gates


def amplitude_network(gates, bits):
    """The tensors and labels of ⟨bits| circuit |0...0⟩."""
    basis, fresh = np.eye(2, dtype=complex), count(1)
    wires = [next(fresh) for _ in bits]
    tensors, labels = [basis[0]] * len(bits), [[wire] for wire in wires]
    for gate, qubits in gates:
        incoming = [wires[qubit] for qubit in qubits]
        for qubit in qubits:
            wires[qubit] = next(fresh)
        tensors.append(gate)
        labels.append([wires[qubit] for qubit in qubits] + incoming)
    return tensors + [basis[bit] for bit in bits], labels + [[wire] for wire in wires]


def amplitude_by_state_vector(gates, bits):
    state = np.zeros((2,) * len(bits), complex)
    state.flat[0] = 1
    for gate, qubits in gates:
        outputs = range(len(qubits))
        state = np.tensordot(gate, state, (range(len(qubits), gate.ndim), qubits))
        state = np.moveaxis(state, outputs, qubits)
    return state[tuple(bits)]


def connect(options, stack):
    """A Dask client, if one was asked for."""
    if not options.workers and not options.scheduler:
        return None
    from dask.distributed import Client, LocalCluster

    cluster = options.scheduler or stack.enter_context(
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        )
    )
    return stack.enter_context(Client(cluster))


def main():
    parser = Parser(__doc__)
    parser.add_argument("--rows", type=integer(1, 20), default=4, help="of qubits")
    parser.add_argument("--columns", type=integer(1, 20), default=4, help="of qubits")
    parser.add_argument("--depth", type=integer(1, 100), default=14, help="layers of gates")
    parser.add_argument("--memory-limit", default="1MB", help="for each process")
    parser.add_argument("--seconds", type=positive, help="to search for an order and its slices")
    parser.add_argument("--progress", action="store_true", help="show progress bars")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=integer(1, 256), help="start a local Dask cluster")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask cluster")
    options = parser.parse_args()
    if (options.workers or options.scheduler) and not importlib.util.find_spec("distributed"):
        parser.error("a cluster needs Dask; run: pip install 'dask[distributed]'")

    rng, qubits = np.random.default_rng(0), options.rows * options.columns
    gates = random_circuit(options.rows, options.columns, options.depth, rng)
    bits = rng.integers(2, size=qubits)
    tensors, labels = amplitude_network(gates, bits)
    how = {"memory_limit": options.memory_limit, "progress": options.progress}
    try:
        plan = tnad.plan(labels, tensors, dtype=complex, optimize=options.seconds, **how)
    except tnad.NetworkError as error:
        parser.error(str(error))
    print(
        f"{qubits} qubits, {len(tensors)} tensors: {plan.cost:.2e} multiplications, "
        f"{plan.slices} slice{'s' * (plan.slices > 1)}, a peak of {plan.peak_bytes / 1e6:.3g} MB"
    )
    with ExitStack() as stack:
        try:
            client = connect(options, stack)
        except (OSError, ValueError) as error:
            parser.error(f"cannot reach the cluster: {error}")
        began = time.perf_counter()
        amplitude = complex(plan(*tensors, executor=client))
        print(f"contracted in {time.perf_counter() - began:.2f} s")

    # A typical amplitude is 2^(-qubits/2), so it is shown in that unit.
    scale = 2 ** (qubits / 2)
    found = amplitude * scale
    exact = (
        amplitude_by_state_vector(gates, bits) * scale if qubits <= MOST_CHECKED_QUBITS else None
    )
    report("Re amplitude × 2^(n/2)", found.real, exact and exact.real)
    report("Im amplitude × 2^(n/2)", found.imag, exact and exact.imag)
    if options.plot:
        plan.draw().savefig(options.plot)


if __name__ == "__main__":
    main()
