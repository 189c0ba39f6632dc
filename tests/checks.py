"""Assertions that the tests share."""

import numpy as np

import tnad


def assert_close(actual, expected, tol=1e-11):
    """Same shape, and the same values to `tol` relative to the largest (or to 1)."""
    actual, expected = tnad.to_numpy(actual), tnad.to_numpy(expected)
    assert actual.shape == expected.shape
    scale = max(1.0, float(np.abs(expected).max(initial=0)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * scale, equal_nan=False)
