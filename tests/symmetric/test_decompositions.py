"""Decompositions of symmetric tensors equal those of the dense arrays."""

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from symmetric_cases import BOSONS, FERMIONS, random_leg, random_tensor, weighed

import tnad
import tnad.numpy as tnp
from tnad import linalg
from tnad.symmetric import Leg, Symmetry, from_blocks, from_dense, identity, random

symmetries, dtypes = st.sampled_from(BOSONS + FERMIONS), st.sampled_from([float, complex])
generators = st.integers(0, 1 << 30).map(np.random.default_rng)
absorbs = st.sampled_from(["both", "left", "right", None])
dense = tnad.to_numpy

U1 = Symmetry(0, parity=0)
ROWS, COLUMNS = Leg(U1, [1, 0, 1, 2, 0, 1, 5]), Leg(U1, {0: 3, 1: 2, -1: 1, 2: 1})


def joined(*factors):
    result = factors[0]
    for factor in factors[1:]:
        result = tnp.tensordot(result, factor, 1)
    return result


def assert_derivatives(f, x, tol=1e-6):
    """Forward and reverse mode against central differences."""
    dx = random(x.legs, x.charge, complex if tnp.iscomplexobj(x) else float, seed=7)
    expected = (f(x + 1e-6 * dx) - f(x - 1e-6 * dx)) / 2e-6
    assert_close(tnp.real(tnp.vdot(tnad.grad(f)(x), dx)), expected, tol)
    assert_close(tnad.jvp(f, (x,), (dx,))[1], expected, tol)


def check_split(rng, symmetry, dtype, absorb, differentiates):
    rank = rng.integers(2, 5)
    x = random_tensor(rng, [random_leg(rng, symmetry, 5) for _ in range(rank)], dtype)
    assume(len(x.data))
    on_left = rng.permutation(rank)[: rng.integers(1, rank)].tolist()
    turned = x.transpose(on_left + [i for i in range(rank) if i not in on_left])
    matrix = dense(turned).reshape(np.prod(turned.shape[: len(on_left)]), -1)
    u, s, vh = np.linalg.svd(matrix, full_matrices=False)
    kept = int(rng.integers(1, (s > 1e-12).sum() + 1))

    *factors, info = linalg.split(x, on_left, kept, absorb=absorb, return_info=True)
    assert_close(dense(joined(*factors)).reshape(matrix.shape), u[:, :kept] * s[:kept] @ vh[:kept])
    assert (factors[0].charge, factors[0].legs[-1].dual) == (x.charge, True)
    assert info.rank == factors[0].shape[-1] == kept
    assert_close(info.values, s[: len(info.values)])
    assert_close(info.discarded_weight, (s[kept:] ** 2).sum() / (s**2).sum())
    if differentiates:
        assert_derivatives(
            lambda x: weighed(joined(*linalg.split(x, on_left, kept, absorb=absorb))), x
        )


@pytest.mark.slow_on_jax
@given(generators, symmetries, dtypes, absorbs)
def test_split(backend, rng, symmetry, dtype, absorb):
    check_split(rng, symmetry, dtype, absorb, backend == "numpy")


@pytest.mark.slow
@settings(max_examples=300)
@given(generators, symmetries, dtypes, absorbs)
def test_many_splits(rng, symmetry, dtype, absorb):
    check_split(rng, symmetry, dtype, absorb, True)


@pytest.mark.slow_on_jax
@given(generators, symmetries, dtypes)
def test_factors_of_any_matrix(backend, rng, symmetry, dtype):
    a = random_tensor(rng, [random_leg(rng, symmetry, 7) for _ in range(2)], dtype)
    u, s, vh = linalg.svd(a)
    assert_close(dense(u) * dense(s) @ dense(vh), a)
    assert_close(linalg.svdvals(a), s)
    q, r = linalg.qr(a)
    assert_close(q @ r, a)
    assert_close(q.conj().T @ q, np.eye(q.shape[1]))
    isometry, positive = linalg.polar(a)
    assert_close(isometry @ positive, a)
    assert_close(positive @ positive, dense(a).conj().T @ dense(a))
    isometry, positive = linalg.polar(a, "left")
    assert_close(positive @ isometry, a)


@pytest.mark.slow_on_jax
@given(generators, symmetries, dtypes, st.sampled_from(["magnitude", "smallest", "largest"]))
@pytest.mark.slow_on_torch
def test_functions_of_a_square_matrix(backend, rng, symmetry, dtype, which):
    leg = random_leg(rng, symmetry, 7)
    a = random([leg, leg.conj()], None, dtype, seed=int(rng.integers(100)))
    h = a + a.conj().T
    assert_close(h, dense(a) + dense(a).conj().T)
    assert_close(linalg.expm(a), scipy.linalg.expm(dense(a)))
    assert_close(linalg.funm(h, tnp.sin), scipy.linalg.sinm(dense(h)))
    assert_close(linalg.matrix_power(h, -1), np.linalg.inv(dense(h)), 1e-9)
    assert_close(tnad.diagonal(a), np.diagonal(dense(a)))
    w, v = linalg.eigh(h)
    assert_close(dense(v) * dense(w) @ dense(v).conj().T, h)

    w, v = np.linalg.eigh(dense(h))
    kept = np.argsort({"magnitude": -abs(w), "smallest": w, "largest": -w}[which])[:3]
    values, vectors = linalg.truncated_eigh(h, 3, which=which)
    assert_close(vectors @ values @ vectors.conj().T, v[:, kept] * w[kept] @ v[:, kept].conj().T)


