from functools import partial
from itertools import product

import numpy as np
import pytest
from checks import assert_close, framework_gradient
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_maps import (
    X,
    Z,
    heisenberg,
    hermitian_part,
    lindbladian,
    neel,
    on_every_site,
    random,
    rate_matrix,
    times,
    with_spectrum,
)
from scipy.linalg import block_diag

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs

N = 40
# (backend, hermitian, complex). jax takes seconds to compile for each.
KINDS = [*product(["numpy", "torch"], [True, False], [False, True]), ("jax", True, False)]


def ranking(values, which):
    return {"magnitude": -abs(values), "smallest": values.real, "largest": -values.real}[which]


def check_pairs(a, k, which, hermitian, v0):
    w, vectors = map(tnad.to_numpy, eigs(times, v0, a, k=k, which=which, hermitian=hermitian))
    assert_close(ranking(w, which), np.sort(ranking(np.linalg.eigvals(a), which))[:k], 1e-9)
    assert_close(vectors @ a.T, w[:, None] * vectors, 1e-9)
    assert_close(np.linalg.norm(vectors, axis=1), np.ones(k))
    assert np.linalg.matrix_rank(vectors, 1e-6) == k
    assert np.iscomplexobj(w) != hermitian


@pytest.mark.parametrize(("backend", "hermitian", "is_complex"), KINDS, indirect=["backend"])
def test_pairs_agree_with_lapack(backend, hermitian, is_complex):
    a = random((N, N), is_complex)
    check_pairs(a + a.conj().T if hermitian else a, 2, "smallest", hermitian, np.ones(N))


