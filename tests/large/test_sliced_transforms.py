"""Sliced contractions under each framework's own transforms."""

import numpy as np
import pytest
from checks import assert_close, compiled_by_torch

import tnad

TEXT = "abc,cfd,dbe,efa->"
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 3, 3, 3))
BATCH = RNG.normal(size=(2, 3, 3, 3))


def with_limit(limit, convert):
    b = convert(B)
    return lambda a: tnad.einsum(TEXT, a, b, a, b, memory_limit=limit) ** 2


def assert_same_when_sliced(transform, convert=np.asarray):
    assert tnad.plan(TEXT, [A] * 4, memory_limit=900).slices > 1
    sliced, whole = (transform(with_limit(limit, convert)) for limit in (900, None))
    assert_close(sliced, whole)


def test_vmap_of_grad(backend):
    assert_same_when_sliced(lambda f: tnad.vmap(tnad.grad(f))(BATCH))


def test_grad_of_checkpoint(backend):
    assert_same_when_sliced(lambda f: tnad.grad(tnad.checkpoint(f))(A))


def test_autograd():
    import autograd

    assert_same_when_sliced(lambda f: autograd.grad(f)(A))
    assert_same_when_sliced(lambda f: autograd.hessian_vector_product(f)(A, B))


@pytest.mark.parametrize("name", ["backward", "grad", "hessian", "jvp twice", "compile"])
def test_torch(name):
    import torch
    from torch import func

    a, b = torch.tensor(A), torch.tensor(B)

    def backward(f):
        x = a.clone().requires_grad_()
        f(x).backward()
        return x.grad

    transforms = {
        "backward": backward,
        "grad": lambda f: func.grad(f)(a),
        "hessian": lambda f: func.jvp(func.grad(f), (a,), (b,))[1],
        "jvp twice": lambda f: func.jvp(lambda x: func.jvp(f, (x,), (b,))[1], (a,), (b,))[1],
        "compile": lambda f: backward(compiled_by_torch(f)),
    }
    assert_same_when_sliced(transforms[name], torch.tensor)


def test_torch_compile_strips_exponents():
    import torch

    @compiled_by_torch
    def log_norm(x):
        mantissa, exponent = tnad.einsum("i,i->", x, x, strip_exponent=True)
        return torch.log10(mantissa) + exponent

    x = torch.tensor([3e200, 4e200], dtype=torch.float64, requires_grad=True)
    (value := log_norm(x)).backward()
    assert_close(value, 400 + np.log10(25))
    assert_close(x.grad * 1e200, np.array([6, 8]) / 25 / np.log(10))


@pytest.mark.parametrize("name", ["jit of grad", "grad of jit", "jit of vmap", "hessian", "scan"])
def test_jax(name):
    import jax

    transforms = {
        "jit of grad": lambda f: jax.jit(jax.grad(f))(A),
        "grad of jit": lambda f: jax.grad(jax.jit(f))(A),
        "jit of vmap": lambda f: jax.jit(jax.vmap(f))(BATCH),
        "hessian": lambda f: jax.jit(lambda x: jax.jvp(jax.grad(f), (x,), (B,))[1])(A),
        "scan": lambda f: jax.grad(lambda xs: jax.lax.map(f, xs).sum())(BATCH),
    }
    with tnad.config(backend="jax"):
        assert_same_when_sliced(transforms[name], tnad.asarray)


def test_jax_without_64_bits():
    import jax

    with jax.enable_x64(False):
        x = jax.numpy.array([[1e30, 0], [0, 1e30]])

        def f(x):
            return tnad.ncon([x] * 3, [[1, 2], [2, 3], [3, 1]], strip_exponent=True)

        for mantissa, exponent in (f(x), jax.jit(f)(x)):
            assert mantissa.dtype == exponent.dtype == "float32"
            assert_close(mantissa * 10 ** (exponent - 90), 2, tol=1e-5)


def test_exported_code_gives_nan_for_an_underflow():
    import jax

    fits, underflows = np.array([[2, 2e-3], [2, 2e-20]], "float32")
    f = jax.jit(lambda x: tnad.einsum("i,i,i->i", x, x, x, strip_exponent=True))
    exported = jax.export.export(f)(fits)
    assert exported.call(fits)[1].tolist() == [0, -9]
    assert np.isnan(exported.call(underflows)[0]).all()
    assert f(underflows)[1].tolist() == [0, -60]
