"""Checks and times tnad on a GPU, in float64 on torch. It is sized for ten minutes on an H100.

    PYTHONPATH=. python benchmarks/gpu.py [--device cuda] [--only functions graphs ...] [--tiny]

It needs tnad's dependencies and torch; jax and cotengra join in if they are installed. A part that
fails is shown, and the rest still run. `--tiny --device cpu` tries the script itself.
"""

import argparse
import contextlib
import importlib
import io
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from math import prod
from pathlib import Path

import autoray
import block_networks
import numpy as np
import torch
import workloads
from calibrate import gpu_figures
from contenders import contenders
from contraction import check_agreement
from timing import geometric_mean, interleaved, print_row

import tnad
import tnad.numpy as tnp
from tnad.symmetric import Leg, random

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "examples")]
import graph_cases
from device_calls import CALLS, size

WIDTHS = -28, -10, 12, 12, 8
# A network fills the card once it has so many multiplications, or entries in its largest array.
FULL_COST, FULL_ENTRIES = 3e11, 1 << 26
DMRG_STEPS = {"heisenberg_matvec_1024": (4, 8), "hubbard_matvec_2000": (2, 4)}  # by what they grow
EXAMPLES = {
    "circuit_amplitude": "--rows 2 --columns 2 --depth 3",
    "circuit_vqe": "--qubits 4 --depth 1 --iterations 2",
    "dmrg": "--model heisenberg --sites 4 --chi 4 --sweeps 1",
    "fermionic_ipeps": "--chi 4 --iterations 1 --tol 1e-3",
    "heisenberg_ipeps": "--chi 4 --iterations 1 --tol 1e-3",
    "hubbard_dmrg": "--length 2 --width 1 --chi 4 --sweeps 1",
    "independent_sets": "--side 3",
    "ising_ctmrg": "--beta 0.3 --chi 2 --tol 1e-4",
    "ising_exact": "--side 3",
    "ising_mera": "--layers 1 --chi 2 --updates 2",
    "ising_trg": "--beta 0.3 --chi 2 --steps 3",
    "spin_glass": "--side 3 --cube 2 --chi 4",
    "tdvp": "--sites 4 --steps 1 --time 0.1",
    "tebd": "--sites 4 --steps 1 --time 0.1",
    "unit_cell_ipeps": "--chi 2 --iterations 1 --tol 1e-3",
    "vumps": "--chi 2 --field 2 --momenta 1",
}


def check_close(found: object, expected: object, tolerance: float, name: str) -> None:
    found, expected = (tnad.to_numpy(graph_cases.data(x)) for x in (found, expected))
    if not (error := np.linalg.norm(found - expected)) <= tolerance * max(
        np.linalg.norm(expected), 1
    ):
        raise AssertionError(f"{name} is off by {error:.1e}")


def print_target(name: str, figures: list[float], target: float) -> None:
    mean = geometric_mean(figures)
    print(f"{name}: {mean:.2f}; the target is {target}, {'met' if mean >= target else 'MISSED'}")


