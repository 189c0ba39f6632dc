import sys
import threading
import tracemalloc
from collections import deque
from dataclasses import dataclass, field
from types import ModuleType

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
@pytest.mark.slow_on_jax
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

        tnad.grad(loss)(np.ones(2))  # which may import modules
        tracemalloc.start()
        tnad.grad(loss)(np.ones(20_000))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(tnad.checkpoint(ten_steps)) < peak(ten_steps) / 3


class Model:
    def __init__(self, h):
        self.h = h


def test_checkpoint_sees_variables_as_they_were(backend):
    def by_closure(a):
        for k in (2.0, 3.0):
            a = tnad.checkpoint(lambda y: k * y * y)(a)  # noqa: B023
        return a

    def by_attribute(a):
        model = Model(0)
        for h in (2.0, 3.0):
            model.h = h
            a = tnad.checkpoint(lambda y, m: m.h * y * y)(a, model)
        return a

    assert_close(tnad.grad(by_closure)(1.0), 48)
    assert_close(tnad.grad(by_attribute)(1.0), 48)


def test_checkpoint_draws_the_same_numbers_again(backend):
    rng, expected = tnp.random.default_rng(0), np.random.default_rng(0).normal(size=(2, 3))
    noisy = tnad.checkpoint(lambda x: x * rng.normal(size=3))
    assert_close(tnad.grad(lambda x: tnp.sum(noisy(x)))(np.ones(3)), expected[0])
    assert_close(rng.normal(size=3), expected[1])


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_checkpoint_refuses_a_function_that_does_not_repeat(name):
    rng = np.random.default_rng(0)
    with tnad.config(backend=name), pytest.raises(tnad.DerivativeError, match="another result"):
        tnad.grad(tnad.checkpoint(lambda x: tnp.sin(x * rng.normal())))(1.0)


@pytest.mark.slow_on_jax
def test_checkpoint_of_a_fixed_point_whose_step_takes_a_gradient(backend):
    def minimum(c):
        slope = tnad.grad(lambda x: tnp.cosh(x - c**2))
        return tnp.sin(tnad.fixed_point(lambda x: x - slope(x) / 2, 0.0))

    assert_close(tnad.grad(tnad.checkpoint(minimum))(0.7), 1.4 * np.cos(0.49), 1e-8)


def test_checkpoint_while_another_thread_runs_jvp():
    entered, done = threading.Event(), threading.Event()

    def waiting(x):
        entered.set()
        done.wait(30)
        return x

    def in_forward_mode():
        with tnad.config(backend="torch"):
            tnad.jvp(waiting, (1.0,), (1.0,))

    def loss(a):
        total = tnad.checkpoint(lambda a: tnp.sin(tnad.einsum("ij,kj,kl,il", a, a, a, a)))(a)
        thread.start()  # between the two runs
        entered.wait(30)
        return total

    thread, a = threading.Thread(target=in_forward_mode), A / 10
    try:
        with tnad.config(backend="torch"):
            found = tnad.grad(loss)(a)
    finally:
        done.set()
        thread.join()
    assert_close(found, 4 * np.cos(np.sum((a @ a.T) ** 2)) * a @ a.T @ a)


def test_jit_notices_what_has_changed(backend):
    model, weights, shift = Model(2.0), np.ones(2), 0.0
    f = tnad.jit(lambda x, model: x * model.h * tnp.asarray(weights) + shift)
    assert_close(f(1.0, model), [2, 2])
    model.h = 3.0
    assert_close(f(1.0, model), [3, 3])
    weights[1] = 2
    assert_close(f(1.0, model), [3, 6])
    shift = 1.0
    assert_close(f(1.0, model), [4, 7])


