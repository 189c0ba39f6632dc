"""Each notation inside torch's and jax's own transforms."""

import jax
import numpy as np
import pytest
import torch
from checks import assert_close, compiled_by_torch

import tnad

rng = np.random.default_rng(0)
A, TANGENT = rng.normal(size=(2, 3, 3))
BATCH = rng.normal(size=(4, 3, 3))
B = rng.normal(size=(3, 3))

# Each is the trace of a b aᵀ.
FORMS = {
    "ncon": lambda a, b: tnad.ncon([a, b, a], [[1, 2], [2, 3], [1, 3]]),
    "einsum": lambda a, b: tnad.einsum("ij,jk,ik", a, b, a),
    "broadcast": lambda a, b: tnad.einsum("...j,jkl,...k->...", a, b[:, :, None], a).sum(),
    "interleaved": lambda a, b: tnad.einsum(a, [0, 1], b, [1, ...], a, [0, ...]).sum(),
    "product": lambda a, b: tnad.tensor("r = a[i,j] * b[j,k] * a[i,k]", a=a, b=b),
    "statements": lambda a, b: tnad.tensor(
        """
        t[k,i] := s * a[i,j] * (b[j,k] + conj(b[k,j]))
        t[k,i] += 2 * t[k,i]
        r = t[k,i] * a[i,k] / (12s) * 2
        """,
        a=a, b=b, s=0.25,
    ),
    "two texts": lambda a, b: tnad.tensor(
        "r = t[i,k] * a[i,k]", a=a, t=tnad.tensor("t[i,k] := a[i,j] * b[j,k]", a=a, b=b)
    ),
}  # fmt: skip


def value(a):
    return np.einsum("...ij,jk,...ik->...", a, B, a)


def gradient(a):
    return a @ (B + B.T)


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_torch_func(form):
    def f(a):
        return form(a, B)

    a, tangent, batch = map(torch.tensor, (A, TANGENT, BATCH))
    assert_close(torch.func.vmap(f)(batch), value(BATCH))
    assert_close(torch.func.grad(f)(a), gradient(A))
    assert_close(torch.func.jvp(f, (a,), (tangent,))[1], np.sum(gradient(A) * TANGENT))
    assert_close(torch.func.vmap(torch.func.grad(f))(batch), gradient(BATCH))


def test_torch_compile(form):
    torch.compiler.reset()
    compiled = compiled_by_torch(form)
    # The second shape makes torch compile again, with symbolic sizes.
    for rows in (A, BATCH.reshape(12, 3)):
        a = torch.tensor(rows, requires_grad=True)
        result = compiled(a, torch.tensor(B))
        result.backward()
        assert_close(result, value(rows))
        assert_close(a.grad, gradient(rows))


def test_jax(form):
    def f(a):
        return form(a, B)

    with jax.enable_x64():
        a = jax.numpy.array(A)
        assert_close(jax.jit(f)(a), value(A))
        assert_close(jax.vmap(f)(jax.numpy.array(BATCH)), value(BATCH))
        assert_close(jax.jvp(f, (a,), (TANGENT,))[1], np.sum(gradient(A) * TANGENT))
        assert_close(jax.jit(jax.hessian(f))(a), np.einsum("ik,jl->ijkl", np.eye(3), B + B.T))


@pytest.mark.slow
def test_a_compiled_formula_follows_its_scalars():
    def f(a, s):
        return tnad.tensor("y[i] := conj(2 * s) * a[i] - (1 + s) * a[i] / s + pi * a[i]", a=a, s=s)

    compiled = compiled_by_torch(f)
    for s in (2.0, 3.0, 4):
        assert_close(compiled(torch.tensor(A[0]), s), (2 * s - (1 + s) / s + np.pi) * A[0])
