"""Networks, cuts and references for the tests of sliced contraction."""

import numpy as np
from networks import random_array

import tnad
from tnad._network.reduction import core_of


def torus(rows, columns, bond, dtype="float64", seed=0):
    """Tensors and labels of a square lattice with periodic boundaries."""

    def label(row, column, direction):
        return 1 + 2 * (row % rows * columns + column % columns) + direction

    sites = [(r, c) for r in range(rows) for c in range(columns)]
    labels = [
        [label(r, c, 0), label(r, c, 1), label(r - 1, c, 0), label(r, c - 1, 1)] for r, c in sites
    ]
    rng = np.random.default_rng(seed)
    return [random_array(rng, (bond,) * 4, dtype) for _ in sites], labels


def cut_at_random(case, seed, **options):
    """A plan with cuts that no search would choose."""
    plan = tnad.plan(case.labels, case.tensors, conj=case.conj, hyper=True)
    core, rng = core_of(plan._schedule.network), np.random.default_rng(seed)
    labels = sorted({x for row in core.inputs for x in row if core.sizes[x] > 1})
    chosen = rng.permutation(labels)[: rng.integers(1, 4)]
    cuts = tuple((int(x), int(rng.integers(1, core.sizes[x]))) for x in chosen)
    return tnad.Plan(plan._schedule._replace(cuts=cuts), "float64", options)


def gradients_by_einsum(case, cotangent):
    """Jᴴ applied to the cotangent, for each tensor."""
    numbers = {x: i for i, x in enumerate({x for row in case.labels for x in row})}
    rows = [[numbers[x] for x in row] for row in case.labels]
    output = [numbers[x] for x in sorted(numbers, reverse=True) if x < 0]
    gradients = []
    for i, x in enumerate(case.tensors):
        arguments = [cotangent.conj(), output]
        for j, y in enumerate(case.tensors):
            if j != i:
                arguments += [y.conj() if case.conj[j] else y, rows[j]]
        fresh = list(range(len(numbers), len(numbers) + x.ndim))
        for label, twin, size in zip(rows[i], fresh, x.shape, strict=True):
            arguments += [np.eye(size), [label, twin]]
        environment = np.einsum(*arguments, fresh, optimize="greedy")
        gradient = environment if case.conj[i] else environment.conj()
        gradients.append(gradient if np.iscomplexobj(x) else gradient.real)
    return gradients
