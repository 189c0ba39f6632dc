"""The algebra of SU(2): fusion trees, their entries, and the change from one layout's to another's.

Every spin and every m is doubled here, so that it is an integer. A layout couples its rows from
left to right to a spin S, its columns likewise, and those two to a singlet. A *chain* lists the
spins on that way: from 0 along the rows to S, and then back along the columns to 0.
"""

from fractions import Fraction
from functools import lru_cache, reduce
from itertools import product
from math import factorial, prod, sqrt
from typing import NamedTuple

import numpy as np

Axes = tuple[int, ...]
Split = tuple[Axes, Axes]  # a layout's rows and columns
Spins = tuple[int, ...]  # one for each leg

_HIGHEST_COUNTED = 512


class Trees(NamedTuple):
    """The arrays are [tree, axis]: the spin of the legs before that one, and with that one."""

    before: np.ndarray
    after: np.ndarray
    total: np.ndarray  # S


def coupled(a: int, b: int) -> range:
    return range(abs(a - b), a + b + 1, 2)


@lru_cache(maxsize=1 << 14)
def chains(spins: Spins) -> dict[Spins, int]:
    """The ways to add these spins up to zero, one by one, numbered in lexicographic order."""
    found, rest = list[Spins]([(0,)]), sum(spins)
    for j in spins:
        rest -= j
        found = [(*x, k) for x in found for k in coupled(x[-1], j) if k <= rest]
    return {x: number for number, x in enumerate(found)}


@lru_cache(maxsize=1 << 14)
def trees(spins: Spins, split: Split) -> Trees:
    rows, order = split[0], _along_chain(split)
    found = np.array([*chains(tuple([spins[i] for i in order]))]).reshape(-1, len(spins) + 1)
    places = np.argsort(order).astype(int)
    is_column = places >= len(rows)
    return Trees(found[:, places + is_column], found[:, places + ~is_column], found[:, len(rows)])


def recoupling(spins: Spins, source: Split, target: Split) -> np.ndarray:
    """The orthogonal matrix [target's tree, source's tree], if all legs are dual."""
    order, place = list(_along_chain(source)), _along_chain(target).index
    matrix = np.diag(_as_chains(spins, source))
    for end in range(1, len(order)):  # an insertion sort
        for i in reversed(range(end)):
            if place(order[i]) < place(order[i + 1]):
                break
            sources, coefficients = _exchange(tuple([spins[x] for x in order]), i)
            matrix = (coefficients * matrix[sources]).sum(0)
            order[i : i + 2] = order[i + 1], order[i]
    return _as_chains(spins, target)[:, None] * matrix


