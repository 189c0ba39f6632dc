"""What `beliefs` finds for dense tensors."""

import itertools

import numpy as np
import pytest
from belief_cases import (
    SIGNS,
    density_matrix,
    exact_marginal,
    filled,
    ising,
    log_of,
    log_value,
    ring_edges,
    tree_edges,
    with_open_legs,
)
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from lattices import grid_edges, labels_of

import tnad

seeds, dtypes = st.integers(0, 10**6), st.sampled_from([float, complex])


def hyper_forest(rng, count):
    """Each tensor takes at most one old label, and may repeat a new one."""
    labels, last = [], 0
    for _ in range(count):
        old = [int(rng.integers(last)) + 1] if last and rng.random() < 0.9 else []
        new = list(range(last + 1, (last := last + int(rng.integers(3))) + 1))
        labels.append(rng.permutation(old + new + new[: rng.random() < 0.2]).astype(int).tolist())
    return labels


@given(seeds, st.integers(1, 9), dtypes)
def test_a_forest_with_hyper_labels_is_exact(seed, count, dtype):
    labels = hyper_forest(rng := np.random.default_rng(seed), count)
    found = tnad.beliefs(tensors := filled(labels, rng, dtype), labels, hyper=True)
    assert found.value(loops=4) == pytest.approx(tnad.ncon(tensors, labels, hyper=True), rel=1e-9)
    for first, second in itertools.pairwise(labels):
        wanted = list(dict.fromkeys(first[:1] + second if {*first} & {*second} else second))
        if wanted:
            assert_close(found.marginal(*wanted), exact_marginal(tensors, labels, wanted), 1e-8)


@given(seeds, st.integers(1, 7), dtypes)
def test_the_norm_of_a_forest_with_hyper_labels_is_exact(seed, count, dtype):
    labels = hyper_forest(rng := np.random.default_rng(seed), count)
    opened = [x for x in sorted({x for row in labels for x in row}) if rng.random() < 0.6]
    labels = [[-x if x in opened else x for x in row] for row in labels]
    found = tnad.beliefs(tensors := filled(labels, rng, dtype), labels, hyper=True, norm=True)
    state = tnad.ncon(tensors, labels, hyper=True)
    assert found.value() == pytest.approx(np.linalg.norm(state) ** 2, rel=1e-9)
    for first, second in itertools.combinations(labels, 2):
        both = first + second if {*first} & {*second} else second
        if wanted := list(dict.fromkeys([x for x in both if x < 0]))[::-1]:
            expected = density_matrix(state, [opened.index(-x) for x in wanted])
            assert_close(found.marginal(wanted), expected, 1e-8)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
def test_each_backend_keeps_the_type_on_a_tree(backend, dtype):
    rng, tol = np.random.default_rng(0), 1e-9 if dtype == "complex128" else 1e-4
    edges, kind = tree_edges(5, rng), float if dtype == "float32" else complex
    for labels, norm in ((labels_of(edges), False), (with_open_legs(edges), True)):
        tensors = [x.astype(dtype) for x in filled(labels, rng, kind, low=-0.3)]
        found, exact = tnad.beliefs(tensors, labels, norm=norm), tnad.ncon(tensors, labels)
        expected = abs(tnad.to_numpy(exact) ** 2).sum() if norm else tnad.to_numpy(exact)
        assert_close(found.value(), expected, tol)
        assert tnad.to_numpy(found.value()).dtype == expected.dtype
        expected = density_matrix(exact, [0, 1]) if norm else exact_marginal(tensors, labels, [1])
        assert_close(marginal := found.marginal([-1, -2] if norm else 1), expected, tol)
        assert tnad.to_numpy(marginal).dtype == dtype


def test_messages_are_the_environments_of_a_tree():
    rng, labels = np.random.default_rng(0), [[-1, "a"], ["a", -2, "b"], ["b", -3]]
    tensors = filled(labels, rng, complex, low=-1)
    messages = tnad.beliefs(tensors, labels, norm=True).messages
    assert set(messages) == {(0, "a"), (1, "a"), (1, "b"), (2, "b")}
    left = tnad.ncon(tensors[:2], [[-1, 1], [1, -2, -3]]).reshape(-1, len(tensors[2]))
    assert_close(messages[2, "b"], left.conj().T @ left / np.linalg.norm(left) ** 2)


