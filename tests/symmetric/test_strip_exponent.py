"""`strip_exponent` loses nothing to underflow on symmetric tensors, nor do its derivatives."""

from math import comb, log10

import numpy as np
import pytest
from checks import assert_close
from symmetric_cases import BOSONS, FERMIONS, judged, random_network

import tnad
import tnad.numpy as tnp
from tnad._run.block_stripping import StrippedBlocks
from tnad.symmetric import Leg, Symmetry, from_dense, random

TRANSFORMS = pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda f: f, id="plain"),
        pytest.param(tnad.jit, id="jit", marks=pytest.mark.slow_on_jax),
    ],
)
RANGES = pytest.mark.parametrize(("dtype", "ratio"), [("float32", 2.0**60), ("float64", 2.0**400)])


def diagonal(entries, dtype="float64", order=0):
    leg = Leg(Symmetry(order), [0, 1])
    return from_dense(tnad.asarray(np.diag(entries).astype(dtype)), [leg, leg.conj()])


def on_ring(f, tensors, **options):
    """Contracted from the first tensor to the last."""
    count = len(tensors)
    labels = [[i + 1, (i + 1) % count + 1] for i in range(count)]
    return f(tensors, labels, order=[*range(2, count + 1), 1], strip_exponent=True, **options)


def logarithm(pair):
    return log10(abs(complex(pair[0]))) + float(pair[1])


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize("order", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_long_ring_whose_small_sector_matters_later(backend, order):
    a, b = (diagonal(x, "float32", order) for x in ([2, 1], [1, 2]))
    found = on_ring(tnad.ncon, [a] * 500 + [b] * 500)
    assert logarithm(found) == pytest.approx(501 * log10(2), abs=1e-5)


@TRANSFORMS
@RANGES
def test_a_value_and_its_gradient(backend, transform, dtype, ratio):
    def log_z(a, b):
        mantissa, exponent = on_ring(tnad.ncon, [a] * 3 + [b] * 3)
        return tnp.log(mantissa) / np.log(10) + exponent

    a, b = diagonal([ratio, 1], dtype), diagonal([1, ratio], dtype)
    value, gradient = transform(tnad.value_and_grad(log_z))(a, b)
    assert float(value) == pytest.approx(log10(2) + 3 * log10(ratio), rel=1e-6)
    assert_close(tnad.to_numpy(gradient).diagonal() * [ratio, 1], [1.5 / np.log(10)] * 2, tol=1e-5)


@TRANSFORMS
@RANGES
def test_environments_and_gradients_that_underflow_alone(backend, transform, dtype, ratio):
    """The projector keeps the value's own pass clear of the small sector."""
    rest = [diagonal([1, ratio], dtype)] * 3 + [diagonal([ratio, 1], dtype)] * 3
    projector = diagonal([1, 0], dtype)
    gradient = transform(tnad.grad(lambda x: tnp.log(on_ring(tnad.ncon, [x, *rest])[0])))
    assert_close(gradient(projector), np.eye(2), tol=1e-5)
    found = transform(lambda x: on_ring(tnad.environments, [x, *rest], wrt=[6, 0]))(projector)
    for (mantissa, exponent), count, entries in zip(found, (2, 3), ([1, 0], [1, 1]), strict=True):
        expected = np.diag(entries) * 10 ** (count * log10(ratio) - float(exponent))
        assert_close(mantissa, expected, tol=1e-5)


def test_an_overlap_whose_outer_sectors_fade():
    """The sum of all states of 160 spins of which half are up, whose norm is a binomial."""
    count, spin = 160, Leg(Symmetry(0), [0, 1])
    charges = [np.arange(max(0, i - count // 2), min(i, count // 2) + 1) for i in range(count + 1)]
    bonds, tensors, labels = [Leg(Symmetry(0), x.tolist()) for x in charges], [], []
    for i in range(count):
        allowed = np.add.outer(charges[i], [0, 1])[..., None] == charges[i + 1]
        site = from_dense(allowed.astype("float32"), [bonds[i], spin, bonds[i + 1].conj()])
        tensors += [site, site.conj()]
        labels += [[3 * i + k, 3 * i + 3, 3 * i + 3 + k] for k in (1, 2)]
    labels[1][0], labels[-1][-1] = labels[0][0], labels[-2][-1]
    found = tnad.ncon(tensors, labels, strip_exponent=True)
    assert logarithm(found) == pytest.approx(log10(comb(count, count // 2)), abs=1e-4)


@TRANSFORMS
def test_zeros_and_large_factors_need_no_second_pass(backend, transform, monkeypatch):
    monkeypatch.setattr(StrippedBlocks, "_again", lambda *_: pytest.fail("it ran again"))
    a, b = diagonal([1e20, 0], "float32"), diagonal([0, 1e20], "float32")
    f = transform(lambda a, b: on_ring(tnad.ncon, [a, b] * 3))
    assert logarithm(f(a, a)) == pytest.approx(120, abs=1e-4)
    assert [float(x) for x in f(a, b)] == [0, 0]


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("symmetry", BOSONS + FERMIONS)
def test_random_networks(symmetry, is_wide, monkeypatch):
    if is_wide:
        monkeypatch.setattr(StrippedBlocks, "_attempt", lambda *_: ([], np.array(np.nan)))
    for seed in range(8):
        tensors, labels, conj = random_network(np.random.default_rng(seed), symmetry, complex)
        mantissa, exponent = tnad.ncon(tensors, labels, conj=conj, strip_exponent=True)
        assert_close(mantissa * 10**exponent, judged(tensors, labels, conj))


@pytest.mark.slow_on_jax
def test_derivatives_of_environments_with_exponents_of_their_own(backend):
    leg = Leg(Symmetry(0), {0: 2, 1: 1})
    tensors = [random([leg, leg.conj()], seed=i, dtype="complex128") for i in range(3)]

    def f(*xs):
        found = on_ring(tnad.environments, [xs[0] * 1e50, xs[1], xs[2] * 1e-30])
        return sum(tnp.sum(abs(mantissa.data - 1j)) for mantissa, _ in found)

    tnad.check_grads(f, tensors, order=2)
