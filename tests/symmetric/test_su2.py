"""Tensors with SU(2) give what their dense arrays give, or for fermions what U(1) × U(1) gives."""

import pickle

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from su2_cases import (
    BOSONS,
    ELECTRONS,
    FERMIONS,
    SPINS,
    abelian,
    random_leg,
    random_network,
    random_tensor,
    reference,
    spin_matrices,
)
from symmetric_cases import weighed

import tnad
import tnad.numpy as tnp
from tnad._kernel import requests
from tnad.symmetric import Leg, Symmetry, from_blocks, from_dense, fuse, identity, random, unfuse

symmetries, dtypes = st.sampled_from(BOSONS + FERMIONS), st.sampled_from([float, complex])
generators = st.integers(0, 1 << 30).map(np.random.default_rng)
HALF = Leg(SPINS, [1])


def some_tensor(rng, symmetry, dtype, least=1, most=5):
    while True:
        legs = [random_leg(rng, symmetry) for _ in range(rng.integers(least, most + 1))]
        if np.prod([leg.dim for leg in legs]) < 2e4 and len(
            (x := random_tensor(rng, legs, dtype)).data
        ):
            return x


def on_numpy(x):
    return from_blocks({q: tnad.to_numpy(y) for q, y in x.blocks.items()}, x.legs, x.charge)


def check_value(rng, symmetry, dtype):
    tensors, labels, conj = random_network(rng, symmetry, dtype)
    assert_close(tnad.ncon(tensors, labels, conj=conj), reference(tensors, labels, conj))


def check_gradient(rng, symmetry, dtype):
    tensors, labels, conj = random_network(rng, symmetry, dtype)
    gradient = tnad.grad(lambda xs: weighed(tnad.ncon(xs, labels, conj=conj)))
    found = gradient(tensors)
    with tnad.config(backend="numpy", device=None):
        tensors, found = ([*map(on_numpy, xs)] for xs in (tensors, found))
        twins = [abelian(x) if symmetry.parity else tnad.to_numpy(x) for x in tensors]
        for x, own, whole in zip(tensors, found, gradient(twins), strict=True):
            direction = random(x.legs, x.charge, dtype, seed=1)
            assert own.legs == x.legs
            assert_close(*(np.vdot(*map(tnad.to_numpy, (direction, y))) for y in (own, whole)))


@given(generators, st.sampled_from([SPINS, ELECTRONS]), dtypes)
def test_a_tensor_is_invariant_and_its_data_are_orthonormal(rng, symmetry, dtype):
    x = some_tensor(rng, symmetry, dtype)
    dense = x.to_dense()
    assert_close(tnp.linalg.norm(x), np.linalg.norm(dense))
    for generators in zip(*map(spin_matrices, x.legs), strict=True):
        turned = [
            np.moveaxis(np.tensordot(-s.T if leg.dual else s, dense, (1, axis)), 0, axis)
            for axis, (leg, s) in enumerate(zip(x.legs, generators, strict=True))
        ]
        assert abs(sum(turned)).max() < 1e-12


@settings(max_examples=15)
@given(generators, symmetries, dtypes)
def test_round_trips(rng, symmetry, dtype):
    x = some_tensor(rng, symmetry, dtype)
    assert_close(from_dense(x.to_dense(), x.legs).data, x.data)
    assert from_blocks(x.blocks, x.legs) == x == pickle.loads(pickle.dumps(x))
    assert_close(x.conj(), tnad.to_numpy(abelian(x).conj()))
    order = rng.permutation(x.ndim).tolist()
    assert_close(x.transpose(order), tnad.to_numpy(abelian(x).transpose(order)))


