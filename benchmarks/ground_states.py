"""tnad.mps with SU(2) beside block2 and its own U(1), and its correlations beside TeNPy's.

    python benchmarks/ground_states.py [warm] [whole] [correlations] [--peers PYTHON]

Every run is a new process on one thread, timed by its CPU seconds, imports left out. block2 brings
its own MKL and OpenMP, so --peers may name a Python that has block2 and physics-tenpy. block2
counts multiplets, and gets as many for each state as tnad has on its middle bond.

warm: one sweep there and back without noise, after the bonds have grown and one more such sweep.
    block2's Davidson threshold is a tenth of its discarded weight.
whole: from the list of terms until the first sweep within 1e-7 of the highest final energy.
    Both drop weights under 1e-12, and block2 gets the best of several schedules.
"""

import argparse
import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from typing import NamedTuple

from timing import geometric_mean, print_row

WITHIN, MOST_SWEEPS = 1e-7, 8
# For block2's whole runs: the shares of the full bond in its first sweeps, and its last threshold.
SCHEDULES = [([0.1, 0.3], 1e-8), ([0.25], 1e-9), ([0.25], 1e-7)]


class Model(NamedTuple):
    name: str
    length: int
    width: int  # round a cylinder, or 1 for a chain

    @property
    def sites(self) -> int:
        return self.length * self.width

    @property
    def bonds(self) -> list[tuple[int, int]]:
        sites, width = range(self.sites), self.width
        around = [(i, i - i % width + (i + 1) % width) for i in sites] if width > 1 else []
        return around + [(i, i + width) for i in sites[:-width]]

    def __str__(self) -> str:
        return f"{self.name} {self.length} × {self.width}"


def tnad_problem(model: Model, conserve: str) -> tuple:
    from tnad import mps

    if model.name == "Heisenberg":
        site, charge = mps.spin(0.5, conserve), 0
        terms = [(1.0, site.exchange, bond) for bond in model.bonds]
    else:
        site, charge = mps.electron(conserve), (model.sites, 0)
        terms = [(-1.0, site.hopping, bond) for bond in model.bonds]
        terms += [(4.0, site.double, (i,)) for i in range(model.sites)]
    sites = [site] * model.sites
    return mps.hamiltonian(sites, terms), mps.random_state(sites, charge, seed=0)


