"""On numpy an SVD's gradient has a rule of its own, which must be the transpose of the series."""

import numpy as np
import pytest
from checks import assert_close
from linear_maps import random

import tnad
from tnad.linalg._rules.svd_series import svd_series
from tnad.linalg._ties.resolution import resolution


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("shape", [(7, 5), (5, 7), (5, 5)])
@pytest.mark.parametrize("values", [[5, 4, 3, 2, 1], [5, 3, 3, 0, 0]])
@pytest.mark.parametrize(("count", "absorb"), [(5, None), (3, None), (3, "left"), (4, "right")])
def test_the_pullback_is_the_transpose(is_complex, shape, values, count, absorb):
    u, _, vh = np.linalg.svd(random(shape, is_complex), full_matrices=False)

    def factors(change):
        constants = u, np.array(values, float), vh, resolution(u)
        return svd_series(change, 1, *constants, count=count, absorb=absorb)

    zero, change = np.zeros(shape, u.dtype), random(shape, is_complex, 1)
    pushed = tnad.jvp(factors, (zero,), (change,))[1]
    seeds = tuple(random(x.shape, is_complex, 2 + i) for i, x in enumerate(pushed))
    (pulled,) = tnad.vjp(factors, zero)[1](seeds)
    assert_close(np.vdot(pulled, change).real, sum(map(np.vdot, seeds, pushed)).real)
