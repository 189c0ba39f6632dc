"""Gradients through chains of decompositions, at ties and zeros, against ways that have none."""

from functools import partial

import numpy as np
import pytest
from checks import framework_gradient
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigh, polar, qr, split, svd, truncated_eigh, truncated_svd

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.slow_on_jax]


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def adjoint(x):
    return tnp.conj(x).T


def by_svd(a):
    u, s, vh = svd(a)
    return u * s, vh


def by_truncated_svd(a):
    u, s, vh = truncated_svd(a)
    return u, s @ vh


def by_eigh(a):
    w, v = eigh(a @ adjoint(a))
    return v, (1 + w[:, None]) * adjoint(v) @ a


def by_truncated_eigh(a):
    w, v = truncated_eigh(a @ adjoint(a))
    return v, (adjoint(v) + w @ adjoint(v)) @ a


STEPS = [qr, polar, by_svd, by_truncated_svd, by_eigh, by_truncated_eigh]
STEPS += [partial(split, left_axes=[0], absorb=side) for side in ("both", "left", "right")]
VALUES = [2, 1, 1, 1 - 1e-4, 1 - 1e-7, 1 - 1e-10, 1 - 1e-13, 0.5, 1e-6, 1e-9, 1e-12, 0, 0, 0]
SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 5))


def random(rng, shape, kind):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


@st.composite
def problems(draw, values=VALUES, steps=STEPS, shapes=SHAPES):
    """A matrix, a loss through some decompositions of it, and the same loss without them."""
    shape = draw(shapes)
    spectrum = draw(st.lists(st.sampled_from(values), min_size=min(shape), max_size=min(shape)))
    kind, rng = (
        draw(st.sampled_from([float, complex])),
        np.random.default_rng(draw(st.integers(0, 99))),
    )
    u, v = (np.linalg.qr(random(rng, (n, n), kind))[0] for n in shape)
    if draw(st.booleans()):
        u, v = (np.eye(n, dtype=kind) for n in shape)
    a = (u[:, : len(spectrum)] * spectrum) @ v[: len(spectrum)]
    chain, weights = (
        draw(st.lists(st.sampled_from(steps), min_size=1, max_size=3)),
        random(rng, shape, kind),
    )

    def score(product):
        return tnp.real(tnp.sum(tnp.multiply(weights, product + product * product / 4)))

    def loss(a):
        """Each step factorises the right factor of the one before."""
        product = tnp.eye(len(a), dtype=kind)
        for step in chain:
            left, a = step(a)
            product = product @ left
        return score(product @ a)

    return a, loss, chain


def differences(f, a):
    """The gradient from values alone, to fourth order in the step."""
    found = np.zeros_like(a)
    with tnad.config(backend="numpy", device=None):
        for place in np.ndindex(a.shape):
            for unit in [1, 1j][: 1 + np.iscomplexobj(a)]:
                d = np.zeros_like(a)
                d[place] = 1e-3 * unit
                found[place] += (
                    unit * (8 * (f(a + d) - f(a - d)) - f(a + 2 * d) + f(a - 2 * d)) / 12e-3
                )
    return found


def is_close(found, expected):
    return np.linalg.norm(tnad.to_numpy(found) - expected) <= 1e-6 * np.linalg.norm(expected)


def is_smooth(chain):
    """These two steps change the product, by what depends on how earlier ones share it out."""
    return not {by_eigh, by_truncated_eigh} & set(chain[1:])


def check(backend, problem, may_raise=True):
    a, loss, _ = problem
    expected = differences(loss, a)
    assert is_close(tnad.grad(loss)(a), expected)
    direction = expected / np.linalg.norm(expected)
    assert is_close(tnad.jvp(loss, (a,), (direction,))[1], np.linalg.norm(expected))
    try:
        assert is_close(framework_gradient(backend, loss, a), expected)
    except tnad.DerivativeError:
        assert may_raise


@pytest.mark.parametrize(("name", "count"), [("numpy", 150), ("torch", 60), slow("jax", 4)])
@pytest.mark.slow_on_torch
def test_any_chain(name, count):
    @settings(max_examples=count)
    @given(problems().filter(lambda problem: is_smooth(problem[2])))
    def run(problem):
        with tnad.config(backend=name):
            check(name, problem)

    run()


NEVER_RAISES = {
    "kept ties": problems(VALUES[:8], [by_truncated_svd, *STEPS[-3:]]),
    "wide qr": problems(steps=[qr], shapes=st.sampled_from([(3, 3), (3, 5), (4, 4)])),
}


@pytest.mark.parametrize("kind", NEVER_RAISES)
@pytest.mark.parametrize(
    ("name", "count"), [("numpy", 25), ("torch", 5), slow("torch", 25), slow("jax", 2)]
)
def test_the_frameworks_own_transforms_need_not_raise(name, count, kind):
    @settings(max_examples=count)
    @given(NEVER_RAISES[kind])
    def run(problem):
        with tnad.config(backend=name):
            check(name, problem, may_raise=False)

    run()


QUBITS = 8
BONDS = [bond for layer in range(6) for bond in range(layer % 2, QUBITS - 1, 2)]
PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GENERATORS = [np.kron(*PAULI[pair]) for pair in np.random.default_rng(0).integers(3, size=(21, 2))]
HAMILTONIAN = random(np.random.default_rng(0), (2**QUBITS, 2**QUBITS), complex)


