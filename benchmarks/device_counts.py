"""Counts what tnad asks of a GPU, on the simulated device of the tests. No GPU is needed.

    python benchmarks/device_counts.py [networks] [dmrg] [hubbard_dmrg]

A launch is an operation of torch's other than a view or an allocation. It counts for the tnad that
Python imports, and the examples beside that, so PYTHONPATH can name another checkout.
"""

import argparse
import contextlib
import importlib
import io
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from block_networks import load
from timing import print_row

import tnad

sys.path += [
    str(Path(__file__).parents[1] / "tests"),
    str(Path(tnad.__file__).parents[1] / "examples"),
]
from accelerators import device_named

DEVICE = device_named("torch", "simulated", needs_doubles=True)
EXAMPLES = {"dmrg": ["--model", "heisenberg"], "hubbard_dmrg": ["--chi", "100"]}
SWEEPS = 3


def counts() -> np.ndarray:
    from simulated_device import State

    return np.array([State.launches, State.reads, State.uploaded])


def counted(call: Callable[[], object]) -> np.ndarray:
    before = counts()
    call()
    return counts() - before


def with_gradient(tensors: list, labels: list) -> object:
    result = tnad.ncon(tensors, labels).data
    return torch.autograd.grad(result, [x.data for x in tensors], result.detach())


def networks() -> None:
    print("A first call's uploads are a share of the size of its inputs and result.")
    widths = -24, -9, 14, 14, 16, 6, 13
    first, repeated = ["first: uploads", "launches"], ["again: launches", "waits", "bytes uploaded"]
    print_row(["network", "", *first, *repeated], widths)
    for name, size, labels, tensors in load():
        if size == "small":
            continue
        for mode, f in (("value", tnad.ncon), ("gradient", with_gradient)):
            forget_plans()
            with tnad.config(backend="torch", device=DEVICE):
                placed = [tnad.numpy.copy(x) for x in tensors]
            for x in placed:
                x.data.requires_grad_(mode == "gradient")
            (launches, _, uploaded), again = (counted(partial(f, placed, labels)) for _ in range(2))
            nbytes = sum(x.data.nbytes for x in (*tensors, tnad.ncon(tensors, labels)))
            print_row(
                [name, mode, f"{uploaded / nbytes:.3f}", *map(str, [launches, *again])], widths
            )


def forget_plans() -> None:
    tnad._run.calls._runners.clear()
    tnad.release_workspaces()


def bond(name: str) -> None:
    """The mean over an example's last sweep, from one call of `eigs` to the next."""
    example, eigs, starts, inside = importlib.import_module(name), tnad.linalg.eigs, [], []

    def marked(*args: object, **options: object) -> object:
        starts.append(counts())
        found = eigs(*args, **options)
        inside.append(counts() - starts[-1])
        return found

    users = [
        x for x in list(sys.modules.values()) if getattr(x, "__dict__", {}).get("eigs") is eigs
    ]
    for module in users:
        module.eigs = marked
    with tnad.config(backend="torch", device=DEVICE), contextlib.redirect_stdout(io.StringIO()):
        example.main([*EXAMPLES[name], "--sweeps", str(SWEEPS)])
    for module in users:
        module.eigs = eigs
    bonds = len(starts) // SWEEPS
    launches, waits, uploaded = (starts[-1] - starts[-1 - bonds]) / bonds
    print(
        f"A bond of {name}.py in sweep {SWEEPS}: {launches:.0f} launches "
        f"({np.mean(inside[-1 - bonds : -1], 0)[0]:.0f} inside eigs), {waits:.1f} waits, "
        f"{uploaded / 1e3:.1f} kB uploaded"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of networks, {', '.join(EXAMPLES)}")
    for part in parser.parse_args().parts or ["networks", *EXAMPLES]:
        networks() if part == "networks" else bond(part)


if __name__ == "__main__":
    main()
