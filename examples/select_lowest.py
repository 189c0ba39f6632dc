"""Keep the lowest entries of a vector, zero the rest, and differentiate their sum."""

import tnad
import tnad.numpy as tnp


def by_indices(a, count):
    lowest = tnp.argsort(a)[:count]
    return tnp.sum(tnad.scatter(tnp.zeros_like(a), lowest, tnad.gather(a, lowest)))


def by_permutation_matrix(a, count):
    size = len(a)
    unsort = tnad.scatter(tnp.zeros((size, size)), tnp.argsort(a), tnp.eye(size))
    keep = tnp.diag(tnp.where(tnp.arange(size) < count, 1.0, 0.0))
    return tnp.sum(tnad.ncon([unsort, keep, unsort, a], [[-1, 1], [1, 2], [3, 2], [3]]))


if __name__ == "__main__":
    a = tnp.array([0.0, 2.0, 4.0, 1.0])
    for kept_sum in (by_indices, by_permutation_matrix):
        print(f"{kept_sum.__name__}: {tnad.to_numpy(tnad.grad(kept_sum)(a, 2))}")
