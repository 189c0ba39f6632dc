"""Random networks for property tests, with numpy.einsum as their reference."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


class Case(NamedTuple):
    tensors: list
    labels: list
    conj: list

    def expected(self, tensors=None, optimize=False):
        """By numpy.einsum, with no optimisation unless it is asked for."""
        numbers = {x: i for i, x in enumerate({x for row in self.labels for x in row})}
        arguments = []
        for x, row, flag in zip(tensors or self.tensors, self.labels, self.conj, strict=True):
            arguments += [x.conj() if flag else x, [numbers[label] for label in row]]
        output = sorted((label for label in numbers if label < 0), reverse=True)
        return np.einsum(*arguments, [numbers[label] for label in output], optimize=optimize)


def random_array(rng, shape, dtype="float64"):
    if dtype.startswith("int"):
        return rng.integers(-3, 4, shape).astype(dtype)
    real, imaginary = rng.normal(size=(2, *shape))
    return np.array(real + 1j * imaginary if dtype.startswith("complex") else real, dtype)


def scrambled(rng, x):
    """The same values, lying differently in memory."""
    kind = rng.integers(4) if x.ndim else 0
    if kind == 1:
        axes = rng.permutation(x.ndim)
        return x.transpose(axes).copy().transpose(np.argsort(axes))
    if kind == 2:
        return x[::-1].copy()[::-1]
    return np.repeat(x, 2, axis=-1)[..., ::2] if kind == 3 else x


def random_case(seed, sizes=(1, 2, 2, 3, 3), dtypes=("float64",), closed=False, most_labels=8):
    """Bonds, traces, hyper-indices, open labels, scalars and disconnected parts."""
    rng = np.random.default_rng(seed)
    labels = [[] for _ in range(rng.integers(1, 7))]
    size_of = {}
    for number in range(1, rng.integers(1, most_labels + 2)):
        label = -number if not closed and rng.random() < 0.35 else number
        ends = rng.choice([1, 1, 1, 2] if label < 0 else [1, 2, 2, 2, 2, 2, 3])
        size_of[label] = int(rng.choice(sizes))
        for tensor in rng.choice(len(labels), ends, replace=len(labels) < 3 or rng.random() < 0.2):
            if len(labels[tensor]) < 6:
                labels[tensor].insert(rng.integers(len(labels[tensor]) + 1), label)
    shapes = [[size_of[label] for label in row] for row in labels]
    tensors = [scrambled(rng, random_array(rng, shape, rng.choice(dtypes))) for shape in shapes]
    return Case(tensors, labels, [bool(rng.random() < 0.3) for _ in labels])


seeds = st.integers(0, 2**32 - 1)