def test_blocks_are_in_the_documented_basis():
    swap = np.eye(4)[[0, 2, 1, 3]]
    exchange = from_dense(
        (swap / 2 - np.eye(4) / 4).reshape([2] * 4), [HALF] * 2 + [HALF.conj()] * 2
    )
    assert_close(exchange.blocks[1, 1, 1, 1].ravel(), np.array([-3 / 4, 3**0.5 / 4]))
    singlet = from_blocks({(1, 1): np.ones((1, 1, 1))}, [HALF, HALF])
    assert_close(singlet, np.array([[0, -1], [1, 0]]) / 2**0.5)


@pytest.mark.slow_on_jax
@given(generators, symmetries, dtypes)
def test_values(backend, rng, symmetry, dtype):
    check_value(rng, symmetry, dtype)


@pytest.mark.slow_on_jax
@settings(max_examples=10)
@given(generators, symmetries, dtypes)
def test_gradients(backend, rng, symmetry, dtype):
    check_gradient(rng, symmetry, dtype)


@pytest.mark.slow
@settings(max_examples=400)
@given(generators, symmetries, dtypes)
def test_many_networks(rng, symmetry, dtype):
    check_value(rng, symmetry, dtype)
    check_gradient(rng, symmetry, dtype)


@settings(max_examples=10)
@given(generators, symmetries, dtypes)
def test_without_the_kernel(monkeypatch, fresh_runners, rng, symmetry, dtype):
    from tnad._backends.numpy import backend

    monkeypatch.setattr(backend, "_CPU", backend._CPU.without_kernel())
    monkeypatch.setattr(requests, "VECTOR_BYTES", 0)
    check_value(rng, symmetry, dtype)
    check_gradient(rng, symmetry, dtype)


def test_charges_too_long_for_the_kernel():
    check_value(np.random.default_rng(2), Symmetry([0, 0, "SU2"]), float)
    check_value(np.random.default_rng(3), Symmetry([0, 0, 0, "SU2"]), float)


@settings(max_examples=12)
@given(generators, symmetries, dtypes)
def test_an_environment_completes_the_network(rng, symmetry, dtype):
    tensors, labels, conj = random_network(rng, symmetry, dtype, is_closed=True)
    found = tnad.environments(tensors, labels, conj=conj)
    expected = tnad.environments([*map(abelian, tensors)], labels, conj=conj)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, tnad.to_numpy(theirs))


@settings(max_examples=15)
@given(generators, symmetries, dtypes)
def test_fused_bonds_equal_their_parts(rng, symmetry, dtype):
    a = some_tensor(rng, symmetry, dtype, least=3)
    group = rng.permutation(a.ndim)[: rng.integers(1, a.ndim)].tolist()
    b = random_tensor(rng, [*(a.legs[i].conj() for i in group), a.legs[0]], dtype)
    rest, count = [i for i in range(a.ndim) if i not in group], len(group)
    left, right = fuse(a, rest, group), fuse(b, range(count))
    assert left.shape[1] == np.prod([a.shape[i] for i in group])
    found = unfuse(tnad.ncon([left, right], [[-1, 1], [1, -2]]), 0)
    assert_close(found, tnad.to_numpy(tnp.tensordot(a, b, (group, range(count)))))
    assert_close(unfuse(right, 0), tnad.to_numpy(b))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_blocks_larger_than_a_cache(dtype):
    wide, thin = Leg(SPINS, {0: 3, 1: 37, 2: 70}), Leg(SPINS, {0: 1, 1: 2, 2: 1})
    x = random([wide, thin, thin.conj(), wide.conj()], None, dtype, seed=0)
    for order in [(3, 1, 0, 2), (0, 2, 1, 3), (1, 3, 2, 0)]:
        expected = x.to_dense().transpose(order)
        assert abs(x.transpose(order).to_dense() - expected).max() < 30 * np.finfo(dtype).eps


def ring(size=3):
    bond = Leg(ELECTRONS, {(0, 0): size, (1, 1): 2, (2, 0): 1, (2, 2): 2})
    site = Leg(ELECTRONS, [(0, 0), (1, 1), (2, 0)])
    tensors = [random([bond, site, bond.conj()], None, complex, seed=i) for i in range(2)]
    return [*tensors, *tensors], [[1, -1, 2], [2, 5, 3], [1, -2, 4], [4, 5, 3]], [0, 0, 1, 1]