class Parts:
    def __init__(self, device: str, is_tiny: bool) -> None:
        self.device, self.is_tiny, self.step = device, is_tiny, 8 if is_tiny else 1
        self.rates = gpu_figures(device, 64 if is_tiny else 8192)
        print("Measured, for _planner/device.py:", {k: round(x, 2) for k, x in self.rates.items()})

    def race(self, **calls: Callable[[], object]) -> dict[str, float]:
        def awaited(f: Callable[[], object]) -> None:
            f()
            if self.device != "cpu":
                torch.accelerator.synchronize()

        return interleaved({name: partial(awaited, f) for name, f in calls.items()}, 3)

    def functions(self) -> None:
        """Every public function and its gradient, against numpy."""
        x = workloads.random_array(np.random.default_rng(1), (4, 4), "complex64")
        for name, call in list(CALLS.items())[:: self.step]:
            for f in (call, tnad.grad(lambda y, call=call: size(call(y)))):
                check_close(f(torch.tensor(x, device=self.device)), f(x), 2e-3, name)

    def blocks(self) -> None:
        """A symmetric contraction and its gradient, with sectors both large and small."""
        host = graph_cases.step_tensors([2, 9, 30, 9 if self.is_tiny else 300, 2], "complex128")
        expected = graph_cases.with_gradients(host)
        for backend in ["torch", *["jax"] * self._jax_has_it()]:
            with tnad.config(backend=backend, device=self.device):
                found = graph_cases.with_gradients([tnp.copy(x) for x in host])
            for a, b in zip(found, expected, strict=True):
                check_close(a, b, 1e-12, backend)

    def _jax_has_it(self) -> bool:
        try:
            return bool(importlib.import_module("jax").devices(self.device.partition(":")[0]))
        except (ImportError, RuntimeError) as error:
            print(f"jax is NOT CHECKED: {error}")
            return False

    def graphs(self) -> None:
        """Contractions that a CUDA graph captures and replays."""
        for name in graph_cases.CASES:
            graph_cases.check_replay(name, self.device)

    def full(self) -> None:
        """A full device raises torch's error, and tnad works afterwards."""
        x = torch.ones(1 << 20, dtype=torch.float64, device=self.device)
        try:
            tnad.ncon([x, x], [[-1], [-2]])
        except torch.OutOfMemoryError:
            return check_close(tnad.ncon([x, x], [[1], [1]]), np.float64(1 << 20), 0, "a sum")
        raise AssertionError("8 TB were found")

    def examples(self) -> None:
        """A short run of each of the physics examples."""
        for name, line in EXAMPLES.items():
            sys.argv[1:] = *line.split(), "--device", self.device
            with tnad.config(backend="torch"), contextlib.redirect_stdout(io.StringIO()):
                importlib.import_module(name).main()

    def dense(self) -> None:
        """Dense contraction beside the best of opt_einsum, cotengra and torch.einsum."""
        if not find_spec("cotengra"):
            print("cotengra is not installed, and so NOT AMONG THE PEERS")
        small, large = (workloads.load(sizes=(x,))[:: self.step] for x in ("small", "large"))
        sets = {"small": (small, 1), "filling": (small if self.is_tiny else map(grown, large), 1.3)}
        print_row(["network", "", "tnad µs", "best peer µs", "ratio"], WIDTHS)
        for kind, (networks, target) in sets.items():
            ratios: dict[str, list[float]] = {"value": [], "gradient": []}
            for network in networks:
                for mode, found in ratios.items():
                    calls = contenders(network, "torch", mode, "float64", self.device)
                    check_agreement(calls, "float64")
                    times = interleaved(calls, 3)
                    found.append(self._compared(network.name, mode, times))
            for mode, found in ratios.items():
                print_target(f"{kind} networks, {mode}", found, target)

    def _compared(self, name: str, mode: str, times: dict[str, float]) -> float:
        ours, theirs = times.pop("tnad"), min(times.values())
        cells = f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{theirs / ours:.2f}"
        print_row([name, mode, *cells], WIDTHS)
        return theirs / ours

    def symmetric(self) -> None:
        """Steps of symmetric DMRG, as a share of the speed of a large square product."""
        print_row(["network", "χ", "first µs", "again µs", "of peak"], WIDTHS)
        shares, steps = [], {"hubbard_matvec_100": (1,)} if self.is_tiny else DMRG_STEPS
        for name, _, labels, tensors in block_networks.load():
            for factor in steps.get(name, ()):
                legs = [[widened(leg, factor) for leg in x.legs] for x in tensors]
                xs = graph_cases.placed([random(x, seed=0) for x in legs], self.device)
                start = time.perf_counter()
                tnad.ncon(xs, labels).data[0].item()
                first = time.perf_counter() - start
                again = self.race(tnad=partial(tnad.ncon, xs, labels))["tnad"]
                shares.append(2e-12 * tnad.plan(labels, xs).cost / again / self.rates["arithmetic"])
                cells = f"{first * 1e6:.0f}", f"{again * 1e6:.0f}", f"{shares[-1]:.2f}"
                print_row([name, xs[0].shape[0], *cells], WIDTHS)
        print_target("share of the peak", shares, 0.5)

    def split(self) -> None:
        """`split` to half the side, beside torch.linalg.svd with its default driver."""
        print_row(["side", "", "tnad µs", "torch µs", "ratio"], WIDTHS)
        ratios = []
        for side in (300,) if self.is_tiny else (1024, 2048, 4096):
            rng, values = np.random.default_rng(0), np.logspace(0, -12, side)
            pair = torch.tensor(rng.normal(size=(2, side, side)), device=self.device)
            u, v = torch.linalg.qr(pair).Q * torch.tensor(values**0.5, device=self.device)
            a, half = u @ v.T, side // 2
            ours = partial(tnad.linalg.split, a, [0], max_rank=half)
            check_close(torch.matmul(*ours()), u[:, :half] @ v[:, :half].T, 1e-12, "split")
            times = self.race(tnad=ours, torch=partial(torch.linalg.svd, a, full_matrices=False))
            ratios.append(self._compared(str(side), "", times))
        print_target("split", ratios, 5)


def grown(network: workloads.Workload) -> workloads.Workload:
    """With its larger axes lengthened until it fills the card."""
    most, factor, found = max(map(max, network.shapes)), 1.0, network
    while True:
        factor *= 1.1
        shapes = [
            tuple(round(n * factor) if 2 * n > most else n for n in x) for x in network.shapes
        ]
        plan = tnad.plan(network.labels, shapes, memory_limit=float("inf"))
        if plan.cost > FULL_COST or max(plan.peak_bytes // 24, *map(prod, shapes)) > FULL_ENTRIES:
            return found
        found = network._replace(shapes=shapes)


def widened(leg: Leg, factor: int) -> Leg:
    """A bond grows. A site or an operator's channels do not."""
    sectors = {q: n * (factor if leg.dim > 16 else 1) for q, n in leg.sectors.items()}
    return Leg(leg.symmetry, sectors, dual=leg.dual)


PARTS = ["functions", "blocks", "graphs", "full", "examples", "symmetric", "split", "dense"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--tiny", action="store_true", help="sizes that time nothing of use")
    options = parser.parse_args()
    if options.device == "simulated":
        importlib.import_module("accelerators").device_named("torch", "simulated", True)
        torch.accelerator.synchronize = lambda: None  # it does each step at once
        autoray.register_backend(sys.modules["simulated_device"].Simulated, "torch")
    elif options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # jax must leave torch room
    tnad.show_config()
    parts, failed = Parts(options.device, options.tiny), []
    for name in options.only:
        part, start = getattr(parts, name), time.perf_counter()
        print(f"\n{part.__doc__}", flush=True)
        if name in ("graphs", "full") and not options.device.startswith("cuda"):
            print(f"{name}: NOT CHECKED, as it needs CUDA")
            continue
        try:
            part()
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
        outcome = "FAILED" if name in failed else "ran"
        print(f"{name}: {outcome} in {time.perf_counter() - start:.0f} s")
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
