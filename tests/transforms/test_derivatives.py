import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st

import tnad
import tnad.numpy as tnp

X = np.array([0.5, -1.0, 2.0])
Z = X + 1j * X[::-1]


def cubes(x):
    return tnp.sum(x**3)


def forward(f):
    return lambda x: tnad.jvp(f, (x,), (1.0,))[1]


def test_the_complex_gradient_points_uphill(backend):
    assert_close(tnad.grad(lambda z: tnp.abs(z) ** 2)(1 + 2j), 2 + 4j)


def test_vjp_applies_the_adjoint_and_jvp_the_jacobian(backend):
    m = np.outer(Z, X) + 1j * np.eye(3)
    value, pullback = tnad.vjp(lambda z: tnp.matmul(m, z), Z)
    assert_close(value, m @ Z)
    for cotangent in (Z, np.broadcast_to(1.0, 3), Z[::-1]):
        assert_close(pullback(cotangent)[0], m.conj().T @ cotangent)
    assert_close(tnad.jvp(lambda z: tnp.matmul(m, z), (Z,), (X,))[1], m @ X)
    assert_close(tnad.vjp(lambda x: tnp.matmul(m, x), X)[1](Z)[0], (m.conj().T @ Z).real)


@pytest.mark.parametrize(
    ("x", "dtype"), [(np.arange(3), "float64"), (2, "float64"), (np.ones(2, "float32"), "float32")]
)
def test_the_gradient_has_the_arguments_type(backend, x, dtype):
    gradient = tnad.grad(cubes)(x)
    assert_close(gradient, 3.0 * x**2)
    assert tnad.to_numpy(gradient).dtype == dtype


def test_containers_keep_their_structure(backend):
    Pair = namedtuple("Pair", "first second")

    def loss(p, power, *, weights):
        total = tnp.sum(weights * p["b"][0].first ** power) + p["a"]
        return total, {"label": "text", "twice": 2 * p["a"]}

    p = {"b": [Pair(X, None), 7.0], "a": 1.0}
    (value, aux), gradient = tnad.value_and_grad(loss, has_aux=True)(p, 2, weights=X)
    assert_close(value, np.sum(X**3) + 1)
    assert aux["label"] == "text" and float(aux["twice"]) == 2
    assert list(gradient) == ["b", "a"] and gradient["b"][0].second is None
    assert_close(gradient["b"][0].first, 2 * X**2)
    assert_close(gradient["b"][1], 0.0)


def test_objects_with_params_are_containers(backend):
    class Blocks:
        def __init__(self, blocks):
            self.blocks = blocks

        def copy(self):
            return Blocks(dict(self.blocks))

        def get_params(self):
            return self.blocks

        def set_params(self, blocks):
            self.blocks = blocks

    given = Blocks({(0, 1): X})
    assert_close(tnad.grad(lambda b: cubes(b.blocks[0, 1]))(given).blocks[0, 1], 3 * X**2)
    assert given.blocks[0, 1] is X


def test_one_array_given_twice_is_two_arguments(backend):
    x = tnad.asarray(X)
    first, second = tnad.grad(lambda a, b: tnp.sum(a * b**2), (0, -1))(x, x)
    assert_close(first, X**2)
    assert_close(second, 2 * X**2)


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_gradients_may_be_changed_in_place(backend):
    cotangent = tnp.array(X)
    first, second = tnad.vjp(tnp.add, X, X)[1](cotangent)
    first += 1
    assert_close(second, X)
    assert_close(cotangent, X)
    ones = tnad.grad(tnp.sum)(X)
    ones[0] = 0
    assert_close(ones, [0, 1, 1])


def test_nested_derivatives_are_not_confused(backend):
    for outer in (tnad.grad, forward):
        for d in (tnad.grad, forward):
            assert_close(outer(lambda x, d=d: x * d(lambda y: x + y)(x))(1.0), 1.0)
            assert_close(outer(lambda x, d=d: d(lambda y: x * x * y)(1.0))(3.0), 6.0)
            assert_close(outer(lambda x, d=d: d(lambda y: x * x)(1.0))(3.0), 0.0)


def test_aux_keeps_the_derivative_of_an_outer_transform(backend):
    def outer(x):
        return tnad.grad(lambda y: (y * y, x**3), has_aux=True)(1.0)[1]

    assert_close(tnad.grad(outer)(2.0), 12.0)


def test_stop_gradient_holds_at_every_order_and_in_both_modes(backend):
    def f(x):
        return x**2 * tnad.stop_gradient({"x": x})["x"]

    assert_close(tnad.grad(tnad.grad(f))(3.0), 6.0)
    assert_close(tnad.jvp(f, (3.0,), (1.0,))[1], 18.0)


