"""One iPEPS energy-and-gradient, against the usual hand-written torch version.

The state is a D = 3 one that examples/heisenberg_ipeps.py optimised. Both versions start CTMRG from
the same boundary. tnad goes on until no element changes by more than --tol, and the other takes the
number of steps that plain CTMRG needs for that. Each run is a fresh process, and the versions
alternate. Memory is the growth of the peak resident size over the first call, as Linux counts it.

    python benchmarks/ipeps.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import ctmrg
import heisenberg_ipeps as ipeps

import tnad


def hand_written(a, environment, steps):
    """torch.einsum, unrolled CTMRG, and an eigh whose gaps are broadened."""
    import torch

    class Eigh(torch.autograd.Function):
        @staticmethod
        def forward(ctx, matrix):
            w, v = torch.linalg.eigh(matrix)
            ctx.save_for_backward(w, v)
            return w, v

        @staticmethod
        def backward(ctx, dw, dv):
            w, v = ctx.saved_tensors
            gaps = w - w[:, None]
            return v @ (torch.diag(dw) + gaps / (gaps**2 + 1e-20) * (v.T @ dv)) @ v.T

    def normalised(x):
        return x / x.norm()

    a = torch.tensor(a, requires_grad=True)
    corner, edge = map(torch.tensor, environment)
    chi, d2 = edge.shape[:2]
    b = a
    for axes in [(0, 1, 4, 3, 2), (0, 3, 2, 1, 4), (0, 2, 1, 4, 3)]:
        b = b + b.permute(axes)
    b = normalised(b)
    open_site = torch.einsum("suldr,tvmeq->stuvlmderq", b, b).reshape(2, 2, d2, d2, d2, d2)
    site = open_site[0, 0] + open_site[1, 1]
    for _ in range(steps):
        x = torch.einsum("ab,ali->bli", corner, edge)
        x = torch.einsum("bli,buj->liuj", x, edge)
        x = torch.einsum("liuj,uldr->idjr", x, site).reshape(chi * d2, chi * d2)
        w, v = Eigh.apply(normalised(x + x.T))
        kept = w.abs().argsort(descending=True)[:chi]
        p = v[:, kept].reshape(chi, d2, chi)
        x = torch.einsum("aui,alb->uilb", p, edge)
        x = torch.einsum("uilb,uldr->ibdr", x, site)
        x = torch.einsum("ibdr,bdj->irj", x, p)
        corner, edge = normalised(torch.diag(w[kept])), normalised(x + x.permute(2, 1, 0))
    x = torch.einsum("ab,blc->alc", corner, edge) @ corner
    x = torch.einsum("alc,aui->lcui", x, edge)
    x = torch.einsum("lcui,cdj->luidj", x, edge)
    half = torch.einsum("luidj,stuldr->stirj", x, open_site)
    density = torch.einsum("stirj,pqirj->sptq", half, half)
    energy = 2 * (density * torch.tensor(ipeps.BOND)).sum() / torch.einsum("spsp", density)
    energy.backward()
    return energy.item(), a.grad.numpy()


def with_tnad(a, environment, tol):
    (energy, _), gradient = tnad.value_and_grad(ipeps.energy, has_aux=True)(a, environment, tol)
    return float(energy), tnad.to_numpy(gradient)


def resident(field):
    """A line of Linux's account of this process, in bytes."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])


def measure(version, problem):
    data = np.load(problem)
    if version == "hand-written":
        run, limit = hand_written, int(data["steps"])
    else:
        tnad.set_backend(version)
        run, limit = with_tnad, float(data["tol"])
    # A small problem first loads each library's code, which is no part of the call's cost.
    run(data["small"], (data["small_corner"], data["small_edge"]), limit)
    arguments = data["a"], (data["corner"], data["edge"]), limit
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before, start = resident("VmRSS"), time.perf_counter()
    energy, gradient = run(*arguments)
    first, growth = time.perf_counter() - start, resident("VmHWM") - before
    start = time.perf_counter()
    run(*arguments)
    seconds = time.perf_counter() - start
    print(json.dumps([first, seconds, growth, energy, gradient.ravel().tolist()]))


def write_problem(file, options):
    a = np.load(options.state)
    small = np.random.default_rng(0).random((2, 2, 2, 2, 2))
    (corner, edge), chi = ipeps.first_environment(a, options.chi), options.chi
    site = tnad.trace(ipeps.double_layer(a))
    _, info = tnad.fixed_point(ctmrg.step, (corner, edge), site, tol=options.tol, return_info=True)
    small_corner, small_edge = ipeps.first_environment(small, 4)
    problem = {"a": a, "corner": corner, "edge": edge, "steps": info.steps, "tol": options.tol}
    np.savez(file, small=small, small_corner=small_corner, small_edge=small_edge, **problem)
    print(f"D = {a.shape[1]}, χ = {chi}, {info.steps} steps to {options.tol:g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", default=Path(__file__).parent / "networks" / "ipeps_d3.npy")
    parser.add_argument("--chi", type=int, default=32)
    parser.add_argument("--tol", type=float, default=1e-9)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backends", nargs="+", default=["torch", "numpy"])
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)

    runs = {version: [] for version in ["hand-written", *options.backends]}
    with tempfile.TemporaryDirectory() as folder:
        problem = str(Path(folder) / "problem.npz")
        write_problem(problem, options)
        for _ in range(options.rounds):
            for version, results in runs.items():
                command = [sys.executable, __file__, "--measure", version, problem]
                results.append(json.loads(subprocess.check_output(command)))

    def medians(version):
        return [statistics.median(run[i] for run in runs[version]) for i in range(3)]

    _, peer_seconds, peer_growth = medians("hand-written")
    peer_gradient = np.array(runs["hand-written"][0][4])
    print(
        "version       first call  next call  speed-up   memory  share          energy  grad. error"
    )
    for version, results in runs.items():
        first, seconds, growth = medians(version)
        off = np.linalg.norm(results[0][4] - peer_gradient) / np.linalg.norm(peer_gradient)
        print(
            f"{version:<13}{first:9.3f} s{seconds:9.3f} s{peer_seconds / seconds:9.2f}×"
            f"{growth / 1e6:6.0f} MB{growth / peer_growth:7.2f}{results[0][3]:16.10f}{off:13.1e}"
        )


if __name__ == "__main__":
    main()
