"""The networks of `approximate.py`, as tensors and `ncon`'s labels."""

import functools
import itertools

import numpy as np

Network = tuple[list[np.ndarray], list[list[int]]]
NISHIMORI = 0.1092  # the share of negative couplings at the multicritical point
CRITICAL_CUBIC = 0.22165463


def grid(*sides: int) -> tuple[int, list[list[int]]]:
    """The number of bonds, and those of each site. Bonds are numbered from 1."""
    sites: dict[tuple[int, ...], list[int]] = {x: [] for x in itertools.product(*map(range, sides))}
    count = 0
    for site, axis in itertools.product(sites, range(len(sides))):
        other = (*site[:axis], site[axis] + 1, *site[axis + 1 :])
        if other in sites:
            count += 1
            sites[site].append(count)
            sites[other].append(count)
    return count, list(sites.values())


def ising(couplings: np.ndarray, labels: list[list[int]]) -> Network:
    """A tensor for each spin, with a root of each of its bonds' weights exp(βJ s s′)."""
    tensors, seen = [], set()
    for bonds in labels:
        tensor = np.ones(2)
        for bond in bonds:
            j = couplings[bond - 1]
            sign = np.sign(j) if bond in seen else 1
            even, odd = np.sqrt(np.cosh(j)), np.sqrt(np.sinh(abs(j))) * sign
            tensor = np.einsum("s...,sb->s...b", tensor, [[even, odd], [even, -odd]])
            seen.add(bond)
        tensors.append(tensor.sum(0))
    return tensors, labels


def gaussian(rng: np.random.Generator) -> Network:
    count, labels = grid(16, 16)
    return ising(rng.normal(size=count), labels)


def nishimori(rng: np.random.Generator) -> Network:
    count, labels = grid(16, 16)
    beta = np.log((1 - NISHIMORI) / NISHIMORI) / 2
    return ising(np.where(rng.random(count) < NISHIMORI, -beta, beta), labels)


def peps_norm(rng: np.random.Generator) -> Network:
    """Each site's ket and bra are one tensor, with bonds of 3 × 3."""
    tensors, labels = [], grid(8, 8)[1]
    for legs in map(len, labels):
        ket = rng.uniform(-1, 1, (2,) + (3,) * legs)
        axes = [axis + side * legs for axis in range(legs) for side in (0, 1)]
        tensors.append(np.tensordot(ket, ket, (0, 0)).transpose(axes).reshape((9,) * legs))
    return tensors, labels


def cubic(rng: np.random.Generator) -> Network:
    count, labels = grid(5, 5, 5)
    return ising(np.full(count, CRITICAL_CUBIC), labels)


def exact_cubic() -> float:
    """Its ln Z, by transfer matrices on the 2²⁵ states of a plane."""
    count, labels = grid(5, 5)
    spins = [np.reshape([1, -1], (2,) + (1,) * site) for site in range(25)]
    energy = np.zeros((2,) * 25, np.int8)
    for bond in range(1, count + 1):
        i, j = (site for site, bonds in enumerate(labels) if bond in bonds)
        energy += (spins[i] * spins[j]).astype(np.int8)
    plane = np.exp(CRITICAL_CUBIC * energy).reshape(-1)
    between = np.exp(CRITICAL_CUBIC * np.array([[1, -1], [-1, 1]]))
    row, state = functools.reduce(np.kron, [between] * 5), plane
    for _ in range(4):
        for _ in range(5):
            state = state.reshape(32, -1).T @ row
        state = state.reshape(-1) * plane
    return float(np.log(state.sum()))
