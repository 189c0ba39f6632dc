"""Block-sparse arrays, against numpy on their dense forms."""

import numpy as np
import pytest
import symmray as sr
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp
from tnad.linalg import split
from tnad.symmetric import Leg, Symmetry, from_symmray, zeros

SECTORS = {sr.Z2Array: {0: 2, 1: 3}, sr.U1Array: {-1: 2, 0: 1, 1: 3}}


@pytest.fixture(params=SECTORS)
def kind(request):
    return request.param


def random(kind, duals, seed=0, charge=0, dtype="float64", sectors=None):
    legs = [sr.BlockIndex(sectors or SECTORS[kind], dual=bool(dual)) for dual in duals]
    return kind.random(legs, charge=charge, seed=seed, dtype=dtype)


def random_network(rng, count):
    """Labels, and which axes are dual."""
    labels, duals = [[] for _ in range(count)], [[] for _ in range(count)]
    legs = [(bond, dual) for bond in range(1, rng.integers(2, 5)) for dual in (0, 1)]
    legs += [(-k, rng.integers(2)) for k in range(1, rng.integers(1, 4))]
    for position, k in enumerate(rng.permutation(len(legs))):
        labels[position % count].append(legs[k][0])
        duals[position % count].append(legs[k][1])
    return [row for row in labels if row], [row for row in duals if row]


def dense_ncon(arrays, labels):
    output = sorted({x for row in labels for x in row if x < 0}, reverse=True)
    pairs = [(a, [x + 10 for x in row]) for a, row in zip(arrays, labels, strict=True)]
    return np.einsum(*(x for pair in pairs for x in pair), [x + 10 for x in output], optimize=True)


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)  # jax compiles every block
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_random_networks(backend, kind, seed, count):
    rng = np.random.default_rng(seed)
    labels, duals = random_network(rng, count)
    conj = [bool(rng.integers(2)) for _ in labels]
    tensors = [
        random(kind, np.array(row) ^ flag, rng, int(rng.random() < 0.3), dtype)
        for row, flag in zip(duals, conj, strict=True)
        for dtype in [rng.choice(["float64", "complex128"])]
    ]
    dense = [x.to_dense() for x in tensors]
    expected = dense_ncon([x.conj() if c else x for x, c in zip(dense, conj, strict=True)], labels)
    result = tnad.ncon(tensors, labels, conj=conj)
    assert isinstance(result, kind) == bool(expected.ndim)
    assert_close(result, expected)
    for x, before in zip(tensors, dense, strict=True):
        assert x.backend == "numpy"
        np.testing.assert_array_equal(x.to_dense(), before)


@pytest.mark.slow_on_jax
def test_every_notation(backend):
    kind = sr.Z2Array
    a, b = random(kind, [0, 0, 1], 1), random(kind, [0, 1], 2)
    A, B = a.to_dense(), b.to_dense()
    assert_close(tnad.einsum("ijk,kl", a, b), A @ B)
    assert_close(tnad.plan("ijk,kl", [a, b])(a, b), A @ B)
    assert_close(tnad.ncon([2.0, a, np.array(3.0)], [[], [-2, -1, -3], []]), 6 * A.swapaxes(0, 1))
    text = "c[i,j,l] := 2 * a[i,j,k] * b[k,l] - a[j,i,l] / b[m,m] + a[i,j,k] * conj(b[l,k])"
    expected = 2 * A @ B - A.swapaxes(0, 1) / np.trace(B) + A @ B.T
    assert_close(tnad.tensor(text, a=a, b=b), expected)


def test_environments(kind):
    a, b = random(kind, [0, 0, 1], 1), random(kind, [0, 1], 2)
    labels, conj = [[1, 2, 3], [3, 4], [1, 2, 4]], [False, False, True]
    expected = tnad.environments([x.to_dense() for x in (a, b, a)], labels, conj=conj)
    for found, wanted in zip(
        tnad.environments([a, b, a], labels, conj=conj), expected, strict=True
    ):
        assert_close(found, wanted)
    assert_close(tnad.environments([a, None, a], labels, 1, conj=conj), expected[1])


