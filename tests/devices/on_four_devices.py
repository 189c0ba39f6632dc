"""Every function on jax's sharded arrays. test_simulated.py runs these."""

import jax
import numpy as np
import pytest
from checks import assert_close
from device_calls import CALLS, HOST, size
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Split
from networks import random_array

import tnad
import tnad.numpy as tnp

X = random_array(np.random.default_rng(1), (4, 4), "float32")


def names(quick=(), without=()):
    chosen = [x for x in CALLS if x not in without]
    return [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in chosen]


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((4,), ("i",), axis_types=(kind,))


def with_gradient(call):
    return lambda x: (call(x), tnad.grad(lambda y: size(call(y)))(x))


@pytest.mark.parametrize("name", names(["numpy.zeros_like", "plan", "a Hermitian solve"]))
def test_results_stay_on_the_last_device(name):
    last, f = jax.devices()[-1], with_gradient(CALLS[name])
    for found, expected in zip(f(jax.device_put(X, last)), f(X), strict=True):
        assert found.devices() == {last}
        assert_close(found, expected, 2e-3)


def test_new_arrays_go_where_their_model_is():
    last = jax.devices()[-1]
    x = jax.device_put(X, last)
    for made in (tnp.zeros_like(x), tnp.ones_like(x), tnp.full_like(x, 2)):
        assert made.devices() == {last}


@pytest.mark.parametrize("name", names(["ncon"]))
def test_sharded_arguments(name):
    f = with_gradient(CALLS[name])
    x = jax.device_put(X, NamedSharding(mesh(), Split("i")))
    for found, expected in zip(f(x), f(X), strict=True):
        assert len(found.devices()) == 4
        assert_close(found, expected, 2e-3)


has_shard_map = pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="it was experimental")
# The first two differentiate by a shared array, as the next test does. The last refuses `jit`.
APART = ["value_and_grad", "hessian", "a symmetric split"]


@has_shard_map
@pytest.mark.parametrize(
    "name", names(["grad", "fixed_point", "stripped slices", "stripped underflow"], APART)
)
def test_inside_shard_map(name):
    f, batch = with_gradient(CALLS[name]), np.stack([X, X.T, -X, X[::-1]])
    mapped = jax.shard_map(
        lambda x: [y[None] for y in f(x[0])], mesh=mesh(), in_specs=Split("i"), out_specs=Split("i")
    )
    found = jax.jit(mapped)(batch)
    for i, x in enumerate(batch):
        for ours, expected in zip(found, f(x), strict=True):
            assert_close(np.asarray(ours)[i], expected, 2e-3)


@has_shard_map
def test_the_gradient_of_a_shared_array_is_summed_over_the_shards():
    def gradient(x):
        return tnad.grad(lambda h, y: tnad.ncon([h, y], [[1, 2], [1, 2]]))(HOST[:1], x)

    found = jax.shard_map(gradient, mesh=mesh(), in_specs=Split("i"), out_specs=Split())(X)
    assert_close(found, X.sum(0, keepdims=True), 1e-6)


@pytest.mark.skipif(not hasattr(jax.sharding, "reshard"), reason="they were still experimental")
@pytest.mark.parametrize("options", [{}, {"memory_limit": 700}], ids=["whole", "sliced"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_may_be_split_on_an_explicit_mesh(axis, options):
    a = random_array(np.random.default_rng(0), (4, 4, 4), "float32")
    split = Split(*[None] * axis, "i")
    x = jax.device_put(a, NamedSharding(mesh(AxisType.Explicit), split))

    def contract(y):
        return tnad.einsum("abc,cd,de->abe", y, HOST, HOST, **options)

    found, gradient = jax.jit(with_gradient(contract))(x)
    expected = a @ HOST @ HOST
    assert_close(found, expected, 1e-5)
    assert_close(gradient, 2 * expected @ HOST.T @ HOST.T, 1e-5)
    assert gradient.sharding.is_equivalent_to(x.sharding, 3)
    assert options or axis == 2 or found.sharding.is_equivalent_to(x.sharding, 3)


def doubled(x):
    if x.max() > 1.5:
        raise ValueError("out of my range")
    return 2 * x


def on_host(x):
    return tnad.custom_op(doubled, shape=lambda shape: shape)(x)


def tied(x):
    return jax.grad(lambda y: tnad.linalg.svd(y)[0][0, 1])(x)


STEPS = np.diag(np.arange(1, 5, dtype="float32")) / 4
# Each passes at STEPS, and fails at the matrix beside it with these words.
FAILURES = {
    "eigh": (lambda x: tnad.linalg.eigh(x)[0], X, "Hermitian"),
    "gather": (lambda x: tnad.gather(HOST, x[0].astype(int)), 9 + 0 * X, "out of range"),
    "custom_op": (on_host, 9 + X, "out of my range"),
    "fixed_point": (
        lambda x: tnad.fixed_point(lambda y, x: y * x / 2 + 1, 0 * x, x, max_steps=40),
        2 + 0 * X,
        "fixed_point",
    ),
    "a tie": (tied, np.eye(4, dtype="float32"), "cannot differentiate"),
}


@pytest.mark.parametrize("how", ["sharded", pytest.param("shard_map", marks=has_shard_map)])
@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=pytest.mark.slow if i > 2 else ()) for i, x in enumerate(FAILURES)],
)
def test_a_failed_check_gives_nan_and_logs_why(name, how, caplog):
    f, bad, words = FAILURES[name]

    def total(x):
        """Of four matrices, so that each device waits for the others."""
        if how == "sharded":
            return jax.vmap(f)(x).sum()
        summed = lambda y: jax.lax.psum(f(y[0]).sum(), "i")  # noqa: E731
        return jax.shard_map(summed, mesh=mesh(), in_specs=Split("i"), out_specs=Split())(x)

    run = jax.jit(total, in_shardings=NamedSharding(mesh(), Split("i")))
    assert_close(run(np.stack([STEPS] * 4)), 4 * f(jax.device_put(STEPS)).sum(), 1e-5)
    assert np.isnan(run(np.stack([STEPS, STEPS, bad, STEPS])))
    assert words in caplog.text


@has_shard_map
@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: tnad.einsum("ij,jk", x, x), "OverflowError"),
        (lambda x: tnad.gather(x > 0, x), "IndexError"),
    ],
)
def test_integers_have_no_nan_so_every_device_raises(f, words):
    x = np.eye(4, dtype="int32")
    run = jax.jit(lambda y: f(y).sum(), in_shardings=NamedSharding(mesh(), Split("i")))
    assert run(x) == f(x).sum()
    with pytest.raises(Exception, match=words):
        run(x << 20).block_until_ready()
    mapped = jax.shard_map(f, mesh=mesh(), in_specs=Split("i"), out_specs=Split("i"))
    with pytest.raises(NotImplementedError, match="cannot check a result of integers"):
        jax.jit(mapped)(np.tile(x, (4, 1)))
