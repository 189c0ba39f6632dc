"""Assertions that the tests share."""

import numpy as np

import tnad


def assert_close(actual, expected, tol=1e-11):
    """Same shape, and the same values to `tol` relative to the largest (or to 1)."""
    actual, expected = tnad.to_numpy(actual), tnad.to_numpy(expected)
    assert actual.shape == expected.shape
    scale = max(1.0, float(np.abs(expected).max(initial=0)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * scale, equal_nan=False)


def compiled_by_torch(f):
    """As one graph, if this torch can read all of tnad's Python."""
    import torch

    return torch.compile(f, fullgraph=torch.__version__ >= "2.13", backend="aot_eager")


def framework_gradient(backend, f, x):
    """By the framework's own reverse mode, in tnad's convention."""
    if backend == "torch":
        import torch

        x = torch.tensor(x, requires_grad=True)
        f(x).backward()
        return x.grad.numpy()
    if backend == "jax":
        import jax

        return np.conj(jax.grad(f)(tnad.asarray(x)))
    import autograd

    return np.conj(autograd.grad(f)(x))