@pytest.mark.parametrize("storage", ["to_flat", "to_packed"])
def test_flat_and_packed_arrays(storage):
    a = random(sr.Z2Array, [0, 0, 1], sectors={0: 2, 1: 2})
    A, stored = a.to_dense(), getattr(a, storage)()
    result = tnad.ncon([stored, stored], [[1, 2, -1], [1, 2, -2]], conj=[True, False])
    assert type(result) is type(stored)
    assert_close(result, np.einsum("ijk,ijl", A, A))
    assert_close(tnad.ncon([stored, stored], [[1, 2, 2], [1, 3, 3]], conj=[True, False]),
                 np.einsum("ijj,ikk", A, A))  # fmt: skip
    with pytest.raises(TypeError, match=type(stored).__name__):
        split(stored, [0])


def test_a_sector_that_one_side_lacks_is_empty():
    a = random(sr.U1Array, [0, 1])
    narrow = random(sr.U1Array, [0, 1], sectors={0: 1, 1: 3})
    expected = a.to_dense()[:, 2:] @ narrow.to_dense()
    assert_close(tnad.ncon([a, narrow], [[-1, 1], [1, -2]]), expected)
    expected = a.to_dense() + np.pad(narrow.to_dense(), (2, 0))
    assert_close(tnad.tensor("c[i,j] := n[i,j] + a[i,j]", a=a, n=narrow), expected)
    difference = tnad.tensor("c[i,j] := a[i,j] - n[i,j]", a=a, n=narrow)
    assert_close(difference, 2 * a.to_dense() - expected)
    assert not np.shares_memory(difference.blocks[-1, -1], a.blocks[-1, -1])


def test_the_result_shares_no_block_with_an_input(kind):
    a = random(kind, [0, 1])
    for sector, block in tnad.ncon([a], [[-1, -2]]).blocks.items():
        assert not np.shares_memory(block, a.blocks[sector])


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("backend", "kind"),
    [("numpy", sr.U1Array), ("torch", sr.U1Array), ("jax", sr.Z2Array)],
    indirect=["backend"],
)
def test_gradients_equal_the_dense_ones(backend, kind):
    a, b = random(kind, [0, 0, 1], 1, dtype="complex128"), random(kind, [0, 1], 2)

    def loss(a):
        text = "conj(a[i,j,k]) * a[j,i,l] * b[l,k] * a[m,n,n] * conj(a[m,p,p])"
        return tnp.real(tnad.tensor(text, a=a, b=b if isinstance(a, kind) else b.to_dense()))

    allowed = a.to_dense() != 0
    assert_close(tnad.grad(loss)(a), allowed * tnad.to_numpy(tnad.grad(loss)(a.to_dense())))


def test_torchs_own_backward_reaches_the_blocks():
    import torch

    a, b = random(sr.U1Array, [0, 1], 1), random(sr.U1Array, [0, 1], 2)
    a.apply_to_arrays(lambda block: torch.tensor(block, requires_grad=True))
    tnad.ncon([a, b], [[1, 2], [2, 1]]).backward()
    for sector, block in a.blocks.items():
        assert_close(block.grad, b.blocks[sector].T)


@pytest.mark.slow_on_jax
def test_a_value_that_charges_forbid_has_a_zero_gradient(backend):
    a = random(sr.U1Array, [0, 1], charge=1)
    value, gradient = tnad.value_and_grad(lambda a: tnad.ncon([a], [[1, 1]]))(a)
    assert_close(value, 0.0)
    assert_close(gradient, np.zeros((6, 6)))


@pytest.mark.parametrize(
    ("duals", "sectors", "message"),
    [
        (
            [1, 0],
            None,
            "label 7 joins axis 1 of tensor 0 to axis 0 of tensor 1, but both have dual",
        ),
        ([0, 1], {-1: 3, 0: 1, 1: 2}, "charge -1 has size 2 on one and size 3 on the other"),
        ([0, 1], {2: 2, 3: 1, 4: 3}, "they share no charge"),
    ],
)
def test_a_bond_must_match(duals, sectors, message):
    a, b = random(sr.U1Array, [0, 1]), random(sr.U1Array, duals, sectors=sectors)
    with pytest.raises(tnad.NetworkError, match=message):
        tnad.ncon([a, b], [[-1, 7], [7, -2]])


