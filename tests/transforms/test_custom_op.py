import numpy as np
import pytest
from checks import assert_close

import tnad
import tnad.numpy as tnp

X = np.array([[0.5, -1.0, 2.0], [1.0, 3.0, 0.25]])


def pull_back(cotangent, output, a, b):
    return cotangent * np.conj(b), cotangent * np.conj(a)


def push_forward(tangents, output, a, b):
    return tangents[0] * b + a * tangents[1]


def product(**rules):
    return tnad.custom_op(lambda a, b: a * b, shape=np.broadcast_shapes, **rules)


def forward(f):
    return lambda x: tnad.jvp(f, (x,), (1.0,))[1]


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit, lambda f: tnad.vmap(f, (0, None))])
def test_both_rules_with_broadcasting_and_mixed_types(backend, wrap):
    op = wrap(product(vjp=pull_back, jvp=push_forward))
    assert_close(op(X[:, :1], X[0] + 1j), X[:, :1] * (X[0] + 1j))
    tnad.check_grads(op, (X[:, :1], X[0] + 1j), modes=("fwd", "rev"))


def test_one_rule_serves_its_own_mode(backend):
    assert_close(tnad.vmap(tnad.grad(lambda x: product(vjp=pull_back)(x, x)))(X[0]), 2 * X[0])
    assert_close(forward(lambda x: product(jvp=push_forward)(x, 3))(2.0), 3.0)


@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
def test_a_missing_rule_raises(backend, wrap):
    with pytest.raises(NotImplementedError, match="no vjp rule"):
        wrap(tnad.grad(lambda x: product(jvp=push_forward)(x, 2.0)))(1.0)
    with pytest.raises(NotImplementedError, match="no jvp rule"):
        wrap(forward(lambda x: product(vjp=pull_back)(x, 2.0)))(1.0)
    assert_close(wrap(tnad.grad(lambda x: x * product()(tnad.stop_gradient(x), 2.0)))(3.0), 6.0)


def test_a_refused_tangent_raises_only_if_a_result_needs_it(backend):
    def refuse(*_):
        raise tnad.DerivativeError("no slope here")

    def both(x):
        return 3 * x, 0 * product(jvp=refuse)(x, 2.0)

    assert_close(forward(lambda x: both(x)[0])(1.0), 3.0)
    with pytest.raises(tnad.DerivativeError, match="no slope here"):
        forward(both)(1.0)


@pytest.mark.parametrize("outer", [tnad.grad, forward])
@pytest.mark.parametrize("inner", [tnad.grad, forward])
def test_a_second_derivative_raises_unless_it_is_linear(backend, outer, inner):
    op = product(vjp=pull_back, jvp=push_forward)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        outer(inner(lambda x: op(x, x)))(2.0)
    assert_close(outer(lambda s: inner(lambda x: s * op(x, x))(2.0))(1.0), 4.0)


def test_inside_a_fixed_point(backend):
    op = product(vjp=pull_back, jvp=push_forward)

    def geometric(r):
        return tnad.fixed_point(lambda x, r: 1 + op(r, x), 0.0, r, tol=1e-14)

    assert_close(tnad.grad(geometric)(0.5), 4.0)
    assert_close(forward(geometric)(0.5), 4.0)


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda g, *_: (g.T, g), ValueError, r"shape \(3, 2\) for argument 0, which has shape"),
        (lambda g, *_: g, ValueError, "one cotangent for each of its 2 arguments"),
        (lambda g, *_: (None, g), NotImplementedError, "no cotangent for argument 0"),
    ],
)
def test_a_wrong_rule_is_named(backend, rule, error, message):
    with pytest.raises(error, match=message):
        tnad.grad(lambda x: tnp.sum(product(vjp=rule)(x, X)))(X)


def test_integer_arguments_stay_integers(backend):
    take = tnad.custom_op(
        lambda a, i: a[i], vjp=lambda g, out, a, i: (np.bincount(i, g, len(a)), None)
    )
    assert_close(tnad.grad(lambda a: tnp.sum(take(a, np.array([0, 0, 2]))))(X[0]), [2, 0, 1])


def test_forward_cannot_change_the_callers_array(backend):
    x = tnp.array(X)
    assert_close(tnad.custom_op(lambda a: np.negative(a, out=a))(x), -X)
    assert_close(x, X)


def test_shape_and_type_under_jit():
    with tnad.config(backend="jax"):
        with pytest.raises(TypeError, match=r"shape\(\*shapes\)"):
            tnad.jit(tnad.custom_op(np.sin))(X)
        with pytest.raises(ValueError, match=r"shape rule gives \(3,\)"):
            tnad.custom_op(np.sin, shape=lambda a: a[1:])(X)
        with pytest.raises(RuntimeError, match="custom_op's dtype"):
            tnad.to_numpy(tnad.jit(tnad.custom_op(np.fft.fft, shape=lambda a: a))(X))
        fft = tnad.custom_op(np.fft.fft, shape=lambda a: a, dtype=complex)
        assert_close(tnad.jit(fft)(X), np.fft.fft(X))


def test_checks_in_compiled_code_get_numpys_arrays():
    """Computing with jax's there can deadlock."""
    import jax

    from tnad._backends.jax.checks import callback

    seen = []
    jax.jit(lambda x: callback(lambda y: seen.append(type(y)) or y, x, x))(
        np.float32(1)
    ).block_until_ready()
    assert seen == [np.ndarray]
