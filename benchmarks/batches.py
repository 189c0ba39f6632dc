"""An MPS classifier on torch beside loops of matmuls, and `approximate` on irregular graphs.

A step is one of Adam, in float32, on a batch of 128. "Loop" is the quickest of three ways to write
the sweep by hand. The first call is the first such step, with all its planning.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import lattices
import networkx
import numpy as np
import torch
from timing import geometric_mean, interleaved, print_row

import tnad

CLASSIFIERS = [(196, 20), (784, 32)]  # sites and bonds
BATCH, CLASSES = 128, 10
COLUMNS = "sites", "bond", "loop ms", "ncon", "stripped", "first / step", "keeps order"
WIDTHS = (5, 4, 8, 6, 8, 12, 11)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Classifier:
    def __init__(self, sites: int, bond: int) -> None:
        torch.manual_seed(0)
        cores = torch.eye(bond)[:, None] + 0.01 * torch.randn(sites, bond, 2, bond)
        weights = torch.ones(bond) / bond, cores, torch.randn(bond, CLASSES)
        self.left, self.cores, self.head = map(torch.Tensor.requires_grad_, weights)
        self.adam, self.sites, self.bond = torch.optim.Adam(weights, 1e-5), sites, bond
        pixels = torch.rand(sites, BATCH)
        self.x = torch.stack([1 - pixels, pixels], -1)
        self.y = torch.randint(CLASSES, (BATCH,))
        self.labels = [[1], *([i, sites + 1 + i, i + 1] for i in range(1, sites + 1))]
        self.labels += [[sites + 1, -2], *([-1, sites + 1 + i] for i in range(1, sites + 1))]

    def tensors(self, batch: int = BATCH) -> list[torch.Tensor]:
        return [self.left, *self.cores.unbind(), self.head, *self.x[:, :batch].unbind()]

    def by_ncon(self) -> torch.Tensor:
        return tnad.ncon(self.tensors(), self.labels, hyper=True)

    def stripped(self) -> torch.Tensor:
        mantissa, exponent = tnad.ncon(self.tensors(), self.labels, hyper=True, strip_exponent=True)
        return mantissa * 10**exponent

    def features_first(self) -> torch.Tensor:
        v = self.left.expand(BATCH, -1)
        for a, x in zip(self.cores.flatten(1, 2), self.x[:, :, None], strict=True):
            v = (v[:, :, None] * x).flatten(1) @ a
        return v @ self.head

    def by_sums(self) -> torch.Tensor:
        v = self.left.expand(BATCH, -1)
        for a, x in zip(self.cores.flatten(2), self.x[..., None], strict=True):
            v = ((v @ a).view(BATCH, 2, -1) * x).sum(1)
        return v @ self.head

    def by_bmm(self) -> torch.Tensor:
        v = self.left.expand(BATCH, -1)
        for a, x in zip(self.cores.flatten(2), self.x[:, :, None], strict=True):
            v = torch.bmm(x, (v @ a).view(BATCH, 2, -1))[:, 0]
        return v @ self.head

    def step(self, logits: Callable[[], torch.Tensor]) -> None:
        self.adam.zero_grad()
        torch.nn.functional.cross_entropy(logits(), self.y).backward()
        self.adam.step()


def classifiers() -> None:
    print_row(COLUMNS, WIDTHS)
    ratios, small = [], Classifier(30, 4)
    small.step(small.by_ncon)  # pays for the imports
    for sites, bond in CLASSIFIERS:
        model = Classifier(sites, bond)
        loops = model.features_first, model.by_sums, model.by_bmm
        steps = {
            f.__name__: partial(model.step, f) for f in (*loops, model.by_ncon, model.stripped)
        }
        first, expected = seconds(steps["by_ncon"]), model.by_sums()
        for logits in (*loops, model.by_ncon, model.stripped):
            assert (logits() - expected).norm() < 1e-3 * expected.norm()
        times = interleaved(steps, rounds=5)
        loop = min(times[f.__name__] for f in loops)
        ratios.append([times["by_ncon"] / loop, times["stripped"] / loop])
        paths = [tnad.plan(model.labels, model.tensors(n), hyper=True).path for n in (BATCH, 37)]
        cells = [sites, bond, f"{1e3 * loop:.1f}", *(f"{x:.2f}×" for x in ratios[-1])]
        print_row([*cells, f"{first / times['by_ncon']:.0f}", paths[0] == paths[1]], WIDTHS)
    print_row(
        ["mean", "", "", *(f"{geometric_mean(x):.2f}×" for x in np.transpose(ratios))], WIDTHS
    )


def random_graph(spins: int) -> lattices.Network:
    graph = networkx.random_regular_graph(3, spins, seed=0)
    bonds = {frozenset(edge): label for label, edge in enumerate(graph.edges, 1)}
    labels = [[bonds[frozenset(edge)] for edge in graph.edges(spin)] for spin in graph]
    return lattices.ising(np.full(len(bonds), 0.4), labels)


def diagnosis(diseases: int = 100, count: int = 265) -> lattices.Network:
    """Each symptom that is seen is a noisy OR of some diseases, as a chain of factors."""
    rng, shares = np.random.default_rng(0), np.arange(1, diseases + 1) ** -0.7
    tensors = [np.array([1 - p, p]) for p in rng.uniform(0.01, 0.1, diseases)]
    labels = [[1 + disease] for disease in range(diseases)]
    while len(labels) < count:
        tensors.append(np.array([0.99, 0.01]))
        labels.append([len(labels) + 1])
        for cause in rng.choice(diseases, rng.integers(3, 20), False, shares / shares.sum()):
            p = rng.uniform(0.1, 0.9)
            tensors.append(np.array([[[1, 0], [1 - p, p]], [[0, 1], [0, 1]]]))
            labels.append([len(labels), 1 + cause, len(labels) + 1])
        tensors[-1], labels[-1] = tensors[-1][..., 1], labels[-1][:-1]
    return tensors, labels


def report(name: str, network: lattices.Network) -> None:
    start = time.perf_counter()
    try:
        outcome = f"{tnad.approximate(*network, max_bond=4, hyper=True):.6e}"
    except tnad.NetworkError:
        outcome = "refused"
    print(f"{name}, {len(network[0])} tensors: {outcome} in {time.perf_counter() - start:.1f} s")


def planning() -> None:
    print("approximate, with max_bond=4")
    for spins in (400, 1000):
        report("random 3-regular graph", random_graph(spins))
    report("diagnosis", network := diagnosis())
    print(f"ncon gives {tnad.ncon(*network, hyper=True):.6e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["classifiers", "planning"])
    part = parser.parse_args().part
    for run in (classifiers, planning):
        if part in (None, run.__name__):
            run()
