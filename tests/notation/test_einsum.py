import numpy as np
import opt_einsum
import pytest
from checks import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import tnad


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@pytest.mark.slow_on_jax
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("aB,Bc,Z", [(2, 3), (3, 4), (5,)]),
        (" i j , j k -> k i ", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("ij->", [(2, 3)]),
        (",ij,", [(), (2, 3), ()]),
        ("", [()]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j...->...i", [(2, 4, 5, 3), (3, 1)]),
        ("i...i", [(3, 2, 3)]),
        ("ij->...ji", [(2, 3)]),
        ("...i->i", [(3,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("i,i,i->i", [(1,), (3,), (1,)]),
        ("ii,i->i", [(1, 1), (3,)]),
        ("ij,j->ij", [(2, 1), (0,)]),
    ],
)
def test_numpys_meaning(backend, subscripts, shapes):
    operands = arrays(*shapes)
    assert_close(tnad.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


def test_a_repeated_output_label_fills_a_diagonal(backend):
    assert_close(tnad.einsum("i->ii", [1, 1]), np.eye(2))
    (a,) = arrays((2, 3))
    assert_close(tnad.einsum("ij->iji", a), a[:, :, None] * np.eye(2)[:, None, :])


def test_any_letter_is_a_label(backend):
    a, b = arrays((2, 3), (3, 4))
    assert_close(tnad.einsum("αβ,β語->語α", a, b), (a @ b).T)


def test_opt_einsums_symbols_are_labels():
    symbols = [opt_einsum.get_symbol(k) for k in range(121)]
    subscripts = ",".join(symbols[k] + symbols[k + 1] for k in range(120))
    result = tnad.einsum(f"{subscripts}->{symbols[0]}{symbols[-1]}", *[[[1, 1], [0, 1]]] * 120)
    assert_close(result, [[1, 120], [0, 1]])


def test_the_interleaved_form(backend):
    a, b = arrays((5, 2, 3), (3, 4))
    for arguments in [
        (a, [0, 1, 2], b, [2, 3], [3, 0]),
        (a, [30, 1, 2], b, np.array([2, 10])),
        (a, (..., 2), b, (2, 0), (0, ...)),
        (a, [..., 0]),
        (b, [0, 1], []),
    ]:
        assert_close(tnad.einsum(*arguments), np.einsum(*arguments))
    assert_close(tnad.einsum(a, [0, 1, 1000], b, [1000, 99]), a @ b)


def test_the_result_is_never_a_view():
    (a,) = arrays((3, 3))
    for subscripts in ("ij", "ij->ji", "ii->i", "..."):
        assert not np.shares_memory(tnad.einsum(subscripts, a), a)


def test_labels_on_three_tensors_get_the_cheapest_order():
    subscripts = "iP,sP,PQ,jQ,tQ,ti,sj->"
    size = dict(zip("ijstPQ", (3, 3, 9, 9, 20, 20), strict=True))
    terms = subscripts[:-2].split(",")
    shapes = [tuple(size[label] for label in term) for term in terms]

    def cheapest(groups):
        costs = [0] if len(groups) == 1 else []
        for i, first in enumerate(groups):
            for j, second in enumerate(groups[:i]):
                rest = [group for k, group in enumerate(groups) if k not in (i, j)]
                step = np.prod([size[label] for label in first | second])
                costs.append(step + cheapest([*rest, (first | second) & set().union(*rest)]))
        return min(costs)

    assert tnad.plan(subscripts, shapes).cost == cheapest([set(term) for term in terms])
    operands = arrays(*shapes)
    assert_close(tnad.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


def test_options_reach_the_contraction():
    a, b = arrays((2, 3), (3, 4))
    assert type(tnad.einsum("ij,jk", a, b, backend="torch")).__module__ == "torch"
    for optimize in (True, False, "greedy", "optimal"):
        assert_close(tnad.einsum("ij,jk,lk", a, b, b, optimize=optimize), a @ b @ b.T)


@pytest.mark.parametrize(
    ("marked", "shapes", "message"),
    [
        ("ij,^jk", [(2, 3), (4, 5)], r"label j joins axis 1 of tensor 0 \(size 3\) to axis 0 of"),
        ("i^i", [(1, 3)], "the sizes must be equal\n"),
        ("i,i^i", [(3,), (3, 1)], "the sizes must be equal\n"),
        ("...,^...", [(2,), (3,)], "or one be 1"),
        ("ij,^j", [(2, 3), (3, 4)], r"tensor 1 has shape \(3, 4\)"),
        ("^ij...", [(2,)], "needs 1 labels, but it has 2"),
        ("i,^j", [(2,)], "describe 2 tensors, but the call has 1"),
        ("ij->i^k", [(2, 3)], "label k is on none"),
        ("i^1", [(2, 3)], "'1' is not a letter"),
        ("i^..", [(2, 3)], "'.' is not a letter"),
        ("...i^...", [(2, 3)], "only once"),
        ("i->i^->i", [(2,)], "only one output"),
        ("...i->^i", [(2, 3)], "the output needs it too"),
    ],
)
def test_an_error_points_at_its_cause(marked, shapes, message):
    subscripts = marked.replace("^", "")
    with pytest.raises(tnad.NetworkError, match=message) as error:
        tnad.einsum(subscripts, *arrays(*shapes))
    assert str(error.value).endswith(f"\n    {subscripts}\n    {' ' * marked.index('^')}^")


@pytest.mark.parametrize("rest", [(), ("ij",), ([0.5, 1],), (3,), ([0],), ([0, 1], [2])])
def test_a_malformed_interleaved_call_is_refused(rest):
    with pytest.raises(tnad.NetworkError):
        tnad.einsum(np.eye(2), *rest)


@st.composite
def calls(draw):
    """Subscripts and shapes, most of them valid."""
    size = {label: draw(st.integers(1, 3)) for label in "aBcd"}
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        labels = draw(st.lists(st.sampled_from("aBcd"), max_size=3))
        shape = [draw(st.sampled_from([size[label]] * 5 + [1])) for label in labels]
        if draw(st.booleans()):
            k = draw(st.integers(0, len(labels)))
            labels.insert(k, "...")
            shape[k:k] = draw(st.sampled_from([(), (1,), (2,), (3, 1), (3, 2), (1, 2)]))
        terms.append("".join(labels))
        shapes.append(tuple(shape))
    used = sorted({"...", *"".join(terms).replace(".", "")})
    output = draw(st.none() | st.lists(st.sampled_from(used), unique=True))
    return ",".join(terms) + ("" if output is None else "->" + "".join(output)), shapes


def agrees_with_numpy(subscripts, shapes):
    operands = arrays(*shapes)
    try:
        expected = np.einsum(subscripts, *operands)
    except ValueError:
        with pytest.raises(tnad.NetworkError):
            tnad.einsum(subscripts, *operands)
    else:
        assert_close(tnad.einsum(subscripts, *operands), expected)


@pytest.mark.slow_on_jax
@given(calls())
def test_random_calls_agree_with_numpy_on_each_backend(backend, call):
    agrees_with_numpy(*call)


@settings(max_examples=400)
@given(calls())
def test_random_calls_agree_with_numpy(call):
    agrees_with_numpy(*call)


@settings(max_examples=400)
@given(st.text(max_size=12) | st.lists(st.sampled_from([*"ijk,.-> ", "->", "..."])).map("".join))
def test_any_text_gives_a_result_or_a_network_error(text):
    try:
        result = tnad.einsum(text, *[np.eye(2)] * (text.count(",") + 1))
    except tnad.NetworkError as error:
        assert str(error).endswith("^")
    else:
        assert set(result.shape) <= {2}
