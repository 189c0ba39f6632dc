"""Contractions of symmetric tensors equal those of dense arrays, with the signs of fermions."""

from itertools import permutations

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from symmetric_cases import BOSONS, FERMIONS, judge, judged, random_network, weighed

import tnad
import tnad.numpy as tnp
from tnad._kernel import requests
from tnad.symmetric import Leg, Symmetry, Tensor, from_dense, random

symmetries, dtypes = st.sampled_from(BOSONS + FERMIONS), st.sampled_from([float, complex])
generators = st.integers(0, 1 << 30).map(np.random.default_rng)
sizes = st.sampled_from([1, 4, 16, 1000])  # from which size a sector is multiplied alone


@pytest.fixture
def as_on_a_gpu(monkeypatch, fresh_runners):
    from tnad._backends.jax import backend

    monkeypatch.setattr(backend, "_DEVICE", backend._DEVICE._replace(is_host=False, kernel_below=0))


def check_value(rng, symmetry, dtype):
    tensors, labels, conj = random_network(rng, symmetry, dtype)
    assert_close(tnad.ncon(tensors, labels, conj=conj), judged(tensors, labels, conj))


def check_gradient(rng, symmetry, dtype):
    tensors, labels, conj = random_network(rng, symmetry, dtype)
    legs = [x.legs for x in tensors]
    found = tnad.grad(lambda xs: weighed(tnad.ncon(xs, labels, conj=conj)))(tensors)
    masks = [tnad.to_numpy(x) != 0 for x in tensors]
    dense = [tnad.to_numpy(x) for x in tensors]
    with tnad.config(backend="numpy", device=None):
        expected = tnad.grad(lambda xs: weighed(judge(xs, legs, labels, conj)))(dense)
    for x, gradient, whole, mask in zip(tensors, found, expected, masks, strict=True):
        assert (gradient.legs, gradient.charge) == (x.legs, x.charge)
        assert_close(gradient, whole * mask)


@pytest.mark.slow_on_jax
@given(generators, symmetries, dtypes)
def test_values(backend, rng, symmetry, dtype):
    check_value(rng, symmetry, dtype)


@pytest.mark.slow_on_jax
@settings(max_examples=12)
@given(generators, symmetries, dtypes)
def test_gradients(backend, rng, symmetry, dtype):
    check_gradient(rng, symmetry, dtype)


@pytest.mark.slow
@settings(max_examples=600)
@given(generators, symmetries, dtypes)
def test_many_networks(rng, symmetry, dtype):
    check_value(rng, symmetry, dtype)
    check_gradient(rng, symmetry, dtype)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("backend", ["jax"], indirect=True)
@settings(max_examples=4)
@given(generators, symmetries, dtypes, sizes)
def test_as_jax_does_on_a_gpu(backend, as_on_a_gpu, monkeypatch, rng, symmetry, dtype, large):
    monkeypatch.setattr("tnad._blocks.gathers.LARGE", large)
    check_value(rng, symmetry, dtype)
    check_gradient(rng, symmetry, dtype)


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
def test_eager_jax_uploads_no_tables_again(backend, as_on_a_gpu):
    import jax

    tensors, labels = ring(Symmetry(0, parity=0), float, count=2)
    tnad.ncon(tensors, labels)
    with jax.transfer_guard_host_to_device("disallow_explicit"):
        found = tnad.ncon(tensors, labels)
    assert_close(found, judged(tensors, labels))


@given(generators, symmetries, dtypes, sizes)
def test_without_the_kernel(monkeypatch, fresh_runners, rng, symmetry, dtype, large):
    from tnad._backends.numpy import backend

    monkeypatch.setattr("tnad._blocks.gathers.LARGE", large)
    monkeypatch.setattr("tnad._backends.gathers.Gathers.padding", large)
    monkeypatch.setattr(backend, "_CPU", backend._CPU.without_kernel())
    monkeypatch.setattr(requests, "VECTOR_BYTES", 0)
    check_value(rng, symmetry, dtype)
    check_gradient(rng, symmetry, dtype)


