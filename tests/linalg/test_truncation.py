"""Which values are kept, what is returned, and the iterative method."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close, framework_gradient
from lattices import grid_edges, random_network

import tnad
import tnad.numpy as tnp
from tnad.linalg import projectors, split, truncated_eigh, truncated_svd
from tnad.linalg._algorithms import ALGORITHMS
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.symmetric import Leg, Symmetry, from_dense, random

VALUES = np.array([4, 2, 2, 1.99, 0.01])


def planted(values, shape, kind=float, hermitian=False):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, max(shape), len(values)))
    u, v = real + 1j * imaginary if kind is complex else real
    u, v = np.linalg.qr(u[: shape[0]])[0], np.linalg.qr(v[: shape[1]])[0]
    return (u * values) @ (u if hermitian else v).conj().T


@pytest.mark.parametrize(
    ("how", "rank"),
    [
        ({}, 5),
        ({"max_rank": np.int64(4)}, 4),
        ({"max_rank": 9}, 5),
        ({"cutoff": 0.01}, 4),
        ({"cutoff": 1}, 1),
        ({"max_discarded": 1e-5}, 4),
        ({"max_discarded": 0.15}, 3),
        ({"max_discarded": 0}, 5),
        ({"max_discarded": 1}, 1),
        ({"max_discarded": 1e-5, "max_rank": 3}, 3),
        ({"max_rank": 2, "keep_multiplets": True}, 1),
        ({"max_rank": 3, "keep_multiplets": True}, 3),
        ({"max_rank": 3, "keep_multiplets": True, "multiplet_width": 0.01}, 1),
    ],
)
@pytest.mark.slow_on_jax
def test_rank_and_info(backend, how, rank):
    signs = np.array([1, 1, -1, -1, 1])
    _, s, _, info = truncated_svd(planted(VALUES, (6, 5)), **how, return_info=True)
    w, _, other = truncated_eigh(
        planted(signs * VALUES, (5, 5), hermitian=True), **how, return_info=True
    )
    assert_close(s, np.diag(VALUES[:rank]))
    assert_close(w, np.diag((signs * VALUES)[:rank]))
    for record in (info, other):
        assert record.rank == rank
        assert_close(abs(record.values), VALUES)
        assert_close(record.discarded_weight, sum(VALUES[rank:] ** 2) / sum(VALUES**2))


@pytest.mark.parametrize(
    ("which", "cutoff", "expected"),
    [
        ("magnitude", None, [-3, 2]),
        ("smallest", None, [-3, 0.001]),
        ("smallest", 0.01, [-3, 1]),
        ("largest", None, [2, 1]),
    ],
)
@pytest.mark.slow_on_jax
def test_which_eigenvalues(backend, which, cutoff, expected):
    a = planted([1, -3, 0.001, 2], (4, 4), complex, hermitian=True)
    w, v = map(tnad.to_numpy, truncated_eigh(a, 2, cutoff, which))
    assert_close(w, np.diag(expected))
    assert_close(a @ v, v @ w)


@pytest.mark.parametrize("a", [np.zeros((3, 3)), np.eye(3)])
def test_one_value_is_kept_of_a_multiplet_that_does_not_fit(backend, a):
    left, right = split(a, [0], 2, max_discarded=0.1, keep_multiplets=True)
    assert left.shape == (3, 1)
    assert_close(tnp.sum((left @ right) ** 2), a[0, 0])
    assert truncated_svd(np.eye(2), 1, keep_multiplets=True)[1].shape == (1, 1)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
def test_padding_changes_neither_the_value_nor_the_derivative(backend, wrap):
    a, direction = planted(VALUES, (6, 5)), planted([1, 2, 3], (6, 5)).round(1)

    def factors(pad):
        return lambda a: truncated_svd(a, 7, 0.1, pad=pad)

    padded = tnad.jvp(wrap(factors(True)), (a,), (direction,))
    plain = tnad.jvp(factors(False), (a,), (direction,))
    assert [x.shape for x in padded[0]] == [(6, 7), (7, 7), (7, 5)]
    for big, small in zip([*padded[0], *padded[1]], [*plain[0], *plain[1]], strict=True):
        spare = [(0, m - n) for m, n in zip(big.shape, small.shape, strict=True)]
        assert_close(big, np.pad(tnad.to_numpy(small), spare))


@pytest.mark.slow_on_jax
def test_the_info_is_differentiable(backend):
    def record(a):
        info = truncated_svd(a, 2, return_info=True)[-1]
        return info.values, info.discarded_weight

    tnad.check_grads(record, (planted([3, 2, 1], (3, 3)),))


@pytest.mark.parametrize("absorb", ["both", "left", "right", None])
def test_split_orders_the_axes_and_places_the_values(backend, absorb):
    tensor = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    left, *middle, right = map(tnad.to_numpy, split(tensor, [-1, 1], absorb=absorb))
    assert (left.shape, right.shape) == ((5, 3, 8), (8, 2, 4))
    s = middle[0] if absorb is None else np.eye(8)
    assert_close(np.einsum("dbk,kl,lac->abcd", left, s, right), tensor)
    values = np.linalg.svdvals(tensor.transpose(3, 1, 0, 2).reshape(15, 8))
    power = {"both": 1, "left": 2, "right": 0, None: 0}[absorb]
    assert_close(np.einsum("dbk,dbl->kl", left, left), np.diag(values**power))


DECAYING = np.array([3, 3, 2, *(0.8 ** np.arange(67))])


def svd_product(a, method):
    u, s, vh, info = truncated_svd(a, 3, method=method, return_info=True)
    return u @ s @ vh, len(info.values), info.discarded_weight


def eigh_product(a, method, which="magnitude"):
    w, v, info = truncated_eigh(a, 3, which=which, method=method, return_info=True)
    return v @ w @ tnp.conj(v).T, len(info.values), info.discarded_weight


@pytest.mark.slow_on_jax
@pytest.mark.filterwarnings("ignore:some values are tied")
@pytest.mark.parametrize(
    ("product", "a"),
    [
        (svd_product, planted(DECAYING, (70, 80), complex)),
        (svd_product, planted([3, 2], (80, 70))),
        (eigh_product, planted(DECAYING * (-1) ** np.arange(70), (70, 70), complex, True)),
        (lambda *x: eigh_product(*x, "smallest"), planted(3 - DECAYING, (70, 70), float, True)),
    ],
)
@pytest.mark.slow_on_torch
def test_the_iterative_method_has_the_dense_derivatives(backend, product, a):
    if backend == "jax" and product is not eigh_product:
        pytest.skip("jax compiles each shape for seconds")
    left, right = np.random.default_rng(1).normal(size=(2, 80, 80))
    # This direction keeps the rank.
    direction = left[: len(a), : len(a)] @ a
    direction = direction + direction.conj().T if a.shape[0] == a.shape[1] else direction

    def derivatives(method, found):
        def loss(t):
            approximation, count, _ = product(tnad.asarray(a) + t * tnad.asarray(direction), method)
            assert count == found
            overlap = tnp.sum(tnp.multiply(right[: len(a), : a.shape[1]], approximation))
            return tnp.real(overlap + overlap**2)

        return np.array(on_host(tnad.value_and_grad(tnad.grad(loss))(0.0)))

    def on_host(xs):
        return [tnad.to_numpy(x) for x in xs]

    found = derivatives("iterative", 3)
    weight = product(a, "iterative")[2]
    with tnad.config(backend="numpy", device=None):
        assert_close(found, derivatives("dense", 70), 1e-9)
        assert_close(weight, product(a, "dense")[2])


@pytest.mark.slow_on_jax
def test_the_iterative_method_sees_a_tie_at_the_cut(backend):
    a = planted(DECAYING, (70, 70))
    assert_close(truncated_svd(a, 1, method="iterative")[1], [[3]])
    with pytest.raises(tnad.DerivativeError, match="cuts through a multiplet"):
        framework_gradient(backend, lambda a: truncated_svd(a, 1, method="iterative")[1].sum(), a)


def test_a_new_algorithm_serves_arrays_tensors_and_approximate(monkeypatch):
    shapes = []

    def by_gesvd(a, count, is_forced):
        shapes.append(a.shape)
        return Spectrum(*scipy.linalg.svd(a, full_matrices=False, lapack_driver="gesvd"))

    leg = Leg(Symmetry(0), [0, 0, 1, 1, 1])
    tensor = random([leg, leg.conj()], seed=0)
    tensors, labels = random_network(grid_edges(5, 5), 2)
    calls = [
        lambda: tnp.matmul(*split(tensor.to_dense(), [0], 3)),
        lambda: tnp.matmul(*split(tensor, [0], 3)).to_dense(),
        lambda: tnp.matmul(*projectors(tensor, tensor, 3)).to_dense(),
        lambda: tnad.approximate(tensors, labels, 2, optimize="greedy"),
    ]
    expected = [call() for call in calls]
    for name in list(ALGORITHMS):  # so that the new one comes first
        monkeypatch.delitem(ALGORITHMS, name)
    monkeypatch.setitem(ALGORITHMS, "gesvd", SimpleNamespace(svd=by_gesvd))
    for call, result in zip(calls, expected, strict=True):
        shapes.clear()
        assert_close(call(), result)
        assert shapes


@pytest.mark.parametrize("how", [{}, {"cutoff": 1e-3}, {"max_discarded": 1e-4}])
def test_the_iterative_method_on_the_sectors_of_a_tensor(how):
    leg = Leg(Symmetry(0), [0] * 120 + [1] * 120)
    values = 0.5 ** np.arange(120)
    blocks = [planted(values * scale, (120, 120)) for scale in (1, 0.3)]
    a, weights = (
        from_dense(scipy.linalg.block_diag(*blocks), [leg, leg.conj()]),
        planted(values, (240, 240)),
    )

    def loss(a, method):
        return tnp.sum(tnp.matmul(*split(a, [0], 9, method=method, **how)).to_dense() * weights)

    found, expected = (tnad.value_and_grad(loss)(a, x) for x in ("iterative", "dense"))
    assert_close(found[0], expected[0])
    assert_close(found[1].data, expected[1].data, 1e-9)


def test_the_default_method_keeps_the_dense_methods_part_of_a_multiplet():
    a = np.diag(np.pad([3.0, 2, 1, 1, 1, 1, 1], (0, 393)))
    assert_close(tnp.matmul(*split(a, [0], 4)), np.diag(np.pad([3.0, 2, 1, 1], (0, 396))))


@pytest.mark.slow_on_jax
def test_a_cutoff_for_zeros_only(backend):
    def corner(x, **how):
        left, right = split(tnp.diag(tnp.stack([1 + 0 * x, x])), [0], cutoff=1e-8, **how)
        return (left @ right)[1, 1]

    for x in 0.0, 9e-9:
        assert_close(tnad.grad(corner)(x, only_zeros=True), 1.0, 1e-7)
    assert framework_gradient(backend, corner, np.array(0.0)) == 0
    with pytest.raises(tnad.DerivativeError, match="drops values below its cutoff"):
        framework_gradient(backend, lambda x: corner(x, only_zeros=True), np.array(0.0))
    noisy = np.diag([1, 3e-7]).astype("float32")
    assert split(noisy, [0], cutoff=1e-8, only_zeros=True)[0].shape == (2, 1)
    with pytest.raises(ValueError, match="only_zeros needs a cutoff"):
        split(noisy, [0], cutoff=1e-3, only_zeros=True)
