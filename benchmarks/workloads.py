"""The networks that the contraction benchmarks run."""

import json
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import opt_einsum

SIZES = ("small", "medium", "large")
SETS = ("physics", "shuffled", "extra")


class Workload(NamedTuple):
    name: str
    size: str
    labels: list[list[int]]
    shapes: list[tuple[int, ...]]

    @property
    def subscripts(self) -> str:
        labels = sorted({label for row in self.labels for label in row}, reverse=True)
        letters = {label: opt_einsum.get_symbol(i) for i, label in enumerate(labels)}
        inputs = ",".join("".join(letters[label] for label in row) for row in self.labels)
        return inputs + "->" + "".join(letters[label] for label in labels if label < 0)

    @property
    def result_shape(self) -> tuple[int, ...]:
        sizes = dict(zip(chain(*self.labels), chain(*self.shapes), strict=True))
        return tuple(sizes[label] for label in sorted(sizes, reverse=True) if label < 0)

    def dp_path(self, minimize: str = "flops") -> list[tuple[int, ...]]:
        optimizer = opt_einsum.DynamicProgramming(minimize=minimize)
        found = opt_einsum.contract_path(
            self.subscripts, *self.shapes, shapes=True, optimize=optimizer
        )
        return found[0]

    def arrays(self, dtype: str) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [random_array(rng, shape, dtype) for shape in self.shapes]


def random_array(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    x = rng.normal(size=shape)
    return np.asarray(x + 1j * rng.normal(size=shape) if "complex" in dtype else x, dtype)


def load(which: str = "physics", sizes: tuple[str, ...] = SIZES) -> list[Workload]:
    """`shuffled` is `physics` with its tensors, axes and labels in random orders."""
    file = Path(__file__).parent / "networks" / f"{which.replace('shuffled', 'physics')}.json"
    workloads = [
        Workload(row["name"], row["size"], row["labels"], [tuple(s) for s in row["shapes"]])
        for row in json.loads(file.read_text())
    ]
    if which == "shuffled":
        workloads = [_shuffled(workload, seed) for seed, workload in enumerate(workloads)]
    return [workload for size in sizes for workload in workloads if workload.size == size]


def _shuffled(workload: Workload, seed: int) -> Workload:
    rng = np.random.default_rng(seed)
    renamed = {}
    for sign in (1, -1):
        alike = sorted({label for row in workload.labels for label in row if sign * label > 0})
        renamed.update(zip(alike, rng.permutation(alike).tolist(), strict=True))
    labels, shapes = [], []
    for tensor in rng.permutation(len(workload.labels)):
        axes = rng.permutation(len(workload.labels[tensor]))
        labels.append([renamed[workload.labels[tensor][axis]] for axis in axes])
        shapes.append(tuple(workload.shapes[tensor][axis] for axis in axes))
    return workload._replace(labels=labels, shapes=shapes)
