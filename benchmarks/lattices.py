"""The networks of `approximate.py`, as tensors and `ncon`'s labels."""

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
