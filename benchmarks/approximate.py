"""`approximate` beside quimb's `contract_compressed` and a plain boundary MPS, at equal max_bond.

quimb gets an order from cotengra's `HyperCompressedOptimizer` for each way of compressing, early
and late, and runs each with three gauge distances. Its error is that of the most accurate of those
six, and its time that of the quickest, though no one setting need give both. An error is the
relative one of ln Z, in geometric mean over three random networks, or one past a bond of 16.
Planning is timed for neither.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lattices
import numpy as np
from lattices import Network
from threadpoolctl import threadpool_limits
from timing import geometric_mean, interleaved, print_row

import tnad
import tnad.numpy as tnp

CASES = {"gaussian": (4, 16), "nishimori": (4, 16), "peps_norm": (16, 64), "cubic": (4, 16)}
EXACT = Path(__file__).parent / "networks" / "exact_log_z.json"  # for each seed
FLOOR = 1e-13  # of errors
PLANNING = 4.0  # seconds for each of cotengra's searches
COLUMNS = (
    "network",
    "bond",
    "error",
    "quimb's",
    "boundary",
    "time",
    "quimb's",
    "gradient",
    "checked",
)
WIDTHS = (-10, 4, 8, 8, 8, 7, 7, 8, 8)


def log_z(tensors: list, labels: list, max_bond: int) -> float:
    mantissa, exponent = tnad.approximate(tensors, labels, max_bond, strip_exponent=True)
    return tnp.log(abs(mantissa)) + exponent * np.log(10)


def without_reruns(f: Callable) -> object:
    """Leaves out the runs at nearby points, by which a gradient looks for zeros."""
    with tnad.config(check_ties=False):
        return f()


def boundary_log_z(tensors: list, max_bond: int) -> float:
    """Row after row of a square is absorbed, made canonical by QR, and cut on the way back."""
    side, total = round(len(tensors) ** 0.5), 0.0
    state = [np.ones((1, 1, 1))] * side
    for y in range(side):
        for x in range(side):
            is_missing = (y == 0, x == 0, y == side - 1, x == side - 1)
            site = np.expand_dims(tensors[y * side + x], tuple(np.flatnonzero(is_missing)))
            both = tnad.ncon([state[x], site], [[-1, 1, -4], [1, -2, -3, -5]])
            state[x] = both.reshape(both.shape[0] * both.shape[1], both.shape[2], -1)
        for x in range(side - 1):
            q, r = np.linalg.qr(state[x].reshape(-1, state[x].shape[2]))
            state[x] = q.reshape(*state[x].shape[:2], -1)
            state[x + 1] = np.tensordot(r, state[x + 1], 1)
        for x in range(side - 1, 0, -1):
            left, state[x] = tnad.linalg.split(state[x], [0], max_bond, absorb="left")
            state[x - 1] = state[x - 1] @ left
        total += np.log(size := np.linalg.norm(state[0]))
        state[0] = state[0] / size
    return total


def quimb_settings(network: Network, exact: float, max_bond: int, paths: dict) -> dict:
    """Paths that are missing are searched for, and added.

    The tensors are scaled so that their contraction is near 1, which spares quimb any rescaling.
    """
    import cotengra
    from quimb.tensor import Tensor, TensorNetwork

    scale = np.exp(-exact / len(network[0]))
    pairs = zip(*network, strict=True)
    whole = TensorNetwork([Tensor(x * scale, map(str, row)) for x, row in pairs])

    def run(when: str, distance: int) -> float:
        how = {"cutoff": 0.0, "compress_late": when == "late", "tree_gauge_distance": distance}
        path = tuple(map(tuple, paths[when]))
        return exact + np.log(abs(whole.contract_compressed(path, max_bond=max_bond, **how)))

    for when in {"early", "late"} - paths.keys():
        objective = cotengra.scoring.CompressedPeakObjective(max_bond, compress_late=when == "late")
        search = cotengra.HyperCompressedOptimizer(
            max_bond, minimize=objective, max_time=PLANNING, max_repeats=10**6, parallel=False
        )
        paths[when] = whole.contraction_tree(search).get_path()
    return {
        f"{when} {distance}": partial(run, when, distance)
        for when, distance in itertools.product(("early", "late"), (1, 2, 4))
    }


def error_of(found: float, exact: float) -> float:
    return max(abs(found / exact - 1), FLOOR)


def measured(name: str, max_bond: int, exacts: list[float], paths: dict) -> tuple[dict, dict]:
    """The errors and the times."""
    errors: dict[str, list[float]] = {}
    for seed, exact in enumerate(exacts):
        tensors, labels = network = getattr(lattices, name)(np.random.default_rng(seed))
        settings, seconds = quimb_settings(network, exact, max_bond, paths), {}
        calls = {"tnad": partial(log_z, *network, max_bond), **settings}
        if name != "cubic":
            calls["boundary"] = partial(boundary_log_z, tensors, max_bond)
        for key, call in calls.items():
            start = time.perf_counter()
            errors.setdefault(key, []).append(error_of(call(), exact))
            seconds[key] = time.perf_counter() - start
        if max_bond > 16:  # quimb would take minutes more
            break
    means = {key: geometric_mean(found) for key, found in errors.items()}
    means["quimb"] = min(means[key] for key in settings)

    gradient = partial(tnad.grad(log_z), tensors, labels, max_bond)
    timed = {key: settings[key] for key in sorted(settings, key=seconds.__getitem__)[:2]}
    ours = {
        "tnad": calls["tnad"],
        "checked": gradient,
        "gradient": partial(without_reruns, gradient),
    }
    times = interleaved(timed | ours, rounds=2 if seconds["tnad"] > 1 else 4)
    return means, times | {"quimb": min(times[key] for key in timed)}


def exact_values(name: str) -> list[float]:
    if name == "cubic":
        return [lattices.exact_cubic()]
    networks = [getattr(lattices, name)(np.random.default_rng(seed)) for seed in range(3)]
    found = [tnad.ncon(*x, strip_exponent=True, memory_limit=2e9) for x in networks]
    return [float(np.log(mantissa) + exponent * np.log(10)) for mantissa, exponent in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--paths", type=Path, help="a JSON file that keeps quimb's orders")
    parser.add_argument("--exact", action="store_true", help="compute the exact values afresh")
    options = parser.parse_args()
    paths = (
        json.loads(options.paths.read_text()) if options.paths and options.paths.exists() else {}
    )
    stored, ratios = json.loads(EXACT.read_text()), []
    print_row(COLUMNS, WIDTHS)
    for name in options.only:
        exacts = exact_values(name) if options.exact else stored[name]
        for max_bond in CASES[name]:
            with threadpool_limits(1):
                own = paths.setdefault(f"{name} {max_bond}", {})
                errors, times = measured(name, max_bond, exacts, own)
            factors = [times[key] / times["tnad"] for key in ("gradient", "checked")]
            ratios.append([x["tnad"] / x["quimb"] for x in (errors, times)] + factors)
            cells = [
                f"{errors[x]:.1e}" if x in errors else "" for x in ("tnad", "quimb", "boundary")
            ]
            cells += [f"{times[x]:.3f}" for x in ("tnad", "quimb")] + [f"{x:.1f}×" for x in factors]
            print_row([name, max_bond, *cells], WIDTHS)
    if options.paths:
        options.paths.write_text(json.dumps(paths))
    error, seconds, gradient, checked = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nIn geometric mean, {error:.2f} of quimb's error in {seconds:.2f} of its time.")
    print(f"A gradient takes {gradient:.1f}× the value's time, or {checked:.1f}× with its checks.")


if __name__ == "__main__":
    main()
