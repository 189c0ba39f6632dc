"""An open label on several tensors: each of its entries is as in a call of its own."""

import numpy as np
import pytest
from checks import assert_close
from lattices import grid_edges, labels_of

import tnad
import tnad.numpy as tnp


def lattices(count, side, dtype=float):
    """Every tensor's first axis is the batch."""
    rng, labels = np.random.default_rng(0), labels_of(grid_edges(side, side))
    tensors = [(rng.random((count, *[2] * len(row))) ** 4).astype(dtype) for row in labels]
    return tensors, labels


def batched(tensors, labels, max_bond, **options):
    rows = [[-1, *row] for row in labels]
    return tnad.approximate(tensors, rows, max_bond, hyper=True, **options)


def one_by_one(contract, tensors, *arguments, **options):
    entries = zip(*tensors, strict=True)
    with tnad.config(backend="numpy", device=None):
        return [contract(list(entry), *arguments, **options) for entry in entries]


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_each_entry_has_cuts_of_its_own(backend, always_cut):
    tensors, labels = lattices(8, 8)
    found, info = batched(tensors, labels, 4, return_info=True)
    alone, infos = zip(
        *one_by_one(tnad.approximate, tensors, labels, 4, return_info=True), strict=True
    )
    assert_close(tnad.to_numpy(found) / alone, np.ones(8))
    assert info.discarded_weight == pytest.approx(max(x.discarded_weight for x in infos))
    assert info.discarded_weight > 0
    assert_close(tnad.to_numpy(found) / one_by_one(tnad.ncon, tensors, labels), np.ones(8), 1e-3)


def test_syndromes_of_a_surface_code(always_cut):
    """The probability of an error's class: a spin for each check, and a sign for each qubit."""
    edges, rng = grid_edges(9, 9), np.random.default_rng(0)
    is_flipped = rng.random((len(edges), 8, 1, 1)) < 0.1
    tensors = list(np.where(is_flipped ^ np.eye(2, dtype=bool), 0.9, 0.1))
    labels = [[a + 1, b + 1] for a, b in edges]
    exact = one_by_one(tnad.ncon, tensors, labels, hyper=True)
    assert_close(batched(tensors, labels, 6) / exact, np.ones(8), 1e-5)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("max_bond", [1, 100], ids=["cut", "exact"])
def test_each_entry_has_an_exponent_of_its_own(backend, always_cut, max_bond):
    """The result's axes are a batch, an ordinary leg, and a batch that only two tensors have."""
    tensors, labels = lattices(3, 5, "float32")
    tensors = [(x.T * np.float32([1, 1e-9, 1e9])).T for x in tensors]
    labels = [[-3, *row] for row in labels]
    for site, label in ((0, -1), (7, -1), (12, -2)):
        tensors[site] = np.stack([tensors[site], 5 * tensors[site]], -1)
        labels[site].append(label)
    found = tnad.approximate(tensors, labels, max_bond, hyper=True, strip_exponent=True)
    mantissa, exponent = map(tnad.to_numpy, found)
    assert (mantissa.shape, mantissa.dtype, exponent.shape) == ((2, 2, 3), "float32", (2, 1, 3))
    assert ((mantissa.max(1) >= 1) & (mantissa.max(1) < 10)).all()
    plain = one_by_one(tnad.approximate, *lattices(3, 5), max_bond)
    expected = np.log10([[[1], [5]], [[25], [125]]]) + np.log10(plain) + [0, -225, 225]
    np.testing.assert_allclose(
        np.log10(mantissa) + exponent, expected, atol=0.1 if max_bond == 1 else 1e-4
    )
    with pytest.raises(ArithmeticError, match="strip_exponent"):
        tnad.approximate(tensors, labels, max_bond, hyper=True)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("max_bond", [2, 100], ids=["cut", "exact"])
def test_the_gradient_under_jit(backend, always_cut, max_bond):
    (first, *rest), labels = lattices(2, 6)

    def together(x):
        return tnp.sum(tnp.log(batched([x, *rest], labels, max_bond, strip_exponent=True)[0]))

    def alone(x, entry):
        return tnp.log(tnad.approximate([x, *[y[entry] for y in rest]], labels, max_bond))

    with tnad.config(backend="numpy", device=None):
        expected = np.stack([tnad.grad(alone)(first[i], i) for i in range(2)])
    assert_close(tnad.jit(tnad.grad(together))(first), expected, 1e-8)
