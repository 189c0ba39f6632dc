"""Fits the rates of tnad's cost model to matrix products of random shapes on this machine.

With --device it measures the three figures from which a GPU's rates follow.
"""

import argparse
from collections.abc import Callable
from itertools import count, islice

import numpy as np
from scipy.optimize import nnls
from timing import interleaved

from tnad._planner.device import SMALL_PRODUCT, Rates, streaming


def product_call(backend: str, a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    out = np.ones((max(len(a), len(b)), a.shape[1], b.shape[2]))
    if backend == "numpy":
        return lambda: np.matmul(a, b, out=out)
    if backend == "torch":
        import torch

        x, y, z = (torch.from_numpy(item).expand(len(out), -1, -1) for item in (a, b, out))
        return lambda: torch.bmm(x, y, out=z)
    import jax

    jax.config.update("jax_enable_x64", True)
    # XLA's slow kernel for a transposed left operand is a separate figure of the model.
    turned = b.strides[1] < b.strides[2]
    x, y = (np.broadcast_to(item, (len(out), *item.shape[1:])) for item in (a, b))
    x, y = jax.device_put((x, y.mT if turned else y))
    product = jax.jit(lambda x, y: x @ (y.mT if turned else y))
    return lambda: product(x, y).block_until_ready()


def sample(rng: np.random.Generator, backend: str) -> tuple[bool, list[float], float] | None:
    """Whether a random product is small, what the model counts in it, and its nanoseconds."""
    m, k, n = (int(3 * rng.choice([20, 200, 1000, 100_000]) ** rng.random()) for _ in range(3))
    batch = 1 if rng.random() < 0.4 else int(np.exp(rng.uniform(1, 9)))
    lefts, rights = rng.permutation([1, batch])
    sizes = lefts * m * k, rights * k * n, batch * m * n
    if max(sizes) > 1 << 24 or not 2e5 < batch * m * k * n < 8e8:
        return None
    left_t, right_t = rng.integers(2, size=2)
    a = np.ones((lefts, k, m)).mT if left_t else np.ones((lefts, m, k))
    b = np.ones((rights, n, k)).mT if right_t else np.ones((rights, k, n))
    call = product_call(backend, a, b)
    call()
    each = [1, m * k * n, m * k, k * n, m * n, m * k * left_t, k * n * right_t]
    counts = [batch * number for number in each] + [1, sum(map(streaming, sizes))]
    return m * k * n <= SMALL_PRODUCT, counts, interleaved({"": call}, 2, 0.002)[""] * 1e9


def gpu_figures(device: str, side: int) -> dict[str, float]:
    """What `Device.on_gpu` takes: GB/s, TFLOP/s in float64, and the µs of a launch."""
    import torch

    a, b = torch.ones(2, side, side, dtype=torch.float64, device=device)
    few = a[0, :8]

    def repeated(f: Callable[[], object], times: int) -> float:
        def call() -> None:
            for _ in range(times):
                f()
            b[0, 0].item()  # waits for the device

        return interleaved({"": call}, 3)[""] / times

    return {
        "bandwidth": 2 * a.nbytes / repeated(lambda: b.copy_(a), 50) / 1e9,
        "arithmetic": 2 * side**3 / repeated(lambda: torch.mm(a, a, out=b), 3) / 1e12,
        "launch": repeated(lambda: few + few, 1000) * 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy", choices=["numpy", "torch", "jax"])
    parser.add_argument("--products", type=int, default=600)
    parser.add_argument("--device", help="such as cuda; it is measured through torch")
    parser.add_argument("--side", type=int, default=8192, help="of the matrices on that device")
    options = parser.parse_args()
    if options.device:
        figures = gpu_figures(options.device, options.side)
        print("_GPU =", {name: float(f"{x:.3g}") for name, x in figures.items()})
        return
    rng = np.random.default_rng(0)
    samples = filter(None, (sample(rng, options.backend) for _ in count()))
    rows = list(islice(samples, max(options.products, 40)))
    for name, is_small in (("small", True), ("large", False)):
        shares = np.array([np.divide(r[1], r[2]) for r in rows if r[0] == is_small])
        rates = nnls(shares, np.ones(len(shares)))[0]
        print(f"{name} = {Rates(*(float(f'{rate:.2g}') for rate in rates[:-2]))}")
        print(f"  {len(shares)} products, scatter {np.std(np.log(shares @ rates)):.0%}")


if __name__ == "__main__":
    main()