A = random(sr.U1Array, [0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tnad.einsum("ii->i", A), "symmray arrays have no diagonals"),
        (lambda: tnad.einsum("ij->i", A), "symmray arrays have no diagonals"),
        (lambda: tnad.einsum("ij,jk", A, np.eye(6)), "dense array"),
        (lambda: tnad.einsum("ij,jk", A, random(sr.Z2Array, [0, 1])), "two kinds"),
        (lambda: tnad.einsum("ij,jk", A, A, memory_limit=10**9), "not available for symmray"),
        (lambda: tnad.tensor("c[i,j] := a[i,j] + a[j,i]", a=A), "points both ways"),
        (lambda: tnad.tensor("c[i,j] := a[i,j] + b[i,j]", a=A, b=random(sr.U1Array, [0, 1], 0, 1)),
         "charges 0 and 1"),
        (lambda: from_symmray(np.eye(2)), "takes a symmray AbelianArray"),
        (lambda: tnad.linalg.svd(A), "does not take symmray"),
        (lambda: tnad.asarray(A), "does not take symmray"),
        (lambda: split(A, [0], 2, pad=True), "pad is not available for block"),
    ],
)  # fmt: skip
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises((tnad.NetworkError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("left_axes", "how"),
    [
        ([2, 0], {"max_rank": 7}),
        ([1], {"max_rank": 1, "absorb": "left"}),
        ([3, 1, 0], {"absorb": "right"}),
        ([0, 1], {"cutoff": 0.5, "absorb": None}),
        ([0, 3], {"max_discarded": 0.1}),
    ],
)
@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_split_cuts_across_the_sectors(backend, kind, left_axes, how):
    a = random(kind, [0, 1, 1, 0], charge=1, dtype="complex128")
    *parts, info = split(a, left_axes, return_info=True, **how)
    with tnad.config(backend="numpy", device=None):
        *dense_parts, dense_info = split(a.to_dense(), left_axes, return_info=True, **how)

    left, right = "abc"[: len(left_axes)], "def"[: 4 - len(left_axes)]
    subscripts = f"{left}x,xy,y{right}" if len(parts) == 3 else f"{left}x,x{right}"
    assert all(isinstance(part, kind) for part in parts)
    assert_close(tnad.einsum(subscripts, *parts), np.einsum(subscripts, *dense_parts))
    assert_close(tnp.linalg.norm(tnad.to_numpy(parts[0])), np.linalg.norm(dense_parts[0]))
    assert info.rank == dense_info.rank == parts[0].shape[-1]
    assert_close(info.values[: info.rank], dense_info.values[: info.rank])
    assert_close(info.discarded_weight, dense_info.discarded_weight)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_split_has_two_derivatives_at_ties(backend):
    a, w = (random(sr.Z2Array, [0, 1], seed, sectors={0: 3, 1: 3}) for seed in (0, 1))
    a.set_params({(0, 0): np.diag([3.0, 3, 1]), (1, 1): np.diag([3.0, 2, 0.5])})

    def loss(a):
        left, right, info = split(a, [0], max_rank=4, return_info=True)
        return tnad.einsum("ij,jk,ki", left, right, w) + info.discarded_weight

    tnad.check_grads(loss, (a,), order=1)
    tnad.check_grads(lambda a: tnad.einsum("ij,jk,ki", *split(a, [0], 4), w), (a,), order=2)


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_a_tie_between_sectors_is_a_multiplet(backend):
    a = random(sr.Z2Array, [0, 1], sectors={0: 2, 1: 2})
    a.set_params({(0, 0): np.diag([3.0, 2]), (1, 1): np.diag([2.0, 1])})
    assert split(a, [0], 2, keep_multiplets=True)[0].shape == (4, 1)
    with pytest.raises(tnad.DerivativeError, match="multiplet"):
        tnad.grad(lambda a: tnad.einsum("ij,ji", *split(a, [0], 2)))(a)


PARITY = np.array([0, 0, 1])


def fermionic(duals, seed, charge=0):
    legs = [sr.BlockIndex({0: 2, 1: 1}, dual=bool(dual)) for dual in duals]
    return sr.Z2FermionicArray.random(legs, charge=charge, seed=seed, label=int(seed))


def grassmann_ncon(arrays, labels, duals):
    """Writes all the legs in a row, and swaps them until each bra stands just before its ket."""
    legs = [leg for rows in zip(labels, duals, strict=True) for leg in zip(*rows, strict=True)]
    places = [(label > 0, abs(label), not dual) for label, dual in legs]
    swap = 1 - 2 * np.outer(PARITY, PARITY)
    crossings = [
        [legs[i][0], legs[j][0]]
        for j in range(len(legs))
        for i in range(j)
        if places[i] > places[j]
    ]
    return dense_ncon(arrays + [swap] * len(crossings), labels + crossings)


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_fermions_anticommute_in_any_order_of_contraction(seed, count):
    rng = np.random.default_rng(seed)
    labels, duals = random_network(rng, count)
    tensors = [fermionic(row, seed + k) for k, row in enumerate(duals)]
    expected = grassmann_ncon([x.to_dense() for x in tensors], labels, duals)
    order = rng.permutation(sorted({x for row in labels for x in row if x > 0}))
    assert_close(tnad.ncon(tensors, labels), expected)
    assert_close(tnad.ncon(tensors, labels, order), expected)


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(2, 4))
def test_odd_fermionic_tensors_give_one_result_in_any_order(seed, count):
    rng = np.random.default_rng(seed)
    labels, duals = random_network(rng, count)
    tensors = [fermionic(row, seed + k, int(rng.integers(2))) for k, row in enumerate(duals)]
    order = rng.permutation(sorted({x for row in labels for x in row if x > 0}))
    assert_close(tnad.ncon(tensors[::-1], labels[::-1], order), tnad.ncon(tensors, labels))


