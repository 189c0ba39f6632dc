"""Operators from matrices, and adding, resizing, joining and shifting legs."""

from functools import partial

import numpy as np
import pytest
import su2_cases
from symmetric_cases import BOSONS, FERMIONS, random_charge, random_leg, random_tensor, weighed

import tnad
import tnad.numpy as tnp
from tnad.symmetric import (
    Leg,
    Symmetry,
    add_leg,
    direct_sum,
    from_operator,
    move_charge,
    random,
    resize,
)

dense = tnad.to_numpy
U1, MODES = Symmetry(0), Symmetry(0, parity=0)
MODE = Leg(MODES, [0, 1])
C, PARITY = np.array([[0.0, 1.0], [0.0, 0.0]]), np.diag([1.0, -1.0])


def cases(backend):
    symmetries = [*BOSONS, *FERMIONS * 3] if tnad.get_backend() == "numpy" else FERMIONS[1:2]
    return [(np.random.default_rng(seed), x) for seed, x in enumerate(symmetries)]


def some_tensor(rng, symmetry, least=1, dtype=float):
    legs = [random_leg(rng, symmetry) for _ in range(rng.integers(least, 5))]
    return random_tensor(rng, legs, dtype)


def some_leg(rng, like):
    leg = random_leg(rng, like.symmetry)
    return leg if leg.dual == like.dual else leg.conj()


@pytest.mark.slow_on_jax
def test_an_operator_acts_as_its_matrix(backend):
    for rng, symmetry in cases(backend):
        state = random_tensor(rng, [random_leg(rng, symmetry) for _ in range(3)], complex)
        allowed = random_tensor(rng, [*state.legs, *(x.conj() for x in state.legs)])
        matrix = dense(allowed).reshape(dense(state).size, -1)
        operator = from_operator(matrix, state.legs)
        found = tnad.ncon([operator, state], [[-1, -2, -3, 1, 2, 3], [1, 2, 3]])
        assert np.allclose(dense(found).ravel(), matrix @ dense(state).ravel())
        assert np.array_equal(dense(from_operator(matrix, state.shape)), dense(allowed))


def test_an_odd_operator_gets_its_string():
    state = random([MODE] * 3, 2, seed=0)
    operator = from_operator(np.kron(PARITY, C), [MODE] * 2)
    found = tnad.ncon([operator, state], [[-2, -3, 1, 2], [-1, 1, 2]])
    string = np.kron(PARITY, np.kron(PARITY, C))
    assert np.allclose(dense(found).ravel(), string @ dense(state).ravel())


@pytest.mark.slow_on_jax
def test_legs_of_one_state_come_and_go(backend):
    for rng, symmetry in cases(backend):
        x = some_tensor(rng, symmetry, dtype="float32")
        axis = int(rng.integers(-x.ndim - 1, x.ndim + 1))
        longer = add_leg(x, axis, dual=True)
        assert longer.legs[axis].dual
        assert longer.dtype == x.dtype
        assert np.array_equal(dense(longer), dense(add_leg(dense(x), axis)))
        assert tnp.squeeze(longer, axis) == x
        assert np.array_equal(dense(tnp.expand_dims(x, (-1, 0))), dense(x)[None, ..., None])
    x = random([MODE, MODE.conj()], seed=0)
    assert tnp.squeeze(tnp.expand_dims(x, (0, 2))) == x


@pytest.mark.slow_on_jax
def test_resize_keeps_the_first_states_of_each_sector(backend):
    for rng, symmetry in cases(backend):
        x = some_tensor(rng, symmetry)
        axis, leg = int(rng.integers(x.ndim)), random_leg(rng, symmetry, 6)
        old, new = (
            [(q, qs[:i].count(q)) for i, q in enumerate(qs)]
            for qs in (x.legs[axis].charges, leg.charges)
        )
        keep = np.array([[a == b for b in old] for a in new])
        found = resize(x, axis, leg)
        assert found.legs[axis].dual == x.legs[axis].dual
        assert np.array_equal(
            dense(found), np.moveaxis(np.tensordot(keep, dense(x), (1, axis)), 0, axis)
        )
    assert dense(resize(np.ones((1, 2)), 1, 3)).tolist() == [[1, 1, 0]]
    assert dense(resize(np.ones((1, 2)), -1, 1)).tolist() == [[1]]


@pytest.mark.slow_on_jax
def test_joined_tensors_are_the_joined_arrays(backend):
    for rng, symmetry in cases(backend):
        x = some_tensor(rng, symmetry)
        axes = rng.permutation(x.ndim)[: rng.integers(1, 4)].tolist()
        legs = [some_leg(rng, leg) if i in axes else leg for i, leg in enumerate(x.legs)]
        y = random(legs, x.charge, complex, seed=1)
        arrays, found = [dense(x), dense(y), dense(x)], direct_sum([x, y, x], axes)
        expected, corner = np.zeros(found.shape, complex), np.zeros(x.ndim, int)
        for array in arrays:
            expected[tuple(map(slice, corner, corner + array.shape))] = array
            corner[axes] += np.array(array.shape)[axes]
        assert np.array_equal(dense(found), expected)
        assert np.array_equal(dense(direct_sum(arrays, axes)), expected)
        joined = tnp.concatenate([x, 2 * x], axes[0])
        assert np.array_equal(dense(joined), np.concatenate([dense(x), 2 * dense(x)], axes[0]))