def things_to_read():
    """By name, a function that reads a 1 from somewhere, and one that puts a 2 there."""
    matrix, long_list, queue, choices = np.ones((64, 64)), [1.0] * 3000, deque([1.0]), {1}
    view, holder = np.broadcast_to(matrix, (2, 64, 64)), np.array([None, 1.0])
    module, installed = ModuleType("couplings"), ModuleType("a_package")
    module.j = installed.j = 1.0
    installed.__file__ = np.__file__

    class Base:
        j = 1.0

        @classmethod
        def of_class(cls):
            return cls.j

        @staticmethod
        def static():
            return module.j

        def __rmul__(self, x):
            return x * self.j

    class Derived(Base):
        pass

    class Made:
        def __init__(self):
            self.j = long_list[0]

    def keyword(*, j=1.0):
        return j

    def positional(j=1.0):
        return j

    model, positional.k = Derived(), 1.0
    return {
        "one entry": (lambda: matrix[17, 5], lambda: matrix.__setitem__((17, 5), 2)),
        "a read-only view": (lambda: view[1, 17, 5], lambda: matrix.__setitem__((17, 5), 2)),
        "an array of objects": (lambda: holder[1], lambda: holder.__setitem__(1, 2.0)),
        "a long list": (lambda: long_list[-1], lambda: long_list.__setitem__(-1, 2.0)),
        "a deque": (lambda: queue[-1], lambda: queue.append(2.0)),
        "a set": (lambda: max(choices), lambda: choices.symmetric_difference_update({1, 2})),
        "a module": (lambda: module.j, lambda: setattr(module, "j", 2.0)),
        "an installed module": (lambda: installed.j, lambda: setattr(installed, "j", 2.0)),
        "a class": (lambda: Derived.j, lambda: setattr(Base, "j", 2.0)),
        "an object's class": (lambda: model.j, lambda: setattr(Base, "j", 2.0)),
        "a subclass that hides": (lambda: model.j, lambda: setattr(Derived, "j", 2.0)),
        "an object that hides": (lambda: model.j, lambda: setattr(model, "j", 2.0)),
        "a class method": (lambda: Derived.of_class(), lambda: setattr(Derived, "j", 2.0)),
        "a static method": (lambda: model.static(), lambda: setattr(module, "j", 2.0)),
        "an operator": (lambda: 1 * model, lambda: setattr(Base, "j", 2.0)),
        "a constructor": (lambda: Made().j, lambda: long_list.__setitem__(0, 2.0)),
        "a keyword's default": (keyword, lambda: keyword.__kwdefaults__.update(j=2.0)),
        "new defaults": (positional, lambda: setattr(positional, "__defaults__", (2.0,))),
        "a function's attribute": (lambda: positional.k, lambda: setattr(positional, "k", 2.0)),
    }


@pytest.mark.parametrize("name", things_to_read())
def test_jit_notices_a_change_to_anything_that_it_reads(name):
    read, change = things_to_read()[name]
    traces = []
    f = tnad.jit(lambda x: (traces.append(1), x * read())[1])
    with tnad.config(backend="jax"):
        assert [f(3.0), f(3.0)] == [3, 3]
        change()
        assert [f(3.0), f(3.0), len(traces)] == [6, 6, 2]


def test_jit_notices_a_module_that_its_function_imports(monkeypatch):
    monkeypatch.setitem(sys.modules, "couplings", module := ModuleType("couplings"))

    @tnad.jit
    def f(x):
        from couplings import j

        return x * j

    with tnad.config(backend="jax"):
        for module.j in (1.0, 2.0):
            assert f(3.0) == 3 * module.j


def test_jit_ignores_attributes_that_it_does_not_read():
    @dataclass
    class Run:
        j: float = 2.0
        history: list = field(default_factory=list)

    run, traces = Run(), []
    f = tnad.jit(lambda x: (traces.append(1), x * run.j)[1])
    with tnad.config(backend="jax"):
        for _ in range(3):
            run.history.append(f(1.0))
    assert len(traces) == 1


def test_jit_compiles_apart_for_each_value_of_check_ties():
    f = tnad.jit(lambda x: x * tnad._config.settings.check_ties)
    for check_ties in (True, False, True):
        with tnad.config(backend="jax", check_ties=check_ties):
            assert f(1.0) == check_ties


def test_arrays_changed_between_vjp_and_its_pullback(backend):
    x, weights = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    y, pullback = tnad.vjp(lambda x: tnp.exp(x * x * tnp.asarray(weights) / 8), x)
    expected = np.exp(x * x * weights / 8) * x * weights / 4
    x[:] = 0
    y *= 0
    assert_close(pullback(np.ones(2))[0], expected)
    weights[:] = 0
    if backend == "jax":
        assert_close(pullback(np.ones(2))[0], expected)
    else:
        with pytest.raises(RuntimeError, match="changed in place"):
            pullback(np.ones(2))