@settings(max_examples=12)
@given(generators, st.sampled_from(FERMIONS), dtypes)
def test_fermions_in_every_order(rng, symmetry, dtype):
    tensors, labels, conj = random_network(rng, symmetry, dtype, count=4)
    expected = judged(tensors, labels, conj)
    for first in permutations(range(4), 2):
        for second in ((0, 1), (0, 2), (2, 1)):
            path = [first, second, (0, 1)]
            assert_close(tnad.ncon(tensors, labels, conj=conj, optimize=path), expected)


@given(generators, symmetries, dtypes, st.integers(1, 4))
def test_an_environment_completes_the_network(rng, symmetry, dtype, count):
    tensors, labels, conj = random_network(rng, symmetry, dtype, count, is_closed=True)
    found = tnad.environments(tensors, labels, conj=conj)
    for i, environment in enumerate(found):
        legs, both = environment.conj().legs, list(range(1, environment.ndim + 1))
        assert legs == (tensors[i].conj() if conj[i] else tensors[i]).legs
        other = random(legs, environment.conj().charge, complex, seed=1)
        replaced = [*tensors[:i], other, *tensors[i + 1 :]]
        whole = judged(replaced, labels, [x and j != i for j, x in enumerate(conj)])
        assert_close(judged([other, environment], [both, both]), whole)


def ring(symmetry, dtype, size=3, count=3):
    zero = (0,) * (len(symmetry.moduli) - 1)
    bond = Leg(symmetry, {(0, *zero): size + 1, (1, *zero): size})
    site = Leg(symmetry, [(1, *zero), (0, *zero)])
    tensors = [random([bond, site, bond.conj()], None, dtype, seed=i) for i in range(count)]
    return tensors, [[i + 1, -i - 1, (i + 1) % count + 1] for i in range(count)]


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
def test_large_blocks_on_threads(backend, dtype):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    z2 = Symmetry(2, parity=0)
    wide, thin = Leg(z2, {0: 300, 1: 21}), Leg(z2, {0: 3, 1: 2})
    a = random([wide, thin, wide.conj()], None, dtype, seed=0)
    b = random([wide.conj(), wide, thin.conj()], 1, dtype, seed=1)
    labels = [[-3, -1, 1], [-4, 1, -2]]
    with threadpoolctl.threadpool_limits(3):
        found = tnad.ncon([a, b], labels)
    assert str(found.dtype).endswith(dtype)
    assert_close(found, judged([a, b], labels), 1e-5)


@pytest.mark.parametrize("symmetry", [Symmetry(0), Symmetry(2, parity=0)], ids=str)
def test_every_transform(backend, symmetry):
    (a, *others), labels = ring(symmetry, complex)

    def loss(a):
        return weighed(tnad.ncon([a, a, others[0]], labels))

    def on_dense(x):
        return weighed(judge([x, x, others[0].to_dense()], [a.legs] * 3, labels))

    def along(f, x, dx):
        return tnad.jvp(tnad.grad(f), (x,), (dx,))[1]

    mask, dense = tnad.to_numpy(a) != 0, a.to_dense()
    value, gradient = tnad.jit(tnad.value_and_grad(tnad.checkpoint(loss)))(a)
    assert isinstance(gradient, Tensor)
    assert_close(value, on_dense(dense))
    assert_close(gradient, tnad.to_numpy(tnad.grad(on_dense)(dense)) * mask)
    expected = tnad.to_numpy(along(on_dense, dense, others[1].to_dense())) * mask
    assert_close(along(loss, a, others[1]), expected)
    scales = np.array([1.0, 2.0])
    batch = tnad.vmap(lambda scale: scale * a)(scales)
    assert_close(tnad.vmap(loss)(batch), [float(loss(scale * a)) for scale in scales])
    with pytest.raises(ValueError, match="holds a batch"):
        loss(batch)