def test_moving_a_charge_over_a_bond_changes_nothing(backend):
    for rng, symmetry in cases(backend) * 2:
        bond, charge = random_leg(rng, symmetry), np.array(random_charge(rng, symmetry))
        bond = bond if bond.dual else bond.conj()
        a, b = (
            random_tensor(rng, [random_leg(rng, symmetry), end, random_leg(rng, symmetry)])
            for end in (bond, bond.conj())
        )
        moved, labels = (
            [move_charge(a, 1, charge), move_charge(b, 1, -charge)],
            [[-1, 1, -2], [-3, 1, -4]],
        )
        assert tnp.allclose(tnad.ncon(moved, labels), tnad.ncon([a, b], labels))
        assert move_charge(moved[0], 1, -charge) == a
        assert not any(move_charge(a, 0, a.charge).charge)


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("backend", "symmetry"),
    [("numpy", x) for x in su2_cases.BOSONS + su2_cases.FERMIONS]
    + [(name, su2_cases.ELECTRONS) for name in ("torch", "jax")],
    indirect=["backend"],
    ids=str,
)
def test_with_su2_they_do_what_they_do_with_u1(backend, symmetry):
    def abelian(x):
        return su2_cases.abelian_leg(x) if isinstance(x, Leg) else su2_cases.abelian(x)

    def check(f, *args):
        found, expected = f(*args), f(*map(abelian, args))
        assert tnp.allclose(abelian(found), expected, atol=1e-12)

    for seed in range(3 if backend == "numpy" else 1):
        rng, x = np.random.default_rng(seed), None
        while x is None or not len(x.data):
            x = su2_cases.random_tensor(
                rng, [su2_cases.random_leg(rng, symmetry, 2) for _ in "abc"]
            )
        charge = [int(n != "SU2") for n in symmetry.moduli]
        # Each sector doubles, and new ones come.
        wider = Leg(
            symmetry, x.legs[seed].charges * 2 + su2_cases.random_leg(rng, symmetry).charges
        )
        check(partial(add_leg, axis=seed, dual=seed == 1), x)
        check(lambda x, i=seed: tnp.squeeze(add_leg(x, i), i), x)
        check(partial(move_charge, axis=seed, charge=charge), x)
        check(lambda x, leg, i=seed: resize(x, i, leg), x, wider)
        y = random(resize(x, seed, wider).legs, x.charge, complex, seed)
        check(lambda y, leg, i=seed: resize(y, i, leg), y, x.legs[seed])
        check(lambda x, y, i=seed: tnp.concatenate([x, y], i), x, y)
        check(lambda x, y, i=seed: direct_sum([x, y], [i - 1, i]), x, y)
        matrix = dense(random([*x.legs[:2], *(leg.conj() for leg in x.legs[:2])], seed=seed))
        acted = tnad.ncon([from_operator(matrix, x.legs[:2]), x], [[-1, -2, 1, 2], [1, 2, -3]])
        assert np.allclose(dense(acted), np.tensordot(matrix, dense(x)))


@pytest.mark.slow_on_jax
def test_they_are_differentiable(backend):
    def f(x, t):
        hop = from_operator(t * tnp.asarray(np.kron(C.T, C)), [MODE] * 2)
        x = tnad.ncon([hop, x], [[-1, -2, 1, 2], [1, 2, -3]]) + x
        x = resize(direct_sum([x, x], [0, 2]), 2, Leg(MODES, {0: 5, 1: 1}))
        return weighed(tnp.squeeze(add_leg(move_charge(x, 2, 1), 1)))

    tnad.check_grads(f, (random([MODE, MODE, Leg(MODES, {0: 2, 1: 1}, True)], 1, seed=0), 0.3))


def test_allclose(backend):
    x = random([MODE, MODE.conj()], seed=0)
    assert tnp.allclose(x, x * (1 + 1e-9))
    assert not tnp.allclose(x, x * (1 + 1e-9), rtol=1e-12, atol=0)


X = random([Leg(U1, [0, 1]), Leg(U1, [1], dual=True)], seed=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_operator(np.eye(3), [MODE] * 2), "4 × 4 matrix"),
        (lambda: from_operator(np.eye(4), [MODE, 2]), "list of Legs, or of their sizes"),
        (lambda: from_operator(np.eye(2), MODE), "list of Legs"),
        (lambda: from_operator(C + C.T, [MODE]), "symmetry forbids"),
        (lambda: move_charge(random([Leg(su2_cases.SPINS, [0])]), 0, 2), "2 cannot be moved"),
        (lambda: tnp.squeeze(X), "leg 1.*charge 1; move_charge"),
        (lambda: tnp.squeeze(X, 0), "leg 0.*2 states"),
        (lambda: resize(X, 0, 3), r"a Leg of U\(1\)"),
        (lambda: resize(X, 0, MODE), r"a Leg of U\(1\)"),
        (lambda: resize(np.eye(2), 0, -1), "integer from 0 up"),
        (lambda: direct_sum([X, X.conj()], [0, 1]), "leg 0 is dual on one"),
        (lambda: direct_sum([X, move_charge(X, 0, 1)], 0), "charge 0 and the other -1; move_c"),
        (lambda: direct_sum([np.eye(2), X], 0), "takes a symmetric Tensor"),
        (lambda: direct_sum([X], []), "one axis"),
        (lambda: tnp.concatenate([X, resize(X, 1, X.legs[0])]), "0 and 1.*differ on leg 1"),
        (lambda: tnp.concatenate([X, X], None), "never flattened"),
        (lambda: tnp.allclose(X, X.conj()), "differ on leg 0"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