def gates(angles):
    for k, (bond, generator) in enumerate(zip(BONDS, GENERATORS, strict=True)):
        gate = tnp.cos(angles[k]) * tnp.eye(4) - 1j * tnp.sin(angles[k]) * tnp.asarray(generator)
        yield bond, gate.reshape(2, 2, 2, 2)


def energy(state):
    return tnp.real(tnp.vdot(state, tnp.matmul(HAMILTONIAN, state.reshape(-1))))


def by_state_vector(angles):
    state = tnp.eye(1, 2**QUBITS, dtype=complex)
    for bond, gate in gates(angles):
        state = tnad.ncon(
            [state.reshape(2**bond, 2, 2, -1), gate], [[-1, 1, 2, -4], [-2, -3, 1, 2]]
        )
    return energy(state)


def by_mps(angles, cutoff):
    sites, centre = [tnp.eye(1, 2, dtype=complex).reshape(1, 2, 1)] * QUBITS, 0
    for bond, gate in gates(angles):
        for i in range(centre, bond):
            q, r = qr(sites[i].reshape(2 * len(sites[i]), -1))
            sites[i : i + 2] = q.reshape(-1, 2, len(r)), tnp.tensordot(r, sites[i + 1], 1)
        for i in range(centre, bond + 1, -1):
            q, r = qr(sites[i].reshape(len(sites[i]), -1).T)
            sites[i - 1 : i + 1] = tnp.tensordot(sites[i - 1], r.T, 1), q.T.reshape(len(r), 2, -1)
        pair = tnad.ncon([*sites[bond : bond + 2], gate], [[-1, 2, 1], [1, 3, -4], [-2, -3, 2, 3]])
        sites[bond : bond + 2], centre = split(pair, [0, 1], 16, cutoff, "right"), bond + 1
    state = sites[0]
    for site in sites[1:]:
        state = tnp.tensordot(state, site, 1)
    return energy(state)


@pytest.mark.slow_on_torch
@pytest.mark.parametrize("cutoff", [None, pytest.param(1e-10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("share", [0, pytest.param(0.5, marks=pytest.mark.slow)])
def test_a_circuit_whose_gates_start_at_zero(backend, share, cutoff):
    if backend == "jax" and (share or cutoff):
        pytest.skip("jax compiles each shape for seconds")
    rng = np.random.default_rng(1)
    angles = rng.normal(size=len(BONDS)) * (rng.random(len(BONDS)) < share)
    with tnad.config(backend="numpy", device=None):
        expected = tnad.grad(by_state_vector)(angles)
    assert is_close(tnad.grad(by_mps)(angles, cutoff), expected)


def bond_weights(coupling):
    return tnp.exp(coupling * tnp.array([[1.0, -1], [-1, 1]]))


def exact_log_z(couplings):
    spins = 1 + np.arange(tnp.size(couplings[0])).reshape(couplings[0].shape)
    places = [(d, r, c) for d, r, c in np.ndindex(couplings.shape) if (c, r)[d] + 1 < len(spins)]
    labels = [[spins[r, c], spins[r + d, c + 1 - d]] for d, r, c in places]
    return tnp.log(tnad.ncon([bond_weights(couplings[p]) for p in places], labels, hyper=True))


def log_z_by_boundary(couplings, chi, canonise):
    side = couplings.shape[1]
    sites, total = [tnp.ones((1, 2, 1))] * side, 0
    for r in range(side):
        for c, site in enumerate(sites):
            above = bond_weights(couplings[1, r - 1, c]) if r else tnp.eye(2)
            left = bond_weights(couplings[0, r, c - 1]) if c else tnp.ones((1, 2))
            right = tnp.eye(2) if c + 1 < side else tnp.ones((2, 1))
            labels = [[-1, 1, -4], [1, -3], [-2, -3], [-3, -5]]
            site = tnad.ncon([site, above, left, right], labels, hyper=True)
            sites[c] = site.reshape(len(site) * len(left), 2, -1)
        for c in range(side - 1):
            q, rest = canonise(sites[c].reshape(2 * len(sites[c]), -1))
            sites[c : c + 2] = q.reshape(-1, 2, len(rest)), tnp.tensordot(rest, sites[c + 1], 1)
        for c in range(side - 1, 0, -1):
            rest, sites[c] = split(sites[c], [0], chi, absorb="left")
            sites[c - 1] = tnp.tensordot(sites[c - 1], rest, 1)
        size = tnp.linalg.norm(sites[0])
        sites[0], total = sites[0] / size, total + tnp.log(size)
    edge = tnp.ones(1)
    for site in sites:
        edge = edge @ site.sum(1)
    return total + tnp.log(edge[0])


@pytest.mark.parametrize(
    ("name", "side", "chi", "canonise"),
    [
        slow("numpy", 8, 16, qr),
        slow("numpy", 12, 16, qr),
        slow("numpy", 12, 32, STEPS[-1]),
        slow("torch", 12, 32, qr),
        slow("torch", 12, 16, STEPS[-1]),
        slow("jax", 3, 4, qr),
    ],
)
def test_a_diluted_ising_model_by_boundary_mps(name, side, chi, canonise):
    couplings = 0.6 * (np.random.default_rng(0).random((2, side, side)) < 0.7)
    expected = tnad.grad(exact_log_z)(couplings)
    with tnad.config(backend=name):
        assert is_close(tnad.grad(log_z_by_boundary)(couplings, chi, canonise), expected)
