"""`fixed_point` on symmetric tensors: one CTMRG runs on them, and on their dense arrays."""

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp
from tnad.linalg import projectors
from tnad.symmetric import (
    Leg,
    Symmetry,
    Tensor,
    from_blocks,
    from_dense,
    fuse,
    identity,
    random,
    unfuse,
)

Z2, U1, FERMIONS = (
    Leg(Symmetry(2), [0, 1]),
    Leg(Symmetry(0), [0, 1, -1]),
    Leg(Symmetry(2, 0), [0, 1]),
)


def as_matrix(x):
    return fuse(x, (0, 1), (2, 3)) if isinstance(x, Tensor) else x.reshape(len(x) * x.shape[1], -1)


def opened(x, axis, size):
    if isinstance(x, Tensor):
        return unfuse(x, axis)
    return x.reshape(len(x), -1, size) if axis else x.reshape(-1, size, x.shape[1])


def normalised(x, old):
    """With the phase that it had, once its legs have settled."""
    x = x / tnp.linalg.norm(x)
    if getattr(x, "legs", x.shape) != getattr(old, "legs", old.shape):
        return x
    overlap = tnp.vdot(tnad.stop_gradient(old), x)
    return x * (abs(overlap) / overlap)


def step(environment, site, chi):
    """That of examples/unit_cell_ipeps.py, for one site."""
    corners, edges, cuts = environment
    sites, size = (
        [tnp.transpose(site, np.roll(range(4), -k).tolist()) for k in range(4)],
        site.shape[0],
    )
    labels = [[-1, 3, 1], [1, 2], [2, 4, -3], [3, 4, -4, -2]]
    quadrants = [
        as_matrix(tnad.ncon([edges[k - 1], corners[k], edges[k], sites[k]], labels))
        for k in range(4)
    ]
    cuts = [projectors(quadrants[k], quadrants[k - 3], chi, 1e-7, like=cuts[k]) for k in range(4)]
    new_corners, new_edges = [], []
    for k, (p, q) in enumerate(cuts):
        corner = tnad.ncon([cuts[k - 1][1], quadrants[k], p], [[-1, 1], [1, 2], [2, -2]])
        column = [opened(q, 1, size), edges[k], sites[k], opened(p, 0, size)]
        edge = tnad.ncon(column, [[-1, 1, 2], [1, 3, 4], [2, 3, 5, -2], [4, 5, -3]])
        new_corners.append(normalised(corner, corners[k]))
        new_edges.append(normalised(edge, edges[k]))
    return new_corners, new_edges, cuts


def state_on(leg, dtype=float):
    """Near a product state, so that CTMRG settles soon."""
    spin = Leg(leg.symmetry, [0, 0]) if leg is U1 else leg
    noise = random([spin, leg, leg, leg.conj(), leg.conj()], dtype=dtype, seed=0)
    product = np.eye(1, np.prod(noise.shape)).reshape(noise.shape)
    return from_dense(product, noise.legs) + noise * (0.6 / leg.dim)


def density(state, chi, is_dense=False):
    """The weight of one of the two local states."""
    both = tnad.ncon(
        [state, state], [[-1, -3, -5, -7, -9], [-2, -4, -6, -8, -10]], conj=[False, True]
    )
    both = fuse(both, (2, 3), (4, 5), (6, 7), (8, 9))
    spin, one = state.legs[0], Leg(state.legs[0].symmetry, [0])
    site, probe = (
        tnad.ncon(
            [from_dense(np.diag(x), [spin.conj(), spin]), both], [[1, 2], [1, 2, -1, -2, -3, -4]]
        )
        for x in ([1.0, 1], [0.0, 1])
    )
    corners, inwards = [identity(one)] * 4, [site.legs[k - 3].conj() for k in range(4)]
    edges = [
        from_blocks({(0, 0, 0): np.ones((1, x.sectors[0], 1))}, [one, x, one.conj()])
        for x in inwards
    ]
    if is_dense:
        corners, edges, (site, probe) = (
            [x.to_dense() for x in xs] for xs in (corners, edges, (site, probe))
        )
    corners, edges, _ = tnad.fixed_point(step, (corners, edges, [None] * 4), site, chi)
    ring = [x for pair in zip(corners, edges, strict=True) for x in pair]
    labels = [
        [1, 2],
        [2, 9, 3],
        [3, 4],
        [4, 10, 5],
        [5, 6],
        [6, 11, 7],
        [7, 8],
        [8, 12, 1],
        [12, 9, 10, 11],
    ]
    return tnp.real(tnad.ncon([*ring, probe], labels) / tnad.ncon([*ring, site], labels))


@pytest.mark.slow_on_torch
@pytest.mark.parametrize(("leg", "dtype"), [(Z2, float), (U1, complex)])
@pytest.mark.slow_on_jax
def test_ctmrg_and_its_gradient_equal_the_dense_ones(backend, leg, dtype):
    if backend == "jax" and leg is U1:
        pytest.skip("compiling for so many sectors takes minutes")
    state = state_on(leg, dtype)
    found, expected = (tnad.value_and_grad(density)(state, 3, x) for x in (False, True))
    assert 0.01 < expected[0] < 0.99
    assert_close(found[0], expected[0], 1e-8)
    assert_close(found[1].data, expected[1].data, 1e-7)


@pytest.mark.parametrize("chi", [4, Leg(FERMIONS.symmetry, {0: 2, 1: 2})])
def test_fermionic_ctmrg_has_the_gradient_of_finite_differences(chi):
    state = state_on(FERMIONS)
    change = 1e-4 * random(state.legs, seed=1)
    expected = (density(state + change, chi) - density(state - change, chi)) / 2
    found = tnad.grad(density)(state, chi)
    assert float(tnp.vdot(found, change)) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.slow_on_jax
def test_sectors_that_change_and_keep_their_size_are_not_taken_for_converged(backend):
    start, target = (random([Leg(U1.symmetry, {q: 2})], q, seed=0) for q in (0, 1))

    def moved(x, scale):
        return scale * target if x.charge == start.charge else (x + scale * target) / 2

    assert tnad.fixed_point(moved, start, 1.0).legs == target.legs
    slope = tnad.grad(lambda scale: tnp.vdot(target, tnad.fixed_point(moved, start, scale)))(1.0)
    assert_close(slope, tnp.vdot(target, target))


@pytest.mark.slow_on_jax
def test_under_jit_the_sectors_may_change_at_first(backend):
    start, target = identity(Z2), random([U1, U1.conj()], seed=0)

    def trace(scale):
        def halved(x):
            return scale * target + (x / 2 if x.legs == target.legs else 0 * target)

        return tnad.trace(tnad.fixed_point(halved, start))

    assert_close(tnad.jit(tnad.grad(trace))(1.0), 2 * tnad.trace(target), 1e-8)


def test_sectors_that_never_settle_are_named(backend):
    with pytest.raises(RuntimeError, match="sectors were still changing at step 9"):
        tnad.fixed_point(lambda x: x.conj(), identity(U1), max_steps=9)
