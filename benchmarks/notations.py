"""Repeated `tensor` and `einsum` calls on the small networks, against `ncon` on the same ones.

python benchmarks/notations.py
"""

import numpy as np
from timing import geometric_mean, interleaved, print_row
from workloads import Workload, load

import tnad

WIDTHS = (-22, 8, 8, 8, 12, 12)


def timings(workload: Workload) -> dict[str, float]:
    arrays, labels, subscripts = workload.arrays("float64"), workload.labels, workload.subscripts
    named = {f"t{k}": x for k, x in enumerate(arrays)}
    text = "y[:] := " + " * ".join(f"t{k}{row}" for k, row in enumerate(labels))
    calls = {
        "ncon": lambda: tnad.ncon(arrays, labels),
        "tensor": lambda: tnad.tensor(text, **named),
        "einsum": lambda: tnad.einsum(subscripts, *arrays),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["ncon"](), atol=1e-8)
    return interleaved(calls, rounds=9, seconds=0.01)


def main() -> None:
    print_row(["µs a call", "ncon", "tensor", "einsum", "tensor/ncon", "einsum/ncon"], WIDTHS)
    ratios = []
    for workload in load("physics", ("small",)):
        seconds = timings(workload)
        ratios.append([seconds[name] / seconds["ncon"] for name in ("tensor", "einsum")])
        times = [f"{1e6 * s:.1f}" for s in seconds.values()]
        print_row([workload.name, *times, *(f"{r:.2f}" for r in ratios[-1])], WIDTHS)
    for name, summary in (("geometric mean", geometric_mean), ("worst (target 1.3)", max)):
        columns = zip(*ratios, strict=True)
        print_row([name, "", "", "", *(f"{summary(column):.2f}" for column in columns)], WIDTHS)


if __name__ == "__main__":
    main()
