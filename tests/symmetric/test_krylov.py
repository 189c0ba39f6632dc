"""The matrix-free solvers on Tensors, against the dense matrix of the same map."""

import numpy as np
import pytest
import scipy.linalg
from checks import assert_close

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, expm_multiply, qr, solve
from tnad.symmetric import Leg, Symmetry, Tensor, identity, random

LEGS = {
    "bosons": Leg(Symmetry(0), [1, -1, 0, 1, 0, 0, -1, 1]),
    "fermions": Leg(Symmetry([0, 2], parity=0), [(1, 0), (0, 0), (1, 1)] * 3, dual=True),
}


@pytest.fixture(params=LEGS)
def leg(request):
    return LEGS[request.param]


def operands(leg):
    """A matrix that is far from singular, and a tensor with a charge that it can act on."""
    a = random([leg, leg.conj()], dtype=complex, seed=0) / 3 + 2 * identity(leg)
    return a, random([leg, leg.conj(), leg.conj() if leg.dual else leg], max(leg.sectors), seed=1)


def hermitian_part(a):
    adjoint = tnad.symmetric.from_dense(tnp.conj(a.to_dense().T), a.legs)
    return (a + adjoint) / 2


def two_sided(v, a):
    """a v + v a, which is Hermitian if `a` is."""
    return a @ v + v @ a


def as_matrix(a):
    """Of `two_sided`, on the entries that the symmetry allows; and those."""
    dense = tnad.to_numpy(a)
    allowed, one = np.flatnonzero(dense), np.eye(len(dense))
    return (np.kron(dense, one) + np.kron(one, dense.T))[np.ix_(allowed, allowed)], allowed


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("hermitian", [True, False])
def test_maps_agree_with_their_dense_matrices(backend, leg, hermitian):
    a, v = operands(leg)[0], random([leg, leg.conj()], seed=1)
    a = hermitian_part(a) if hermitian else a
    matrix, allowed = as_matrix(a)

    def entries(x):
        assert type(x) is Tensor and x.legs == v.legs
        return tnad.to_numpy(x).ravel()[allowed]

    found = expm_multiply(two_sided, v, a, t=-0.7j, hermitian=hermitian)
    assert_close(entries(found), scipy.linalg.expm(-0.7j * matrix) @ entries(v), 1e-10)
    found = solve(two_sided, v, a, hermitian=hermitian, x0=v)
    assert_close(entries(found), np.linalg.solve(matrix, entries(v)), 1e-10)
    w, vectors = eigs(two_sided, v, a, which="largest", hermitian=hermitian, krylov_dim=12)
    assert type(vectors) is tuple
    assert_close(tnp.real(w), [np.linalg.eigvals(matrix).real.max()], 1e-10)
    assert_close(matrix @ entries(vectors[0]), complex(w[0]) * entries(vectors[0]), 1e-10)


@pytest.mark.slow_on_jax
def test_a_matrix_acts_on_the_first_leg(backend, leg):
    a, v = operands(leg)
    matrix, columns = tnad.to_numpy(a), tnad.to_numpy(v).reshape(leg.dim, -1)
    assert columns.any()
    expected = scipy.linalg.expm(matrix) @ columns, np.linalg.solve(matrix, columns)
    for found, dense in zip((expm_multiply(a, v), solve(a, v)), expected, strict=True):
        assert_close(tnad.to_numpy(found), dense.reshape(v.shape), 1e-10)
    vector = random([leg], seed=2)
    assert_close(tnad.to_numpy(a @ solve(a, vector)), tnad.to_numpy(vector))


CALLS = {
    "eigs": lambda a, v: eigs(two_sided, v, hermitian_part(a), hermitian=True)[1][0],
    "expm_multiply": lambda a, v: expm_multiply(two_sided, v, a, t=0.3j),
    "expm_multiply's closure": lambda a, v: expm_multiply(lambda x: two_sided(x, a), v, t=0.3j),
    "solve": lambda a, v: solve(lambda x: two_sided(x, a), v),
    "solve by sectors": solve,
    "complete qr": lambda a, v: qr(a @ tall(a.legs[0]), "complete")[0],
}


def tall(leg):
    """It reaches a part of one sector, and none of the others."""
    return random([leg, Leg(leg.symmetry, {max(leg.sectors): 2}, not leg.dual)], seed=3)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
@pytest.mark.parametrize("name", CALLS)
def test_derivatives_agree_with_finite_differences(backend, leg, name):
    primals = operands(leg)[0], random([leg, leg.conj()], dtype=complex, seed=1)
    tnad.check_grads(CALLS[name], primals, 1, modes=("fwd", "rev"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_gradients_under_jit(backend, name):
    leg = LEGS["fermions"]
    a, v = operands(leg)[0], random([leg, leg.conj()], dtype=complex, seed=1)
    slope = tnad.grad(lambda a: tnp.sum(tnp.real(CALLS[name](a, v).data) ** 3))
    assert_close(tnad.jit(slope)(a).data, slope(a).data, 1e-9)


def test_the_complete_qr_is_unitary(leg):
    a = tall(leg)
    q, r = map(tnad.to_numpy, qr(a, "complete"))
    assert_close(q.T @ q, np.eye(leg.dim))
    assert_close(q @ r, tnad.to_numpy(a))


def test_bad_input():
    leg = LEGS["bosons"]
    a, v = operands(leg)
    for solver in (eigs, solve, expm_multiply):
        with pytest.raises(ValueError, match="the result of matvec has a Tensor unlike"):
            solver(lambda x: x.conj(), v)
        with pytest.raises(TypeError, match="the result of matvec must be a Tensor"):
            solver(lambda x: x.to_dense(), v)
    for solver in (solve, expm_multiply):
        with pytest.raises(TypeError, match="must both be symmetric"):
            solver(a.to_dense(), v)
        with pytest.raises(ValueError, match="the first leg of"):
            solver(a, v.conj())
        with pytest.raises(ValueError, match="both its legs are plain"):
            solver(random([leg, leg]), v)
