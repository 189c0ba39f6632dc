"""What all the environments of a closed network cost, in contractions of that network.

Each medium network is closed by one more tensor, which carries its open labels.
"""

from functools import partial

from timing import geometric_mean, interleaved, print_row
from workloads import Workload, load

import tnad

WIDTHS = (-22, 14, 15, 6)


def closed(workload: Workload) -> Workload:
    open_labels = sorted({x for row in workload.labels for x in row if x < 0}, reverse=True)
    rows = [*workload.labels, open_labels]
    labels = [[label if label > 0 else 100 - label for label in row] for row in rows]
    return workload._replace(labels=labels, shapes=[*workload.shapes, workload.result_shape])


def main() -> None:
    print_row(("network", "contraction µs", "environments µs", "ratio"), WIDTHS)
    ratios = []
    for workload in map(closed, load(sizes=("medium",))):
        arguments = workload.arrays("float64"), workload.labels
        calls = {f.__name__: partial(f, *arguments) for f in (tnad.ncon, tnad.environments)}
        one, every = interleaved(calls, rounds=200).values()
        ratios.append(every / one)
        cells = workload.name, f"{one * 1e6:.0f}", f"{every * 1e6:.0f}", f"{ratios[-1]:.2f}"
        print_row(cells, WIDTHS)
    print(f"geometric mean {geometric_mean(ratios):.2f}, highest {max(ratios):.2f}")


if __name__ == "__main__":
    main()
