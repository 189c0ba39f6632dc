"""Each expression is evaluated with numpy and with tnad.numpy, and then differentiated."""

from itertools import product

import numpy as np
import pytest
from checks import assert_close, compiled_by_torch

import tnad
import tnad.numpy as tnp

rng = np.random.default_rng(0)
X = rng.uniform(0.1, 0.9, (2, 3))
Z = rng.uniform(0.1, 0.9, (2, 3)) + 1j * rng.uniform(0.1, 0.9, (2, 3))

ANALYTIC = [
    *("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh"),
    *("cosh", "tanh", "arcsin", "arccos", "arctan", "arcsinh", "arctanh", "negative", "square"),
]

# x is real and z is complex.
EXPRESSIONS = {
    "analytic": lambda m, x, z: [getattr(m, name)(y) for name in ANALYTIC for y in (x, z)],
    "parts": lambda m, x, z: [
        f(y) for f in (m.real, m.imag, m.conj, m.abs, m.angle, m.sign) for y in (x - 0.5, z)
    ],
    "arithmetic": lambda m, x, z: [
        f(*pair)
        for f in (m.add, m.subtract, m.multiply, m.divide, m.power)
        for pair in [(x[0], z), (2, x), (z, 0.5)]
    ],
    "real pairs": lambda m, x, z: [
        f(*pair)
        for f in (m.maximum, m.minimum, m.arctan2, m.logaddexp)
        for pair in [(x[:, :1], m.real(z)), (0.5, x)]
    ],
    "steps": lambda m, x, z: [
        m.floor(3 * x),
        m.ceil(3 * x),
        m.clip(x, 0.3, None),
        m.arccosh(x + 1),
    ],
    "where": lambda m, x, z: [m.where(x > 0.5, x[0], z), m.where(x > 0.5, 1, x[0, 0])],
    "types": lambda m, x, z: [
        m.astype(x, "complex128") * z,
        m.array([[x[0, 0], 0], [1j, z[0, 0]]]),
    ],
    "filling": lambda m, x, z: [m.full((2, 2), x[0, 0]), m.zeros_like(z), m.full_like(x, 2)],
    "linspace": lambda m, x, z: [m.linspace(x[0, 0], 2, 4), m.linspace(0, 1, 3, endpoint=False)],
    "sums": lambda m, x, z: [
        f(z, axis=axis, keepdims=keep)
        for f in (m.sum, m.prod, m.mean, m.var)
        for axis, keep in [(None, False), (-1, True), ((), False)]
    ],
    "product with zero": lambda m, x, z: [m.prod(x - X[0, 0])],
    "extremes": lambda m, x, z: [m.max(x), m.min(x, -1), m.max(x, (0, 1), keepdims=True), m.std(x)],
    "cumsum": lambda m, x, z: [m.cumsum(z), m.cumsum(x, -1), m.cumsum(x, 0)],
    "sorting": lambda m, x, z: [m.sort(x), m.sort(x, 0), m.take_along_axis(z, m.argsort(x), 1)],
    "axes": lambda m, x, z: [
        m.transpose(z),
        m.transpose(z[None], (-1, 0, 1)),
        m.swapaxes(x, -1, 0),
        m.moveaxis(z[None], (0, 1), (-1, 0)),
        m.squeeze(m.expand_dims(x, (0, -1)), 0),
        m.reshape(x.T, -1),
        m.broadcast_to(x[:, :1], (4, 2, 3)),
    ],
    "joining": lambda m, x, z: [
        m.concatenate([m.abs(z), z], -1),
        m.concatenate([x, z], None),
        m.stack([x, z], -1),
        m.stack([x[0, 0], 1.0]),
        *(m.unstack(z, axis=-1) if hasattr(m, "unstack") else z.T),  # numpy has it from 2.1
    ],
    "rearranging": lambda m, x, z: [
        m.flip(z),
        m.flip(x, -1),
        m.roll(z, 2),
        m.roll(x, (1, -1), (0, 1)),
        m.tile(x, (2, 1, 2)),
        m.pad(z, ((1, 0), (0, 2))),
        m.tril(z, 1),
        m.triu(x),
    ],
    "products": lambda m, x, z: [
        m.matmul(x, z.T),
        m.dot(x, z[0]),
        m.dot(2, z),
        m.vdot(z, x),
        m.outer(x, z),
        m.kron(x[0], z),
        m.tensordot(x, z),
        m.tensordot(x, z, (0, 0)),
    ],
    "portable methods": lambda m, x, z: [
        *(x.T, x.reshape(3, 2), x.reshape(-1), x.ravel(), x.flatten(), x[None].squeeze()),
        *(x.swapaxes(0, 1), z.sum(), z.sum(1), x.mean(), x.mean(0), x.max(), x.min(), abs(z)),
        *(x @ x.T, -(z**2) / x, x[1:, ::2], z[..., None], x[m.argsort(x[:, 0])], 2**x),
    ],
    "norms": lambda m, x, z: [
        m.linalg.norm(z),
        *[m.linalg.norm(z, order, -1, True) for order in (0, 1, 2, 3, np.inf, -np.inf)],
        *[m.linalg.norm(z, order) for order in ("fro", 1, -1, np.inf, -np.inf)],
    ],
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_types_are_numpys(backend, name):
    found = EXPRESSIONS[name](tnp, tnad.asarray(X), tnad.asarray(Z))
    for actual, expected in zip(found, EXPRESSIONS[name](np, X, Z), strict=True):
        assert_close(actual, expected)
        assert tnad.to_numpy(actual).dtype == expected.dtype


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        *product(["numpy", "torch"], EXPRESSIONS),
        *product(["jax"], ["parts", "where", "types", "norms"]),
    ],
    indirect=["backend"],
)
def test_derivatives(backend, name):
    # Many rules on numpy are tnad's own, so they are checked furthest. jax has its own throughout.
    order = 2 if backend == "numpy" else 1
    modes = ("rev",) if backend == "jax" else ("fwd", "rev")
    tnad.check_grads(lambda x, z: EXPRESSIONS[name](tnp, x, z), (X, Z), order, modes=modes)


