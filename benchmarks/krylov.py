"""eigs and solve against scipy's, and the memory of the gradients of solve and expm_multiply.

    python benchmarks/krylov.py

The maps are those of a uniform MPS with bonds of size χ, and a sparse one that costs next to
nothing. Both libraries get the same function, start and tolerance. Of scipy's solvers the fastest
that reaches the tolerance is taken.
"""

import argparse
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse.linalg as scipys
from scipy.sparse import diags_array
from threadpoolctl import threadpool_limits
from timing import geometric_mean, interleaved, print_row

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, expm_multiply, solve

TOL = 1e-10
WIDTHS = (-18, -10, 8, 9, 9, -9, 11)
Map = Callable[[np.ndarray], np.ndarray]
Case = tuple[str, Callable, dict[str, Callable], Callable[[np.ndarray], float]]


def transfer(chi: int, hermitian: bool) -> Map:
    """Its largest eigenvalue is 1, and the next about 0.9."""
    site = np.random.default_rng(0).normal(size=(2, chi, chi))
    site = site + site.transpose(0, 2, 1) if hermitian else site
    stacked = site.reshape(2 * chi, chi)

    def plain(x: np.ndarray) -> np.ndarray:
        return stacked.T @ (x.reshape(chi, chi) @ site).reshape(2 * chi, chi)

    largest = abs(eigs(plain, np.eye(chi), hermitian=hermitian)[0][0])
    return lambda x: plain(x).reshape(-1) / largest


def hopping(size: int, hermitian: bool) -> Map:
    """On a disordered chain, with one site that binds."""
    potential = np.random.default_rng(0).uniform(0, 0.3, size)
    potential[0], back = 0.7, 0.2 if hermitian else 0.1
    matrix = diags_array([back, potential, 0.2], offsets=[-1, 0, 1], shape=(size, size)).tocsr()
    return lambda x: matrix @ x


def cases(matvec: Map, size: int, hermitian: bool) -> Iterator[Case]:
    v = np.random.default_rng(1).normal(size=size)
    as_operator = partial(scipys.LinearOperator, (size, size), dtype=float)

    def eigen_residual(x: np.ndarray) -> float:
        image = matvec(x.real) + 1j * matvec(x.imag)
        return np.linalg.norm(image - np.vdot(x, image) * x)

    arpack = scipys.eigsh if hermitian else scipys.eigs
    yield (
        "eigs",
        lambda: eigs(matvec, v, hermitian=hermitian, tol=TOL)[1][0],
        {arpack.__name__: lambda: arpack(as_operator(matvec), 1, v0=v, tol=TOL)[1][:, 0]},
        eigen_residual,
    )

    def shifted(x: np.ndarray) -> np.ndarray:
        return 1.02 * x - matvec(x)

    def by_scipy(method: Callable) -> np.ndarray:
        # Its MINRES measures the residual against ‖A‖ ‖x‖, and would stop short.
        return method(as_operator(shifted), v, rtol=TOL / 100 if method is scipys.minres else TOL)[
            0
        ]

    methods = (
        [scipys.cg, scipys.minres] if hermitian else [scipys.gmres, scipys.lgmres, scipys.bicgstab]
    )
    yield (
        "solve",
        lambda: solve(shifted, v, hermitian=hermitian, tol=TOL),
        {method.__name__: partial(by_scipy, method) for method in methods},
        lambda x: np.linalg.norm(shifted(x) - v) / np.linalg.norm(v),
    )


def compare_times(bonds: list[int], sizes: list[int]) -> None:
    print_row(["solver", "map", "size", "tnad ms", "scipy ms", "by", "scipy/tnad"], WIDTHS)
    maps = [(transfer, x, x * x) for x in bonds] + [(hopping, x, x) for x in sizes]
    ratios: dict[str, list[float]] = {}
    for hermitian in (True, False):
        for make, argument, size in maps:
            for name, ours, theirs, residual in cases(make(argument, hermitian), size, hermitian):
                assert residual(ours()) < 2 * TOL
                theirs = {key: call for key, call in theirs.items() if residual(call()) < 2 * TOL}
                times = interleaved({"tnad": ours, **theirs}, rounds=3)
                best, name = min(theirs, key=times.__getitem__), name + ", Hermitian" * hermitian
                ratios.setdefault(name, []).append(ratio := times[best] / times["tnad"])
                shown = [f"{1e3 * times[key]:.2f}" for key in ("tnad", best)]
                print_row([name, make.__name__, size, *shown, best, f"{ratio:.2f}"], WIDTHS)
    for name, found in ratios.items():
        print(f"{name}: scipy takes {geometric_mean(found):.2f} times as long, in geometric mean")


def compare_memories(size: int = 20_000) -> None:
    """The peak of a gradient, as the problem needs ever more iterations."""
    energies, calls = np.linspace(0, 1, size), [0]

    def times(v: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        calls[0] += 1
        return diagonal * v

    def evolved(diagonal: np.ndarray, hardness: int) -> np.ndarray:
        return expm_multiply(times, energies + 1j, diagonal, t=50j * hardness, hermitian=True)

    def solved(diagonal: np.ndarray, hardness: int, hermitian: bool) -> np.ndarray:
        return solve(times, energies + 1, diagonal + 0.05 / hardness**2, hermitian=hermitian)

    widths = (-18, 16, 16)
    print_row(["\ngradient of", "calls of matvec", "peak in vectors"], (-19, *widths[1:]))
    for name, f, itemsize in [
        ("expm_multiply", evolved, 16),
        ("solve, Hermitian", partial(solved, hermitian=True), 8),
        ("solve", partial(solved, hermitian=False), 8),
    ]:
        for hardness in (1, 4, 16):
            calls[0] = 0
            tracemalloc.start()
            tnad.grad(lambda x, f=f, n=hardness: tnp.sum(tnp.real(f(x, n))))(energies)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print_row([name, calls[0], f"{peak / size / itemsize:.0f}"], widths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chi", type=int, nargs="+", default=[23, 64, 160])
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000, 50_000])
    options = parser.parse_args()
    threadpool_limits(1)  # or scipy's BLAS and numpy's would fight for the cores
    compare_times(options.chi, options.sizes)
    compare_memories()


if __name__ == "__main__":
    main()
