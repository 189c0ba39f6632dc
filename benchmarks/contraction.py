"""Times tnad beside the fastest pre-planned peer on each network. Ratios above 1 favour tnad."""

import argparse
import itertools
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from contenders import Calls, contenders
from timing import geometric_mean, interleaved, print_row
from workloads import SETS, SIZES, Workload, load

import tnad

WIDTHS = (-22, -6, 11, -14, 11, 6, 7)
SIDE = 2000  # of the square product


def check_agreement(calls: Calls, dtype: str) -> None:
    tolerance = 1e4 * np.finfo(dtype).eps
    ours = [tnad.to_numpy(x) for x in calls["tnad"]()]
    for name, call in calls.items():
        for mine, theirs in zip(ours, call(), strict=True):
            error = np.linalg.norm(mine - tnad.to_numpy(theirs)) / np.linalg.norm(mine)
            if not error < tolerance:
                raise SystemExit(f"{name} differs from tnad by {error:.1e}")


def quickest_square(backend: str, dtype: str, device: str) -> Callable:
    """A large square product, whose speed stands for the machine's peak."""
    square = Workload("square", "large", [[-1, 1], [1, -2]], [(SIDE, SIDE)] * 2)
    calls = contenders(square, backend, "value", dtype, device)
    times = interleaved({name: calls[name] for name in ("tnad", "opt_einsum")}, 3)
    return calls[min(times, key=times.__getitem__)]


def measure(
    workload: Workload, calls: Calls, backend: str, mode: str, rounds: int, square: Callable | None
) -> dict:
    race = partial(interleaved, own_threads=("pytblis", "torch.einsum") * (backend == "numpy"))
    first = race(calls, 1 if workload.size == "large" else 2)
    quickest = min(time for name, time in first.items() if name != "tnad")
    # Peers that are far behind cannot be the fastest, and would only use up time.
    close = {name: calls[name] for name in calls if name == "tnad" or first[name] < 1.5 * quickest}
    # The square takes its turns too, as a shared machine's peak changes by the minute.
    later = race(close | ({"square": square} if square else {}), rounds)
    times = {name: min(later[name], first[name]) for name in close}
    ours = times.pop("tnad")
    peer = min(times, key=times.__getitem__)
    row = {"name": workload.name, "size": workload.size, "tnad": ours, "peer": peer,
           "peer_time": times[peer], "ratio": times[peer] / ours}  # fmt: skip
    if square:
        cost = tnad.plan(workload.labels, workload.shapes).cost * (1 if mode == "value" else 3)
        row["share_of_peak"] = cost / ours / (SIDE**3 / later["square"])
    return row


def run_table(options: argparse.Namespace, backend: str, mode: str, dtype: str) -> list[dict]:
    print(f"\n{options.set} networks on {backend}, {mode}, {dtype}, {options.device}")
    print_row(("network", "size", "tnad µs", "best peer", "its µs", "ratio", "of peak"), WIDTHS)
    square = quickest_square(backend, dtype, options.device) if "large" in options.size else None
    rows = []
    for workload in load(options.set, options.size):
        if not any(part in workload.name for part in options.only):
            continue
        rounds = options.rounds or {"small": 20, "medium": 20, "large": 4}[workload.size]
        is_large = workload.size == "large"
        calls = contenders(workload, backend, mode, dtype, options.device)
        check_agreement(calls, dtype)
        row = measure(workload, calls, backend, mode, rounds, square if is_large else None)
        cells = [workload.name, workload.size, f"{row['tnad'] * 1e6:.1f}", row["peer"]]
        cells += [f"{row['peer_time'] * 1e6:.1f}", f"{row['ratio']:.2f}"]
        if is_large:
            cells.append(f"{row['share_of_peak']:.0%}")
        print_row(cells, WIDTHS)
        rows.append({"set": options.set, "backend": backend, "mode": mode, "dtype": dtype, **row})
    for size in options.size:
        if chosen := [row for row in rows if row["size"] == size]:
            ratios = [row["ratio"] for row in chosen]
            line = f"{size}: geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
            if (backend, mode, size) == ("jax", "value", "small"):
                allowed = [(row["peer_time"] + 10e-6) / row["tnad"] for row in chosen]
                line += f"; allowing 10 µs a call, {geometric_mean(allowed):.2f}"
            print(line)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", nargs="+", choices=["numpy", "torch", "jax"])
    parser.add_argument("--mode", nargs="+", default=["value"], choices=["value", "gradient"])
    parser.add_argument("--dtype", nargs="+", choices=["float64", "float32", "complex128"])
    parser.add_argument("--device", default="cpu", help="such as cuda or mps")
    parser.add_argument("--size", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--set", default="physics", choices=SETS)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of networks' names")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--json", type=Path, help="append the rows to this file, one a line")
    options = parser.parse_args()
    backends = options.backend or ["numpy" if options.device == "cpu" else "torch"]
    dtypes = options.dtype or ["float32" if options.device == "mps" else "float64"]
    if "numpy" in backends and options.device != "cpu":
        parser.error("numpy runs only on the CPU")
    tnad.show_config()
    for backend, mode, dtype in itertools.product(backends, options.mode, dtypes):
        rows = run_table(options, backend, mode, dtype)
        if options.json:
            with options.json.open("a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    main()