@pytest.mark.parametrize("duals", [(0, 0, 0, 1), (1, 0, 1, 0), (0, 1, 1, 1), (1, 1, 0, 0)])
@pytest.mark.parametrize("charge", [0, 1])
def test_fermionic_parts_multiply_back_together(duals, charge):
    a = fermionic(duals, 0, charge)
    assert_close(tnad.einsum("cax,xbd->abcd", *split(a, [2, 0])), a)
    assert_close(tnad.einsum("bx,xy,yacd->abcd", *split(a, [1], absorb=None)), a)


def test_sums_of_fermionic_arrays():
    a, b = fermionic([0, 0], 1), fermionic([0, 0], 2)
    swapped = b.to_dense().T * (1 - 2 * np.outer(PARITY, PARITY))
    assert_close(tnad.tensor("c[i,j] := a[i,j] - b[j,i]", a=a, b=b), a.to_dense() - swapped)
    a, b = fermionic([0], 1, charge=1), fermionic([0], 2, charge=1)
    assert_close(tnad.tensor("c[i] := a[i] + 2 * a[i]", a=a), 3 * a.to_dense())
    with pytest.raises(tnad.NetworkError, match="relative sign"):
        tnad.tensor("c[i] := a[i] + b[i]", a=a, b=b)


def test_fermions_are_not_conjugated_by_a_guess():
    a = fermionic([0, 1], 0)
    with pytest.raises(tnad.NetworkError, match="phase_dual=True"):
        tnad.ncon([a, a], [[1, 2], [1, 2]], conj=[True, False])
    norm = tnad.ncon([a.conj(phase_dual=True), a], [[1, 2], [1, 2]])
    assert_close(norm, np.sum(a.to_dense() ** 2))


def two_spins(blocks):
    leg = sr.BlockIndex({0: 1, 1: 1})
    return sr.U1Array(indices=[leg, leg], charge=1, blocks=blocks)


@pytest.mark.slow_on_jax
def test_a_block_that_is_not_stored_has_a_gradient(backend):
    up_down = two_spins({(0, 1): np.ones((1, 1))})
    both = two_spins({(0, 1): np.full((1, 1), 2.0), (1, 0): np.full((1, 1), 3.0)})

    def overlap(a, b):
        return tnad.ncon([a, b], [[1, 2], [1, 2]], conj=[True, False])

    assert_close(tnad.grad(overlap)(up_down, both), [[0, 2], [3, 0]])
    assert_close(tnad.jvp(lambda a: overlap(a, both), (both,), (up_down,))[1], 2)
    assert list(up_down.blocks) == [(0, 1)]

    def energy(a):
        return overlap(a, a.transpose((1, 0))) / overlap(a, a) / 2 - 0.25

    assert abs(tnad.minimize(energy, up_down).fun + 0.75) < 1e-8


