"""`beliefs` beside quimb's belief propagation, in CPU time on one thread.

Values are timed from the arrays to ln Z, set-up included. Each library gets the loosest tolerance
at which ln Z is within 1e-9 of its converged value, relatively, and quimb the quickest of its
methods. Clusters are timed from converged messages. quimb's sizes count tensors, so tnad gets the
fewest bonds at which its error is no larger. The reference is `approximate`, or on a random
graph, tnad's own expansion to 12 bonds. It needs quimb and networkx.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import lattices
import networkx
import numpy as np
from quimb.tensor import Tensor, TensorNetwork
from quimb.tensor import belief_propagation as bp
from threadpoolctl import threadpool_limits
from timing import geometric_mean, print_row

import tnad

TOLERANCES = [10.0**-digits for digits in range(3, 11)]
SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])


class Network(NamedTuple):
    tensors: list[np.ndarray]
    labels: list[list[int]]
    hyper: bool = False
    norm: bool = False


def ising(graph: networkx.Graph, beta: float, hyper: bool = False, field: float = 0.1) -> Network:
    """A tensor for each spin, or with `hyper`, for each bond and each field."""
    graph = networkx.convert_node_labels_to_integers(graph, 1)
    weights, spin = np.exp(beta * SIGNS), np.exp(beta * field * SIGNS[0])
    if hyper:
        tensors = [weights] * len(graph.edges) + [spin] * len(graph)
        return Network(tensors, [*map(list, graph.edges), *[[i] for i in graph]], True)
    values, vectors = np.linalg.eigh(weights)
    root = vectors * values**0.5 @ vectors.T
    numbers = {frozenset(edge): n for n, edge in enumerate(graph.edges, 1)}
    labels = [[numbers[frozenset((i, j))] for j in graph[i]] for i in graph]
    legs = ([x for axis in range(len(row)) for x in (root, [0, 1 + axis])] for row in labels)
    return Network([np.einsum(spin, [0], *x) for x in legs], labels)


def peps(side: int, bonds: tuple[int, ...]) -> Network:
    rng, (count, labels) = np.random.default_rng(0), lattices.grid(side, side)
    sizes = rng.choice(bonds, count + 1)
    tensors = [rng.uniform(-0.5, 1, (*sizes[row], 2)) for row in labels]
    return Network(tensors, [[*row, -1 - i] for i, row in enumerate(labels)], norm=True)


def regular(count: int) -> networkx.Graph:
    return networkx.random_regular_graph(3, count, seed=0)


NETWORKS = {
    "random graph, 200": lambda: ising(regular(200), 0.4),
    "random graph, 2,000": lambda: ising(regular(2000), 0.4),
    "hyper-labels, 1,000": lambda: ising(regular(400), 0.4, hyper=True),
    "square, 16 × 16": lambda: ising(networkx.grid_2d_graph(16, 16), 0.3),
    "square, 40 × 40": lambda: ising(networkx.grid_2d_graph(40, 40), 0.3),
    "PEPS, 15 × 15, D = 3": lambda: peps(15, (3,)),
    "PEPS, 15 × 15, D ≤ 4": lambda: peps(15, (2, 3, 4)),
}
CLUSTERS = [("random graph, 200", 6), ("random graph, 2,000", 6)] + [
    (name, size) for name in ("square, 16 × 16", "PEPS, 15 × 15, D = 3") for size in (4, 6)
]


def log_of(value: tuple) -> float:
    return float(np.log(abs(value[0])) + value[1] * np.log(10))


def doubled(network: Network) -> Network:
    """Each ket and its bra as one tensor."""
    tensors = []
    for ket in network.tensors:
        legs = ket.ndim - 1
        both = np.tensordot(ket, ket, (legs, legs))
        axes = [axis + side for axis in range(legs) for side in (0, legs)]
        tensors.append(both.transpose(axes).reshape([n**2 for n in ket.shape[:-1]]))
    return Network(tensors, [row[:-1] for row in network.labels])


def by_tnad(network: Network, tol: float | None) -> float:
    return log_of(tnad.beliefs(*network, tol=tol).value(strip_exponent=True))


def converged(method: type, network: Network, tol: float) -> object:
    network = doubled(network) if network.norm and method is not bp.D2BP else network
    pairs = zip(network.tensors, network.labels, strict=True)
    found = method(TensorNetwork([Tensor(x, map(str, row)) for x, row in pairs]))
    found.run(tol=tol)
    return found


def by_quimb(method: type, network: Network, tol: float) -> float:
    return log_of(converged(method, network, tol).contract(strip_exponent=True))


def methods(network: Network) -> list[type]:
    """HV1BP takes bonds of one size only."""
    is_even = len({n for x in network.tensors for n in x.shape[: -network.norm or None]}) == 1
    others = [bp.HD1BP if network.hyper else bp.D1BP, *[bp.D2BP] * network.norm]
    return [bp.HV1BP] * is_even + others


def seconds(calls: dict[str, Callable], rounds: int = 3) -> dict[str, float]:
    """The least CPU time of each, as they take turns."""
    best = dict.fromkeys(calls, np.inf)
    for name, call in [*calls.items()] * rounds:
        spent = 0.0
        while spent < 0.15:
            start = time.process_time()
            call()
            spent += (once := time.process_time() - start)
            best[name] = min(best[name], once)
    return best


def loosest(run: Callable[[float], float], goal: float) -> Callable[[], float]:
    return partial(run, next(x for x in TOLERANCES if abs(run(x) / goal - 1) < 1e-9))


def values() -> None:
    widths, ratios = (-22, 8, 12, 9, 6, 6), []
    print_row(("network", "tnad, ms", "default tol", "quimb, ms", "by", "ratio"), widths)
    for name, make in NETWORKS.items():
        goal = by_tnad(network := make(), None)
        peers = {x.__name__: loosest(partial(by_quimb, x, network), goal) for x in methods(network)}
        first = seconds(peers, 1)
        best = min(first, key=first.__getitem__)
        ours = partial(by_tnad, network)
        times = seconds(
            {"tnad": loosest(ours, goal), "default": partial(ours, None), best: peers[best]}
        )
        ratios.append([times[best] / times[x] for x in ("tnad", "default")])
        print_row(
            [name, *[f"{1e3 * x:.1f}" for x in times.values()], best, f"{ratios[-1][0]:.1f}"],
            widths,
        )
    tuned, default = map(geometric_mean, zip(*ratios, strict=True))
    print(
        f"In geometric mean, {tuned:.1f}× as fast as quimb, or {default:.1f}× at the default tol."
    )


def reference(name: str, network: Network) -> float:
    if name.startswith("random"):
        return log_of(tnad.beliefs(*network).value(12, strip_exponent=True))
    closed = doubled(network) if network.norm else network
    return log_of(tnad.approximate(*closed[:2], 16, strip_exponent=True))


def clusters() -> None:
    widths, ratios = (-22, 5, 9, 8, 7, 9, 9, 6), []
    print_row(
        ("network", "bonds", "error", "tnad, ms", "tensors", "error", "quimb, ms", "ratio"), widths
    )
    for name, size in CLUSTERS:
        exact = reference(name, network := NETWORKS[name]())
        found = tnad.beliefs(*network)
        peers = {
            x.__name__: partial(
                converged(x, network, 1e-10).contract_gloop_expand, size, strip_exponent=True
            )
            for x in [bp.D1BP, *[bp.D2BP] * network.norm]
        }
        theirs = log_of(peers["D1BP"]()) - exact
        for loops in range(size, 13):
            if abs(error := log_of(found.value(loops, True)) - exact) <= abs(theirs) + 1e-8:
                break
        times = seconds({"tnad": partial(found.value, loops, True), **peers}, 2)
        ours, best = times.pop("tnad"), min(times.values())
        ratios.append(best / ours)
        cells = (
            loops,
            f"{error:.2e}",
            f"{1e3 * ours:.0f}",
            size,
            f"{theirs:.2e}",
            f"{1e3 * best:.0f}",
        )
        print_row([name, *cells, f"{best / ours:.1f}"], widths)
    print(f"In geometric mean, {geometric_mean(ratios):.1f}× as fast as quimb.")


def growth() -> None:
    widths = (7, 15, 18)
    print_row(("tensors", "µs each: value", "with clusters of 6"), widths)
    for count in (200, 2000, 20_000):
        network = ising(regular(count), 0.4)
        calls = {n: lambda n=n, x=network: tnad.beliefs(*x).value(n, True) for n in (0, 6)}
        print_row([count, *[f"{1e6 * x / count:.0f}" for x in seconds(calls).values()]], widths)


def main() -> None:
    parts = {x.__name__: x for x in (values, clusters, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.filterwarnings("ignore", module="quimb")
    with threadpool_limits(1):
        for name in parser.parse_args().only:
            parts[name]()
            print()


if __name__ == "__main__":
    main()