def invariants(
    spins: Spins, split: Split, duals: tuple[bool, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The entries [axis, entry] whose m add up to zero, and each tree's values [tree, entry]."""
    before, after, total = trees(spins, split)
    states = np.indices([j + 1 for j in spins]).reshape(len(spins), -1)
    ms, is_dual = np.array(spins)[:, None] - 2 * states, np.array(duals)[:, None]
    states, ms = (x[:, np.where(is_dual, -ms, ms).sum(0) == 0] for x in (states, ms))
    values = np.ones(ms.shape[1]) / np.sqrt(total + 1)[:, None]
    for side, is_column in zip(split, (False, True), strict=True):
        so_far = 0
        for axis in side:
            j, m = spins[axis], ms[axis]
            if duals[axis] != is_column:
                values, m = values * (-1.0) ** states[axis], -m
            for row, a, c in zip(values, before[:, axis], after[:, axis], strict=True):
                table = _clebsch_gordan(int(a), j, int(c))
                row *= table[np.clip((a - so_far) // 2, 0, a), (j - m) // 2]
            so_far = so_far + m
    return states, values


def coefficient_count(choices: list[set[int]]) -> float:
    """Σ (number of trees)², over all choices of a spin for each leg, by integrating characters."""
    count = min(sum([max(x, default=0) for x in choices]), _HIGHEST_COUNTED) + 1
    angles = np.pi * np.arange(1, count + 1) / (count + 1)
    haar = 2 * np.sin(angles) ** 2 / (count + 1)
    characters = [np.sin(np.outer(np.add([*x], 1), angles)) / np.sin(angles) for x in choices]
    with np.errstate(all="ignore"):
        return float(reduce(np.multiply, (x.T @ x for x in characters), np.outer(haar, haar)).sum())


def _along_chain(split: Split) -> Axes:
    return split[0] + split[1][::-1]


def _as_chains(spins: Spins, split: Split) -> np.ndarray:
    """The sign by which each tree differs from the left-to-right coupling along its chain."""
    before, after, _ = trees(spins, split)
    return (-1.0) ** ((before + spins - after)[:, list(split[1])].sum(1) // 2)


@lru_cache(maxsize=1 << 14)
def _exchange(spins: Spins, i: int) -> tuple[np.ndarray, np.ndarray]:
    """For each chain in which legs i and i + 1 are exchanged, the old ones that it is a sum of."""
    (j, k), old = spins[i : i + 2], chains(spins)
    new = chains((*spins[:i], k, j, *spins[i + 2 :]))
    shape = min(j, k) + 1, len(new)
    sources, coefficients = np.zeros(shape, int), np.zeros((*shape, 1))
    for number, x in enumerate(new):
        a, d, c = x[i : i + 3]
        for term, b in enumerate(range(max(abs(a - j), abs(c - k)), min(a + j, c + k) + 1, 2)):
            sources[term, number] = old[(*x[: i + 1], b, *x[i + 2 :])]
            coefficients[term, number] = _overlap(a, j, k, c, b, d)
    return sources, coefficients


@lru_cache(maxsize=1 << 16)
def _overlap(a: int, j: int, k: int, c: int, b: int, d: int) -> float:
    """⟨(a j) b, k; c | (a k) d, j; c⟩, from Racah's formula for the symbol {j a b; k c d}."""
    triads = (j, a, b), (j, c, d), (k, a, d), (k, c, b)
    lows = [sum(x) // 2 for x in triads]
    highs = [sum(x) // 2 for x in ((j, a, k, c), (a, b, c, d), (j, b, k, d))]
    total = sum(
        Fraction((-1) ** t * factorial(t + 1), _factorials(*(abs(t - x) for x in lows + highs)))
        for t in range(max(lows), min(highs) + 1)
    )
    square = (b + 1) * (d + 1) * prod([_triangle(*x) for x in triads]) * total**2
    return (-1) ** ((j + k + b + d) // 2) * _root(square, total)


@lru_cache(maxsize=1 << 10)
def _clebsch_gordan(a: int, b: int, c: int) -> np.ndarray:
    """⟨a m, b m′ | c, m + m′⟩, with m and m′ falling, in Condon and Shortley's phases."""
    table, lost = np.zeros((a + 1, b + 1)), (a + b - c) // 2
    for x, y in product(range(a + 1), range(b + 1)):
        if 0 <= (z := x + y - lost) <= c:
            total = sum(
                Fraction((-1) ** t, _factorials(t, lost - t, x - t, b - y - t))
                / _factorials(a - x - lost + t, y - lost + t)
                for t in range(max(0, lost - a + x, lost - y), min(lost, x, b - y) + 1)
            )
            ways = _factorials(x, a - x, y, b - y, z, c - z)
            table[x, y] = _root((c + 1) * _triangle(a, b, c) * ways * total**2, total)
    return table


def _triangle(a: int, b: int, c: int) -> Fraction:
    half = (a + b + c) // 2
    return Fraction(_factorials(half - a, half - b, half - c), factorial(half + 1))


def _factorials(*numbers: int) -> int:
    return prod(map(factorial, numbers))


def _root(square: Fraction | int, signed: Fraction | int) -> float:
    """The terms cancel, so all is exact up to here."""
    return -sqrt(square) if signed < 0 else sqrt(square)
