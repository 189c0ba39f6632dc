"""The U(1) quench of examples/tdvp.py against TeNPy's two-site TDVP, and the time of its gradient.

    OMP_NUM_THREADS=1 python benchmarks/quench.py [--sites 32] [--chi 128] [--time 5]

Both evolve the Néel state with the same steps, bond dimension and cutoff, and their steps take
turns. TeNPy's Lanczos iteration stops at a looser tolerance, and its compiled extension is in use.
"""

import argparse
import logging
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tenpy.algorithms.tdvp import TwoSiteTDVPEngine
from tenpy.models.xxz_chain import XXZChain
from tenpy.networks.mps import MPS
from tenpy.tools import optimization
from timing import print_row

import tnad
from tnad import mps

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import tdvp

CUTOFF = 1e-7  # of the Schmidt values
WIDTHS = (6, 5, 8, 8, 11, 12, 11)


def tenpys_engine(sites: int, chi: int, dt: float) -> TwoSiteTDVPEngine:
    model = XXZChain({"L": sites, "Jxx": 1.0, "Jz": 1.0, "hz": 0.0, "bc_MPS": "finite"})
    neel = (["up", "down"] * sites)[:sites]
    state = MPS.from_product_state(model.lat.mps_sites(), neel, unit_cell_width=sites)
    options = {
        "dt": dt,
        "N_steps": 1,
        "max_trunc_err": 1.0,
        "trunc_params": {"chi_max": chi, "svd_min": CUTOFF, "trunc_cut": None},
        "lanczos_params": {"P_tol": CUTOFF / 100},
    }
    return TwoSiteTDVPEngine(state, model, options)


def seconds(f, *args) -> float:
    start = time.perf_counter()
    f(*args)
    return time.perf_counter() - start


def compare_values(sites: int, chi: int, steps: int, dt: float) -> None:
    assert optimization.have_cython_functions, "TeNPy lacks its compiled extension"
    site, engine = mps.spin(0.5, "Sz"), tenpys_engine(sites, chi, dt)
    hamiltonian, state = tdvp.neel_chain(site, sites, 1.0)
    middle, ours, theirs = (sites - 1) // 2, 0.0, 0.0
    print_row(["time", "χ", "tnad s", "TeNPy s", "TeNPy/tnad", "⟨Sᶻ⟩", "difference"], WIDTHS)
    for step in range(1, steps + 1):
        start = time.perf_counter()
        state = mps.evolve(hamiltonian, state, dt, 1, chi, cutoff=CUTOFF)
        times = time.perf_counter() - start, seconds(engine.run)
        ours, theirs = ours + times[0], theirs + times[1]
        if step % 4 == 0 or step == steps:
            value = mps.expectation(state, site.z, (middle,))
            difference = value - engine.psi.expectation_value("Sz", [middle])[0]
            cells = [f"{x:.2f}" for x in (*times, times[1] / times[0])]
            bond = max(state.bonds)
            print_row([f"{step * dt:g}", bond, *cells, f"{value:.8f}", f"{difference:.0e}"], WIDTHS)
    print(f"All {steps} steps: tnad {ours:.1f} s, TeNPy {theirs:.1f} s, {theirs / ours:.2f} times")


def timed_runs(is_differentiated: bool, *settings: float) -> tuple[float, list[float]]:
    """The last value or its slope, and the time of each run. Later runs check the derivative."""
    starts = []

    def last(delta: float) -> float:
        starts.append(time.perf_counter())
        return tdvp.quench(delta, *settings, True)[-1]

    found = (tnad.grad(last) if is_differentiated else last)(1.0)
    return found, np.diff([*starts, time.perf_counter()]).tolist()


def time_gradient(sites: int, chi: int, steps: int, dt: float) -> None:
    """Each in a new process, so that neither finds the other's plans."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        value, (forward,) = pool.submit(timed_runs, False, sites, steps, dt, chi).result()
        print(f"Forward: {forward:.1f} s for {value:.8f}", flush=True)
        slope, (first, *checks) = pool.submit(timed_runs, True, sites, steps, dt, chi).result()
    print(f"Gradient: {first:.1f} s for {slope:.8f}, {first / forward:.2f} times as long")
    print(f"{len(checks)} reruns check it at the dropped values, in {sum(checks):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=32)
    parser.add_argument("--chi", type=int, default=128)
    parser.add_argument("--time", type=float, default=5.0)
    parser.add_argument("--dt", type=float, default=0.25)
    parser.add_argument("--only", choices=["values", "gradient"])
    options = parser.parse_args()
    settings = options.sites, options.chi, round(options.time / options.dt), options.dt
    logging.disable()
    warnings.filterwarnings("ignore", module="tenpy")
    if options.only != "gradient":
        compare_values(*settings)
    if options.only != "values":
        time_gradient(*settings)


if __name__ == "__main__":
    main()
