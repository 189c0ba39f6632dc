import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp

A = np.arange(16.0).reshape(1, 4, 4)


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
@settings(max_examples=40)
@given(
    shape=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    index_shape=st.lists(st.integers(0, 3), max_size=2),
    mode=st.sampled_from(["set", "add"]),
    seed=st.integers(0, 1000),
)
def test_against_a_loop(backend, shape, index_shape, mode, seed):
    rng = np.random.default_rng(seed)
    a, axis = rng.normal(size=shape), int(rng.integers(len(shape)))
    indices = rng.integers(-shape[axis], shape[axis], index_shape)
    taken = np.take(a, indices, axis)
    assert_close(tnad.gather(a, indices, axis - len(shape)), taken)

    values, expected = np.asarray(1j * rng.normal(size=taken.shape)), a.astype(complex)
    before = (slice(None),) * axis
    for place in np.ndindex(*index_shape):
        row = (*before, indices[place])
        expected[row] = values[(*before, *place)] + (expected[row] if mode == "add" else 0)
    assert_close(tnad.scatter(a, indices, values, axis, mode), expected)
    tnad.check_grads(
        lambda a, v: tnad.scatter(a, indices, v, axis, mode), (a, values), modes=("fwd", "rev")
    )


@pytest.mark.parametrize(
    ("mode", "result", "by_a", "by_values"),
    [("set", [6, 1, 7], [0, 1, 0], [0, 1, 1]), ("add", [12, 1, 8], [1, 1, 1], [1, 1, 1])],
)
def test_repeated_indices_when_traced(backend, mode, result, by_a, by_values):
    def total(a, values, indices):
        written = tnad.scatter(a, indices, values, mode=mode)
        return tnp.sum(written), written

    mapped = tnad.jit(tnad.vmap(tnad.grad(total, (0, 1), has_aux=True), (None, None, 0)))
    a = tnp.ones(3)
    gradients, written = mapped(a, np.array([5.0, 6.0, 7.0]), np.array([[0, -3, 2]] * 2))
    for actual, expected in zip([written, *gradients], [result, by_a, by_values], strict=True):
        assert_close(actual, [expected] * 2)
    assert_close(a, np.ones(3))


@pytest.mark.slow_on_jax
def test_axes_of_size_one_and_scalars_are_accepted(backend):
    for values in (A[None], A[0], A[..., None]):
        assert_close(tnad.scatter(A, [3, 2, 1, 0], values, axis=1), A[:, ::-1])
    assert_close(tnad.scatter(np.arange(3), [0, 1], 0.5), [0.5, 0.5, 2])
    assert_close(tnad.scatter(A, [], 1.0), A)


@pytest.mark.parametrize("shape", [(4,), (16,), (1, 4, 1), (2, 4, 4), (1,)])
def test_any_other_shape_is_refused(backend, shape):
    with pytest.raises(ValueError, match=r"expected values of shape \(1, 4, 4\)") as caught:
        tnad.scatter(A, [0, 1, 2, 3], np.ones(shape), axis=1)
    assert str(shape) in str(caught.value)


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_is_refused(backend, index):
    calls = [
        lambda: tnad.gather(A, tnp.array([0, index]), 1),
        lambda: tnad.scatter(A, index, 0.0, 1, "add"),
        lambda: tnad.jit(lambda a: tnad.gather(a, [index], 1))(A),
        lambda: tnad.vmap(lambda i: tnad.gather(A, i, 1))(np.array([0, index])),
    ]
    for call in calls:
        with pytest.raises(
            IndexError, match=f"index {index} is out of range for axis 1, of size 4"
        ):
            call()


def test_other_bad_input(backend):
    for indices in ([0.0], [True]):
        with pytest.raises(TypeError, match="must be integers"):
            tnad.gather(A, indices)
    with pytest.raises(ValueError, match="mode"):
        tnad.scatter(A, 0, 1.0, mode="max")


@pytest.mark.parametrize("index", [7, -4])
@pytest.mark.parametrize("f", [tnad.gather, lambda a, i: tnad.scatter(a, i, 1.0)])
def test_an_index_out_of_range_raises_under_jit(backend, f, index):
    compiled = tnad.jit(f)
    assert_close(compiled(np.arange(3.0), np.array(-1)), f(np.arange(3.0), 2))
    with pytest.raises(Exception, match="out of range"):
        tnad.to_numpy(compiled(np.arange(3.0), np.array(index)))