@pytest.mark.slow_on_jax
def test_hessian(backend):
    assert_close(tnad.hessian(cubes)(X), np.diag(6 * X))
    h = tnad.hessian(lambda p: p["s"] ** 2 * cubes(p["x"]))({"x": X, "s": 2.0})
    assert_close(h["x"]["x"], np.diag(24 * X))
    assert_close(h["s"]["x"], 12 * X**2)
    assert_close(h["s"]["s"], 2 * np.sum(X**3))
    blocks = tnad.hessian(lambda x, s: s * x[:2] ** 2, (0, 1))(X, 3.0)
    assert_close(blocks[0][1], np.diag(2 * X)[:2])
    assert_close(tnad.hessian(tnp.sum)(X), np.zeros((3, 3)))


@pytest.mark.slow_on_jax
@given(shape=st.lists(st.integers(1, 3), max_size=3), seed=st.integers(0, 100))
def test_jvp_and_vjp_are_adjoint(backend, shape, seed):
    def f(z):
        return tnp.abs(z) * tnp.conj(z) + tnp.sum(tnp.imag(z * z))

    rng = np.random.default_rng(seed)
    shape = shape if backend != "jax" else [2]  # each shape costs jax a second
    z, t, g = rng.normal(size=(3, *shape)) + 1j * rng.normal(size=(3, *shape))
    pushed, (pulled,) = tnad.jvp(f, (z,), (t,))[1], tnad.vjp(f, z)[1](g)
    assert_close(tnp.real(tnp.vdot(g, pushed)), tnp.real(tnp.vdot(pulled, t)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tnad.grad(lambda x: x)(X), TypeError, r"shape \(3,\)"),
        (lambda: tnad.grad(lambda x: x + 0j)(1.0), TypeError, "complex"),
        (lambda: tnad.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: tnad.grad(lambda x: x, has_aux=True)(1.0), TypeError, "pair"),
        (lambda: tnad.grad(lambda x: None)(1.0), TypeError, "NoneType"),
        (lambda: tnad.grad(cubes)({"name": "x"}), TypeError, "type str"),
        (lambda: tnad.grad(cubes, 1)(X), ValueError, "argnums is 1"),
        (lambda: tnad.hessian(cubes)(Z), TypeError, "real arguments"),
        (lambda: tnad.jvp(cubes, X, X), TypeError, "tuples"),
        (lambda: tnad.jvp(cubes, (X,), (X[:2],)), ValueError, r"shape \(2,\)"),
        (lambda: tnad.jvp(cubes, (X,), (Z,)), TypeError, "complex"),
        (lambda: tnad.vjp(lambda x: {"a": x}, X)[1]({"b": X}), ValueError, "keys"),
    ],
)
def test_bad_input_is_named(backend, call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.slow_on_jax
def test_check_grads_catches_each_kind_of_mistake(backend):
    def first_order_only(x):
        constant = tnad.stop_gradient(x)
        return constant**2 + 2 * constant * (x - constant)

    tnad.check_grads(first_order_only, (X,), modes=("fwd", "rev"))
    with pytest.raises(AssertionError, match="order-2"):
        tnad.check_grads(first_order_only, (X,), order=2)
    for mode in ("fwd", "rev"):
        with pytest.raises(AssertionError, match="order-1"):
            tnad.check_grads(lambda x: x + 1e-5 * tnad.stop_gradient(x), (X,), modes=(mode,))
        with pytest.raises(AssertionError), np.errstate(all="ignore"):
            tnad.check_grads(lambda x: tnp.sqrt(x * x), (0.0,), modes=(mode,))
    with pytest.raises(AssertionError):
        tnad.check_grads(lambda z: tnp.real(z) + 1j * tnad.stop_gradient(tnp.imag(z)), (Z,))


@pytest.mark.parametrize("d", [tnad.grad, forward])
def test_threads_whose_traces_interleave(backend, d):
    entered, started, finished = (threading.Event() for _ in range(3))

    def first():
        def f(x):
            entered.set()
            started.wait(10)
            return x * x

        with tnad.config(backend=backend):
            result = d(f)(1.0)
        finished.set()
        return result

    def second():
        def f(x):
            started.set()
            finished.wait(10)
            return x * d(lambda y: x * y)(2.0)

        entered.wait(10)
        with tnad.config(backend=backend):
            return d(f)(3.0)

    with ThreadPoolExecutor(2) as pool:
        results = [pool.submit(first), pool.submit(second)]
    assert [float(future.result()) for future in results] == [2.0, 6.0]


def test_plain_numpy_on_a_differentiated_value_is_refused():
    with pytest.raises(TypeError, match=r"tnad\.numpy"):
        tnad.grad(lambda x: np.tensordot(x, x, 1))(X)


def test_grad_inside_torchs_own_modes():
    import torch

    x = torch.tensor(X)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(tnad.grad(cubes)(x + 0), 3 * X**2)
    value, gradient = tnad.value_and_grad(lambda x: tnp.sum(tnad.grad(cubes)(x)))(x)
    assert not (value.requires_grad or gradient.requires_grad or x.requires_grad)
    assert_close(torch.func.jacfwd(tnad.grad(cubes))(x), np.diag(6 * X))

    weight = torch.nn.Parameter(torch.tensor(2.0))
    tnad.grad(lambda x: weight * cubes(x))(x).sum().backward()
    assert_close(weight.grad, np.sum(3 * X**2))
