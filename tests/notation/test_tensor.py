import gc
import weakref

import numpy as np
import pytest
from checks import assert_close

import tnad
from tnad._api.tensor import _ready
from tnad._notation.tensor.formula import formula_of
from tnad._notation.tensor.sizes import contraction_shapes, read_contraction

S = np.array([[1.0, 2], [3, 4]])
M = np.array([[1.0, 1], [0, 1]])
X = np.array([[0.0, 1], [1, 0]])
Z = S + 1j * M
v = np.ones(2)
TENSORS = {"S": S, "M": M, "X": X, "Z": Z, "v": v, "w": np.ones(3), "α": 0.5, "z": 1 + 2j}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y[a] := -(S[a,b]*v[b] + S[a,b]*v[b])", [-6, -14]),
        ("r = S[a,b]*v[a]*v[b] + v[a]*S[a,b]*v[b]", 20),
        ("S[a,b] = X[a,c]*S[c,d]*X[d,b] + S[a,b]", np.full((2, 2), 5)),
        ("y[a,b] := S[a,b] - 2*S[b,a]", [[-1, -4], [-1, -4]]),
        ("y[a] := S[a,b] * (M[b,c]*v[c])", [4, 10]),
        ("S[a,b] += M[b,a]", S + M.T),
        ("S[a,b] -= M[a,b] - X[a,b]", S - M + X),
        ("t[a,c] := S[a,b]*M[b,c]; t[a,b] += t[b,a]\n r = t[a,a]", 2 * np.trace(S @ M)),
        ("y[a] := (S[a,b] + M[b,a]) * (v[b] - X[b,c]*S[c,d]*v[d])", (S + M.T) @ (v - X @ S @ v)),
        ("y[a,d] := (S[a,b]*M[b,c]) * (X[c,b]*S[b,d])", S @ M @ X @ S),
        ("y[d,a] := -α * ((S[a,b]*M[b,c]) * X[c,d])", -0.5 * (S @ M @ X).T),
        ("y[a,b] := α*S[a,b]/4 + 1.5e-1*M[a,b]/α", S / 8 + 0.3 * M),
        ("y[a,b] := (1 + 2im)*S[a,b] - 2j*M[a,b] + im*X[a,b]", (1 + 2j) * S - 2j * M + 1j * X),
        ("y[a,b] := 2S[a,b] + 3(M[a,b]) / 2α - pi*X[a,b]", 2 * S + 3 * M - np.pi * X),
        ("y[a] := v[a] / (v[b]*v[b]) * S[c,c]", 2.5 * v),
        ("y[a,b] := conj(Z[b,a])", Z.conj().T),
        ("y[a] := conj(2im*z*Z[a,b]*conj(Z[b,c]) / (z + 1)) * v[c]",
         np.conj(2j * (1 + 2j) * Z @ Z.conj() / (2 + 2j)) @ v),
        ("r[] := S[a,a]", 5),
        ("y[a] := conj(S[a,a]) * v[a]", 5 * v),
        ("S[a,b]*M[a,b] + 1", 8),
        ("r = tensorscalar(v[a]*v[a]) * α", 1),
        ("r = conj(z)", 1 - 2j),
        ("r = 2 * 3", 6),
        ("n = 4294967296; n = n * n; y[a] := n * v[a]", 2.0**64 * v),
        ("y[left, σ'] := S[left, σ] * M[σ, σ']", S @ M),
        ("y[-1 -2] := S[-1; 1] * M[1 1'] * X[1', -2,]", S @ M @ X),
        ("y['a'; b′] := S['a', b] * M[b, b′]", S @ M),
        ("y[:] := S[-2,1] * M[1,-1]", (S @ M).T),
        ("S[:] += M[-7,-3]", S + M.T),
        ("@tensor opt=true y[a] := S[a,b] * v[b]  # a comment", S @ v),
        ("@tensor begin y[a] := −v[a] end", -v),
        ("""
         @tensor begin
             # y is used below
             y[a] := S[a,b] *
                     v[b]
             #= y[a] := v[a]
                is left out =#
             y[a] := y[a]
                     + v[a]
         end
         """, S @ v + v),
    ],
)  # fmt: skip
def test_values(backend, text, expected):
    tensors = {name: np.copy(x) if np.ndim(x) else x for name, x in TENSORS.items()}
    result = tnad.tensor(text, **tensors)
    assert_close(result, expected)
    assert type(result) is type(tnad.ncon([result], [list(range(-1, -1 - result.ndim, -1))]))
    for name, x in TENSORS.items():
        np.testing.assert_array_equal(tensors[name], x)


