"""out, dtype, order and casting, against numpy."""

from itertools import product

import numpy as np
import pytest
import torch
from checks import assert_close

import tnad

S, V = np.array([[100.0, 2], [3, 4]]), np.array([3.0, 1])
TYPES = ["bool", "int8", "int64", "float32", "float64", "complex128"]


def outcome(einsum, operands, out, **keywords):
    out = None if out is None else np.zeros(2, out)
    try:
        result = einsum("ij,j", *operands, out=out, **keywords)
    except TypeError:
        return "refused"
    assert out is None or result is out
    return tnad.to_numpy(result).dtype, result.tolist()


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("casting", ["no", "safe", "same_kind", "unsafe"])
def test_types_and_refusals_are_numpys(casting):
    for left, right, out, dtype in product(TYPES, TYPES[2:], [None, *TYPES], [None, *TYPES]):
        operands, how = (S.astype(left), V.astype(right)), {"dtype": dtype, "casting": casting}
        expected = outcome(np.einsum, operands, out, **how)
        assert outcome(tnad.einsum, operands, out, **how) == expected, (left, right, out, dtype)


@pytest.mark.parametrize("dtype", ["int8", "int64", np.float32, complex])
@pytest.mark.parametrize("casting", ["safe", "unsafe"])
def test_dtype(backend, dtype, casting):
    operands, how = (S.astype("int16"), V.astype("int8")), {"dtype": dtype, "casting": casting}
    assert outcome(tnad.einsum, operands, None, **how) == outcome(np.einsum, operands, None, **how)


def test_python_objects_are_cast_only_if_that_is_asked_for(backend):
    x = V.astype(object)
    assert_close(tnad.einsum("i->", x, dtype=float, casting="unsafe"), V.sum())
    with pytest.raises(TypeError, match="array of numbers"):
        tnad.einsum("i->", x, dtype=float)


def test_dtype_and_order_keep_derivatives(backend):
    how = {"dtype": "complex128", "order": "F"}
    tnad.check_grads(lambda s: tnad.einsum(s, [0, 1], s, [1, 2], **how), (S,))


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_out_may_be_an_operand(name):
    with tnad.config(backend=name):
        s = tnad.asarray(S.copy())
        assert tnad.einsum("ij,kj->ki", s, s + 1, out=s) is s
        assert_close(s, (S + 1) @ S.T)
        y = np.zeros(2)
        assert tnad.einsum("ij,j", S, V, out=y) is y
        assert_close(y, S @ V)
        with pytest.raises(ValueError, match=r"out has shape \(2, 2\)"):
            tnad.einsum("ij,j", S, V, out=s)


@pytest.mark.not_on_toy
def test_out_is_refused_under_a_derivative_and_on_jax(backend):
    def f(s):
        return tnad.einsum("ij,j", s, V, out=tnad.asarray(np.zeros(2))).sum()

    for call in (lambda: tnad.grad(f)(S), lambda: tnad.jvp(f, (S,), (S,))):
        with pytest.raises(TypeError, match="out cannot work"):
            call()
    if backend == "jax":
        with pytest.raises(TypeError, match="on jax"):
            f(S)


@pytest.mark.parametrize("name", ["numpy", "torch"])
@pytest.mark.parametrize("order", "CFAf")
@pytest.mark.parametrize("stored", "CF")
def test_order(name, order, stored):
    x = np.arange(24.0).reshape(2, 3, 4).copy(stored)
    expected = np.einsum("ijk,ljk->kil", x, x, order=order)
    result = tnad.to_numpy(tnad.einsum("ijk,ljk->kil", x, x, order=order, backend=name))
    assert_close(result, expected)
    assert result.strides == expected.strides


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"order": [1, 2]}, ValueError, "pass a path as optimize"),
        ({"casting": "any"}, ValueError, "casting must be"),
        ({"out": [0, 0]}, TypeError, "out must be an array"),
        ({"dtype": str}, TypeError, "type of numbers"),
        ({"dtype": "float32"}, TypeError, "tensor 0 cannot be cast from float64 to float32"),
        ({"out": np.zeros(2), "strip_exponent": True}, TypeError, "strip_exponent"),
    ],
)
def test_bad_keywords(keywords, error, message):
    with pytest.raises(error, match=message):
        tnad.einsum("ij,j", S, V, **keywords)


def test_inside_torch_compile():
    def f(s):
        return 2 * tnad.einsum("ij,jk", s, s, dtype=torch.complex128)

    assert_close(torch.compile(f, backend="aot_eager")(torch.tensor(S)), 2 * S @ S)
