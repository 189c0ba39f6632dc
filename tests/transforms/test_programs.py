import tracemalloc

import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp

A = np.arange(6.0).reshape(2, 3) / 5


def norm_squared(x):
    return tnad.ncon([x, x], [[1], [1]])


def test_vmap_follows_in_axes(backend):
    def f(pair, scale, *, shift):
        return {"sum": pair["x"] * scale + pair["y"] + shift, "constant": 1.0}

    result = tnad.vmap(f, ({"y": None, "x": -1}, None))({"x": A, "y": A[:, 0]}, 2, shift=A[0])
    assert_close(result["sum"], 2 * A.T + A[:, 0] + A[0][:, None])
    assert_close(result["constant"], np.ones(3))
    assert_close(tnad.vmap(tnp.sin, 1, out_axes=1)(A), np.sin(A))
    assert tnad.vmap(lambda x: tnp.outer(x, x))(A[:0]).shape == (0, 3, 3)


def test_transforms_compose(backend):
    assert_close(tnad.jit(tnad.vmap(tnad.grad(norm_squared)))(A), 2 * A)
    assert_close(tnad.grad(lambda a: tnp.sum(tnad.vmap(norm_squared)(a)))(A), 2 * A)
    assert_close(tnad.vmap(tnad.hessian(norm_squared))(A), [2 * np.eye(3)] * 2)
    assert_close(tnad.vmap(lambda t: tnad.jvp(tnad.grad(norm_squared), (A[0],), (t,))[1])(A), 2 * A)
    assert_close(tnad.vmap(tnad.vmap(tnad.grad(tnp.sin)))(A), np.cos(A))
    assert_close(
        tnad.vmap(tnad.vjp(lambda x: x * norm_squared(x), np.eye(3)[0])[1])(A)[0], A * [3, 1, 1]
    )


@pytest.mark.parametrize(
    ("in_axes", "args", "message"),
    [
        (0, (A, A.T), r"sizes \[2, 3\]"),
        (2, (A, A), r"axis 2 of an array of shape \(2, 3\)"),
        (0, (A, [1.0, 2.0]), "Lists are containers"),
        (None, (A, A), "at least one array"),
        ((0,), (A, A), "in_axes has a tuple of length 1"),
    ],
)
def test_vmap_names_bad_axes(backend, in_axes, args, message):
    with pytest.raises(ValueError, match=message):
        tnad.vmap(tnp.add, in_axes)(*args)


def test_jit_holds_integers_constant_and_compiles_once_for_each(backend):
    calls = []

    @tnad.jit
    def leading(a, count, scale, name="head"):
        calls.append(count)
        return {name: scale * a[:, :count], "count": count}

    for count, scale in [(1, 2.0), (2, 2.0), (1, 3.0)]:
        result = leading(A, count, scale)
        assert_close(result["head"], scale * A[:, :count])
        assert result["count"] == count
    assert calls == ([1, 2] if backend == "jax" else [1, 2, 1])
    assert list(leading(A, 1, 2.0, name="other")) == ["other", "count"]


@pytest.mark.parametrize("closes", [False, True])
def test_checkpoint_changes_no_derivative(backend, closes):
    def loss(x, z):
        def block(x, power, z=z):
            return tnp.sin(x) ** power, {"z": z * norm_squared(x), "order": tnp.argsort(x)}

        y, more = tnad.checkpoint(block)(x, 2, *[] if closes else [z])
        return y[more["order"]] * more["z"]

    assert_close(loss(tnad.asarray(A[1]), 1j), np.sin(A[1]) ** 2 * 1j * (A[1] @ A[1]))
    tnad.check_grads(loss, (A[1], 1 + 2j), 1 if backend == "jax" else 2, modes=("fwd", "rev"))


def test_checkpoint_recomputes(backend):
    calls = []

    def block(x):
        calls.append(1)
        return tnp.sin(tnp.sin(x))

    gradient = tnad.grad(lambda x: tnp.sum(tnad.checkpoint(block)(x)))
    assert_close(gradient(A), np.cos(np.sin(A)) * np.cos(A))
    if backend == "jax":
        import jax

        assert str(jax.make_jaxpr(gradient)(A)).count("sin") > 2
    else:
        assert len(calls) == 2


def test_checkpoint_saves_memory():
    def ten_steps(x):
        for _ in range(10):
            x = tnp.sin(x)
        return x

    def peak(block):
        def loss(x):
            for _ in range(10):
                x = block(x)
            return tnp.sum(x)

        tracemalloc.start()
        tnad.grad(loss)(np.ones(20_000))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(tnad.checkpoint(ten_steps)) < peak(ten_steps) / 3