def test_a_label_on_thousands_of_tensors_stays_in_range():
    weights = np.random.default_rng(0).uniform(0.9, 1, (3000, 4))
    expected = np.logaddexp.reduce(np.log(weights).sum(0))
    assert log_value(list(weights), [[1]] * 3000, hyper=True) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("norm", [False, True])
def test_scales_only_shift_the_exponent(scale, norm):
    labels = with_open_legs(ring_edges(4)) if norm else labels_of(ring_edges(4))
    tensors = filled(labels, np.random.default_rng(0), low=0)
    plain, scaled = (
        tnad.beliefs([x * factor for x in tensors], labels, norm=norm) for factor in (1, scale)
    )
    expected = np.log(plain.value(4)) + 4 * (1 + norm) * np.log(scale)
    assert log_of(*scaled.value(4, strip_exponent=True)) == pytest.approx(expected, abs=1e-9)
    assert_close(scaled.marginal(-1 if norm else 1), plain.marginal(-1 if norm else 1))
    with pytest.raises(OverflowError if scale > 1 else FloatingPointError, match="strip_exponent"):
        scaled.value()


def test_tiny_entries_of_messages_converge_where_they_matter():
    """Each half of a stiff chain soon looks settled, but the longer one wins in the end."""
    network = ising(ring_edges(14)[:-1], 300.0, [50.0] * 2 + [-12.0] * 12)
    assert log_value(*network, hyper=True) == pytest.approx(13 * 300 + 144 - 100, abs=1e-9)
    assert_close(tnad.beliefs(*network, hyper=True).marginal(1), [0, 1])


@pytest.mark.parametrize(
    ("dtype", "old", "new"),
    [("f8", (30, 40), (30, 20)), ("f8", (13, 13), (15, 15)), ("f4", (7, 7), (8, 8))],
)
@pytest.mark.parametrize("has_loop", [False, True])
def test_a_warm_start_follows_tiny_entries(dtype, old, new, has_loop):
    def chain(coupling, field):
        tensors, labels = ising(ring_edges(10)[:-1], float(coupling), [field, *[0] * 8, -field])
        tensors += [np.exp(0.01 * SIGNS)] * 3 * has_loop  # so weak that beliefs are nearly exact
        labels += [[5, 11], [11, 12], [12, 5]] * has_loop
        return [(x / x.max()).astype(dtype) for x in tensors], labels

    warm = tnad.beliefs(*chain(*new), True, messages=tnad.beliefs(*chain(*old), True).messages)
    assert_close(warm.marginal(3), exact_marginal(*chain(*new), [3]), 1e-4)
    assert warm.value() / tnad.ncon(*chain(*new), hyper=True) == pytest.approx(1, rel=1e-4)


@pytest.mark.slow_on_jax
def test_a_warm_norm_follows_tiny_entries(backend):
    def ghz(e):
        copy = np.eye(2)[..., None] * np.eye(2)
        return [x.astype("f4") for x in (np.diag([1, e]), copy, copy, np.diag([e, 1]))], labels

    labels = [[-1, 1], [1, -2, 2], [2, -3, 3], [3, -4]]
    old = tnad.beliefs(*ghz(1e-3), norm=True).messages
    assert_close(tnad.beliefs(*ghz(3e-4), norm=True, messages=old).value() / 1.8e-7, 1, 1e-4)


def diagonals(*weights, dtype="f4"):
    ends = [np.array(x, dtype) for x in (weights[0], weights[-1])]
    tensors = [ends[0], *[np.diag(x).astype(dtype) for x in weights[1:-1]], ends[1]]
    return tensors, labels_of(ring_edges(len(weights))[:-1])


def test_a_warm_start_waits_for_entries_that_grow_until_they_matter():
    def chain(weight):
        return diagonals([1, 1e-30], *[[1, weight]] * 70, [1, 1e-30], dtype="f8")

    warm = tnad.beliefs(*chain(10), messages=tnad.beliefs(*chain(1)).messages)
    assert warm.value() == pytest.approx(1e10 + 1)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("hyper", [False, True])
