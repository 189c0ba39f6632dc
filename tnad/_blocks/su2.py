"""The algebra of SU(2): fusion trees, their entries, and the change from one layout's to another's.

Every spin and every m is doubled here, so that it is an integer. A layout couples its rows from
left to right to a spin S, its columns likewise, and those two to a singlet. A *chain* lists the
spins on that way: from 0 along the rows to S, and then back along the columns to 0.
"""

from fractions import Fraction
from functools import lru_cache, reduce
from itertools import product
from math import factorial, prod, sqrt
from typing import Any, NamedTuple

import numpy as np

Axes = tuple[int, ...]
Split = tuple[Axes, Axes]  # a layout's rows and columns
Spins = tuple[int, ...]  # one for each leg

_HIGHEST_COUNTED = 512


class Tree(NamedTuple):
    before: Spins  # by axis: the spin of the legs before it on its side
    after: Spins  # and with it
    total: int  # S
    sign: int  # by which it differs from the left-to-right coupling along its chain


def coupled(a: int, b: int) -> range:
    return range(abs(a - b), a + b + 1, 2)


@lru_cache(maxsize=1 << 14)
def chains(spins: Spins) -> list[Spins]:
    """The ways to add these spins up to zero, one by one, in lexicographic order."""
    found, rest = list[Spins]([(0,)]), sum(spins)
    for j in spins:
        rest -= j
        found = [(*x, k) for x in found for k in coupled(x[-1], j) if k <= rest]
    return found


@lru_cache(maxsize=1 << 14)
def trees(spins: Spins, split: Split) -> dict[Spins, Tree]:
    """By their chains."""
    (rows, columns), order, found = split, _along_chain(split), {}
    places = [(order.index(axis), axis in columns) for axis in range(len(spins))]
    for chain in chains(tuple([spins[i] for i in order])):
        before = tuple([chain[i + is_column] for i, is_column in places])
        after = tuple([chain[i + 1 - is_column] for i, is_column in places])
        sign = (-1) ** (sum([before[i] + spins[i] - after[i] for i in columns]) // 2)
        found[chain] = Tree(before, after, chain[len(rows)], sign)
    return found


def recoupling(spins: Spins, source: Split, target: Split) -> np.ndarray:
    """The orthogonal matrix [target's tree, source's tree], if the columns are dual legs."""
    order, place = list(_along_chain(source)), _along_chain(target).index
    old, new = trees(spins, source), trees(spins, target)
    signs = [float(tree.sign) for tree in old.values()]
    rows: dict[Spins, Any] = dict(zip(old, np.diag(signs) if signs[1:] else signs, strict=True))
    for end in range(1, len(order)):  # an insertion sort
        for i in reversed(range(end)):
            if place(order[i]) < place(order[i + 1]):
                break
            rows = _exchanged(rows, i, spins[order[i]], spins[order[i + 1]])
            order[i : i + 2] = order[i + 1], order[i]
    return np.array([rows[chain] * tree.sign for chain, tree in new.items()]).reshape(-1, len(old))


def invariants(
    spins: Spins, split: Split, duals: tuple[bool, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The entries [axis, entry] whose m add up to zero, and each tree's values [tree, entry]."""
    before, after, total, _ = map(np.array, zip(*trees(spins, split).values(), strict=True))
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


def _exchanged(rows: dict[Spins, Any], i: int, j: int, k: int) -> dict[Spins, Any]:
    """From the chains in which the spins j and k stand at i, to those in which k comes first."""
    found: dict[Spins, Any] = {}
    for chain, row in rows.items():
        a, b, c = chain[i : i + 3]
        for d in range(max(abs(a - k), abs(c - j)), min(a + k, c + j) + 1, 2):
            new, term = (*chain[: i + 1], d, *chain[i + 2 :]), row * _overlap(a, j, k, c, b, d)
            found[new] = found[new] + term if new in found else term
    return found


@lru_cache(maxsize=1 << 16)
def _overlap(a: int, j: int, k: int, c: int, b: int, d: int) -> float:
    """⟨(a j) b, k; c | (a k) d, j; c⟩, from Racah's formula for the symbol {j a b; k c d}."""
    triads = (j, a, b), (j, c, d), (k, a, d), (k, c, b)
    lows = [sum(x) // 2 for x in triads]
    highs = [sum(x) // 2 for x in ((j, a, k, c), (a, b, c, d), (j, b, k, d))]
    total = sum(  # of multinomial coefficients, which are whole
        (-1) ** t * factorial(t + 1) // _factorials(*(abs(t - x) for x in lows + highs))
        for t in range(max(lows), min(highs) + 1)
    )
    square = (b + 1) * (d + 1) * total**2 / prod([_triangle(*x) for x in triads])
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
            table[x, y] = _root((c + 1) * ways * total**2 / _triangle(a, b, c), total)
    return table


def _triangle(a: int, b: int, c: int) -> int:
    """1 / Δ², for the triangle coefficient Δ."""
    half = (a + b + c) // 2
    return factorial(half + 1) // _factorials(half - a, half - b, half - c)


def _factorials(*numbers: int) -> int:
    return prod(map(factorial, numbers))


def _root(square: Fraction | float, signed: Fraction | int) -> float:
    """The terms cancel, so all is exact up to here."""
    return -sqrt(square) if signed < 0 else sqrt(square)