def sandwiched(h):
    w, v = linalg.truncated_eigh(h, 4)
    return v @ w @ v.conj().T


LOSSES = {
    "split": lambda a: weighed(joined(*linalg.split(a, 0, 3))),
    "weight": lambda a: linalg.truncated_svd(a, 3, return_info=True)[-1].discarded_weight,
    "svdvals": lambda a: tnp.sum(linalg.svdvals(a) ** 3),
    "qr": lambda a: weighed(linalg.qr(a)[0]),
    "polar": lambda a: weighed(linalg.polar(a)[0]),
    "expm": lambda a: weighed(linalg.expm(0.1 * a @ a.conj().T)),
    "power": lambda a: weighed(linalg.matrix_power(a @ a.conj().T + identity(ROWS), 0.5)),
    "truncated_eigh": lambda a: weighed(sandwiched(a @ a.conj().T)),
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("name", LOSSES)
def test_derivatives(backend, name):
    assert_derivatives(LOSSES[name], random([ROWS, COLUMNS.conj()], None, complex, seed=1))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("how", [{"cutoff": 1e-12}, {"max_rank": 4}, {}], ids=str)
@pytest.mark.parametrize("faint", [0, 1e-17])
def test_a_gradient_reaches_sectors_that_are_zero(backend, how, faint):
    """A gate on a product state: the sector that it fills has no value yet."""
    spin = Leg(Symmetry(0), [1, -1])
    legs = [spin, spin]
    start, flipped = (from_dense(x, legs) for x in ([[0, 1], [faint, 0]], [[0, 0], [1, 0]]))

    def overlap(angle):
        left, right = linalg.split(start + angle * flipped, 0, absorb="right", **how)
        return tnp.vdot(flipped, joined(left, right))

    assert_close(tnad.grad(overlap)(0.0), 1.0, 1e-6)


def test_a_cut_through_a_tie_of_two_sectors_has_no_derivative():
    leg = Leg(Symmetry(0), [1, -1])
    with pytest.raises(tnad.DerivativeError, match="multiplet"):
        tnad.grad(lambda a: weighed(joined(*linalg.split(a, 0, 1))))(identity(leg))
    assert linalg.split(identity(Leg(Symmetry(0), [1, -1, 3])), 0, 2, keep_multiplets=True)[
        0
    ].shape == (3, 1)


@pytest.mark.slow_on_jax
def test_a_leg_fixes_the_sectors_under_jit(backend):
    a, bond = random([ROWS, COLUMNS.conj()], seed=2), Leg(U1, {1: 1, 2: 2, 7: 1})
    u, s, vh = tnad.jit(lambda a: linalg.truncated_svd(a, bond, 1e-9))(a)
    assert (u.legs[1], vh.legs[0]) == (bond.conj(), bond)
    left, values, right = np.linalg.svd(dense(a.blocks[1, 1]))
    best = {(1, 1): np.outer(left[:, 0], right[0]) * values[0], (2, 2): a.blocks[2, 2]}
    assert_close(u @ s @ vh, from_blocks(best, a.legs))

    def loss(a):
        return weighed(joined(*linalg.split(a, 0, Leg(U1, {0: 1, 1: 1}))))

    assert_close(tnad.jit(tnad.grad(loss))(a), tnad.grad(loss)(a))
    if backend == "jax":
        with pytest.raises(ValueError, match="pass a Leg as max_rank"):
            tnad.jit(lambda a: linalg.split(a, 0, 2))(a)


def test_a_sector_of_rounding_noise_is_judged_beside_the_others():
    leg = Leg(Symmetry(0), {0: 1, 1: 2})
    a = from_blocks({(0, 0): [[4.0]], (1, 1): 1e-18 * np.triu(np.ones((2, 2)))}, [leg, leg.conj()])
    assert_close(linalg.matrix_power(a, -0.5), np.diag([0.5, 0, 0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: linalg.svd(random([ROWS] * 3)), "two legs, not 3"),
        (lambda a: linalg.expm(a), "charge -1 has size 0 on one and 1"),
        (lambda a: linalg.eigh(random([ROWS, ROWS.conj()], seed=0)), "Hermitian"),
        (lambda a: linalg.expm(random([ROWS, ROWS.conj()], 1)), "charge is not zero"),
        (lambda a: linalg.qr(a * np.nan), r"NaN or inf in the block \(\(0,\), \(0,\)\)"),
        (lambda a: linalg.split(random(a.legs, 40), 0), "no blocks"),
        (lambda a: linalg.split(a, 0, Leg(Symmetry(2), [0])), "leg of Z2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(random([ROWS, COLUMNS.conj()], seed=0))