def test_an_entry_that_underflows_and_then_matters_is_not_lost(backend, hyper):
    weights = [[1, 1e-10]] * 5 + [[1e-10, 1]] * 11 + [[1, 1e-10]] * 5
    network = (list(np.array(weights, "f4")), [[1]] * 21) if hyper else diagonals(*weights)
    found = tnad.beliefs(*network, hyper)
    assert_close(log_of(*found.value(strip_exponent=True)) / np.log(10), -100, 1e-5)
    with pytest.raises(FloatingPointError, match='semiring="log"'):
        found.marginal(1)


def test_an_entry_that_underflows_for_good_does_no_harm():
    found = tnad.beliefs(*diagonals(*[[1, 1e-10]] * 12, [1e-10, 1]))
    assert_close(found.marginal(12), [1, 0], 1e-6)


def test_a_magnet_just_below_its_transition_asks_for_more_steps():
    network = ising(grid_edges(4, 4, periodic=True), 0.35)
    with pytest.raises(RuntimeError, match=r"go one way\. Raise max_steps"):
        tnad.beliefs(*network, hyper=True, max_steps=400)


def test_a_number_beside_a_loop_is_a_factor():
    found = tnad.beliefs([2.0, 3.0, *[np.array([[2.0, 1], [1, 3]])] * 2], [[], [], [1, 2], [1, 2]])
    assert found.value(2) == pytest.approx(6 * 15)


def test_news_crosses_a_chain_of_more_than_a_thousand():
    tensors = [np.array([1.0, 2.0]), *[np.eye(2)] * 1100, np.array([3.0, 1.0])]
    found = tnad.beliefs(tensors, labels_of(ring_edges(1102)[:-1]))
    assert_close(found.marginal(1), [0.6, 0.4])


def test_a_tree_whose_messages_do_not_overlap_is_contracted():
    def value(x):
        return tnad.beliefs([x, np.eye(2), np.array([0.0, 3.0])], [[1], [1, 2], [2]]).value()

    assert_close(np.hstack(tnad.value_and_grad(value)(np.array([1.0, 0.0]))), [0, 0, 3])


def test_a_tree_that_cancels_to_rounding_noise_keeps_its_gradient():
    turns = list(np.linalg.qr(np.random.default_rng(0).normal(size=(30, 2, 2)))[0])
    expected, labels = np.linalg.multi_dot(turns)[:, 0], [[1], *[[i, i + 1] for i in range(1, 31)]]

    def value(x):
        return tnad.beliefs([x, *turns, np.array([1.0, 0])], [*labels, [31]]).value()

    orthogonal = expected[::-1] * [1, -1] + 2e-15 * expected
    assert_close(np.hstack(tnad.value_and_grad(value)(orthogonal)), [0, *expected])


def bethe_ising(coupling, field, degree):
    """ln Z per spin on a regular graph, in the phase that the field favours."""
    cavity = np.copysign(10, field)
    for _ in range(1000):
        cavity = field + (degree - 1) * (bias := np.arctanh(np.tanh(coupling) * np.tanh(cavity)))
    weights = np.exp(cavity * SIGNS[0])
    bond = weights @ np.exp(coupling * SIGNS) @ weights
    sent = np.exp(coupling * SIGNS) @ weights
    assert np.isclose(sent[0] / sent[1], np.exp(2 * bias))
    return np.log(np.exp(field * SIGNS[0]) @ sent**degree) - degree / 2 * np.log(bond)


@pytest.mark.parametrize(
    ("coupling", "field"), [(0.2, 0.1), (0.6, 0.0), (-0.6, 0.0), (0.6, 1e-3), (0.6, -1e-3)]
)
def test_a_magnet_finds_its_stable_phase(coupling, field):
    edges = grid_edges(8, 8, periodic=True)
    expected = 64 * bethe_ising(abs(coupling), field, 4)
    assert log_value(*ising(edges, coupling, [field] * 64), hyper=True) == pytest.approx(expected)

    # The same with a tensor for each spin, which holds the weights of two of its bonds.
    tensors, weights = [], np.exp(coupling * SIGNS)
    for site, row in enumerate(labels := labels_of(edges)):
        legs = [weights if edges[x - 1][0] == site else np.eye(2) for x in row]
        tensors.append(np.einsum("s,sa,sb,sc,sd->abcd", np.exp(field * SIGNS[0]), *legs))
    assert log_value(tensors, labels) == pytest.approx(expected)


