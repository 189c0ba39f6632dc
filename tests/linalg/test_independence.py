"""A slope at a tie or a zero depends neither on the rest of the loss nor on units."""

from functools import partial

import numpy as np
import pytest
from checks import assert_close, framework_gradient
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigh, expm, projectors, qr, split, svd, truncated_eigh, truncated_svd

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.slow_on_jax]

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
single = partial(np.array, dtype="float32")


def rebuilt(a, **how):
    return tnp.matmul(*split(a, [0], **how))


def flip(t, **how):
    """sin t, by way of a product state."""
    return rebuilt(tnp.diag(tnp.stack([tnp.cos(t), tnp.sin(t)])), **how)[1, 1]


def kink(t):
    return eigh(tnp.diag(tnp.stack([t, -t])))[0][0]


def jump(t):
    b = rebuilt(tnp.diag(tnp.stack([1 + t, 1 - t])), max_rank=1)
    return b[0, 0] - b[1, 1]


def with_squares(a):
    b = rebuilt(a)
    return b[1, 1] + tnp.sum(b * b)


def noisy(t):
    return flip(t, cutoff=1e-10) + 1e-3 * np.random.default_rng().normal()


# A loss, a point, and its slope by the last entry.
SLOPES = {
    "steep": (lambda x: flip(x[1]) + 1e6 * x[0], np.zeros(2), 1),
    "steep, single": (lambda x: flip(x[1]) + 100 * x[0], single([0, 0]), 1),
    "log": (lambda x: flip(x[1]) + tnp.log(x[0]), np.array([1e-4, 0]), 1),
    "offset, single": (lambda t: flip(t) + 1000, single(0), 1),
    "many, single": (lambda x: flip(x[-1]) + tnp.sum(x[:-1] ** 2), single([1] * 1000 + [0]), 1),
    "large": (with_squares, np.diag([1e6, 0]), 1),
    "large, single": (with_squares, single(np.diag([100, 0])), 1),
    "small": (lambda a: rebuilt(a)[1, 1] / tnp.linalg.norm(a), np.diag([1e-6, 0]), 1e6),
    "fast": (lambda t: flip(1e6 * t), np.array(0.0), 1e6),
    "beside a large one": (lambda x: flip(x[1]) + x[0] / 1e9, np.array([1e9, 0]), 1),
    "stopped": (lambda t: (1 + flip(t)) / tnad.stop_gradient(1 + flip(t)), np.array(0.0), 1),
    "solved": (
        lambda t: tnad.fixed_point(lambda r: 0.9 * r + flip(t) + 1, 10.0, tol=1e-5),
        np.array(0.0),
        10,
    ),
    "lifted by the solution": (
        lambda t: (
            1e8
            + tnad.fixed_point(
                lambda a: (rebuilt(a) + tnp.diag(tnp.stack([1 + 0 * t, t]))) / 2, np.diag([1.0, 0])
            )[1, 1]
        ),
        np.array(0.0),
        1,
    ),
    "slow": (lambda t: flip(0.001 * t, cutoff=1e-8, pad=True) / 0.001, np.array(0.0), 1),
    "slow, unpadded": (lambda t: flip(0.001 * t, cutoff=1e-8) / 0.001, np.array(0.0), 1),
    "slow, by weight": (lambda t: flip(1e-3 * t, max_discarded=1e-14) / 1e-3, np.array(0.0), 1),
    "slow in a fast matrix": (
        lambda t: rebuilt(tnp.diag(tnp.stack([1 + t, 1e-5 * t])), cutoff=1e-7)[1, 1],
        np.array(0.0),
        1e-5,
    ),
    "a billion times slower than its matrix": (
        lambda t: 1e9 * rebuilt(tnp.diag(tnp.stack([1 + t, 1e-9 * t])), cutoff=1e-10)[1, 1],
        np.array(0.0),
        1,
    ),
    "high cutoff": (lambda t: flip(0.01 * t, cutoff=5e-6) / 0.01, np.array(0.0), 0),
    "both cutoffs": (
        lambda t: sum(flip(t, cutoff=c, pad=True) for c in (1e-7, 2e-7)),
        np.array(0.0),
        1,
    ),
    "slow beside a sine": (lambda t: flip(t / 1e8) * 1e8 + tnp.sin(t), np.array(0.0), 2),
    "two rates": (lambda x: flip(x[0] * 1e8) / 1e8 + flip(x[1] / 1e8) * 1e8, np.zeros(2), 1),
    "opposite, in a batch": (
        lambda t: 1e8 + tnp.multiply([1, -1], tnad.vmap(flip)(tnp.stack([t, -t]))).sum(),
        np.array(0.0),
        2,
    ),
    "a kink in another argument": (lambda x: flip(x[1]) + abs(x[0]), np.zeros(2), 1),
}


@pytest.mark.parametrize("case", SLOPES)
@pytest.mark.slow_on_torch
def test_a_lost_slope_comes_back(backend, case):
    f, x, expected = SLOPES[case]
    found = tnad.to_numpy(tnad.grad(f)(x)).ravel()[-1]
    assert abs(found - expected) <= (1e-6 if x.dtype == float else 1e-3) * abs(expected)


