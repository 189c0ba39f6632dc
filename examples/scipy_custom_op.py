"""scipy code as one differentiable operation, for arrays of every rank.

Along axis 0 of y, which rises, it finds where norm.ppf(y) − norm.ppf(g) reaches 1 on a grid.
"""

import numpy as np
from scipy.stats import norm

import tnad
import tnad.numpy as tnp

GRID = np.linspace(0, 1, 5)


def bracket(y, g):
    """The grid interval that holds the crossing, and the heights above 1 at its ends."""
    height = norm.ppf(y) - norm.ppf(g) - 1
    i = np.clip(np.sum(height < 0, axis=0, keepdims=True) - 1, 0, len(GRID) - 2)
    return i, np.take_along_axis(height, i, 0), np.take_along_axis(height, i + 1, 0)


def forward(y, g):
    i, low, high = bracket(y, g)
    return (GRID[i] + np.diff(GRID)[i] * low / (low - high))[0]


def backward(cotangent, output, y, g):
    i, low, high = bracket(y, g)
    factor = cotangent * np.diff(GRID)[i] / (low - high) ** 2
    by_height = np.zeros(y.shape)
    np.put_along_axis(by_height, i, -high * factor, 0)
    np.put_along_axis(by_height, i + 1, low * factor, 0)
    # tnad sums the second over the axis along which g was broadcast.
    return by_height / norm.pdf(norm.ppf(y)), -by_height / norm.pdf(norm.ppf(g))


crossing = tnad.custom_op(forward, vjp=backward, shape=lambda y, g: y[1:])

if __name__ == "__main__":
    y = tnp.array([[0.1, 0.2], [0.3, 0.4], [0.6, 0.7], [0.9, 0.8], [0.95, 0.99]])
    g = tnp.array([0.4, 0.25])
    results = {
        "a vector and a scalar": crossing(y[:, 0], 0.4),
        "a matrix and a vector": crossing(y, g),
        "under jit and vmap": tnad.jit(tnad.vmap(crossing, (1, 0)))(y, g),
        "the gradient by g": tnad.grad(lambda g: tnp.sum(crossing(y, g)))(g),
    }
    for name, result in results.items():
        print(f"{name}: {tnad.to_numpy(result).round(6)}")
    tnad.check_grads(crossing, (y, g))