def by_tnad(model: Model, conserve: str, states: int, is_warm: bool) -> dict:
    from tnad import mps

    def report(energy: float, state: mps.State) -> None:
        nonlocal latest
        history.append((energy, time.process_time() - start))
        latest = state
        if is_warm and max(state.bonds) > 0.9 * states and not is_timed:
            raise StopIteration
        if not is_warm and len(history) > 1 and abs(history[-2][0] - energy) < WITHIN:
            raise StopIteration

    mps.spin()  # which imports the backend
    history, latest, is_timed, start = [], None, False, time.process_time()
    hamiltonian, latest = tnad_problem(model, conserve)
    how = {"callback": report, "on_fail": "warn"}
    with contextlib.suppress(StopIteration):
        mps.dmrg(
            hamiltonian,
            latest,
            states,
            max_sweeps=MOST_SWEEPS,
            tol=1e-12 if is_warm else 1e-8,
            **how,
        )
    if is_timed := is_warm:
        mps.dmrg(hamiltonian, latest, states, max_sweeps=2, noise=0, **how)
    middle = latest.tensors[model.sites // 2].legs[0]
    return {"history": history, "bond": round(states * len(middle.charges) / middle.dim)}


def by_block2(model: Model, bond: int, schedule: tuple | None) -> dict:
    from pyblock2.driver.core import DMRGDriver, SymmetryTypes

    def sweep(size: int, noise: float, threshold: float) -> None:
        """There and back, which block2 counts as two sweeps. It keeps its environments."""
        if history:
            engine, kinds = driver._dmrg, driver.bw
            engine.bond_dims, engine.noises = kinds.b.VectorUBond([size]), kinds.VectorFP([noise])
            engine.davidson_conv_thrds = kinds.VectorFP([threshold])
            energy = engine.solve(2, state.center == 0, 0)
        else:
            how = {
                "bond_dims": [size],
                "noises": [noise],
                "thrds": [threshold],
                "cutoff": 1e-12 if schedule else 1e-20,
            }
            energy = driver.dmrg(mpo, state, n_sweeps=2, tol=0, store_wfn_spectra=False, **how)
        history.append((energy, time.process_time() - start))

    history, start = [], time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        is_spin = model.name == "Heisenberg"
        driver = DMRGDriver(4 << 30, scratch, False, symm_type=SymmetryTypes.SU2, n_threads=1)
        if is_spin:
            driver.initialize_system(n_sites=model.sites, heis_twos=1, spin=0)
        else:
            driver.initialize_system(n_sites=model.sites, n_elec=model.sites, spin=0)
        terms = driver.expr_builder()
        for i, j in model.bonds:
            if is_spin:
                terms.add_term("(T+T)0", sorted([i, j]), -(3**0.5) / 2)
            else:
                terms.add_term("(C+D)0", [i, j, j, i], -(2**0.5))
        for i in range(model.sites * (not is_spin)):
            terms.add_term("((C+(C+D)0)1+D)0", [i] * 4, 4.0)
        mpo = driver.get_mpo(terms.finalize(adjust_order=not is_spin), iprint=0)
        shares, threshold = schedule or ([0.03, 0.12, 0.5, 1], None)
        sizes = [max(round(share * bond), 8) for share in shares]
        even = None if is_spin else [1.0] * model.sites
        state = driver.get_random_mps(tag="state", bond_dim=[*sizes, bond][0], occs=even)
        for size in sizes:
            sweep(size, 1e-5, 1e-6)
        for _ in range(MOST_SWEEPS if schedule else 2):
            sweep(bond, 0, threshold or driver._dmrg.discarded_weights[-1] / 10)
            if schedule and len(history) > 1 and abs(history[-2][0] - history[-1][0]) < WITHIN:
                break
        if not schedule:  # it reports the lowest energy before a truncation, and tnad its state's
            history[-1] = driver.expectation(state, mpo, state), history[-1][1]
        driver.finalize()
    return {"history": history, "bond": bond}


def tnad_correlations(model: Model, states: int) -> dict:
    from tnad import mps

    state = mps.dmrg(*tnad_problem(model, "Sz"), states, max_sweeps=2, on_fail="warn")[1]
    site = mps.electron() if model.name == "Hubbard" else mps.spin(0.5, "Sz")
    matrix = site.product("up+", "up-") if model.name == "Hubbard" else site.product("z", "z")
    start = time.process_time()
    value = mps.correlations(state, matrix)[3, 8]
    return {"history": [(value, time.process_time() - start)]}


def tenpy_correlations(model: Model, states: int) -> dict:
    from tenpy import MPS, FermiHubbardChain, SpinChain, TwoSiteDMRGEngine

    logging.disable()
    if model.name == "Hubbard":
        chain, names = FermiHubbardChain({"L": model.sites, "U": 4.0}), ("Cdu", "Cu")
    else:
        chain, names = SpinChain({"L": model.sites, "conserve": "Sz"}), ("Sz", "Sz")
    state = MPS.from_lat_product_state(chain.lat, [["up"], ["down"]])
    options = {"trunc_params": {"chi_max": states, "svd_min": 1e-16}, "combine": True}
    engine = TwoSiteDMRGEngine(state, chain, options | {"lanczos_params": {"N_max": 4}})
    for _ in range(3):
        engine.sweep()
    start = time.process_time()
    value = state.correlation_function(*names, hermitian=True)[3, 8]
    return {"history": [(value, time.process_time() - start)]}


def run(python: str, function: object, *args: object) -> dict:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    command = [python, __file__, "--here", json.dumps([function.__name__, *args])]
    return json.loads(subprocess.check_output(command, env=os.environ | threads).splitlines()[-1])


def compare(title: str, rows: dict[Model, dict[str, tuple[float, float]]]) -> None:
    """Each contender has a value and seconds, and the first is tnad."""
    print(title)
    widths, ratios = (-20, -14, 16, 8, 11), {}
    print_row(["model", "code", "value", "seconds", "its / tnad"], widths)
    for model, row in rows.items():
        (_, ours), *_ = row.values()
        for name, (value, seconds) in row.items():
            ratios.setdefault(name, []).append(seconds / ours)
            cells = f"{value:.9f}", f"{seconds:.2f}", f"{seconds / ours:.2f}"
            print_row([str(model), name, *cells], widths)
    means = [f"{name} {geometric_mean(x):.2f}" for name, x in ratios.items()]
    print("geometric means:", ", ".join(means[1:]), flush=True)


def warm(options: argparse.Namespace) -> None:
    rows = {}
    for model in Model("Heisenberg", 8, 6), Model("Hubbard", 6, 4):
        runs = {
            "tnad, SU(2)": (
                ours := run(sys.executable, by_tnad, model, "SU2", options.states, True)
            )
        }
        runs["block2, SU(2)"] = run(options.peers, by_block2, model, ours["bond"], None)
        if not options.no_abelian:
            runs["tnad, U(1)"] = run(sys.executable, by_tnad, model, "Sz", options.states, True)
        ends = {name: found["history"][-2:] for name, found in runs.items()}
        rows[model] = {name: (b[0], b[1] - a[1]) for name, (a, b) in ends.items()}
    compare(f"A warm sweep at {options.states} states", rows)


def whole(options: argparse.Namespace) -> None:
    rows = {}
    for model, states in (Model("Hubbard", 32, 1), 400), (Model("Heisenberg", 6, 4), 1000):
        ours = run(sys.executable, by_tnad, model, "SU2", states, False)
        theirs = [run(options.peers, by_block2, model, ours["bond"], x) for x in SCHEDULES]
        lowest = min(x["history"][-1][0] for x in theirs)
        goal = max(ours["history"][-1][0], lowest) + WITHIN
        rows[model] = {
            name: min((x for y in runs for x in y["history"] if x[0] <= goal), key=lambda x: x[1])
            for name, runs in {"tnad, SU(2)": [ours], "block2, SU(2)": theirs}.items()
        }
    compare("Whole runs, at 400 and 1,000 states", rows)


def correlations(options: argparse.Namespace) -> None:
    codes = {
        "tnad": (sys.executable, tnad_correlations),
        "TeNPy": (options.peers, tenpy_correlations),
    }
    rows = {
        model: {name: run(*code, model, states)["history"][0] for name, code in codes.items()}
        for model, states in [(Model("Hubbard", 32, 1), 100), (Model("Heisenberg", 32, 1), 60)]
    }
    compare("All pairs of c†↑ c↑ at 100 states, and of Sᶻ Sᶻ at 60, with U(1)", rows)


def main() -> None:
    parts = {f.__name__: f for f in (warm, whole, correlations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--states", type=int, default=2000, help="of the warm sweeps")
    parser.add_argument("--no-abelian", action="store_true", help="leave out their slowest runs")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--here", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        name, model, *args = options.here
        warnings.simplefilter("ignore")
        return print(json.dumps(globals()[name](Model(*model), *args)))
    for part in options.parts or parts:
        parts[part](options)


if __name__ == "__main__":
    main()