@pytest.mark.parametrize("case", ["steep", "offset, single", "slow", "both cutoffs", "two rates"])
@pytest.mark.parametrize("how", ["jvp", "vjp", "jit of grad", "grad of jit"])
def test_by_other_transforms(backend, how, case):
    f, x, expected = SLOPES[case]
    last = (np.arange(x.size) == x.size - 1).reshape(x.shape).astype(x.dtype)
    found = {
        "jvp": lambda: tnad.jvp(f, (x,), (last,))[1],
        "vjp": lambda: tnad.vjp(f, x)[1](x.dtype.type(1))[0],
        "jit of grad": lambda: tnad.jit(tnad.grad(f))(x),
        "grad of jit": lambda: tnad.grad(tnad.jit(f))(x),
    }[how]()
    assert_close(tnad.to_numpy(found).ravel()[-1], expected, 1e-6 if x.dtype == float else 1e-3)


@pytest.mark.slow_on_torch
def test_a_zero_that_rises_at_second_order(backend):
    assert_close(tnad.hessian(lambda t: flip(t**2, cutoff=1e-10))(0.0), 2, 1e-6)
    for cutoff in (None, 1e-10):
        for corner, expected in ((lambda t: 0 * t, 0), (lambda t: t**2, 2)):

            def f(t, corner=corner, cutoff=cutoff):
                return rebuilt(tnp.array([[1 + t, t], [t, corner(t)]]), cutoff=cutoff)[1, 1]

            assert_close(tnad.hessian(f)(0.0), expected, 1e-6)
    found = tnad.hessian(lambda x: flip(x[0]) + flip(x[1] ** 2) + 1e8 * x[2] ** 2)(np.zeros(3))
    assert_close(found[:2, :2], np.diag([0, 2]), 1e-5)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: kink(x[0]) + 1e4 * x[1], np.zeros(2)),
        (jump, 0.0),
        (noisy, 0.0),
        (lambda t: flip(t / 1e8) * 1e8 + flip(t * 1e8) / 1e8 + 1e8, 0.0),
        (lambda t: flip(t) + 1e-3 * kink(t) + 1e8, 0.0),
        (lambda x: rebuilt(tnp.diag(tnp.stack([1 + 0 * x[0], *x])), max_rank=2).sum(), np.zeros(2)),
    ],
)
@pytest.mark.slow_on_torch
def test_what_cannot_be_told_is_refused(backend, f, x):
    with pytest.raises(tnad.DerivativeError):
        tnad.grad(f)(x)


@pytest.mark.parametrize("first_to_fail", [2, 3])
def test_running_out_of_memory_is_no_pass(backend, first_to_fail):
    import torch

    for error in (MemoryError, torch.OutOfMemoryError):
        calls = []

        def f(t, calls=calls, error=error):
            calls.append(t)
            if len(calls) >= first_to_fail:
                raise error
            return flip(t)

        with pytest.raises(error):
            tnad.grad(f)(0.0)


@pytest.mark.slow_on_torch
def test_short_time_steps_from_a_product_state(backend):
    xx, yy, zz = (np.kron(p, p) for p in PAULI)
    spins = [np.array([np.cos(k), np.sin(k) * 1j**k]) for k in range(1, 7)]

    def gates(coupling):
        gate = expm(
            -0.003j
            * (tnp.asarray(zz + np.kron(PAULI[0], np.eye(2))) + coupling * tnp.asarray(xx - yy))
        )
        return [(i, gate.reshape(2, 2, 2, 2)) for _ in range(3) for i in (0, 2, 4, 1, 3)]

    def measured(state):
        image = tnad.ncon([state.reshape(4, 4, 4), np.kron(*PAULI[:2])], [[-1, 1, -3], [-2, 1]])
        return tnp.real(tnp.vdot(state, image))

    def by_mps(coupling):
        sites = [x.reshape(1, 2, 1) for x in spins]
        for i, gate in gates(coupling):
            pair = tnad.ncon([*sites[i : i + 2], gate], [[-1, 2, 1], [1, 3, -4], [-2, -3, 2, 3]])
            sites[i : i + 2] = split(pair, [0, 1], cutoff=1e-8, absorb="right")
        return measured(
            tnad.ncon(
                sites, [[i + 1 if i else -7, -i - 1, i + 2 if i < 5 else -8] for i in range(6)]
            )
        )

    def by_state_vector(coupling):
        state = tnad.ncon(spins, [[-i] for i in range(1, 7)])
        for i, gate in gates(coupling):
            state = tnad.ncon(
                [state.reshape(2**i, 2, 2, -1), gate], [[-1, 1, 2, -4], [-2, -3, 1, 2]]
            )
        return measured(state)

    expected = tnad.to_numpy(tnad.grad(by_state_vector)(0.0))
    assert abs(expected) > 1e-3
    assert_close(tnad.grad(by_mps)(0.0) / float(expected), 1, 1e-5)


