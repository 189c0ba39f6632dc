"""`projectors`, `like=` and `fix_gauge` on symmetric tensors."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from symmetric_cases import BOSONS, FERMIONS, random_leg, random_tensor, weighed

import tnad
import tnad.numpy as tnp
from tnad.linalg import fix_gauge, polar, projectors, truncated_eigh, truncated_svd
from tnad.symmetric import Leg, Symmetry, from_dense, identity, random, zeros

symmetries, dtypes = st.sampled_from(BOSONS + FERMIONS), st.sampled_from([float, complex])
generators = st.integers(0, 1 << 30).map(np.random.default_rng)
dense = tnad.to_numpy

U1 = Symmetry(0, parity=0)
LEG = Leg(U1, [1, 0, 1, 0, -1])
SQUARE = [LEG, LEG.conj()]


def adjoint(x):
    """Of the dense matrix, whatever the parities."""
    return from_dense(tnp.conj(x.to_dense()).T, [leg.conj() for leg in x.legs[::-1]])


def unitary(leg, dtype=float, seed=0):
    return polar(random([leg, leg.conj()], dtype=dtype, seed=seed))[0]


def with_values(values, dtype=float):
    u = unitary(LEG, dtype)
    return u @ from_dense(np.diag(values), SQUARE) @ adjoint(u)


def assert_slope(f, x):
    dx = random(x.legs, x.charge, complex if tnp.iscomplexobj(x) else float, seed=7)
    expected = (f(x + 1e-6 * dx) - f(x - 1e-6 * dx)) / 2e-6
    assert_close(tnp.real(tnp.vdot(tnad.grad(f)(x), dx)), expected, 1e-6)
    assert_close(tnad.jvp(f, (x,), (dx,))[1], expected, 1e-6)


def random_halves(rng, symmetry, dtype):
    rows, inner, columns = (random_leg(rng, symmetry, 7) for _ in range(3))
    left, right = (
        random_tensor(rng, [rows, inner]),
        random_tensor(rng, [inner.conj(), columns], dtype),
    )
    u, s, vh = np.linalg.svd(dense(left) @ dense(right), full_matrices=False)
    assume(s[0] > 0)
    kept = int(rng.integers(1, (s > 1e-12).sum() + 1))
    return left, right, kept, u[:, :kept] * s[:kept] @ vh[:kept]


@given(generators, symmetries, dtypes)
def test_projectors_give_the_best_approximation(rng, symmetry, dtype):
    left, right, kept, best = random_halves(rng, symmetry, dtype)
    p, q, info = projectors(left, right, kept, return_info=True)
    assert_close(dense(left @ p @ q @ right), best)
    assert_close(dense(q @ p), np.eye(kept), 1e-8)
    assert (info.rank, p.legs[1].dual) == (kept, left.legs[1].dual)
    # They keep all that is not zero, and in a network of fermions they add no sign.
    chain = [left, *projectors(left, right), right]
    whole = tnad.ncon([left, right], [[-1, 1], [1, -2]])
    assert_close(dense(tnad.ncon(chain, [[-1, 1], [1, 2], [2, 3], [3, -2]])), dense(whole))


@pytest.mark.slow_on_jax
@settings(max_examples=5)
@given(generators, symmetries, dtypes)
def test_projectors_have_their_derivatives(backend, rng, symmetry, dtype):
    left, right, kept, _ = random_halves(rng, symmetry, dtype)
    assert_slope(lambda x: weighed(tnp.matmul(*projectors(left, x, kept))), right)


@pytest.mark.parametrize("is_dual", [False, True])
@pytest.mark.slow_on_jax
def test_a_leg_fixes_the_projectors_sectors_under_jit(backend, is_dual):
    leg = LEG.conj() if is_dual else LEG
    left, right = (random([leg, leg.conj()], seed=seed) for seed in (0, 1))
    bond = Leg(U1, {1: 1, 0: 3, 4: 1})
    p, q = tnad.jit(lambda x: projectors(x, right, bond))(left)
    assert q.legs[0] == (bond.conj() if is_dual else bond)
    assert_close(dense(q @ p), np.diag([1, 1, 1, 0, 0]))

    def loss(x):
        return weighed(tnp.matmul(*projectors(x, right, bond, like=(p, q))))

    assert_close(tnad.jit(loss)(left), weighed(p @ q))
    assert_slope(loss, left)


@pytest.mark.parametrize(
    ("dtype", "size"), [(float, 1e-160), (float, 1e160), ("float32", 1e-20), ("float32", 1e20)]
)
@pytest.mark.slow_on_jax
def test_the_product_that_projectors_cut_may_be_out_of_range(backend, dtype, size):
    left, right = (random(SQUARE, dtype=dtype, seed=seed) for seed in (0, 1))
    p, q = projectors(left * size, right * size, 3)
    u, s, vh = np.linalg.svd(tnad.to_numpy(left) @ tnad.to_numpy(right))
    assert p.dtype == left.dtype
    assert_close(left @ p @ q @ right, u[:, :3] * s[:3] @ vh[:3], 1e-5)


@pytest.mark.slow
def test_projectors_have_second_derivatives_where_sectors_tie():
    a = with_values([0.5, 1, 0.5, 0.1, 0.5], complex)
    tnad.check_grads(lambda x: weighed(tnp.matmul(*projectors(x, a, 4))), (a,), order=2)


def test_a_narrow_bond_leaves_no_doubt_about_its_zeros():
    narrow = Leg(U1, [0, 1])
    left, right = random([LEG, narrow.conj()], seed=0), random([narrow, LEG.conj()], seed=1)
    calls = []
    slope = tnad.grad(lambda x: calls.append(x) or weighed(tnp.matmul(*projectors(x, right))))(left)
    assert len(calls) == 1
    assert_close(slope.data, np.zeros(4))


@pytest.mark.slow_on_jax
def test_a_product_of_zero_leaves_an_empty_bond(backend):
    p, q = like = projectors(zeros(SQUARE), identity(LEG))
    assert (p.shape, q.shape) == ((5, 0), (0, 5))
    assert projectors(identity(LEG), identity(LEG), cutoff=0.1, like=like)[0].shape == (5, 5)


def svd_call(a, *limits, **how):
    return truncated_svd(a, *limits, **how)


def eigh_call(a, *limits, **how):
    return truncated_eigh((a + adjoint(a)) / 2, *limits, **how)


def projectors_call(a, *limits, **how):
    return projectors(a, identity(LEG), *limits, **how)


# For each factor, whether the bond is its first leg, and whether its last.
ENDS = {svd_call: ["r", "lr", "l"], eigh_call: ["lr", "r"], projectors_call: ["r", "l"]}
each_call = pytest.mark.parametrize("call", ENDS)


@each_call
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_like_matches_phases_and_turns_within_each_sector(backend, call, dtype):
    a = with_values([0.5, 1, 0.5, 0.1, 0.5], dtype)  # a tie within a sector, and across two
    plain = call(a, 4)
    turn = -unitary(plain[0].legs[1].conj(), dtype, seed=3)
    old = [x @ turn if "r" in end else x for x, end in zip(plain, ENDS[call], strict=True)]
    old = [adjoint(turn) @ x if "l" in end else x for x, end in zip(old, ENDS[call], strict=True)]
    for found, expected in zip(call(a, 4, like=old), old, strict=True):
        assert_close(dense(found), dense(expected))
    assert_slope(lambda a: sum(map(weighed, call(a, 4, like=old, multiplet_width=0.01))), a)


@each_call
@pytest.mark.parametrize("max_rank", [None, Leg(U1, {0: 1, 1: 1, -1: 1})])
def test_a_sector_that_hovers_at_the_cutoff_stays_where_it_was(call, max_rank):
    like, ranks = None, []
    for value in [0.011, 0.009, 0.006, 0.004, 0.011, 0.019, 0.021]:
        a = with_values([0.5, 1, 1e-4, 0.3, value])
        like = call(a, max_rank, 0.01, like=like, return_info=True)
        ranks.append(like[-1].rank - (max_rank is None))
    assert ranks == [3, 3, 3, 2, 2, 2, 3]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("sizes", [[0.5, 0.2, 0.5, 0.2, 1], [1, 0.2, 1, 0.2, 1]])
@pytest.mark.slow_on_jax
def test_fix_gauge_undoes_a_change_of_basis(backend, dtype, sizes):
    values, middle = from_dense(np.diag(sizes), SQUARE), Leg(U1, [0, 1, -1, 0])
    old, turn = random([LEG, middle, LEG.conj()], dtype=dtype, seed=1), unitary(LEG, dtype)
    new = tnad.ncon([turn, old, adjoint(turn)], [[-1, 1], [1, -2, 2], [2, -3]])
    found = tnad.jit(fix_gauge)(values, new, old)
    assert_close(dense(found[0]), np.diag(sizes))
    assert_close(dense(found[1]), dense(old), 1e-8)
    if sizes.count(1) == 1:  # within a leading multiplet, the derivative's basis is free
        assert_slope(lambda x: weighed(fix_gauge(values, x, old)[1]), new)
    assert fix_gauge(values, new, random([middle] * 3, seed=0))[1].legs == new.legs


OTHER = identity(Leg(Symmetry(2), [0, 1]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: projectors(a, np.eye(5)), TypeError, "takes a symmetric Tensor, not ndarray"),
        (lambda a: projectors(np.eye(5), a), TypeError, "symmetric"),
        (lambda a: projectors(a, a.conj()), tnad.NetworkError, "both are dual"),
        (lambda a: projectors(a, random([LEG] * 3)), ValueError, "two legs, not 3"),
        (lambda a: projectors(a, zeros(SQUARE, 9)), ValueError, "nothing to keep"),
        (lambda a: projectors(a, a, OTHER.legs[0]), ValueError, "max_rank is a leg of"),
        (lambda a: projectors(a, a, 2, pad=True), TypeError, "pass a Leg as max_rank"),
        (lambda a: projectors(a, a, like=[np.eye(5)] * 2), TypeError, "like, if projectors"),
        (lambda a: truncated_svd(np.eye(5), like=[a] * 3), TypeError, "symmetric"),
        (lambda a: truncated_eigh(a, like=[OTHER] * 2), ValueError, "like has the symmetry"),
        (lambda a: truncated_svd(a, like=[a, a, a.conj()]), ValueError, "must share a bond"),
        (lambda a: fix_gauge(a, a, np.eye(5)), TypeError, "takes a symmetric Tensor"),
        (lambda a: fix_gauge(np.eye(5), a, a), TypeError, "symmetric"),
        (lambda a: fix_gauge(a, OTHER, OTHER), ValueError, "legs of the tensor must be the bond"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(identity(LEG))
