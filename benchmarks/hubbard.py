"""A whole DMRG run of the Hubbard chain at U = 4, beside TeNPy's. Ratios above 1 favour tnad.

    python benchmarks/hubbard.py [--chi 100 400] [--sites 32]

Each run is a new process that starts from the Néel state, so planning counts and imports do not.
Its time is until the first sweep within 1e-7 of the highest energy at which any of the runs ends.
TeNPy gets the best of several settings.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from timing import print_row

WIDTHS = (4, -42, 17, 6, 8, 6, 10)
WITHIN, MOST_SWEEPS = 1e-7, 12
# Whether it fuses legs, the most Lanczos steps, and its threads.
TENPY_SETTINGS = [(True, 20, 1), (True, 6, 1), (False, 6, 1), (True, 6, 0)]


def by_tnad() -> Callable[..., None]:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from hubbard_dmrg import hamiltonian

    import tnad
    from tnad import mps

    def sweep(sites: int, chi: int, report: Callable[[float], None]) -> None:
        site = mps.electron()
        start = mps.product_state([site] * sites, [1 + i % 2 for i in range(sites)])
        chain = hamiltonian(site, [4.0] * sites, 1)
        mps.dmrg(chain, start, chi, noise=0, callback=lambda energy, _: report(energy))

    tnad.asarray(0.0)  # which imports the backend
    return sweep


def by_tenpy(combine: bool, steps: int) -> Callable[..., None]:
    from tenpy import MPS, FermiHubbardChain, TwoSiteDMRGEngine

    def sweep(sites: int, chi: int, report: Callable[[float], None]) -> None:
        model = FermiHubbardChain({"L": sites, "U": 4.0, "cons_N": "N", "cons_Sz": "Sz"})
        start = MPS.from_lat_product_state(model.lat, [["up"], ["down"]])
        options = {
            "trunc_params": {"chi_max": chi, "svd_min": 1e-10},
            "lanczos_params": {"N_max": steps},
            "combine": combine,
            "mixer": False,
        }
        engine = TwoSiteDMRGEngine(start, model, options)
        engine.pre_run_initialize()
        while True:
            report(float(engine.run_iteration()[0]))

    return sweep


def run_here(sites: int, chi: int, settings: list) -> None:
    """Prints each sweep's energy, the time until then, and the process's peak memory in MB."""
    sweep, history = by_tenpy(*settings) if settings else by_tnad(), []

    def report(energy: float) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        history.append((energy, time.perf_counter() - start, peak))
        has_settled = len(history) > 1 and abs(history[-2][0] - energy) < WITHIN
        if has_settled or len(history) == MOST_SWEEPS:
            raise StopIteration

    start = time.perf_counter()
    with contextlib.suppress(StopIteration):
        sweep(sites, chi, report)
    print(json.dumps(history))


def run(sites: int, chi: int, *settings: object, threads: int = 0) -> list:
    limits = dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"] * bool(threads), str(threads)
    )
    command = [sys.executable, __file__, "--here", json.dumps([sites, chi, settings])]
    return json.loads(subprocess.check_output(command, env=os.environ | limits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chi", type=int, nargs="+", default=[100, 400])
    parser.add_argument("--sites", type=int, default=32)
    parser.add_argument("--here", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return run_here(*options.here)
    # In another process, since a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, "-c", "import tnad; tnad.show_config()"], check=True)
    print_row(["χ", "code", "energy", "sweeps", "seconds", "MB", "its / tnad"], WIDTHS)
    for chi in options.chi:
        histories = {
            f"TeNPy, combine={combine}, N_max={steps}, threads={threads or 'all'}": run(
                options.sites, chi, combine, steps, threads=threads
            )
            for combine, steps, threads in TENPY_SETTINGS
        }
        histories, ours = {"tnad": run(options.sites, chi), **histories}, None
        goal = max(history[-1][0] for history in histories.values()) + WITHIN
        for name, history in histories.items():
            sweeps = next(i for i, (energy, *_) in enumerate(history, 1) if energy <= goal)
            energy, seconds, peak = history[sweeps - 1]
            ours = ours or seconds
            cells = f"{energy:.10f}", sweeps, f"{seconds:.2f}", f"{peak:.0f}"
            print_row([chi, name, *cells, f"{seconds / ours:.2f}"], WIDTHS)


if __name__ == "__main__":
    main()