@pytest.mark.slow_on_jax
def test_integer_and_boolean_results(backend):
    def results(m, x):
        return [
            *(m.argmax(x), m.argmax(x > 0.2), m.argmin(x, 0), m.argsort(m.floor(2 * x), None)),
            *(m.all(x > 0.2, 1), m.any(x > 0.8), m.sum(x > 0.5), m.isclose(x, x[0])),
            *(m.isfinite(x), m.isnan(x), m.less(0.5, x), m.equal(x, x[0]), m.isinf(x)),
            *(m.logical_or(x > 0.8, m.logical_not(x > 0.3)), m.floor(m.arange(3))),
        ]

    for actual, expected in zip(results(tnp, tnad.asarray(X)), results(np, X), strict=True):
        np.testing.assert_array_equal(tnad.to_numpy(actual), expected, strict=True)


def test_created_arrays_and_python_floats_are_float64(backend):
    made = [tnp.zeros(2), tnp.eye(2), tnp.arange(2.0), tnp.sqrt(2), tnp.array([0.1])]
    made += [tnp.multiply(tnp.arange(2), 0.1), tnp.where([True], 0.1, 0), tnp.mean([1, 2])]
    for x in made:
        assert type(x).__module__.startswith(backend)
        assert tnad.to_numpy(x).dtype == np.float64


def test_float32_stays_float32(backend):
    x = tnp.ones(3, "float32")
    made = [tnp.maximum(x, 0.5), tnp.where(x > 0, x, 0.0), tnp.linalg.norm(x), tnp.mean(x)]
    for y in [*made, tnp.zeros(2, x.dtype), tnp.ones_like(x), tnp.tril(tnp.outer(x, x))]:
        assert tnad.to_numpy(y).dtype == np.float32


@pytest.mark.slow_on_jax
def test_the_norm_has_a_zero_gradient_at_zero(backend):
    for order in (None, 1):
        assert_close(tnad.grad(tnp.linalg.norm)(np.zeros(3), order), np.zeros(3))


