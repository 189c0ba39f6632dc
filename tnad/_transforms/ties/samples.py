"""What values and derivatives at a few nearby points say about the point between them."""

from typing import NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.operation import Array

# How far each sample moves the even and the odd entries along a random direction. The first four
# give the limit, and the last two show whether that depends on the direction.
MULTIPLES = np.array([[0.5, 0.5], [-0.5, -0.5], [1, 1], [-1, -1], [0, 0], [1, -0.05], [-0.05, 1]])
LIMIT_WEIGHTS = 2 / 3, 2 / 3, -1 / 6, -1 / 6
KINK = 4e-4  # half the least kink that is refused, beside its slope


class Values(NamedTuple):
    """For each output, in units of the whole step."""

    slope: Array
    bend: Array  # the curvature's part of the values
    odd_jump: Array
    even_jump: Array  # or a kink

    @classmethod
    def of(cls, values: Array) -> "Values":
        near, far = values[0] - values[1], values[2] - values[3]
        near_bend, bend = (values[k] + values[k + 1] - 2 * values[4] for k in (0, 2))
        return cls((8 * near - far) / 6, abs(bend), abs(2 * near - far), abs(4 * near_bend - bend))


class Slopes(NamedTuple):
    """For each entry of the derivative."""

    limit: Array
    error: Array  # of the limit, before it was extrapolated
    change: Array  # over the step
    kink: Array  # the part of that change which does not halve with the step
    sideways: Array  # how far the other directions are from the limit
    nonlinear: Array  # the part of that which is not linear in the direction

    @classmethod
    def of(cls, slopes: Array) -> "Slopes":
        limit = sum(weight * slopes[k] for k, weight in enumerate(LIMIT_WEIGHTS))
        error, change = slopes[0] + slopes[1] - slopes[2] - slopes[3], slopes[2] - slopes[3]
        kink, sideways = slopes[0] - slopes[1] - change / 2, tnp.max(abs(slopes[5:] - limit), 0)
        nonlinear = slopes[5] + slopes[6] - 2 * limit - MULTIPLES[5].sum().item() * change / 2
        return cls(limit, abs(error) / 2, abs(change) / 2, abs(kink), sideways, abs(nonlinear))


def spread(x: Array, steps: Array) -> Array:
    """The largest entry of a derivative, in each entry's units. Noise in one reaches the others."""
    return tnp.where(steps > 0, (x * steps).max() / tnp.where(steps > 0, steps, 1), x.max())
