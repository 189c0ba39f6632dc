"""A ring of small matrices, planned and contracted from cold, against cotengra's greedy order.

    python benchmarks/long_ring.py

Each time is the best CPU time of three new processes, taken after their imports.
"""

import subprocess
import sys
import time

import numpy as np


def cold_seconds(side, count):
    rng = np.random.default_rng(0)
    matrices = list(np.linalg.qr(rng.normal(size=(count, 3, 3)))[0])
    labels = [[i + 1, (i + 1) % count + 1] for i in range(count)]
    if side == "cotengra":
        import cotengra

        began = time.process_time()
        value = cotengra.array_contract(matrices, labels, (), optimize="greedy")
    else:
        import tnad

        began = time.process_time()
        if side == "tnad":
            value = tnad.ncon(matrices, labels)
        else:
            value, _ = tnad.value_and_grad(lambda xs: tnad.ncon(xs, labels))(matrices)
    seconds = time.process_time() - began
    product = np.eye(3)
    for matrix in matrices:
        product = product @ matrix
    np.testing.assert_allclose(value, np.trace(product), atol=1e-9)
    return seconds


def main():
    cases = [("tnad", 1000), ("tnad", 10_000), ("cotengra", 10_000), ("tnad-gradient", 10_000)]
    turns = [
        [float(subprocess.check_output([sys.executable, __file__, x, str(n)])) for x, n in cases]
        for _ in range(3)
    ]
    seconds = np.min(turns, axis=0)
    for (side, count), best in zip(cases, seconds, strict=True):
        print(f"{side:14} {count:6} matrices {best:7.3f} s")
    to_peer, to_short = seconds[1] / seconds[2], seconds[1] / seconds[0]
    print(f"{to_peer:.2f}x cotengra's time (target: 3 at most)")
    print(f"{to_short:.1f}x the time of the short ring (target: 15 at most)")
    sys.exit(bool(to_peer > 3 or to_short > 15))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(cold_seconds(sys.argv[1], int(sys.argv[2])))
    else:
        main()