@pytest.mark.slow_on_jax
def test_messages_warm_the_next_call(backend):
    labels = with_open_legs(ring_edges(3))
    tensors = list(np.random.default_rng(0).uniform(-0.5, 1, (3, 2, 2, 2)))
    found = tnad.beliefs(tensors, labels, norm=True)
    again = tnad.beliefs(tensors, labels, norm=True, messages=found.messages)
    assert again.info.steps == 1 < found.info.steps
    assert_close(again.value(3), (tnad.ncon(tensors, labels) ** 2).sum())


def test_a_message_that_no_longer_fits_starts_afresh():
    labels = labels_of(grid_edges(3, 3))
    old, new = (filled(labels, np.random.default_rng(seed), low=0) for seed in (0, 1))
    warm = tnad.beliefs(new, labels, messages=tnad.beliefs(old, labels).messages)
    assert warm.value() == pytest.approx(tnad.beliefs(new, labels).value(), rel=1e-12)


def test_a_frustrated_magnet_asks_for_damping():
    network = ising(list(itertools.combinations(range(5), 2)), -1.0, [0.1] * 5)
    with pytest.raises(RuntimeError, match=r"^beliefs did not converge.*pass damping=0.5"):
        tnad.beliefs(*network, hyper=True, max_steps=100)
    with pytest.warns(RuntimeWarning, match="damping"):
        assert not tnad.beliefs(*network, hyper=True, max_steps=9, on_fail="warn").info.converged
    found = tnad.beliefs(*network, hyper=True, damping=0.5)
    pair = found.marginal(1, 2)
    assert_close(pair.sum(0), pair.sum(1), 1e-8)  # only the fixed point is consistent
    assert_close(pair.sum(0), found.marginal(5), 1e-8)


RING = [np.array([[2.0, 1], [1, 3]])] * 5, labels_of(ring_edges(5))
CHAIN = [np.ones((2, 2))] + [np.ones((2, 2, 2))] * 2, [[1, -1], [1, 2, -2], [2, -3, -4]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tnad.beliefs(*CHAIN), tnad.NetworkError, "label -1 is open.*norm=True"),
        (lambda: tnad.beliefs([np.ones(2)] * 3, [[1]] * 3), tnad.NetworkError, "hyper=True"),
        (lambda: tnad.beliefs([np.ones(0)] * 2, [[1]] * 2), tnad.NetworkError, "beliefs.*empty"),
        (lambda: tnad.beliefs([[1, np.inf], [1, 1]], [[1]] * 2), ValueError, "finite entries"),
        (lambda: tnad.beliefs(*RING, damping=1), ValueError, "damping must be"),
        (lambda: tnad.beliefs(*RING, messages=[1]), TypeError, "must be a dict"),
        (lambda: tnad.beliefs(*RING, messages={(0, 2): [1, 1]}), tnad.NetworkError, "the key"),
        (lambda: tnad.beliefs(*RING, messages={(0, 1): np.eye(2)}), tnad.NetworkError, "a vector"),
        (lambda: tnad.beliefs(*RING).value(-1), ValueError, "at least 0"),
        (lambda: tnad.beliefs(*RING).value(True), TypeError, "an integer"),
        (lambda: tnad.beliefs(*RING).marginal(9), tnad.NetworkError, "on no tensor"),
        (lambda: tnad.beliefs(*RING).marginal(1, 1), ValueError, "each once"),
        (lambda: tnad.beliefs(*CHAIN, norm=True).marginal(1), tnad.NetworkError, "is summed"),
        (lambda: tnad.beliefs(*CHAIN, norm=True).marginal(-1, -3), tnad.NetworkError, "neighbours"),
        (
            lambda: tnad.beliefs(
                [np.eye(2, k=1)] * 5, [[i, i % 5 + 1] for i in range(1, 6)]
            ).value(),
            FloatingPointError,
            "no overlap",
        ),
        (
            lambda: tnad.beliefs([[1, 0], [0, 1]], [[1]] * 2).marginal(1),
            FloatingPointError,
            "no overlap",
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
