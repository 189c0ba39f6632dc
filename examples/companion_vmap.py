"""Fill in each polynomial's companion matrix, starting from zeros made inside `vmap`."""

import tnad
import tnad.numpy as tnp


def companion(coefficients):
    """The matrix whose eigenvalues are the roots of Σ coefficients[n] xⁿ."""
    degree = len(coefficients) - 1
    matrix = tnp.zeros((degree, degree))
    matrix = tnad.scatter(matrix, tnp.arange(1, degree), tnp.eye(degree - 1, degree))
    return tnad.scatter(matrix, -1, -coefficients[:-1] / coefficients[-1], axis=1)


if __name__ == "__main__":
    batch = tnp.array([[1.0, 2.0, 3.0, 4.0]] * 2)
    for matrix in tnad.to_numpy(tnad.vmap(companion)(batch)):
        print(matrix.tolist())