@pytest.mark.slow_on_jax
def test_signs_that_a_fermionic_array_holds_back(backend):
    leg = sr.BlockIndex({0: 1, 1: 2})
    a, b = (sr.Z2FermionicArray.random([leg, leg], seed=seed) for seed in (0, 1))
    pending = b.transpose((1, 0))
    assert pending.phases
    swapped = tnad.to_numpy(pending)

    assert_close(tnad.jvp(lambda x: x * 2, (a,), (pending,))[1], 2 * swapped)
    assert_close(tnad.vjp(lambda x: x * 2, a)[1](pending)[0], 2 * swapped)
    assert_close(tnad.vjp(lambda x: x.transpose((1, 0)), a)[1](b)[0], swapped)
    assert_close(tnad.fixed_point(lambda x, y: y.transpose((1, 0)), a, b), swapped)


@pytest.mark.parametrize(
    ("family", "sectors", "charge"),
    [
        (sr.U1Array, {-1: 2, 0: 1, 1: 3}, 1),
        (sr.Z2FermionicArray, {0: 2, 1: 1}, 1),
        (sr.U1U1FermionicArray, {(0, 0): 1, (0, 1): 2, (1, 0): 1, (1, 1): 1}, (1, 1)),
    ],
)
def test_conversion_both_ways(family, sectors, charge):
    legs = [sr.BlockIndex(sectors, dual=dual) for dual in (False, True, False)]
    a = family.random(legs, charge=charge, seed=0, label=4).transpose((2, 1, 0))
    tensor = from_symmray(a)
    assert [leg.dual for leg in tensor.legs] == [False, True, False]
    assert_close(tensor, a)
    assert_close(tensor.transpose(1, 0, 2), a.transpose((1, 0, 2)))
    back = tensor.to_symmray(label=4)
    back.check()
    assert (type(back), back.charge) == (family, charge)
    assert_close(back, a)


def test_what_symmray_cannot_hold_is_refused():
    for symmetry, message in [
        (Symmetry([0, 3]), "no symmetry with the moduli"),
        (Symmetry([0, 0], parity=0), "parity from all components"),
        (Symmetry([2, 2], parity=[0, 1]), "needs a label"),
    ]:
        with pytest.raises(ValueError, match=message):
            zeros([Leg(symmetry, [(1, 0)])], (1, 0)).to_symmray()
    assert zeros([Leg(Symmetry(3), [0, 2])], 2).to_symmray().symmetry == "Z3"


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 4))
def test_fermions_have_symmrays_signs_as_tensors_and_in_a_derivative(seed, count):
    rng = np.random.default_rng(seed)
    labels, duals = random_network(rng, count)
    arrays = [fermionic(row, seed + k, int(rng.integers(2))) for k, row in enumerate(duals)]
    expected = tnad.ncon(arrays, labels)
    assert_close(tnad.ncon([from_symmray(x) for x in arrays[::-1]], labels[::-1]), expected)
    order = rng.permutation(len(arrays))
    first, *others = [arrays[i] for i in order]
    value, change = tnad.jvp(
        lambda x: tnad.ncon([x, *others], [labels[i] for i in order]), (first,), (first * 2,)
    )
    assert getattr(value, "dummy_modes", ()) == getattr(expected, "dummy_modes", ())
    assert_close(value, expected)
    assert_close(change, 2 * tnad.to_numpy(expected))


def test_a_derivative_through_a_bond_whose_ends_have_other_sectors(backend):
    a, narrow = random(sr.U1Array, [0, 1]), random(sr.U1Array, [0, 1], 1, sectors={0: 1, 1: 3})
    gradient = tnad.grad(lambda a: tnad.einsum("ij,ji", a, narrow))(a)
    assert_close(gradient, np.pad(narrow.to_dense().T, (2, 0)))


@pytest.mark.slow_on_jax
def test_fermionic_split_has_a_gradient(backend):
    a, weights = fermionic((1, 0, 0), 0, 1), fermionic((0, 1, 1), 1, 1)
    tnad.check_grads(lambda a: tnad.einsum("ix,xjk,ijk", *split(a, [0], 2), weights), (a,))
