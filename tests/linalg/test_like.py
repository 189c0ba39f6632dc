import numpy as np
import pytest
import scipy.linalg
from checks import assert_close, framework_gradient
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import projectors, truncated_eigh, truncated_svd


def random(rng, shape, kind=float):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


def svd_vectors(a, *limits, **how):
    return (found := truncated_svd(a, *limits, **how)), found[0]


def eigenvectors(a, *limits, **how):
    a = tnad.asarray(a)
    return (found := truncated_eigh((a + tnp.conj(a).T) / 2, *limits, **how)), found[1]


def projector_columns(a, *limits, **how):
    return (found := projectors(a, np.eye(a.shape[1]), *limits, **how)), found[0]


each_call = pytest.mark.parametrize("call", [svd_vectors, eigenvectors, projector_columns])


def unitary(rng, size, kind):
    return np.linalg.qr(random(rng, (size, size), kind))[0] * rng.choice([-1, 1], size)


def with_values(values, kind=float, seed=0):
    v = unitary(np.random.default_rng(seed), len(values), kind)
    return v * values @ v.conj().T


def turned(call, result, turn):
    """The same result in another basis of the bond."""
    first, second, *rest = map(tnad.to_numpy, result)
    back = turn.conj().T
    if call is eigenvectors:
        return back @ first @ turn, second @ turn
    if call is svd_vectors:
        return first @ turn, back @ second @ turn, back @ rest[0]
    return first @ turn, back @ second


@each_call
@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.slow_on_jax
@settings(max_examples=6)
@given(st.sampled_from([(1, 1, 1, 1), (1, 3), (2, 2), (4,)]), st.integers(0, 99))
def test_any_phases_and_turns_of_multiplets_are_matched(backend, call, kind, sizes, seed):
    rng = np.random.default_rng(seed)
    a = with_values([*np.repeat(0.5 ** np.arange(len(sizes)), sizes), 0.01], kind, seed)
    turn = scipy.linalg.block_diag(*(unitary(rng, n, kind) for n in sizes))
    old = turned(call, call(a, 4)[0], turn)
    for new_factor, old_factor in zip(call(a, 4, like=old)[0], old, strict=True):
        assert_close(new_factor, old_factor)


@pytest.mark.slow_on_jax
@each_call
def test_values_that_stand_apart_are_never_mixed(backend, call):
    a, other = with_values([1, 0.5, 0.2]), with_values([1, 0.5, 0.2], seed=1)
    (_, plain), (_, aligned) = call(a), call(a, like=call(other)[0])
    assert_close(abs(aligned), abs(plain))


@pytest.mark.parametrize("old_values", [[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 0, 0], [0, 1, 1, 0]])
def test_a_multiplet_that_like_matches_only_in_part_stays_orthonormal(backend, old_values):
    a = np.diag([1.0, 1, 0.5, 0.5])
    like = truncated_eigh(np.diag(old_values), cutoff=0.1)
    w, v = map(tnad.to_numpy, truncated_eigh(a, like=like))
    assert_close(v.T @ v, np.eye(4))
    assert_close(w, a)
    assert_close(v @ w @ v.T, a)


@pytest.mark.slow_on_jax
@each_call
def test_a_bond_may_grow_and_shrink(backend, call):
    a = with_values([1, 0.5, 0.2, 0.1])
    for old_rank, rank in [(2, 3), (3, 2)]:
        old = turned(call, call(a, old_rank)[0], -np.eye(old_rank))
        assert_close(
            call(a, rank, like=old)[1], call(a, rank)[1] * tnad.asarray([-1, -1, 1][:rank])
        )
    assert_close(call(a, 2, like=call(np.eye(3))[0])[1], call(a, 2)[1])


@each_call
@pytest.mark.parametrize("how", [{}, {"max_rank": 4, "pad": True}])
@pytest.mark.slow_on_jax
def test_a_value_that_hovers_at_the_cutoff_does_not_change_the_rank(backend, call, how):
    def step(a, like):
        return call(a, cutoff=0.01, like=like, return_info=True, **how)[0]

    like, ranks = None, []
    for value in [0.011, 0.009, 0.006, 0.004, 0.011, 0.019, 0.021]:
        like = (tnad.jit(step) if how else step)(with_values([1, 0.5, value, 1e-4]), like)
        ranks.append(int(like[-1].rank))
    assert ranks == [3, 3, 3, 2, 2, 2, 3]


@pytest.mark.slow_on_jax
def test_the_hovering_value_may_lie_amid_the_wanted_ones(backend):
    def kept(value, like=None):
        return truncated_eigh(np.diag([1, value, -1, 1e-4]), None, 0.01, "smallest", like=like)

    assert_close(kept(0.009, kept(0.011))[0], np.diag([-1, 0.009, 1]))
    assert_close(kept(0.011, kept(0.009))[0], np.diag([-1, 1]))


@pytest.mark.slow_on_torch
@each_call
@pytest.mark.parametrize("kind", [pytest.param(float, marks=pytest.mark.slow), complex])
@pytest.mark.parametrize("values", [[1, 0.6, 0.3, 0.1], [1, 0.5, 0.5, 0.1]])
@pytest.mark.slow_on_jax
def test_every_entry_of_the_aligned_factors_has_its_derivatives(backend, call, kind, values):
    a, how = with_values(values, kind), {"max_rank": 3, "multiplet_width": 0.05}
    like = call(a + random(np.random.default_rng(1), a.shape, kind) / 20, **how)[0]

    def f(a):
        return sum(tnp.real(tnp.sum(tnp.exp(x))) for x in call(a, like=like, **how)[0])

    direction = 1e-6 * random(np.random.default_rng(2), a.shape, kind)
    slope = float(f(a + direction) - f(a - direction)) / 2
    assert np.vdot(framework_gradient(backend, f, a), direction).real == pytest.approx(slope)
    tnad.check_grads(f, (a,), order=2)


@pytest.mark.parametrize(
    ("like", "error", "message"),
    [
        (np.eye(3), TypeError, "like must be the 3 factors that truncated_svd returned"),
        ((np.eye(3), np.eye(3)), TypeError, "not 2 items"),
        ((np.eye(3), np.ones(3), np.eye(3)), ValueError, "truncated_svd's like needs a matrix"),
        ((np.eye(3), np.eye(3), np.eye(2, 3)), ValueError, "must share a bond"),
        ((np.eye(3) * np.nan, np.eye(3), np.eye(3)), ValueError, "NaN or inf"),
    ],
)
def test_a_like_that_is_no_earlier_result_is_refused(backend, like, error, message):
    with pytest.raises(error, match=message):
        truncated_svd(np.eye(3), like=like)
