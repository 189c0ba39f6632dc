"""Contraction inside each framework's own transforms."""

import autograd
import autograd.numpy as anp
import jax
import numpy as np
import pytest
import torch
from checks import assert_close, compiled_by_torch
from torch.utils.checkpoint import checkpoint

import tnad

LABELS = [[-1, 1, 2], [2, 3], [3, 1, -2]]
jax.config.update("jax_enable_x64", True)


@pytest.fixture
def arrays(is_large):
    rng, n = np.random.default_rng(0), 30 if is_large else 3
    return [rng.normal(size=shape) / n for shape in [(n, n, n), (n, n), (n, n, n)]]


def ours(a, b, c):
    return (tnad.ncon([a, b, c], LABELS) ** 2).sum()


def reference(einsum):
    return lambda a, b, c: (einsum("iab,bc,caj->ij", a, b, c) ** 2).sum()


def test_autograd_to_second_order(arrays):
    theirs = reference(lambda *operands: anp.einsum(*operands, optimize=True))
    for argnum in range(3):
        assert_close(autograd.grad(ours, argnum)(*arrays), autograd.grad(theirs, argnum)(*arrays))
    products = [autograd.hessian_vector_product(f, 1)(*arrays, arrays[1]) for f in (ours, theirs)]
    assert_close(*products)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, *x: torch.func.grad(f, 1)(*x),
        lambda f, *x: torch.func.jvp(f, x, x)[1],
        lambda f, a, b, c: torch.func.vmap(f, (None, 0, None))(a, torch.stack([b, 2 * b]), c),
        lambda f, a, b, c: torch.autograd.functional.hvp(lambda y: f(a, y, c), b, b)[1],
        lambda f, a, b, c: torch.autograd.functional.jacobian(
            lambda y: f(a, y, c)[None], b, vectorize=True
        ),
        lambda f, a, b, c: torch.autograd.functional.hvp(lambda y: f(y, b, y), a, c)[1],
    ],
)
def test_torch_transforms(arrays, transform):
    tensors = list(map(torch.tensor, arrays))
    assert_close(transform(ours, *tensors), transform(reference(torch.einsum), *tensors))


def test_backward_twice_and_a_result_changed_in_place(arrays):
    gradients = []
    for contract in (lambda *x: tnad.ncon(x, LABELS), lambda *x: torch.einsum("iab,bc,caj", *x)):
        tensors = [torch.nn.Parameter(torch.tensor(x)) for x in arrays]
        loss = contract(*tensors).mul_(2).sin().sum()
        contract(*(2 * x for x in tensors))  # must not disturb what the first call saved
        loss.backward(retain_graph=True)
        loss.backward()
        gradients.append(torch.cat([x.grad.flatten() for x in tensors]))
    assert_close(*gradients)


def test_backward_again_after_an_interruption(arrays, monkeypatch):
    """The first pass overwrites the saved intermediates, and torch does not know it."""
    z = [torch.tensor(x * (1 + 1j), requires_grad=True) for x in arrays]
    result, theirs = tnad.ncon(z, LABELS), torch.einsum("iab,bc,caj", *z)
    seed = result.detach()

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch.Tensor, "conj_physical_", interrupt)
        torch.autograd.grad(result, z, seed)
    for found, expected in zip(
        *(torch.autograd.grad(y, z, seed) for y in (result, theirs)), strict=True
    ):
        assert_close(found, expected)


def test_saved_tensors_that_torch_stores_in_its_own_way(arrays):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = torch.autograd.grad(reference(torch.einsum)(*tensors), tensors)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: torch.stack([x.detach()] * 2, -1), lambda pair: pair[..., 0]
    ):
        spread_out = ours(*tensors)
    for loss in (spread_out, checkpoint(ours, *tensors, use_reentrant=False)):
        for found, gradient in zip(torch.autograd.grad(loss, tensors), expected, strict=True):
            assert_close(found, gradient)


def test_torch_notices_an_input_changed_before_backward(arrays):
    a, b, c = (torch.tensor(x, requires_grad=True) * 1 for x in arrays)
    loss = ours(a, b, c)
    b.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_real_parameter_with_complex_tensor_and_numpy_constant(arrays):
    a, b, c = arrays
    parameter, z = torch.nn.Parameter(torch.tensor(a)), torch.tensor(b + 1j * b.T)
    (ours_,) = torch.autograd.grad(ours(parameter, z, c).abs(), parameter)
    theirs = reference(torch.einsum)(parameter + 0j, z, torch.tensor(c + 0j))
    assert_close(ours_, torch.autograd.grad(theirs.abs(), parameter)[0])


def test_torch_compile_makes_one_graph():
    planned = tnad.plan([[-1, 1], [1, -2]], [(3, 3), (3, 3)])

    def f(a, b):
        c = tnad.ncon([a, b, 0.5, np.eye(3)], [[-1, 1], [1, 2], [], [2, -2]], order=[2, 1])
        return tnad.trace(planned(c, tnad.environments([a, b], [[1, 2], [2, 1]], 0)))

    a, b = torch.randn(2, 3, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a.requires_grad_()
    compiled = compiled_by_torch(f)(a, b)
    assert_close(compiled, torch.trace(a @ b @ b.T) / 2)
    assert_close(torch.autograd.grad(compiled, a)[0], b @ b.T / 2)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, *x: jax.jit(jax.grad(f, 1))(*x),
        lambda f, *x: jax.grad(jax.jit(f), 0)(*x),
        lambda f, *x: jax.jvp(f, x, x)[1],
        lambda f, a, b, c: jax.vmap(f, (None, 0, None))(a, jax.numpy.stack([b, 2 * b]), c),
        lambda f, a, b, c: jax.jit(jax.hessian(lambda t: f(a + t[0], b * t[1], c)))(b[0, :2]),
    ],
)
def test_jax_transforms(arrays, transform):
    xs = list(map(jax.numpy.asarray, arrays))
    assert_close(transform(ours, *xs), transform(reference(jax.numpy.einsum), *xs))


def test_jax_weak_types_do_not_share_a_cached_program():
    single = jax.numpy.ones(2, "float32")
    for scalar in (jax.numpy.asarray(2.0), jax.numpy.asarray(2.0, "float64")):
        assert tnad.ncon([single, scalar], [[-1], []]).dtype == (single * scalar).dtype


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_value_and_gradient_never_synchronise(arrays):
    tensors = [torch.tensor(x, device="cuda", requires_grad=True) for x in arrays]
    torch.cuda.set_sync_debug_mode("error")
    try:
        gradient = torch.autograd.grad(ours(*tensors), tensors)[1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(gradient, tnad.grad(ours, 1)(*arrays))
