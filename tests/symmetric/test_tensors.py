"""Legs, tensors, their arithmetic and their refusals."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from symmetric_cases import BOSONS, FERMIONS, judged, random_leg, random_tensor, states_of

import tnad
import tnad.numpy as tnp
from tnad import NetworkError
from tnad.symmetric import (
    Leg,
    Symmetry,
    Tensor,
    from_blocks,
    from_dense,
    fuse,
    identity,
    random,
    twist,
    unfuse,
    zeros,
)

symmetries = st.sampled_from(BOSONS + FERMIONS)
generators = st.integers(0, 1 << 30).map(np.random.default_rng)

U1 = Symmetry(0)
SPIN, BOND = Leg(U1, [1, -1]), Leg(U1, {-1: 3, 1: 4})
SITE = Leg(Symmetry(0, parity=0), [0, 1])


def test_a_leg_keeps_the_order_of_its_basis(backend):
    assert list(SPIN.sectors.items()) == [((1,), 1), ((-1,), 1)]
    assert (BOND.sectors, BOND.dim, BOND.dual, BOND.conj().dual) == ({-1: 3, 1: 4}, 7, False, True)
    assert Leg(U1, {1: 1, -1: 1, 5: 0}) == SPIN != Leg(U1, [-1, 1])
    assert Leg(Symmetry(3), [-1, 2]).sectors == {2: 2}
    raising = from_dense([[0, 1], [0, 0]], [SPIN, SPIN.conj()])
    assert raising.charge == (2,)
    assert_close(raising.blocks[1, -1], [[1.0]])
    assert_close(raising, [[0, 1], [0, 0]])


@given(generators, symmetries)
def test_exactly_the_allowed_entries_are_stored(rng, symmetry):
    legs = [random_leg(rng, symmetry) for _ in range(rng.integers(1, 5))]
    x, moduli = random_tensor(rng, legs, complex), np.array(symmetry.moduli)
    totals = -np.array(x.charge)
    for leg in legs:
        totals = totals[..., None, :] + (-1) ** leg.dual * states_of(leg)
    allowed = ~np.where(moduli, totals % np.maximum(moduli, 1), totals).any(-1)
    dense = x.to_dense()
    assert ((dense != 0) == allowed).all()
    assert len(x.data) == allowed.sum()
    for key, block in x.blocks.items():
        reduced = [
            np.where(moduli, states_of(y) % np.maximum(moduli, 1), states_of(y)) for y in legs
        ]
        assert_close(
            block, dense[np.ix_(*[(y == q).all(1) for y, q in zip(reduced, key, strict=True)])]
        )
    assert_close(from_dense(dense, legs, x.charge).data, x.data)
    assert_close(from_blocks(x.blocks, legs, x.charge), dense)
    again = pickle.loads(pickle.dumps(x))
    assert again.legs == x.legs
    assert_close(again - x, 0 * dense)


@given(generators, symmetries)
def test_a_fused_bond_equals_the_bonds_of_its_parts(rng, symmetry):
    legs = [random_leg(rng, symmetry) for _ in range(5)]
    a = random_tensor(rng, legs[:4])
    b = random_tensor(rng, [*(x.conj() for x in legs[1:4]), legs[4]])
    group = rng.permutation(3)
    left, right = fuse(a, group + 1), fuse(b, group)
    assert_close(tnp.tensordot(left, right, 1), judged([a, b], [[-1, 1, 2, 3], [1, 2, 3, -2]]))
    assert_close(unfuse(left, 1), a.transpose(0, *(group + 1)))
    both = fuse(a, [3, 0], [1, 2])
    assert_close(unfuse(unfuse(pickle.loads(pickle.dumps(both)), 1), 0), a.transpose(3, 0, 1, 2))
    assert_close(tnp.linalg.norm(both), np.linalg.norm(a.to_dense()))


@pytest.mark.slow_on_jax
def test_arithmetic(backend):
    a, b = (random([BOND, SPIN.conj()], None, kind, seed=3) for kind in (float, complex))
    x, y = tnad.to_numpy(a), tnad.to_numpy(b)
    assert_close(
        sum([2 * a, -b / 4, np.float64(3) * b, tnp.asarray(1j) * a]), (2 + 1j) * x + 2.75 * y
    )
    assert_close(a @ tnp.conj(tnp.transpose(b)), x @ y.conj().T)
    assert_close(tnp.vdot(b, a), np.vdot(y, x))
    assert_close(tnp.real(b) + tnp.zeros_like(a), y.real)
    assert str(tnp.astype(a, "float32").dtype).endswith("float32")
    assert_close(zeros(a.legs), 0 * x)
    assert_close(tnad.trace(identity(BOND)), 7.0)


def test_the_conventions_of_fermions(backend):
    assert_close(tnad.ncon([from_dense(np.diag([3, 1]), [SITE, SITE.conj()])], [[1, 1]]), 2.0)
    a = random([SITE, SITE, SITE.conj(), SITE.conj()], seed=0)
    labels = [[1, 2, 3, 4]] * 2
    assert_close(
        tnad.ncon([a.conj(), twist(a, [2, 3])], [[1, 2, 3, 4]] * 2), tnp.linalg.norm(a) ** 2
    )
    assert_close(tnad.ncon([a, a], labels, conj=[True, False]), tnad.ncon([a.conj(), a], labels))


@pytest.mark.parametrize("leg", [SITE, SITE.conj()])
def test_the_trace_of_fermions_is_the_matrixs(backend, leg):
    def partition_function(beta):
        number = from_dense(np.diag([0.0, 1.0]), [leg, leg.conj()])
        return tnad.trace(tnad.linalg.expm(-beta * number), 0, 1, 0)

    assert_close(tnad.value_and_grad(partition_function)(1.0), (1 + 1 / np.e, -1 / np.e))


def test_a_partial_trace_of_fermions_is_the_matrixs():
    leg = Leg(SITE.symmetry, [0, 1, 1, 2])
    a, b = (random([leg, leg.conj()], seed=seed) for seed in (0, 1))
    both = tnad.ncon([a, b], [[-1, -3], [-2, -4]])
    assert_close(tnad.trace(both, 0, 0, 2), np.trace(a.to_dense()) * b.to_dense())
    assert_close(tnad.trace(both, 0, 3, 1), np.trace(b.to_dense()) * a.to_dense())
    pair = random(both.legs, seed=2)
    assert_close(
        tnad.trace(tnad.trace(pair, 0, 0, 2)), np.trace(fuse(pair, [0, 1], [2, 3]).to_dense())
    )


@given(generators, st.sampled_from(FERMIONS))
def test_a_trace_sums_the_diagonal_of_its_legs_once_they_are_adjacent(rng, symmetry):
    leg, *others = (random_leg(rng, symmetry) for _ in range(3))
    adjacent = random_tensor(rng, [leg, leg.conj(), *others])
    first, second = sorted(rng.permutation(4)[:2].tolist())
    order = [2, 3]
    order.insert(first, 0)
    order.insert(second, 1)
    for axes in ((first, second), (second, first)):
        found = tnad.trace(adjacent.transpose(order), 0, *axes)
        assert_close(found, np.trace(adjacent.to_dense()))


def test_a_tensor_is_kept_by_its_blocks_and_its_legs_charges(backend):
    leg = Leg(Symmetry(2), [0, 1, 1, 0])
    assert leg.charges == leg.conj().charges == [(0,), (1,), (1,), (0,)]
    x = from_dense(np.diag([0, 0, 0, 1]), [leg, leg.conj()])
    legs = [Leg(y.symmetry, y.charges, y.dual) for y in x.legs]
    assert_close(from_blocks(x.blocks, legs, x.charge), np.diag([0, 0, 0, 1]))


def test_blocks_that_were_stored_still_load():
    """The file is never written anew: it stands for those that users have."""
    stored = pickle.loads((Path(__file__).parent / "stored_blocks.pickle").read_bytes())
    assert len(stored) == 3
    for symmetry, charges, duals, charge, blocks, dense in stored:
        legs = [Leg(Symmetry(*symmetry), *x) for x in zip(charges, duals, strict=True)]
        assert np.array_equal(from_blocks(blocks, legs, charge).to_dense(), dense)


def test_tensors_compare_by_value(backend):
    a = random([BOND, BOND.conj()], seed=0)
    assert a == a * 1.0 == a * (1 + 0j)
    assert a != 2 * a
    assert zeros(a.legs) != zeros(a.legs).conj()
    assert a not in (None, "a")


@pytest.mark.parametrize("moduli", [[0], [0, 0], [2, 0, 0]])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_charge_that_grows_out_of_range_is_refused(moduli, sign):
    symmetry = Symmetry(moduli)
    leg = Leg(symmetry, [(*[0] * (len(moduli) - 1), sign * 2**15)])
    for x in (random([leg], leg.charges[0]), identity(leg)):  # its own charge, or only its legs'
        groups = [(axis, axis + x.ndim) for axis in range(x.ndim)]
        with pytest.raises(ValueError, match="too large"):
            for doublings in range(1, 19):
                x = fuse(tnp.tensordot(x, x, 0), *groups)
                assert x.legs[0].charges[0][-1] == sign * 2 ** (15 + doublings)


def test_a_product_whose_charge_is_out_of_range_is_refused():
    x = random([Leg(U1, [2**31])], 2**31)
    with pytest.raises(ValueError, match="4294967296 is too large"):
        tnp.tensordot(x, x, 0)


def test_64_legs_have_a_dense_form(backend):
    legs = [SPIN, *[Leg(U1, [0])] * 62, SPIN.conj()]
    x = from_blocks({(-1, *[0] * 62, -1): np.ones([1] * 64)}, legs)
    assert_close(x.to_dense().reshape(2, 2), np.diag([0, 1]))
    assert from_dense(x.to_dense(), legs) == x
    with pytest.raises(ValueError, match="symmetry forbids"):
        from_dense(np.ones(x.shape), legs)


def test_hopping_equals_jordan_and_wigners():
    lower, z = np.array([[0.0, 1], [0, 0]]), np.diag([1.0, -1])
    c, dagger = (from_dense(x, [SITE, SITE.conj()]) for x in (lower, lower.T))
    state = random([SITE] * 3, 2, seed=0)
    found = tnad.ncon([dagger, c, state], [[-1, 1], [-3, 3], [1, -2, 3]])
    matrix = np.kron(lower.T, np.eye(4)) @ np.kron(np.kron(z, z), lower)
    assert_close(found.to_dense().ravel(), matrix @ state.to_dense().ravel())


def test_repr_shows_the_sectors():
    assert repr(random([BOND, SPIN.conj()], 2)).splitlines() == [
        "Tensor of U(1), charge 2, shape (7, 2), float64: 4 entries in 1 blocks",
        "  leg 0: {-1: 3, 1: 4}",
        "  leg 1: dual {1: 1, -1: 1}",
    ]


@pytest.mark.slow_on_jax
def test_minimize_and_fixed_point(backend):
    target = random([BOND, BOND.conj()], seed=0)
    found = tnad.minimize(lambda x: tnp.linalg.norm(x - target) ** 2, zeros(target.legs))
    assert_close(found.x, target, 1e-6)

    def solution(m):
        return tnad.fixed_point(lambda x, m: 0.1 * m @ x + identity(BOND), zeros(m.legs), m)

    inverse = np.linalg.inv(np.eye(7) - 0.1 * tnad.to_numpy(target))
    assert_close(solution(target), inverse, 1e-8)
    gradient = tnad.grad(lambda m: tnad.trace(solution(m)))(target)
    assert_close(gradient, 0.1 * (inverse @ inverse).T, 1e-7)


def test_memory_limit_holds_or_refuses():
    import tracemalloc

    big = Leg(U1, {0: 100, 2: 100})
    tensors = [random([big, SPIN, SPIN, big.conj()], seed=i) for i in range(2)]
    labels = [[-1, -3, -4, 1], [1, -2, -5, -6]]
    with pytest.raises(NetworkError, match="more than the memory_limit"):
        tnad.ncon(tensors, labels, memory_limit="2MB")
    tnad.release_workspaces()
    tracemalloc.start()
    tnad.ncon(tensors, labels, memory_limit="5.3MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2e6 < peak < 5.3e6


A = random([BOND, SPIN.conj()], seed=0)
PAIR = [[-1, 1], [1, -2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Symmetry(True), TypeError, "must be an integer"),
        (lambda: Symmetry([0, 2], parity=True), TypeError, "must be an integer"),
        (lambda: Symmetry([0, 3], parity=1), ValueError, "Z_3 charge, which has no parity"),
        (lambda: Symmetry(0, parity=1), ValueError, "components, 0 to 0"),
        (lambda: Leg(U1, [0.5]), TypeError, "double it"),
        (lambda: Leg(U1, [None, 1]), TypeError, "not None"),
        (lambda: Leg(U1, b"ab"), TypeError, "a list of charges"),
        (lambda: Leg(U1, [b"a"]), TypeError, "must be an integer"),
        (lambda: Symmetry(b"ab"), TypeError, "must be an integer"),
        (lambda: Leg(U1, {0: -1}), ValueError, "size -1"),
        (lambda: Leg(U1, [(1, 1)]), ValueError, "1 components"),
        (lambda: Leg(U1, [1 << 60]), ValueError, "too large"),
        (lambda: Leg(Symmetry(2), {0: 1, 2: 1}), ValueError, "twice"),
        (lambda: zeros([SPIN, SITE]), ValueError, "leg 1 has the symmetry fermionic U"),
        (lambda: zeros([SPIN], dtype=int), TypeError, "not int64"),
        (lambda: zeros([SPIN] * 40), NetworkError, "fuse some"),
        (lambda: Tensor(), TypeError, "from_dense"),
        (lambda: from_dense([[2, 0], [1, 0]], [SPIN, SPIN.conj()]), ValueError, r"\(1, 0\).*-1, 1"),
        (lambda: from_dense([[1, np.nan], [0, 0]], [SPIN, SPIN.conj()], 0), ValueError, "forbids"),
        (lambda: from_dense([[np.inf, 1], [0, 1]], [SPIN, SPIN.conj()]), ValueError, "forbids"),
        (lambda: from_dense(np.eye(3), A.legs), ValueError, "shape"),
        (lambda: from_blocks({(1, -1): np.ones((4, 1))}, A.legs, 0), ValueError, "forbids"),
        (lambda: from_blocks({(1, 1): np.ones((3, 1))}, A.legs), ValueError, r"not \(4, 1\)"),
        (lambda: from_blocks({(3, 3): [[1]]}, A.legs), ValueError, "charge 3 on leg 0"),
        (lambda: tnad.ncon([A, A], [[-1, 1], [-2, 1]]), NetworkError, "label 1 .* both are dual"),
        (
            lambda: tnad.ncon([A, A], PAIR),
            NetworkError,
            "tensor 1.*charge -1 has size 1 on one and 3",
        ),
        (
            lambda: tnad.ncon([A, identity(Leg(U1, [-1, 1]))], PAIR),
            NetworkError,
            "different orders",
        ),
        (lambda: tnad.ncon([A, identity(SITE)], [[-1, -2], [-3, -4]]), NetworkError, "symmetry"),
        (lambda: tnad.einsum("ij,ij,ij", A, A.conj(), A), NetworkError, "join two legs"),
        (lambda: tnad.einsum("ij->i", A), NetworkError, "break the symmetry"),
        (lambda: tnad.ncon([A, np.eye(2)], PAIR), TypeError, "from_dense"),
        (lambda: A + zeros(A.legs, 2), NetworkError, "charge 0 and the other 2"),
        (lambda: A - A.conj(), NetworkError, "leg 0"),
        (lambda: A == 0, TypeError, "use to_dense"),
        (lambda: A.to_dense() == A, TypeError, "use to_dense"),
        (lambda: A + 1, TypeError, "break the symmetry"),
        (lambda: A * A, TypeError, "only by a scalar"),
        (lambda: np.ones(2) * A, TypeError, "only by a scalar"),
        (lambda: tnp.exp(A), TypeError, "dense unasked"),
        (lambda: tnp.reshape(A, -1), TypeError, "dense unasked"),
        (lambda: tnp.sqrt(A), TypeError, "^sqrt does not take.*matrix_power"),
        (lambda: tnp.multiply(2, A), TypeError, r"^multiply does not take.*\* and /"),
        (lambda: tnp.stack([A, A]), TypeError, "^stack does not take.*add_leg"),
        (lambda: tnp.cumsum(A), TypeError, "^cumsum does not take.*to_dense"),
        (lambda: tnad.diag(A), TypeError, "^diag does not take.*diagonal"),
        (lambda: A[:3], TypeError, "^indexing.*resize"),
        (lambda: A**-1, TypeError, "matrix_power"),
        (lambda: 1 / A, TypeError, "matrix_power"),
        (lambda: abs(A), TypeError, "norm"),
        (lambda: A.reshape(-1), AttributeError, "'reshape'; use fuse"),
        (lambda: np.asarray(A), TypeError, "dense unasked"),
        (lambda: unfuse(A, 0), ValueError, "not made by fuse"),
        (lambda: fuse(A, [0], [0, 1]), ValueError, "twice"),
        (
            lambda: fuse(random([BOND, SPIN]), [0, 1]) @ fuse(random([SPIN, BOND]).conj(), [0, 1]),
            NetworkError,
            "fused",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_rounding_noise_is_dropped_and_a_forbidden_entry_raises_under_jit(backend):
    legs = [SPIN, SPIN.conj()]
    assert_close(from_dense(np.eye(2) + 1e-16, legs), np.eye(2))
    with pytest.raises(Exception, match="symmetry forbids"):
        tnad.to_numpy(tnad.jit(lambda x: from_dense(x, legs, 0))(np.ones((2, 2))))