@settings(max_examples=40)
@given(
    size=st.integers(1, 70),
    k=st.integers(1, 4),
    which=st.sampled_from(["magnitude", "smallest", "largest"]),
    kind=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
def test_random_maps(size, k, which, kind, seed):
    is_complex, hermitian = kind
    a = random((size, size), is_complex, seed)
    check_pairs(a + a.conj().T if hermitian else a, min(k, size), which, hermitian, np.ones(size))


@pytest.mark.parametrize("hermitian", [True, False])
@pytest.mark.parametrize(
    "a",
    [
        with_spectrum([9, 9, 9, 8, *np.linspace(0, 5, N - 4)]),
        np.diag(np.arange(N, dtype=float)),  # v0 is an eigenvector, but not the wanted one
        np.outer(np.arange(N), np.arange(N)) / N**2,
        np.eye(N),
        np.zeros((N, N)),
    ],
)
def test_ties_and_spaces_that_close(a, hermitian):
    for which in ("largest", "smallest"):
        check_pairs(a, 4, which, hermitian, np.eye(N)[1])


def test_a_map_that_is_far_from_normal():
    a = np.diag(np.full(59, 1.1), 1) + np.diag(np.full(59, 0.9), -1)
    check_pairs(a, 2, "largest", False, np.ones(60))


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_any_scale(scale):
    a = with_spectrum(np.arange(N) + 1.0)

    def loss(a):
        return eigs(times, np.ones(N), hermitian_part(a), hermitian=True)[1][0, 0]

    assert_close(tnad.grad(loss)(a * scale) * scale, tnad.grad(loss)(a), 1e-8)


def test_tensors_keep_their_shape_type_and_backend(backend):
    left, right = (with_spectrum(np.arange(n) ** 2.0).astype("float32") for n in (6, 7))

    def matvec(v, left, right):
        assert type(v) is type(left)
        return left @ v @ right

    w, vectors = eigs(matvec, np.ones((6, 7), "float32"), left, right, hermitian=True)
    assert_close(w, [25 * 36], 1e-5)
    assert vectors.shape == (1, 6, 7)
    assert tnad.to_numpy(vectors).dtype == tnad.to_numpy(w).dtype == np.float32


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
@pytest.mark.parametrize(("backend", "hermitian", "is_complex"), KINDS, indirect=["backend"])
def test_derivatives_agree_with_finite_differences(backend, hermitian, is_complex):
    def pairs(a):
        a = hermitian_part(a) if hermitian else a
        return eigs(times, np.ones(N), a, k=2, which="largest", hermitian=hermitian)

    order, modes = (1, ("rev",)) if backend == "jax" else (2, ("rev",))
    if backend == "numpy" and is_complex:
        modes = ("fwd", "rev")
    tnad.check_grads(pairs, (random((N, N), is_complex),), order, modes=modes, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("hermitian", [True, False])
def test_a_whole_multiplet_has_its_derivatives(hermitian):
    a = with_spectrum([-3, -3, -2, *np.linspace(0, 5, N - 3)])

    def invariants(a):
        a = hermitian_part(a) if hermitian else a
        w, v = eigs(times, np.ones(N), a, k=3, which="smallest", hermitian=hermitian)
        first, second = v[0], v[1] - tnp.vdot(v[0], v[1]) * v[0]
        second = second / tnp.linalg.norm(second)
        projector = tnp.outer(first, tnp.conj(first)) + tnp.outer(second, tnp.conj(second))
        return w[0] + w[1], projector, v[2]

    tnad.check_grads(invariants, (a,), 2, step=1e-3)


@pytest.mark.slow_on_jax
def test_closures_under_jit_to_second_order(backend):
    a, b = with_spectrum(np.arange(N) * 1.0), np.diag(np.linspace(0, 1, N))

    def energy(g):
        matrix = tnad.asarray(a) + g * tnad.asarray(b)
        return eigs(lambda v: matrix @ v, np.ones(N), which="smallest", hermitian=True)[0][0]

    values, vectors = np.linalg.eigh(a)
    coupling = vectors.T @ b @ vectors[:, 0]
    slope, curvature = tnad.jit(lambda g: tnad.jvp(tnad.grad(energy), (g,), (1.0,)))(0.0)
    assert_close(slope, coupling[0], 1e-9)
    assert_close(curvature, -2 * np.sum(coupling[1:] ** 2 / values[1:]), 1e-9)


@pytest.mark.slow_on_jax
def test_complex_pairs_of_a_real_map_under_jit(backend):
    def largest(a):
        return tnp.abs(eigs(times, np.ones(N), a)[0][0])

    a = random((N, N), seed=1)
    values, right = np.linalg.eig(a)
    i = np.argmax(abs(values))
    assert values[i].imag != 0
    slope = np.outer(np.linalg.inv(right)[i], right[:, i]) * values[i].conj() / abs(values[i])
    value, gradient = tnad.jit(tnad.value_and_grad(largest))(a)
    assert_close(value, abs(values[i]))
    assert_close(gradient, slope.real, 1e-8)


def test_torch_tensors_never_become_numpy_arrays(monkeypatch):
    import torch

    a = torch.tensor(with_spectrum(np.arange(N) * 1.0), requires_grad=True)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "numpy", None)
        w, v = eigs(times, np.ones(N), a, k=2, hermitian=True)
        (w[0] + v[1] @ v[1]).backward()
    assert_close(a.grad, torch.outer(v[0], v[0]), 1e-8)


def test_a_small_gap_is_differentiated():
    size = 300

    def occupation(potential):
        def matvec(v):
            return potential * v - tnp.pad(v[1:], (0, 1)) - tnp.pad(v[:-1], (1, 0))

        v = eigs(matvec, np.ones(size), which="smallest", hermitian=True)[1][0]
        return tnp.sum(v[: size // 3] ** 2)

    values, vectors = np.linalg.eigh(-np.eye(size, k=1) - np.eye(size, k=-1))
    ground, others = vectors[:, 0], vectors[:, 1:]
    response = others @ (others[: size // 3].T @ ground[: size // 3] / (values[0] - values[1:]))
    assert_close(tnad.grad(occupation)(np.zeros(size)), 2 * ground * response, 1e-7)


def test_failures_raise_with_their_residuals(backend):
    a = with_spectrum(np.linspace(0, 1, N))
    with pytest.raises(RuntimeError, match=r"after \d+ calls of matvec the relative residual is"):
        eigs(times, np.ones(N), a, hermitian=True, max_steps=1)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        w, _ = eigs(times, np.ones(N), a, hermitian=True, max_steps=1, on_fail="warn")
    assert_close(w, [1], 1e-2)
    with pytest.raises(RuntimeError, match="Hermitian"):
        eigs(times, np.ones(N), random((N, N)), hermitian=True, max_steps=100)
    with pytest.raises(RuntimeError, match="not finite"):
        eigs(times, np.ones(N), a * np.nan, hermitian=True)


def test_a_vector_that_ties_with_one_left_out_has_no_derivative():
    def first_entry(a):
        return eigs(times, np.ones(N), hermitian_part(a), hermitian=True)[1][0, 0]

    with pytest.raises(RuntimeError, match="raise k"):
        tnad.grad(first_entry)(with_spectrum([9, 9, *np.linspace(0, 5, N - 2)]))


@pytest.mark.parametrize(
    ("v0", "options", "message"),
    [
        (np.zeros(3), {}, "not zero"),
        (np.ones(3), {"k": 4}, "only 3 entries"),
        (np.ones(3), {"k": 0}, "k must be at least 1"),
        (np.ones(3), {"which": "LM"}, "which must be"),
        (np.ones(4), {}, r"v0's shape \(4,\), but it has \(3,\)"),
    ],
)
def test_bad_input(v0, options, message):
    with pytest.raises(ValueError, match=message):
        eigs(lambda v: v[:3], v0, **options)


def test_the_largest_of_many_close_rivals(backend):
    a = np.random.default_rng(19).normal(size=(300, 300))
    w, _ = eigs(times, np.ones(300), a)
    assert_close(abs(w[0]), abs(np.linalg.eigvals(a)).max(), 1e-9)


def test_a_value_that_stands_apart_needs_no_larger_space():
    a = np.random.default_rng(0).random((300, 300))
    calls = {20: [], None: []}
    for size, seen in calls.items():
        eigs(lambda v, seen=seen: seen.append(1) or a @ v, np.ones(300), krylov_dim=size)
    assert calls[None] == calls[20]


@pytest.mark.parametrize("hermitian", [True, False])
def test_a_good_start_needs_few_calls(backend, hermitian):
    a, calls = with_spectrum([-1, *np.linspace(0, 9, 99)]), []

    def lowest(v0, tol=None):
        calls.clear()
        matvec, options = lambda v: calls.append(1) or times(v, a), {"hermitian": hermitian}
        w, (v,) = eigs(matvec, v0, which="smallest", tol=tol, **options)
        assert_close(w, [-1], 1e-10)
        return tnp.real(v)

    answer = lowest(np.ones(100))
    lowest(answer)
    assert len(calls) <= 12
    lowest(answer + tnad.asarray(1e-7 * random((100,))), 1e-6)
    assert len(calls) <= 8


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-9])
@pytest.mark.parametrize("place", [1, 50, -1])
def test_a_start_at_an_eigenvector_that_is_not_wanted(place, noise):
    a = with_spectrum([-1, 0, *np.linspace(1, 9, 98)])
    v0 = np.linalg.eigh(a)[1][:, place] + noise * random((100,))
    assert_close(eigs(times, v0, a, which="smallest", hermitian=True)[0], [-1])


def test_one_value_of_a_multiplet_has_no_derivative():
    def lowest(a):
        w, _ = eigs(times, np.ones(N), hermitian_part(a), k=2, which="smallest", hermitian=True)
        return w[0]

    with pytest.raises(tnad.DerivativeError, match="eigs has values that are tied"):
        tnad.grad(lowest)(with_spectrum([-3, -3, *np.linspace(0, 5, N - 2)]))


def lowest_level(v0, a, **options):
    return eigs(times, v0, a, which="smallest", hermitian=True, **options)[0][0]


ISING = 1.5 * on_every_site(X, 7) - on_every_site(np.kron(Z, Z), 7)
OTHER_SECTORS = {
    "parity": (np.ones(128), ISING),
    "shifted": (np.ones(128), ISING + 30 * np.eye(128)),
    "magnetisation": (neel(8), heisenberg(8, 1.0)),
    "exact eigenvector": (np.eye(128)[-1], heisenberg(7, 1.85)),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", OTHER_SECTORS)
@pytest.mark.slow_on_jax
def test_the_search_leaves_the_sector_of_its_start(backend, name, dtype):
    v0, a = OTHER_SECTORS[name]
    found = lowest_level(v0.astype(dtype), a.astype(dtype))
    assert_close(found, np.linalg.eigvalsh(a)[0], 100 * np.finfo(dtype).eps)


@pytest.mark.slow_on_jax
def test_a_level_in_another_sector_has_its_slope_under_jit(backend):
    def energy(field):
        return lowest_level(neel(8), tnp.add(heisenberg(8), field * tnad.asarray(spin(8))))

    value, slope = tnad.jit(tnad.value_and_grad(energy))(1.0)
    assert_close(value, np.linalg.eigvalsh(heisenberg(8, 1.0))[0])
    assert_close(slope, -1, 1e-9)


@pytest.mark.parametrize("hermitian", [True, False])
def test_the_first_of_several_pairs_leaves_its_block(backend, hermitian):
    block = with_spectrum(np.linspace(0, 4, N))
    a = block_diag(block, 0.9 * block - 5 * np.eye(N))
    check_pairs(a, 2, "smallest", hermitian, np.repeat([1.0, 0], N))


@pytest.mark.parametrize(
    ("v0", "a"), [(np.ones(100), rate_matrix(100)), (np.eye(8).ravel(), lindbladian(8))]
)
def test_a_steady_state_from_the_conserved_left_vector(backend, v0, a):
    check_pairs(a, 1, "largest", False, v0)


@pytest.mark.parametrize("size", [10, 100])
@pytest.mark.parametrize("bend", [lambda x: x + 1, tnp.abs], ids=["affine", "abs"])
def test_a_map_that_is_not_linear_raises(backend, size, bend):
    weights = tnad.asarray(np.arange(1.0, size + 1))
    for v0 in (np.ones(size), np.eye(size)[0]):
        with pytest.raises(RuntimeError, match="make sure that matvec is linear"):
            eigs(lambda x: weights * x + bend(x) - x, v0, max_steps=100)


def spin(sites):
    return on_every_site(Z / 2, sites)


def doublet(sites, change, v0, t, **options):
    """The lowest level of a chain of odd length."""
    return lowest_level(v0, tnp.add(heisenberg(sites), t * tnad.asarray(change)), **options)


def spin_up_member(sites):
    return np.linalg.eigh(heisenberg(sites, -0.1))[1][:, 0]


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("sites", [3, 7])
@pytest.mark.parametrize("start", [neel, spin_up_member, lambda sites: np.ones(2**sites)])
@pytest.mark.slow_on_torch
def test_a_level_that_the_change_splits_has_no_slope(backend, sites, start):
    energy = partial(doublet, sites, spin(sites), start(sites))
    with pytest.raises(tnad.DerivativeError, match="ties with one that was not asked for"):
        tnad.grad(energy)(0.0)
    with pytest.raises(tnad.DerivativeError):
        tnad.jvp(energy, (0.0,), (1.0,))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("sites", [3, 7])
@pytest.mark.slow_on_torch
def test_a_level_that_the_change_keeps_whole_has_its_slope(backend, sites):
    change, v = on_every_site(np.kron(Z, Z), sites), spin_up_member(sites)
    energy = partial(doublet, sites, change, neel(sites))
    assert_close(tnad.grad(energy)(0.0), v @ change @ v, 1e-7)
    assert_close(tnad.jvp(energy, (0.0,), (1.0,))[1], v @ change @ v, 1e-7)


@pytest.mark.parametrize(("tol", "message"), [(1e-8, "ties with one"), (1e-6, "lower tol")])
def test_a_loose_tolerance_does_not_hide_that_a_level_splits(tol, message):
    with pytest.raises(tnad.DerivativeError, match=message):
        tnad.grad(partial(doublet, 7, spin(7), neel(7), tol=tol))(0.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "hermitian"),
    [("numpy", False), ("torch", False), ("jax", True)],
    indirect=["backend"],
)
def test_a_cut_level_under_jit(backend, hermitian):
    a = with_spectrum([-4, -3, -3, *np.linspace(0, 5, 57)])

    def total(t, change):
        matrix = tnad.asarray(a) + t * change
        w, _ = eigs(times, np.ones(60), matrix, k=2, which="smallest", hermitian=hermitian)
        return tnp.real(tnp.sum(w))

    slope = tnad.jit(tnad.grad(total))
    assert_close(slope(0.0, a), -7, 1e-7)
    with pytest.raises(Exception, match="ties with one that was not asked for"):
        tnad.to_numpy(slope(0.0, np.diag(np.linspace(0, 1, 60))))


@pytest.mark.slow_on_jax
def test_the_frameworks_own_gradient_of_a_cut_level_raises_unless_told_not_to_check(backend):
    change, v = on_every_site(np.kron(Z, Z), 7), spin_up_member(7)
    energy = partial(doublet, 7, change, neel(7))
    with pytest.raises(tnad.DerivativeError, match="ties with one that was not asked for"):
        framework_gradient(backend, energy, np.zeros(()))
    with tnad.config(check_ties=False):
        assert_close(framework_gradient(backend, energy, np.zeros(())), v @ change @ v, 1e-7)


def test_only_a_checked_derivative_searches_for_one_more_pair():
    calls = []

    def energy(scale):
        matvec = lambda v: calls.append(1) or scale * tnp.matmul(ISING, v)  # noqa: E731
        return eigs(matvec, np.ones(128), which="smallest", hermitian=True)[0][0]

    def count(f):
        calls.clear()
        f(1.0)
        return len(calls)

    plain = count(energy)
    assert plain + 20 < count(tnad.grad(energy)) < 2 * plain
    with tnad.config(check_ties=False):
        assert count(tnad.grad(energy)) < plain + 5


def test_the_search_for_one_more_pair_mends_a_warm_start_that_was_followed():
    v0 = spin_up_member(7) + 1e-13 * spin_up_member(7) ** 3
    assert_close(tnad.grad(partial(doublet, 7, spin(7), v0))(1e-3), -0.5, 1e-9)


def test_a_bound_state_is_differentiated_without_resolving_the_band_above_it():
    calls, site = [], np.eye(1, 5000, 2500)[0]

    def matvec(v, depth):
        calls.append(1)
        return -depth * site * v - tnp.pad(v[1:], (0, 1)) - tnp.pad(v[:-1], (1, 0))

    def energy(depth):
        return eigs(matvec, site, depth, which="smallest", hermitian=True)[0][0]

    assert_close(tnad.grad(energy)(2.0), -(0.5**0.5), 1e-9)  # of −√(4 + depth²)
    assert len(calls) < 500
