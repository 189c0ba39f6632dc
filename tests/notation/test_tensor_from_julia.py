"""The forms that lines pasted from Julia hold, and the types that a text computes in."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from checks import assert_close, compiled_by_torch

import tnad
import tnad.numpy as tnp
from tnad._notation.tensor.formula import formula_of
from tnad._notation.tensor.sizes import read_contraction

RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(3, 2, 2, 2)) + 1j * RNG.normal(size=(3, 2, 2, 2))
S, M, v, z = STACK[0, 0], STACK[0, 1], np.array([1.0, 2]), 0.5 - 2j
NAMES = {
    "env": SimpleNamespace(T=S, inner={"items": M, "φ": S}, As=[S, M], α=z, _secret=S),
    "envs": [SimpleNamespace(T=S), SimpleNamespace(T=M)],
    "A": [S, M, S + M],
    "C": STACK,
    "rows": [list(row) for row in STACK],
    "table": defaultdict(list, {(2, 1): M}),
    "S": S,
    "M": M,
    "v": v,
    "z": z,
    "n": 1,
    "r": 2,
    "c": np.int64(1),
    "x": -4.0,
}


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("factor", "expected"),
    [
        ("env.T[a,b]", S),
        ("env.inner.items[a,b]", M),
        ("env.inner.ϕ[a,b]", S),
        ("env.As[n][a,b] * env.α", z * M),
        ("envs[n].T[a,b]", M),
        ("A[n][a,b]", M),
        ("(A[n+1][a,b] - A[ n - 1 ][a,b] + A[-n][a,b] + A[2n-r][a,b])", 2 * (M + S)),
        ("C[r,c][a,b]", STACK[2, 1]),
        ("rows[r, c][a,b] * rows[n][c][d,d]", STACK[2, 1] * np.trace(STACK[1, 1])),
        ("table[r,c][a,b]", M),
        ("S'[a,b]", S.conj().T),
        ("conj(A[n]'[a,b])", M.T),
        ("sqrt(2) * S[a,b]", 2**0.5 * S),
        ("S[a,b] * exp(-im*pi/4) * abs(x)^(1/2)", 2 * np.exp(-0.25j * np.pi) * S),
        ("(real(z) - imag(z)) * S[a,b] / sqrt(v[d]*v[d])", 2.5 * S / 5**0.5),
        ("conj(imag(M[d,d]) * S[a,b]) * exp(M[d,d])",
         np.trace(M).imag * S.conj() * np.exp(np.trace(M))),
        ("real(M[d,d])^2 * abs(S[d,d]) * S[a,b]", np.trace(M).real ** 2 * abs(np.trace(S)) * S),
        ("conj(sqrt(x + 0im)) * conj((x + 0im)^0.5) * S[a,b]", -4 * S),
        ("-2^2^-1 * 3x^2 * 2im^2 * S[a,b] / 2^2n", -(2**0.5) * 48 * -2 * S / 4),
    ],
)  # fmt: skip
def test_values(backend, factor, expected):
    assert_close(tnad.tensor(f"y[a] := {factor} * v[b]", **NAMES), expected @ v)


def test_what_is_looked_up_may_be_assigned_and_is_not_changed():
    text = "env.As[n][a,b] += S[a,b]; env.T[a,b] := 2 * env.T[a,b]; env.As[n][a,b] * env.T[a,b]"
    assert_close(tnad.tensor(text, **NAMES), np.sum((M + S) * 2 * S))
    assert NAMES["env"].T is S


def test_each_call_looks_up_again_and_checks_its_range(backend):
    text, stack = "y[a] := C[r,c][a,b] * v[b]", tnad.asarray(STACK)
    for r in (0, -1):
        assert_close(tnad.tensor(text, C=stack, r=r, c=1, v=v), STACK[r, 1] @ v)
    with pytest.raises(tnad.NetworkError, match=r"has no item \[3, 1\]"):
        tnad.tensor(text, C=stack, r=3, c=1, v=v)


@pytest.mark.parametrize(
    ("name", "keyword"),
    [
        *[(name, name) for name in ("∂y", "y´", "A′", "T₁", "∇x", "Ā", "t⁺", "x⃗")],
        *[("T₁", "T1"), ("A\u0304", "\u0100"), ("\u0100", "A\u0304"), ("A″", "A′′")],
    ],
)
def test_julias_names(name, keyword):
    text = f"{name}[∂] := {name}[∂,b´] * v[b´]; y[a] := 2{name}[a]"
    assert_close(tnad.tensor(text, v=v, **{keyword: S}), 2 * S @ v)
    assert_close(tnad.tensor(f"y[a] := {name}[a,b] * v[b]", v=v, **{keyword: S}), S @ v)


@pytest.mark.parametrize(
    "macro",
    [
        "@tensor order=(b,a)",
        "@tensor opt=(a=>χ, b=>2)",
        "@tensor opt = (a => χ^2, b => (2D)) contractcheck=true",
        "@tensor backend=TensorOperations.StridedBLAS() allocator = allocator",
        "@tensoropt (a=>χ, b=>χ)",
        "@tensoropt !(a, b)",
    ],
)
def test_options_of_the_macro(macro):
    for text in ("y[a] := S[a,b] * v[b]", "begin\n y[a] := S[a,b] * v[b]\n end"):
        assert_close(tnad.tensor(f"{macro} {text}", S=S, v=v), S @ v)


def test_a_scalar_may_have_the_name_of_an_option():
    assert_close(tnad.tensor("@tensor order = S[a b] * S[a b]", S=S), np.sum(S * S))
    assert_close(tnad.tensor("@tensor opt = (x + 1) * 2", x=3), 8)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("order", "expected"), [("i,j", np.inf), ("j,i", 1e200), ("j,", 1e200)])
def test_order_is_obeyed(backend, order, expected):
    text = f"@tensor order=({order}) y[] := a[i] * b[i,j] * c[j]"
    assert float(tnad.tensor(text, a=[1e200], b=[[1e200]], c=[1e-200])) == pytest.approx(expected)


def test_order_holds_for_its_own_block_and_yields_to_brackets():
    line = "r = a[i] * b[i,j] * c[j]"
    text = f"@tensor order=(j,i) begin {line}; r = (a[i] * b[i,j]) * c[j]; {line} end; {line}"
    shapes = (2,), (2, 2), (2,)
    trees = [read_contraction(x.key, shapes).tree for x in formula_of(text).contractions]
    assert [tree and tree[0] for tree in trees] == [(1, 2), (0, 1), (1, 2), None]


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("y[a] := A[§1][a,b] * v[b]", "Julia counts from 1"),
        ("y[a] := C[r,§1+1][a,b] * v[b]", "literal subscript"),
        ("y[a] := A[§end][a,b] * v[b]", "a sum of names and integers"),
        ("y[a] := A[mod1§(n,3)][a,b] * v[b]", "a sum of names and integers"),
        ("y[a] := A[p§[n]][a,b] * v[b]", "a sum of names and integers"),
        ("y[a] := env.§_secret[a,b] * v[b]", "private"),
        ("y[a] := env.T.§__class__[a,b] * v[b]", "private"),
        ("y[a] := §env.T.copy() * v[a]", "unknown function"),
        ("y[a] := §env.U[a,b] * v[b]", "the SimpleNamespace has no field U"),
        ("y[a] := §A[n+2][a,b] * v[b]", r"the list has no item \[3\]"),
        ("y[a] := §table[n,n][a,b] * v[b]", "has no item"),
        ("y[a] := §A[x][a,b] * v[b]", "x must be a known integer"),
        ("y[a] := §A[m][a,b] * v[b]", "m is not defined"),
        ("y[a] := §∂S[a,b] * v[b]", r"\*\*\{'∂S'"),
        ("n = 0; y[a] := §A[n][a,b] * v[b]", "has assigned n"),
        ("A[n][a,b] := S[a,b]; y[a] := §A[c][a,b] * v[b]", r"has assigned A\[n\]"),
        ("y[a] := sqrt(§v[a])", "sqrt takes scalars"),
        ("y[a] := §v[a]^2", "power takes scalars"),
        ("y[a] := §sqrt(x) * v[a]", "no real value"),
        ("y[a] := x§^0.5 * v[a]", "no real value"),
        ("y[a] := 9§^9^9 * v[a]", "too large"),
        ("@tensor order=§b y[a] := S[a,b] * v[b]", "labels in parentheses"),
    ],
)
def test_an_error_points_at_its_cause(marked, message):
    text = marked.replace("§", "")
    with pytest.raises(tnad.NetworkError, match=message) as error:
        tnad.tensor(text, **NAMES)
    assert str(error.value).endswith(f"\n    {text}\n    {' ' * marked.index('§')}^")


def test_deep_powers_are_refused():
    with pytest.raises(tnad.NetworkError, match="nested more than 100 deep"):
        tnad.tensor("r = " + "1^" * 5000 + "1")


FUNCTIONS = "exp(imag(t.a[i,i])) * sqrt(abs(t.a[i,i]))^s * 2^real(t.a[i,i]) * A[n]'[i,j] * t.a[j,i]"


@pytest.mark.slow_on_jax
def test_gradients_pass_through_fields_and_functions(backend):
    def f(a, s):
        return tnp.real(tnad.tensor(FUNCTIONS, t={"a": a}, s=s, A=[a], n=0))

    tnad.check_grads(f, (S, 0.7))


def test_fields_and_functions_inside_torch_compile():
    def f(a):
        return tnad.tensor(FUNCTIONS, t={"a": a}, s=0.7, A=[a], n=0)

    assert_close(compiled_by_torch(f)(torch.tensor(S)), f(S))


@pytest.mark.slow_on_jax
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "float32"])
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("b[i] * b[i] / 2", lambda s: s / 2),
        ("0.1 * (b[i] * b[i])", lambda s: 0.1 * s),
        ("(b[i] + b[i]) * (b[i] + b[i]) * w", lambda s: 0.4 * s),
        ("t = b[i] * b[i]; t += t; r = t * t + w", lambda s: 4 * s * s + 0.1),
        ("sqrt(b[i] * b[i])", lambda s: s**0.5),
    ],
)
def test_types_are_promoted_before_any_arithmetic(backend, dtype, text, exact):
    b = np.linspace(1, 100, 200).astype(dtype)
    is_single = dtype == "float32" and "w" not in text
    for _ in range(2):  # the second call finds its casts cached
        result = tnad.to_numpy(tnad.tensor(text, b=tnad.asarray(b), w=tnad.asarray(0.1)))
        assert result.dtype == ("float32" if is_single else "float64")
        assert_close(result, exact(np.sum(b.astype(float) ** 2)), 1e-6 if is_single else 1e-14)