def test_random_numbers_are_numpys(backend):
    drawn = tnp.random.default_rng(3).normal(size=4)
    assert type(drawn).__module__.startswith(backend)
    assert_close(drawn, np.random.default_rng(3).normal(size=4), 0)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_under_auto_the_operands_decide(library):
    with tnad.config(backend=library):
        x = tnad.asarray(X)
    made = [tnp.sin(x), tnp.zeros_like(x), tnp.where(X > 0.5, x, X), tnp.tril(x), tnp.sort(x)]
    made += [tnp.where(x > 0.5, 1.0, 0.0), tnp.kron(X, x), tnp.stack([X, x]), tnp.pad(x, 1)]
    assert {type(y) for y in made} == {type(x)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tnp.sum(X, 2), "out of bounds"),
        (lambda: tnp.stack([X, X.T]), "one shape"),
        (lambda: tnp.tensordot(X, X, 1), r"sizes \[3\] in a, but \[2\] in b"),
        (lambda: tnp.linalg.norm(X, 2), "svdvals"),
        (lambda: tnp.take_along_axis(X, [[3], [0]], 1), "index 3 is out of range"),
    ],
)
def test_bad_input_is_named(backend, call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call()


@pytest.mark.filterwarnings("error::UserWarning")
def test_torch_compiles_the_whole_graph():
    torch = pytest.importorskip("torch", minversion="2.13")

    def loss(x):
        lowest = tnp.argsort(x[0])[:2]
        kept = tnad.scatter(tnp.zeros(3, np.float64), lowest, tnad.gather(x[1], lowest))
        turned = tnp.matmul(tnp.eye(2, dtype=complex), tnp.multiply(X, tnp.sin(x)))
        return tnp.linalg.norm(turned) * tnp.sum(kept) / tnp.size(x)

    x = torch.tensor(X, requires_grad=True)
    value = compiled_by_torch(loss)(x)
    expected, gradient = tnad.value_and_grad(loss)(X)
    assert_close(value, expected)
    assert_close(torch.autograd.grad(value, x)[0], gradient)


@pytest.mark.parametrize("wrap", [lambda f: f, tnad.jit])
@pytest.mark.slow_on_jax
def test_slopes_in_the_tails(backend, wrap):
    x = np.array([-40, -12, 0.5, 25])
    for f, slope in [(tnp.expm1, np.exp(x)), (tnp.tanh, np.cosh(x) ** -2)]:
        found = wrap(tnad.grad(lambda x, f=f: tnp.sum(f(x))))(x)
        np.testing.assert_allclose(tnad.to_numpy(found), slope, rtol=1e-7)
    found = tnad.jvp(tnp.tan, (1 + 30j,), (1 + 0j,))[1]
    np.testing.assert_allclose(tnad.to_numpy(found), np.cos(1 + 30j) ** -2, rtol=1e-7)


def test_an_imaginary_part_is_dropped_only_as_numpy_drops_it(backend):
    with pytest.raises(TypeError, match="complex"):
        tnp.asarray([1 + 2j], float)
    for call in [
        lambda xp: xp.astype(xp.asarray([1 + 2j]), float),
        lambda xp: xp.full_like(xp.ones(2), 1 + 2j),
        lambda xp: xp.pad(xp.ones(2), 1, constant_values=3 + 2j),
    ]:
        with pytest.warns(np.exceptions.ComplexWarning):
            expected = call(np)
        with pytest.warns(np.exceptions.ComplexWarning):
            assert_close(call(tnp), expected)


def test_shuffle(backend):
    expected, rows = np.arange(12.0).reshape(6, 2), tnp.arange(12.0).reshape(6, 2)
    np.random.default_rng(0).shuffle(expected)
    if backend == "jax":
        with pytest.raises(TypeError, match="in place"):
            tnp.random.default_rng(0).shuffle(rows)
    else:
        tnp.random.default_rng(0).shuffle(rows)
        assert_close(rows, expected)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_one_draw_may_not_stand_for_many(name):
    rng = tnp.random.default_rng(0)
    with tnad.config(backend=name):
        with pytest.raises(RuntimeError, match="same numbers"):
            tnad.vmap(lambda x: x + rng.normal())(np.ones(2))
        seeded = tnad.vmap(lambda x: x + tnp.random.default_rng(0).normal())(np.zeros(2))
    assert_close(seeded, [np.random.default_rng(0).normal()] * 2)