def test_the_frameworks_take_a_tensor_as_a_container(backend):
    (a, b, c), labels = ring(Symmetry(2, parity=0), float)

    def loss(a):
        return weighed(tnad.ncon([a, b, c], labels))

    expected = tnad.grad(loss)(a)
    if backend == "torch":
        import torch

        assert_close(torch.func.grad(loss)(a), expected)
        dense = a.to_dense().requires_grad_()
        loss(from_dense(dense, a.legs)).backward()
        assert_close(dense.grad, expected)
    elif backend == "jax":
        import jax

        assert_close(jax.jit(jax.grad(loss))(a), expected)
    else:
        assert_close(tnad.vjp(loss, a)[1](1.0)[0], expected)


def test_the_notations_agree(backend):
    leg = Leg(Symmetry(0, parity=0), [0, 1, 1, 2])
    a, b = (random([leg, leg.conj()], 1, complex, seed=i) for i in range(2))
    expected = judged([a, b], [[-2, 1], [1, -1]])
    assert_close(tnad.einsum("ij,jk->ki", a, b), expected)
    assert_close(
        tnad.tensor("c[k,i] := 3 * a[i,j] * b[j,k] - 2 * (a[i,j] * b[j,k])", a=a, b=b), expected
    )
    assert_close(
        tnad.tensor("c[k,i] := conj(a[i,j] * b[j,k])", a=a, b=b),
        tnp.conj(tnad.einsum("ij,jk->ki", a, b)),
    )
    assert_close(tnp.tensordot(a, b, 1).T, expected)
    assert_close(tnad.ncon([2.0, a, tnp.asarray(0.5), b], [[], [-2, 1], [], [1, -1]]), expected)


@pytest.mark.slow_on_jax
def test_strip_exponent(backend):
    tensors, labels = ring(Symmetry(0), float, count=4)

    def stripped(tensors):
        return tnad.ncon([1e200 * x for x in tensors], labels, strip_exponent=True)

    mantissa, exponent = stripped(tensors)
    assert 1 <= float(abs(mantissa.data).max()) < 10
    assert_close(mantissa * 10 ** (float(exponent) - 800), judged(tensors, labels))
    logarithm = tnad.grad(lambda xs: tnp.log(tnp.linalg.norm(stripped(xs)[0])))(tensors)
    plain = tnad.grad(lambda xs: tnp.log(tnp.linalg.norm(tnad.ncon(xs, labels))))(tensors)
    assert_close(logarithm[1], plain[1])


@pytest.mark.slow_on_jax
def test_each_environment_has_its_own_exponent(backend):
    leg, powers = Leg(Symmetry(0), {0: 2, 1: 1}), [200, 200, -200]
    tensors = [random([leg, leg.conj()], seed=i) for i in range(3)]
    scaled = [x * 10.0**power for x, power in zip(tensors, powers, strict=True)]
    found = tnad.environments(scaled, [[1, 2], [2, 3], [3, 1]], strip_exponent=True)
    assert len(found) == 3
    for i, (mantissa, exponent) in enumerate(found):
        expected = tnad.to_numpy(tensors[i - 2]) @ tnad.to_numpy(tensors[i - 1])
        assert_close(mantissa * 10 ** (float(exponent) - 200 + powers[i]), expected.T)


def test_the_charges_of_a_long_network_add_up():
    leg, count = Leg(Symmetry(2), [0, 1]), 512
    flip = from_dense([[0, 1], [1, 0]], [leg, leg.conj()])
    ring = [[i + 1, (i + 1) % count + 1] for i in range(count)]
    ((found, exponent),) = tnad.environments([flip] * count, ring, [0], strip_exponent=True)
    assert_close(found * 10**exponent, [[0, 1], [1, 0]])