@pytest.mark.parametrize("reduce", [tnad.trace, lambda c: tnad.diag(c).sum()])
def test_a_gradient_through_a_contraction_and_a_trace(backend, reduce):
    def overlap(x):
        a, b = x[:18].reshape(3, 3, 2), x[18:].reshape(3, 3, 2)
        return reduce(tnad.tensor("c[i,l] := a[i,j,k] * b[l,j,k]", a=a, b=b))

    x = np.arange(36.0)
    assert_close(tnad.grad(overlap)(x), np.concatenate([x[18:], x[:18]]))


@pytest.mark.slow_on_jax
def test_gradients_reach_scalars_and_divisors(backend):
    def loss(a, s):
        text = "t[i,j] := s*a[i,j] - conj(a[j,i])/s + M[i,j]; r = conj(t[i,j]) * t[i,j] / 2"
        return tnad.numpy.real(tnad.tensor(text, a=a, s=s, M=M))

    tnad.check_grads(loss, (Z, 0.7), order=2)


def test_numpy_constants_join_a_torch_parameter():
    import torch

    p = torch.nn.Parameter(torch.ones(2, dtype=torch.float64))
    tnad.tensor("y[a] := S[a,b]*v[b] + u[a] - α*p[a]", p=p, u=[1, 2], **TENSORS).sum().backward()
    assert_close(p.grad, [-0.5, -0.5])


def test_numbers_do_not_widen_the_type(backend):
    text = "y[a] := 0.5*S[a,b]*v[b] / 3 + (1 + 2*conj(α))*v[a]"
    result = tnad.tensor(text, S=S.astype("float32"), v=v.astype("float32"), α=0.5)
    assert tnad.to_numpy(result).dtype == np.float32
    big = np.array([2**60 + 1])
    assert tnad.to_numpy(tnad.tensor("y[a] := 3*n[a] - n[a]", n=big))[0] == 2**61 + 2


@pytest.mark.parametrize("text", ["y[a,b] := S[a,b]", "t[a,b] := S[a,b]; y[a,b] = (t[a,b])"])
def test_the_result_is_never_an_input(text):
    assert not np.shares_memory(tnad.tensor(text, S=S), S)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y[] := (a[i]*b[i,j]) * c[j]", np.inf),
        ("y[] := a[i] * (b[i,j]*c[j])", 1e200),
        ("y[] := (a[i]*b[i,j]) * c[k] * one[j,k]", np.inf),
        ("y[] := a[i] * (b[i,j]*one[j,k]*c[k])", 1e200),
        ("y[] := (1e-200*a[i]) * b[i,j] * one[j,k] * (c[k]/1e-200)", 1e200),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_brackets_fix_the_order(backend, text, expected):
    result = tnad.tensor(text, a=[1e200], b=[[1e200]], c=[1e-200], one=[[1.0]])
    assert float(result) == pytest.approx(expected)


def test_a_product_bracketed_throughout_is_one_network():
    text = "y[a,e] := (A[a,b]*B[b,c]) * (C[c,d]*D[d,e])"
    (contraction,) = formula_of(text).contractions
    assert read_contraction(contraction.key, ((2, 2),) * 4).tree == ((0, 1), (2, 3), (4, 5))


def test_names_that_python_respells():
    assert_close(tnad.tensor("y[a] := ϕ[a,b] * ℓ[b]", ϕ=S, ℓ=v), S @ v)
    assert_close(
        tnad.tensor("y[a,b] := ϕ[a,b] - φ[a,b]", **dict(zip("ϕφ", (S, M), strict=True))), S - M
    )


def test_a_keyword_wins_over_a_constant_and_may_have_any_name():
    assert_close(tnad.tensor("y[a] := im * pi[a] + text[a]", im=3, pi=v, text=v), 4 * v)
    assert_close(tnad.tensor("y[a] := 2 * backend[a]", backend=v), 2 * v)


