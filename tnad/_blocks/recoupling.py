"""The trees of a symmetry with any number of SU(2) factors, and the matrices that recouple them.

Each factor has its own trees, as in `su2.py`. The first factor's vary slowest.
"""

from collections import Counter
from functools import lru_cache, reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from tnad._blocks import su2
from tnad._blocks.charges import Symmetry
from tnad._blocks.su2 import Spins, Split
from tnad._cache import BoundedCache

MOST_COEFFICIENTS = 1 << 24
_ROUNDING = 1e-14

_packed = BoundedCache(16 * MOST_COEFFICIENTS)  # bytes


class Change(NamedTuple):
    """All that a copy's matrices depend on, besides the spins."""

    source: Split
    target: Split
    is_weighted: bool  # divided by √(2S + 1), for the target's S

    def matrix(self, factors: tuple[Spins, ...]) -> np.ndarray:
        """[target's tree, source's tree]"""
        return reduce(np.kron, map(self._of_factor, factors))

    def _of_factor(self, spins: Spins) -> np.ndarray:
        matrix = su2.recoupling(spins, self.source, self.target)
        # Most are signs, which should move entries exactly.
        matrix = np.where(abs(matrix - (whole := matrix.round())) < _ROUNDING, whole, matrix)
        if self.is_weighted:
            matrix /= [[(x.total + 1) ** 0.5] for x in su2.trees(spins, self.target).values()]
        return matrix


def tree_count(factors: tuple[Spins, ...]) -> int:
    return prod([len(su2.chains(spins)) for spins in factors])


@lru_cache(maxsize=1 << 14)
def branches(factors: tuple[Spins, ...], split: Split) -> np.ndarray:
    """[tree, axis]: which of the charges that `Symmetry._coupled` lists is taken at that leg."""
    found = [[0] * len(factors[0])]
    for spins in factors:
        found = [
            [
                earlier * (min(a, j) + 1) + (c - abs(a - j)) // 2
                for earlier, a, j, c in zip(row, tree.before, spins, tree.after, strict=True)
            ]
            for row, tree in product(found, su2.trees(spins, split).values())
        ]
    return np.array(found, np.int64)


def invariants(
    factors: tuple[Spins, ...], split: Split, duals: tuple[bool, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """As `su2.invariants`. Within a multiplet, the first factor's m varies slowest."""
    states, values = np.zeros((len(duals), 1), int), np.ones((1, 1))
    for spins in factors:
        own, entries = su2.invariants(spins, split, duals)
        states = (states.T * np.add(spins, 1)).T[:, :, None] + own[:, None]
        states, values = states.reshape(len(duals), -1), np.kron(values, entries)
    return states, values


@lru_cache(maxsize=1024)
def coefficient_count(choices: tuple[frozenset[Spins], ...]) -> float:
    """A bound on the entries of a copy's matrices, from the spins that each leg has."""
    count = max([len(spins) for leg in choices for spins in leg], default=0)
    factors = [[{spins[i] for spins in leg} for leg in choices] for i in range(count)]
    return prod(map(su2.coefficient_count, factors))


class Packed(dict[tuple[int, ...], bytes]):
    """For block_sparse/plan.hpp: a change's matrices, by each leg's spins as a code."""

    def __init__(self, symmetry: Symmetry, change: Change) -> None:
        self.symmetry, self.change, self.nbytes = symmetry, change, 0

    def __missing__(self, codes: tuple[int, ...]) -> bytes:
        self[codes] = found = _in_groups(self.symmetry._factors(codes), self.change)
        self.nbytes += len(found) + 200
        _packed.put((self.symmetry, self.change), self, self.nbytes)
        return found


def packed(symmetry: Symmetry, change: Change) -> Packed:
    return _packed.get((symmetry, change)) or Packed(symmetry, change)


def _in_groups(factors: tuple[Spins, ...], change: Change) -> bytes:
    """The matrix, as groups of trees that mix only among themselves."""
    matrix = change.matrix(factors)
    source, target = branches(factors, change.source), branches(factors, change.target)
    if (is_linked := matrix != 0).all():
        sizes, entries = np.array([len(matrix)]), matrix.ravel()
    else:
        rows, before = is_linked.argmax(1), np.zeros(0)  # each group is named by its first column
        while not np.array_equal(rows, before):
            columns = np.where(is_linked, rows[:, None], len(rows)).min(0)
            rows, before = np.where(is_linked, columns, len(rows)).min(1), rows
        down, across = rows.argsort(kind="stable"), columns.argsort(kind="stable")
        entries = matrix[down][:, across][rows[down, None] == columns[across]]
        source, target = source[across], target[down]
        sizes = np.array([*Counter(rows[down].tolist()).values()])
    head = np.array([len(matrix), len(sizes), len(entries)])
    return b"".join([x.tobytes() for x in (head, source, target, sizes, entries)])