def test_without_the_check_the_rules_have_the_last_word(backend):
    calls = []

    def f(a):
        calls.append(a)
        return tnp.sum(truncated_svd(a, 2)[1] ** 2) + tnp.sum(abs(a[0]) + a[1])

    a = np.diag([2.0, 2, 1])
    with pytest.raises(tnad.DerivativeError, match=r"tied.*kink.*elsewhere.*check_ties=False"):
        tnad.grad(f)(a)
    calls.clear()
    with tnad.config(check_ties=False):
        assert_close(tnp.diag(tnad.grad(f)(a)), [5, 5, 0])
        assert len(calls) == 1
        assert_close(framework_gradient(backend, flip, np.array(0.0)), 0)
    with pytest.raises(TypeError, match="True or False"), tnad.config(check_ties="no"):
        pass


def by_svd(a):
    u, s, vh = svd(a)
    return (u * s) @ vh


def by_diagonal(a):
    u, s, vh = truncated_svd(a)
    return (u * tnad.diag(s)) @ vh


def by_eigh(a, decompose=eigh):
    w, v = decompose((a[:3] + a[:3].T) / 2)
    return (v * (w if w.ndim == 1 else tnad.diag(w))) @ v.T


def by_projectors(a):
    one = tnp.eye(3, dtype=a.dtype)
    return a @ tnp.matmul(*projectors(a, one))


# Each gives back its matrix, or the symmetric part of its first rows.
WAYS = [rebuilt, partial(rebuilt, cutoff=1e-9), by_svd, by_diagonal, by_projectors]
WAYS += [lambda a: tnp.matmul(*qr(a)), by_eigh, partial(by_eigh, decompose=truncated_eigh)]
CHANGES = ["constant", "linear", "quadratic", "argument", "matrix"]


@st.composite
def planted(draw, dtype, counts):
    """A loss of two entries and another argument, its point, and the slopes by the two."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    values = draw(st.sampled_from([[1, 0, 0], [1, 0.5, 0], [1, 1, 0.5], [1, 1, 0], [1, 1, 1]]))
    way, is_turned = draw(st.sampled_from(WAYS)), draw(st.booleans())
    u, v = (np.linalg.qr(rng.normal(size=(n, n)))[0] if is_turned else np.eye(n) for n in (4, 3))
    is_symmetric = way in WAYS[-2:]
    a = np.eye(4, 3) @ v.T @ np.diag(values) @ v if is_symmetric else u[:, :3] @ np.diag(values) @ v
    moves, weights = rng.normal(size=(2, 4, 3)), rng.normal(size=(3 if is_symmetric else 4, 3))
    weights = weights + weights.T if is_symmetric else weights
    slopes = np.tensordot(moves[:, : len(weights)], weights)
    weights = weights / abs(slopes).min() ** 0.5
    reach = 8 if dtype == "float64" else 3
    names = draw(st.lists(st.sampled_from(CHANGES), min_size=counts[0], max_size=counts[1]))
    size = dict.fromkeys(CHANGES[:3], 0.0) | dict.fromkeys(CHANGES[3:], 1.0)
    size |= {name: 10.0 ** draw(st.integers(-reach, reach)) for name in names}
    units, flaw = (
        np.array([size["argument"], 1], dtype),
        draw(st.sampled_from([None] * 3 + [kink, jump])),
    )
    a, moves, weights = (x.astype(dtype) for x in (a, moves, weights))
    slopes = np.tensordot(moves[:, : len(weights)], weights)

    def loss(x, y):
        x = tnp.multiply(units, x)
        matrix = tnp.add(a, tnp.tensordot(x, moves, 1)) * size["matrix"]
        found = tnp.sum(tnp.multiply(weights, way(matrix))) / size["matrix"]
        if flaw:
            found = found + flaw(x[0]) * float(abs(slopes[0]) * (2e-3 if flaw is kink else 1))
        return found + size["constant"] + size["linear"] * y[0] + size["quadratic"] * (y @ y)

    return loss, (np.zeros(2, dtype), np.array([0, 1], dtype)), None if flaw else slopes * units


@pytest.mark.parametrize("changes", [(1, 1), (2, 4)])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("numpy", 15),
        ("torch", 5),
        pytest.param("numpy", 200, marks=pytest.mark.slow),
        pytest.param("jax", 10, marks=pytest.mark.slow),
    ],
)
def test_any_planted_loss(name, count, dtype, changes):
    @settings(max_examples=count, phases=[Phase.generate])  # shrinking would take minutes
    @given(planted(dtype, changes))
    def run(problem):
        loss, point, expected = problem
        try:
            with tnad.config(backend=name):
                found = tnad.to_numpy(tnad.grad(loss, (0, 1))(*point)[0])
        except tnad.DerivativeError:
            assert expected is None or changes[0] > 1
        else:
            assert expected is not None
            assert np.allclose(found, expected, 1e-5 if dtype == "float64" else 2e-2, 0)

    run()