def test_an_option_is_not_silently_ignored():
    with pytest.raises(TypeError, match=r"tnad.config\(memory_limit="):
        tnad.tensor("y[a] := S[a,b] * v[b]", S=S, v=v, memory_limit="1GB")


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        (
            "y[a] := S[a,b] + ^v[a]",
            r"this term has open labels \[a\], but the first has .*\[a, b\]",
        ),
        ("y[a] := v[a] + ^w[a]", "label a has size 3 in this term, but size 2 in the first"),
        ("y[a] := S[a,b] * w[^b]", r"axis 1 of S \(size 2\) to axis 0 of w \(size 3\)"),
        ("y[a] := S[a,b] * (w[^b] + w[b])", "a bracket's axis"),
        ("t[a] := w[a]; r = v[a] * t[^a]", r"axis 0 of t \(size 3\)"),
        ("y[a] := ^S[a]", r"S has shape \(2, 2\), so it needs 2 labels"),
        ("y[a] := ^S * v[a] + v[a]", "but it has 0"),
        ("y[a] := v[a] * ^Q[b,b]", "Q is not defined"),
        ("^y[a] += v[a]", "y is not defined"),
        ("y[a] := S[a,b] * v[b] * v[^b]", "more than twice"),
        ("y[^a] := v[a] * v[a]", "not open on the right"),
        ("y[a,^a] := v[a]", "twice on the left"),
        ("y[a] := S[a,^b]", "label b is open"),
        ("S[a,b] * v[b] * v[a] * v[^c]", "label c is open"),
        ("y[:] := S[-1,^2]", "negative integers"),
        ("y[a] := ^v[:]", "only on the left"),
        ("y[a] := v[a] / ^v[b]", "a divisor must be a scalar"),
        ("y[a] := v[a] / (^1 - 1)", "divisor is zero"),
        ("n = 0; r = 1 / ^n", "divisor is zero"),
        ("y[a] := v[a] ^v[b]", "expected an operator"),
        ("y[a] := v[a] *^", "the text ends"),
        ("y[a] := ^(v[a] + v[a]", "never closed"),
        ("y[a] := v[a^)", "expected a label"),
        ("y[a] := S[a,^,b]", "expected a label"),
        ("y[a] := S[^a-1]", "expected a label"),
        ("y[a] := ^log(2) * v[a]", "unknown function log"),
        ("y[a,b,c] := S^'[a,b,c]", r"write conj\(a\[j,i\]\)"),
        ("^v[a]*v[a]; r = 1", "this value is lost"),
        ("^begin r = 1", "no 'end'"),
        ("r = 1 ^#= note", "never closed"),
        ("^", "expected a statement"),
    ],
)
def test_an_error_points_at_its_cause(marked, message):
    text = marked.replace("^", "")
    with pytest.raises(tnad.NetworkError, match=message) as error:
        tnad.tensor(text, **TENSORS)
    assert str(error.value).endswith(f"\n    {text}\n    {' ' * marked.index('^')}^")


def test_an_error_in_long_text_quotes_its_own_line():
    with pytest.raises(tnad.NetworkError) as error:
        tnad.tensor("r = 1\n\tr = " + "1 + " * 1000 + "? + 1\nr = 2")
    message, line, caret = str(error.value).splitlines()
    assert message.startswith("line 2:")
    assert len(line) < 100
    assert line[caret.index("^")] == "?"


def test_a_term_of_size_one_is_not_broadcast(backend):
    tnad.tensor("y[a] := v[a] + u[a]", v=tnad.asarray(v), u=tnad.asarray(v))
    with pytest.raises(tnad.NetworkError, match="sizes must be equal"):
        tnad.tensor("y[a] := v[a] + u[a]", v=tnad.asarray(v), u=tnad.asarray([1.0]))
    with pytest.raises(tnad.NetworkError, match="sizes must be equal"):
        tnad.tensor("y[a] := v[a] + u[a]", v=v, u=[1.0])


def test_nesting_is_limited_but_length_is_not():
    def nested(depth):
        return "y[a] := " + "v[a] + X[a,b] * S[c,c] * v[b] / 5 - 1*(" * depth + "v[a]" + ")" * depth

    assert_close(tnad.tensor(nested(100), **TENSORS), v)
    with pytest.raises(tnad.NetworkError, match="nested more than 100 deep"):
        tnad.tensor(nested(101), **TENSORS)
    assert_close(tnad.tensor("y[a] := " + "-" * 5000 + "v[a]" + " + v[a]" * 5000, v=v), 5001 * v)


@pytest.mark.slow
def test_the_caches_are_bounded_and_hold_no_array():
    x = np.ones(2)
    alive = weakref.ref(x)
    for k in range(4100):
        tnad.tensor(f"y[a] := x[a] + x[a]  # {k}", x=x)
    del x
    gc.collect()
    assert alive() is None
    assert len(_ready) <= 4000
    assert formula_of.cache_info().currsize == contraction_shapes.cache_info().currsize == 1024
