"""Times symmetric tensors beside TeNPy and packed symmray. Ratios above 1 favour tnad.

    python benchmarks/symmetric.py [--mode value gradient split] [--size small] [--only hubbard]

A peer gets the quickest of tnad's order and the dense one, the quickest order of the operands in
each step, and the quicker of one thread and all of them.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import symmray
import symmray.packed.parallel
from block_networks import BlockNetwork, at_its_best, in_symmray, in_tenpy, load
from tenpy.linalg import np_conserved as npc
from tenpy.linalg.truncation import svd_theta
from threadpoolctl import ThreadpoolController
from timing import geometric_mean, interleaved, print_row
from workloads import SIZES

import tnad

WIDTHS = (-24, -6, 11, -14, 11, 6, 10)
THREADS = symmray.packed.parallel.get_num_threads()
Calls = dict[str, Callable]


def values(network: BlockNetwork) -> Calls:
    ours = partial(tnad.ncon, network.tensors, network.labels)
    calls, expected = {"tnad": ours}, tnad.numpy.linalg.norm(ours())
    peers = {
        "TeNPy": (npc.tensordot, [in_tenpy(x) for x in network.tensors]),
        "symmray": (symmray.tensordot, [in_symmray(x).to_packed() for x in network.tensors]),
    }
    for name, (tensordot, tensors) in peers.items():
        calls[name] = at_its_best(network, tensordot, lambda f, xs=tensors: f(xs), glance)
        np.testing.assert_allclose(calls[name]().norm(), expected, rtol=1e-11)
    return calls


def gradients(network: BlockNetwork) -> Calls:
    """On torch: the value, and every tensor's gradient of its squared norm. TeNPy has none."""
    import torch

    with tnad.config(backend="torch"):
        plain, ours = ([tnad.numpy.copy(x) for x in network.tensors] for _ in range(2))
    leaves = [x.data.requires_grad_() for x in ours]
    theirs = [in_symmray(x, lambda a: torch.tensor(a, requires_grad=True)) for x in network.tensors]
    blocks = [block for x in theirs for block in x.blocks.values()]

    def by_tnad() -> tuple:
        result = tnad.ncon(ours, network.labels).data
        return torch.autograd.grad(result, leaves, result.detach())

    def by_symmray(contract: Callable) -> tuple:
        results = list(contract(theirs).blocks.values())
        seeds = [x.detach() for x in results]
        return torch.autograd.grad(results, blocks, seeds, materialize_grads=True)

    calls = {
        "tnad": by_tnad,
        "symmray": at_its_best(network, symmray.tensordot, by_symmray, glance),
    }
    np.testing.assert_allclose(*[sum(float((g**2).sum()) for g in f()) for f in calls.values()])
    return calls | {"forward": partial(tnad.ncon, plain, network.labels)}


def splits(network: BlockNetwork) -> Calls:
    """Of the network's result, down the middle, back to the size of its largest leg."""
    tensor = tnad.ncon(network.tensors, network.labels)
    axes, rank = list(range(tensor.ndim)), max(tensor.shape)
    groups = axes[: (tensor.ndim + 1) // 2], axes[(tensor.ndim + 1) // 2 :]
    array, packed = in_tenpy(tensor), in_symmray(tensor).to_packed()
    options = {"chi_max": rank, "svd_min": None, "trunc_cut": None}

    def by_tenpy() -> tuple:
        u, s, vh, _, norm = svd_theta(array.combine_legs(groups, qconj=[1, -1]), options)
        return u.split_legs(0), norm * np.linalg.norm(s), vh.split_legs(1)

    def by_symmray() -> tuple:
        u, s, vh = packed.fuse(*groups).svd_truncated(max_bond=rank, cutoff=0.0, absorb=None)
        return u.unfuse_all(), s, vh.unfuse_all()

    ours = partial(tnad.linalg.split, tensor, groups[0], max_rank=rank, absorb=None)
    kept = [by_tenpy()[1], np.linalg.norm(by_symmray()[1].to_dense())]
    np.testing.assert_allclose(kept, tnad.numpy.linalg.norm(ours()[1]), rtol=1e-9)
    return {"tnad": ours, "TeNPy": by_tenpy, "symmray": by_symmray}


def glance(calls: Calls) -> dict[str, float]:
    return interleaved(calls, rounds=2)


def race(calls: Calls, rounds: int) -> dict[str, float]:
    """Threads are set for each turn, since symmray lowers BLAS's for the whole process."""
    best, pools = dict.fromkeys(calls, np.inf), ThreadpoolController()
    own = {"TeNPy": [(1, 1)], "symmray": [(1, THREADS), (1, 1)]}
    turns = [(name, *x) for name in calls for x in [(THREADS, THREADS), *own.get(name, [])]]
    for name, of_blas, of_symmray in turns * rounds:
        if name == "symmray" and of_symmray != symmray.packed.parallel.get_num_threads():
            symmray.packed.parallel.set_num_threads(of_symmray)
        with pools.limit(limits=of_blas):
            best[name] = min(best[name], interleaved({name: calls[name]}, 1, 0.01, [name])[name])
    symmray.packed.parallel.set_num_threads(THREADS)
    return best


def run_table(mode: str, networks: list[BlockNetwork]) -> None:
    print(f"\n{mode}")
    headings = "network", "size", "tnad µs", "best peer", "its µs", "ratio"
    print_row([*headings, *["/ forward"] * (mode == "gradient")], WIDTHS)
    ratios = {size: [] for size in SIZES}
    for network in networks:
        times = race(MODES[mode](network), 2 if network.size == "large" else 6)
        ours, forward = times.pop("tnad"), times.pop("forward", None)
        peer = min(times, key=times.__getitem__)
        row = [times[peer] / ours, *([ours / forward] if forward else [])]
        ratios[network.size].append(row)
        cells = [network.name, network.size, f"{ours * 1e6:.0f}", peer, f"{times[peer] * 1e6:.0f}"]
        print_row([*cells, *(f"{x:.2f}" for x in row)], WIDTHS)
    for size, rows in ratios.items():
        if rows:
            means = [f"{geometric_mean(column):.2f}" for column in zip(*rows, strict=True)]
            print_row(["geometric mean", size, "", "", "", *means], WIDTHS)


MODES = {"value": values, "gradient": gradients, "split": splits}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", nargs="+", default=list(MODES), choices=list(MODES))
    parser.add_argument("--size", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of networks' names")
    options = parser.parse_args()
    tnad.show_config()
    networks = [x for x in load() if x.size in options.size]
    for mode in options.mode:
        run_table(mode, [x for x in networks if any(part in x.name for part in options.only)])


if __name__ == "__main__":
    main()