def test_under_the_transforms(backend):
    a, b = ring()[0][:2]

    def loss(a, b):
        return tnp.linalg.norm(tnad.ncon([a, b], [[-1, -3, 1], [-4, -2, 1]], conj=[0, 1])) ** 2

    value, gradient = tnad.jit(tnad.value_and_grad(loss))(a, b)
    with tnad.config(backend="numpy", device=None):
        expected, whole = tnad.value_and_grad(loss)(*(abelian(on_numpy(x)) for x in (a, b)))
    assert_close(value, expected)
    assert_close(gradient, tnad.to_numpy(whole))
    if backend == "jax":  # it would compile all this again
        return
    factors = tnad.asarray([1.0, 2.0])
    assert_close(tnad.vmap(lambda x: loss(a * x, b))(factors), expected * np.array([1, 4]))


@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_strip_exponent(scale):
    tensors, labels, conj = ring()
    found, exponent = tnad.ncon(
        [x * scale for x in tensors], labels, conj=conj, strip_exponent=True
    )
    assert_close(found * 10 ** (exponent - 4 * np.log10(scale)), reference(tensors, labels, conj))


def test_entries_of_very_different_sizes():
    leg = Leg(SPINS, {1: 1, 2: 1})
    small = from_blocks(
        {(1, 1): np.full((1, 1, 1), 1e-200), (2, 2): np.ones((1, 1, 1))}, [leg, leg.conj()]
    )
    only = from_blocks({(1, 1): np.full((1, 1, 1), 2**0.5)}, small.legs)
    labels = [[1, 2], [2, 3], [3, 4], [4, 1]]
    found, exponent = tnad.ncon(
        [small] * 3 + [only], labels, order=[2, 3, 4, 1], strip_exponent=True
    )
    assert_close(np.log10(found) + exponent, np.log10(2 / 2**1.5) - 600)


def test_identity_trace_and_diagonal():
    leg = Leg(SPINS, [2, 0, 1, 2], dual=True)
    assert_close(identity(leg), np.eye(9))
    for x in (random([leg, leg.conj()], seed=0), random([leg, leg], seed=0)):
        assert_close(tnp.diagonal(x), np.diagonal(x.to_dense()))
    assert_close(tnad.trace(identity(leg)), 9)
    assert (leg.dim, dict(leg.sectors)) == (9, {(2,): 2, (0,): 1, (1,): 1})


def test_bad_input_names_the_leg_and_the_spin():
    with pytest.raises(ValueError, match=r"not invariant under SU\(2\).*leg 1 has the charge 1"):
        from_dense(np.diag([0.5, -0.5]), [HALF, HALF.conj()])
    with pytest.raises(
        tnad.NetworkError, match=r"axis 1 of tensor 0 .* charge 1 has size 1 on one"
    ):
        identity(HALF) @ identity(Leg(SPINS, [2]))
    with pytest.raises(tnad.NetworkError, match=r"recoupling .* 2S = 6, on leg 3"):
        random([Leg(SPINS, range(7 if i == 3 else 5)) for i in range(8)])
    with pytest.raises(ValueError, match=r"spin 0.*one more leg"):
        random([HALF], 1)
    with pytest.raises(ValueError, match="cannot add up to zero"):
        from_blocks({(0, 2): np.ones((1, 1, 1))}, [Leg(SPINS, [0, 2])] * 2)
    with pytest.raises(ValueError, match="not negative"):
        Leg(SPINS, [1, -1])
    with pytest.raises(ValueError, match="too large"):
        Leg(SPINS, [256])
    with pytest.raises(ValueError, match=r"0 for U\(1\).*'U1'"):
        Symmetry("U1")
    with pytest.raises(ValueError, match=r"symmray has no SU\(2\)"):
        identity(HALF).to_symmray()
