import numpy as np
import pytest
import scipy.linalg
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import fix_gauge, truncated_eigh


def random(rng, shape, kind):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("banded", [False, True])
@settings(max_examples=8)
@given(st.sampled_from([(1,) * 6, (1, 2, 3), (2, 2, 1, 1), (6,)]), st.integers(0, 99))
def test_any_change_of_basis_inside_multiplets_is_undone(backend, kind, banded, sizes, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    values = np.diag(0.3**groups)
    old = random(rng, (6, 3, 6), kind)
    if banded:
        old *= (abs(groups[:, None] - groups) == 1 - (len(sizes) == 1))[:, None]
    q = scipy.linalg.block_diag(*(np.linalg.qr(random(rng, (n, n), kind))[0] for n in sizes))
    q = q * rng.choice([-1, 1], 6)
    new_values, aligned = fix_gauge(values, np.einsum("ia,asb,jb->isj", q, old, q.conj()), old)
    assert_close(aligned, old, 1e-9)
    assert_close(new_values, values)


def test_padding_stays_zero_and_opposite_values_may_swap(backend):
    old = np.pad(np.random.default_rng(0).normal(size=(3, 2, 3)), [(0, 2), (0, 0), (0, 2)])
    swap = [0, 2, 1, 3, 4]
    values, aligned = fix_gauge(np.diag([2.0, 1, -1, 0, 0]), old[swap][..., swap], old)
    assert_close(aligned, old)
    assert_close(values, np.diag([2, -1, 1, 0, 0]))


def test_a_bond_that_is_still_growing_is_left_alone(backend):
    new = np.random.default_rng(0).normal(size=(3, 2, 3))
    assert_close(fix_gauge(np.eye(3), new, np.ones((2, 2, 2)))[1], new)


@pytest.mark.slow_on_jax
def test_a_complex_iteration_converges_and_has_its_derivatives(backend):
    rng = np.random.default_rng(0)
    start = random(rng, (3, 2, 3), complex)
    mixing = tnad.asarray(np.linalg.qr(random(rng, (3, 3), complex))[0])

    def step(x, source):
        # The basis that the decomposition chooses is unrelated to the last one.
        square = tnad.ncon([source, source], [[-1, 1, 2], [-2, 1, 2]], conj=[False, True])
        w, v = truncated_eigh(square * (1 + tnp.real(x[0][0, 0]) / 1000))
        new = tnad.ncon([v, source, v], [[1, -1], [1, -2, 2], [2, -3]], conj=[True, False, False])
        return fix_gauge(w, new, x[1])

    def invariant(source):
        source = tnad.ncon([mixing, source], [[-1, 1], [1, -2, -3]])
        w, x = tnad.fixed_point(step, (np.eye(3), start), source, tol=1e-13)
        return tnad.ncon([w, x, x], [[1, 2], [2, 3, 4], [4, 3, 1]])

    tnad.check_grads(invariant, (start,), modes=("rev",) if backend == "jax" else ("fwd", "rev"))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("kind", [float, complex])
def test_the_derivative_follows_the_basis_among_tied_largest_values(backend, kind):
    rng = np.random.default_rng(0)
    old, weights = (random(rng, (4, 3, 4), kind) for _ in range(2))
    q = scipy.linalg.block_diag(np.linalg.qr(random(rng, (2, 2), kind))[0], -1, 1)

    def loss(new):
        return tnp.vdot(weights, fix_gauge(np.diag([2, 2, 1, 0.5]), new, old)[1])

    tnad.check_grads(loss, (np.einsum("ia,asb,jb->isj", q, old, q.conj()),))
